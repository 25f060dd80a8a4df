"""Validate UTF-8 and bring it to NFC. Only stretches that may change go through Python."""

from libc.stdlib cimport calloc
from libc.string cimport memset

from keyratio.kernel.bits cimport load64, stable_bytes, trailing_zeros, u64
from keyratio.kernel.memory cimport append

import re
from unicodedata import normalize

from keyratio.errors import BadRecord, bad_byte

cdef extern from "unicode_table.h":
    int UNICODE_RUN_COUNT
    const unsigned int* UNICODE_RUNS

cdef extern from "Python.h" nogil:
    u32 Py_UNICODE_TOLOWER(u32 code)

cdef enum:
    MOST_MARKS = 500  # Python takes quadratic time to put them in order

cdef object WIDE_SPACE = re.compile(r"[^\S\0-\x7f]")


cdef u8* expand_properties() except NULL:
    cdef u8* properties = <u8*>calloc(0x110000, 1)
    cdef u32 code = 0, run
    if properties == NULL:
        raise MemoryError
    for run in UNICODE_RUNS[:UNICODE_RUN_COUNT]:
        if run & 255:
            memset(properties + code, run & 255, run >> 8)
        code += run >> 8
    return properties


PROPERTIES = expand_properties()


cdef Py_ssize_t clean_prefix(
    const u8* text, Py_ssize_t size, bint lowercase, bint plain_spaces
) noexcept nogil:
    """The length of the prefix that needs no more than ASCII lowercasing."""
    cdef Py_ssize_t at = 0, combining_end = -1
    cdef u64 high_bits
    cdef u32 code
    cdef int width, properties
    while at < size:
        width = 0 if lowercase or at + 16 > size or text[at] >= 0xE0 else stable_bytes(text + at)
        while width == 16 and at + 32 <= size:  # a constant step, so that a load need not wait for the last
            at, width = at + 16, stable_bytes(text + at + 16)
        at += width
        if width:
            continue
        if text[at] < 0x80:
            high_bits = 0
            while at + 8 <= size and not high_bits:
                high_bits = load64(text + at) & 0x8080808080808080ULL
                at += trailing_zeros(high_bits) >> 3 if high_bits else 8
            while at < size and text[at] < 0x80:
                at += 1
            continue
        width = decode_checked(text + at, size - at, &code)
        if width == 0:
            break
        properties = PROPERTIES[code]
        if properties >= SPACE:
            if properties & UNSTABLE or (plain_spaces and properties == SPACE):
                break
            if properties & COMBINING:
                if at == combining_end:
                    break
                combining_end = at + width
        if lowercase and Py_UNICODE_TOLOWER(code) != code:
            break
        at += width
    return at


cdef bint has_too_many_marks(const u8* valid, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t at = 0, marks = 0
    cdef u32 code
    while at < size and marks <= MOST_MARKS:
        at += decode(valid + at, &code)
        marks = marks + 1 if PROPERTIES[code] & CLASS_BITS == MARK or PROPERTIES[code] & COMBINING else 0
    return marks > MOST_MARKS


cdef int append_normalised(
    Memory out, const u8* raw, Py_ssize_t size, bint lowercase, bint plain_spaces
) except -1 with gil:
    try:
        text = raw[:size].decode("utf-8")
    except UnicodeDecodeError as error:
        raise bad_byte(error.object[error.start]) from None
    if size > MOST_MARKS and has_too_many_marks(raw, size):
        raise BadRecord(f"a character has more than the limit of {MOST_MARKS} combining marks; is this text?")
    if plain_spaces:
        text = WIDE_SPACE.sub(" ", text)
    cdef bytes encoded = normalize("NFC", text.lower() if lowercase else text).encode()
    return append(out, <const u8*>encoded, len(encoded))


cdef int clean(
    Memory out, const u8* text, Py_ssize_t size, bint lowercase, bint plain_spaces
) except -1 nogil:
    """Append `text` in NFC. With `plain_spaces`, whitespace outside ASCII becomes a space."""
    cdef Py_ssize_t first = out.size, done = 0, reach = 1, start, stop, i
    while True:
        start = stop = done + clean_prefix(text + done, size - done, lowercase, plain_spaces)
        if start == size:
            append(out, text + done, size - done)
            break
        # Neither NFC nor case looks across a space. Stretches grow, so the GIL is seldom taken.
        stop, reach = min(stop + reach, size), min(2 * reach, 1 << 16)
        while start > done and not is_space(text[start - 1]):
            start -= 1
        while stop < size and not is_space(text[stop]):
            stop += 1
        append(out, text + done, start - done)
        append_normalised(out, text + start, stop - start, lowercase, plain_spaces)
        done = stop
    cdef u8* cleaned = out.data
    if lowercase:
        for i in range(first, out.size):
            cleaned[i] |= (<u8>(cleaned[i] - 65) < 26) << 5
    return 0
