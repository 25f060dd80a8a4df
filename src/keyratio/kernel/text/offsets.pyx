# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""From offsets in a text's characters to places in its UTF-8, and comparing what lies there."""

from keyratio.kernel.bits cimport i64, u8, u32
from keyratio.kernel.text.unicode cimport CLASS_BITS, PROPERTIES, SPACE, decode_checked, is_space

import numpy as np

cpdef enum:  # what an offset counts
    CHARACTERS
    UTF16_UNITS
    BYTES


def places_of(texts, const i64[::1] offsets, int unit):
    """Where each text has its offset, or -1 past its end. It is quick if a text's offsets come together, rising."""
    cdef const u8[::1] data = texts.data
    cdef const i64[::1] starts = texts.starts, stops = texts.stops
    found = np.empty(len(offsets), np.int64)
    cdef i64[::1] places = found
    cdef Py_ssize_t at = 0, passed = 0, i, first
    with nogil:
        for i in range(offsets.shape[0]):
            if i == 0 or starts[i] != starts[i - 1] or stops[i] != stops[i - 1] or offsets[i] < offsets[i - 1]:
                at, passed = starts[i], 0
            while passed < offsets[i] and at < stops[i]:
                first, at = at, at + 1
                while at < stops[i] and data[at] >> 6 == 2:
                    at += 1
                passed += at - first if unit == BYTES else 1 + (unit == UTF16_UNITS and at - first == 4)
            places[i] = at if passed == offsets[i] else -1
    return found


cdef inline const u8* after_spaces(const u8* p, const u8* end) noexcept nogil:
    cdef u32 code = 0
    cdef int width = 1
    while p < end and width:
        width = is_space(p[0]) if p[0] < 0x80 else decode_checked(p, end - p, &code)
        width = width if p[0] < 0x80 or PROPERTIES[code] & CLASS_BITS == SPACE else 0
        p += width
    return p


def after_indents(strings):
    """Where each string has its first character that is no space, or else ends."""
    cdef const u8[::1] data = strings.data
    cdef const i64[::1] starts = strings.starts, stops = strings.stops
    found = np.empty(len(starts), np.int64)
    cdef i64[::1] places = found
    cdef Py_ssize_t i
    with nogil:
        for i in range(starts.shape[0]):
            places[i] = after_spaces(&data[0] + starts[i], &data[0] + stops[i]) - &data[0]
    return found


def equal_but_for_spaces(strings, others):
    """For each pair of strings."""
    cdef const u8[::1] data = strings.data, other_data = others.data
    cdef const i64[::1] starts = strings.starts, stops = strings.stops, firsts = others.starts, lasts = others.stops
    found = np.empty(len(starts), np.uint8)
    cdef u8[::1] equal = found
    cdef const u8* p
    cdef const u8* q
    cdef const u8* p_end
    cdef const u8* q_end
    cdef Py_ssize_t i
    with nogil:
        for i in range(starts.shape[0]):
            p_end, q_end = &data[0] + stops[i], &other_data[0] + lasts[i]
            p, q = after_spaces(&data[0] + starts[i], p_end), after_spaces(&other_data[0] + firsts[i], q_end)
            while p < p_end and q < q_end and p[0] == q[0]:
                p, q = after_spaces(p + 1, p_end), after_spaces(q + 1, q_end)
            equal[i] = p == p_end and q == q_end
    return found.view(np.bool_)
