# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Respell a table's cells as JSON, so that the lists that pandas and NumPy write are read as JSON's are."""

from libc.stdio cimport sprintf
from libc.stdlib cimport strtoul
from libc.string cimport memchr, memcmp, memcpy, strlen

from keyratio.kernel.bits cimport i64, u8, u32, u64
from keyratio.kernel.memory cimport Memory, append, reserve

import numpy as np


cdef inline int put(Memory out, u8 byte) except -1 nogil:
    return append(out, &byte, 1)


cdef int put_escape(Memory out, u32 code) except -1 nogil:
    if code > 0xFFFF:
        put_escape(out, 0xD7C0 + (code >> 10 & 0x7FF))
        return put_escape(out, 0xDC00 + (code & 0x3FF))
    sprintf(<char*>reserve(out, 8), "\\u%04x", code)
    out.size += 6
    return 0


cdef inline int put_text(Memory out, u8 byte) except -1 nogil:
    return put_escape(out, byte) if byte < 32 or byte == b'"' or byte == b"\\" else put(out, byte)


cdef const u8* put_string(Memory out, const u8* p, const u8* end) except NULL nogil:
    """The quoted string at `p`. Return where it ends."""
    cdef u8 quote = p[0]
    cdef char[9] digits
    cdef int width
    put(out, b'"')
    p += 1
    while p < end and p[0] != quote:
        if p[0] != b"\\" or p + 1 == end:
            put_text(out, p[0])
            p += 1
            continue
        width = 2 if p[1] == b"x" else 8 if p[1] == b"U" else 0
        if width and p + 2 + width <= end:
            memcpy(digits, p + 2, width)
            digits[width] = 0
            put_escape(out, strtoul(digits, NULL, 16))
            p += width
        elif p[1] == b"'":
            put(out, p[1])
        else:
            append(out, p, 2)
        p += 2
    if p < end:
        put(out, b'"')
    return p + (p < end)


cdef int put_word(Memory out, const u8* p, Py_ssize_t size) except -1 nogil:
    cdef Py_ssize_t at
    if (size == 4 and not memcmp(p, b"None", 4)) or (size == 3 and not memcmp(p, b"nan", 3)):
        return append(out, b"null", 4)
    put(out, p[0] | 32 if p[0] in b"TF" else p[0])
    for at in range(1, size):
        put(out, p[at])
        if p[at] == b"." and (at + 1 == size or p[at + 1] == b"e"):
            put(out, b"0")
    return 0


cdef const u8* after_call(const u8* p, const u8* end) noexcept nogil:
    cdef Py_ssize_t depth = 1
    while p < end and depth:
        depth, p = depth + (p[0] == b"(") - (p[0] == b")"), p + 1
    return p


cdef inline bint starts_with(const u8* p, const u8* end, const char* start) noexcept nogil:
    return end - p >= <Py_ssize_t>strlen(start) and not memcmp(p, start, strlen(start))


cdef inline bint is_wrapper(const u8* p, const u8* end) noexcept nogil:
    return starts_with(p, end, b"np.") or starts_with(p, end, b"array(") or starts_with(p, end, b"list(")


cdef int put_list(Memory out, const u8* p, const u8* end) except -1 nogil:
    """NumPy writes no commas, so one is put between any two values."""
    cdef bint after_value = False
    cdef u64 calls = 0  # a bit for each open parenthesis: whether it only wraps a value, as in array([1])
    cdef const u8* word
    while p < end:
        if p[0] <= 32 or p[0] == b"," or (p[0] == b")" and calls & 1):
            calls, p = calls >> (p[0] == b")"), p + 1
            continue
        if starts_with(p, end, b"dtype="):
            p = <const u8*>memchr(p, b")", end - p) or end
            continue
        if after_value and p[0] not in b"])}:":
            put(out, b",")
        after_value, word = p[0] not in b"[({:", p
        if p[0] in b"'\"":
            p = put_string(out, p, end)
        elif p[0] in b"[](){}:":
            put(out, <u8>b"[" if p[0] == b"(" else <u8>b"]" if p[0] == b")" else p[0])
            calls, p = calls << (p[0] == b"(") >> (p[0] == b")"), p + 1
        else:
            while p < end and p[0] > 32 and p[0] not in b"[](){}:,":
                p += 1
            if p < end and p[0] == b"(" and is_wrapper(word, end):
                after_value, calls, p = False, calls << 1 | 1, p + 1
            elif p < end and p[0] == b"(" and out.size and out.data[out.size - 1] == b":":  # such as a Timestamp
                append(out, b"{}", 2)
                p = after_call(p + 1, end)
            else:
                put_word(out, word, p - word)
    return 0


def as_json(cells, const u8[::1] are_lists):
    """Data, starts and stops. A list is not validated. Any other cell becomes a string, or null if it is empty."""
    cdef const u8[::1] data = cells.data
    cdef const i64[::1] starts = cells.starts, stops = cells.stops
    cdef Memory out = Memory()
    offsets = np.zeros(len(starts) + 1, np.int64)
    cdef i64[::1] ends = offsets
    cdef Py_ssize_t i, at
    with nogil:
        for i in range(starts.shape[0]):
            if are_lists[i]:
                put_list(out, &data[0] + starts[i], &data[0] + stops[i])
            elif starts[i] == stops[i]:
                append(out, b"null", 4)
            else:
                put(out, b'"')
                for at in range(starts[i], stops[i]):
                    put_text(out, data[at])
                put(out, b'"')
            ends[i + 1] = out.size
    return out.array(np.uint8), offsets[:len(starts)], offsets[1:]
