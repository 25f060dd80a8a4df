from keyratio.kernel.bits cimport u8, u32
from keyratio.kernel.memory cimport Memory

# Character classes, numbered as in tools/make_unicode_table.py.
cdef enum:
    SINGLE = 0  # punctuation, symbols, and letters of scripts written without spaces
    LETTER = 1
    DIGIT = 2
    APOSTROPHE = 3
    NUMBER_SEPARATOR = 4
    PICTOGRAPH = 5
    REGIONAL = 6
    MARK = 7
    INVISIBLE_MARK = 8  # joiners and variation selectors
    FORMAT = 9  # soft hyphens, direction marks
    CONTROL = 10
    SPACE = 11
    CLASS_BITS = 15
    UNSTABLE = 16  # NFC may change it
    COMBINING = 32  # NFC may reorder it

cdef u8* PROPERTIES

cdef Py_ssize_t clean_prefix(const u8* text, Py_ssize_t size, bint lowercase, bint plain_spaces) noexcept nogil
cdef int clean(
    Memory out, const u8* text, Py_ssize_t size, bint lowercase, bint plain_spaces
) except -1 nogil


cdef inline bint is_space(u8 byte) noexcept nogil:
    return (<u8>(byte - 9) < 5) | (<u8>(byte - 28) < 5)


cdef inline bint is_newline(u8 byte) noexcept nogil:
    return (byte == 10) | (byte == 13)


cdef inline int decode(const u8* p, u32* code) noexcept nogil:
    """Read one character of valid UTF-8, and return its width."""
    cdef u32 lead = p[0]
    if lead < 0x80:
        code[0] = lead
        return 1
    if lead < 0xE0:
        code[0] = (lead & 31) << 6 | p[1] & 63
        return 2
    if lead < 0xF0:
        code[0] = (lead & 15) << 12 | (p[1] & 63) << 6 | p[2] & 63
        return 3
    code[0] = (lead & 7) << 18 | (p[1] & 63) << 12 | (p[2] & 63) << 6 | p[3] & 63
    return 4


cdef inline int decode_checked(const u8* p, Py_ssize_t left, u32* code) noexcept nogil:
    """Like decode, for a non-ASCII lead byte; 0 if the sequence is not valid UTF-8."""
    if p[0] < 0xE0:
        return decode(p, code) if p[0] >= 0xC2 and left >= 2 and p[1] >> 6 == 2 else 0
    if left < 3 or p[1] >> 6 != 2 or p[2] >> 6 != 2:
        return 0
    if p[0] < 0xF0:
        decode(p, code)
        return 3 if code[0] >= 0x800 and not 0xD800 <= code[0] <= 0xDFFF else 0
    if p[0] > 0xF4 or left < 4 or p[3] >> 6 != 2:
        return 0
    decode(p, code)
    return 4 if 0x10000 <= code[0] <= 0x10FFFF else 0
