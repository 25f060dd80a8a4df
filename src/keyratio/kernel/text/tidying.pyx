"""The `normalize` setting: straight apostrophes, and no soft hyphens or terminal colour codes."""

from keyratio.kernel.memory cimport append

cdef enum:
    ESCAPE = 27
    STRIDE = 128


cdef inline u8 is_suspect(u8 byte) noexcept nogil:
    """ESC, or the last byte of U+00AD, U+2018 or U+2019."""
    return (byte == ESCAPE) | (byte == 0xAD) | (<u8>(byte - 0x98) < 2)


cdef inline bint has_suspect(const u8* raw, Py_ssize_t size) noexcept nogil:
    cdef u8 seen = 0
    cdef Py_ssize_t i
    for i in range(size):  # with no way out, so that it compiles to vectors
        seen |= is_suspect(raw[i])
    return seen


cdef inline Py_ssize_t code_size(const u8* raw, Py_ssize_t size) noexcept nogil:
    """Of the terminal code that starts with this ESC, or 0."""
    cdef Py_ssize_t at = 2
    if size < 3 or raw[1] not in b"[(":
        return 0
    while raw[1] == b"[" and at < min(size - 1, 63) and 0x30 <= raw[at] <= 0x3F:
        at += 1
    return at + 1 if 0x40 <= raw[at] <= 0x7E else 0


cdef bint tidy(Memory out, const u8* raw, Py_ssize_t size) except -1 nogil:
    """Whether anything changes. Only then does `out` get the text."""
    cdef Py_ssize_t done = 0, start = 0, stop, at, length
    out.size = 0
    while start < size:
        stop = min(start + STRIDE, size)
        for at in range(start, stop if has_suspect(raw + start, stop - start) else start):
            if not is_suspect(raw[at]):
                continue
            if raw[at] == ESCAPE:
                length = code_size(raw + at, size - at)
                if length:
                    append(out, raw + done, at - done)
                    done = at + length
            elif raw[at] == 0xAD:
                if at and raw[at - 1] == 0xC2:
                    append(out, raw + done, at - 1 - done)
                    done = at + 1
            elif at > 1 and raw[at - 2] == 0xE2 and raw[at - 1] == 0x80:
                append(out, raw + done, at - 2 - done)
                append(out, <const u8*>"'", 1)
                done = at + 1
            if done < size and raw[done] & 0xC0 == 0x80:  # bad UTF-8, which dropping bytes could make good
                return False
        start = stop
    if done:
        append(out, raw + done, size - done)
    return done > 0
