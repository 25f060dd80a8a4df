# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Join columns into lines of TSV, CSV or JSON. Python spells each value that takes more than quoting."""

from libc.string cimport memchr, memcmp, memcpy

from keyratio.kernel.bits cimport SEPARATOR, find_any, i64, i64s_in, u8, u8s_in, u32, u64
from keyratio.kernel.memory cimport Memory, append, reserve
from keyratio.kernel.text.unicode cimport CLASS_BITS, CONTROL, FORMAT, PROPERTIES, SPACE, decode_checked

import numpy as np

cpdef enum:  # what a column's strings are
    VERBATIM
    TEXT
    KEY  # tokens joined by SEPARATOR
    JSON  # a value, as it was written

cdef struct Column:
    const u8* before
    Py_ssize_t before_size
    int kind
    const u8* data
    const i64* starts
    const i64* stops
    const i64* places  # of each row among the spelled values, or -1
    const u8* spelled
    const i64* offsets


cdef inline bint has_suspect(const u8* p, int kind) noexcept nogil:
    """Among 16 bytes."""
    cdef u8 seen = 0, one = b"N" if kind == JSON else 32 if kind == KEY else 0, other = b"I" if kind == JSON else 0
    cdef int i
    for i in range(16):
        seen |= (<u8>(p[i] - 32) >= 95) | (p[i] == one) | (p[i] == other)
    return seen


cdef bint is_plain(const u8* p, const u8* end, int kind, bint for_json) noexcept nogil:
    cdef const u8* stop
    cdef u32 code = 0
    cdef int width
    if kind == KEY and (p == end or p[0] == SEPARATOR or (end - 1)[0] == SEPARATOR):
        return False
    if not for_json and p < end:  # a spreadsheet may take it for a formula, and `get` for a list
        if p[0] in b"=+-@' " or (kind == KEY and p[0] == b"[") or (p[0] == 0xC2 and p + 1 < end and p[1] == 0xA0):
            return False
    while p < end:
        if p + 16 <= end and not has_suspect(p, kind):
            p += 16
            continue
        stop = min(p + 16, end)
        while p < stop:
            width = 1
            if kind == KEY and p[0] == SEPARATOR:
                if p[1] == SEPARATOR:
                    return False
            elif p[0] >= 0x80:
                width = decode_checked(p, end - p, &code)
                if not width or (PROPERTIES[code] & CLASS_BITS in (CONTROL, FORMAT, SPACE) and code != 0xA0):
                    return False
            elif p[0] < 32 or p[0] == 127 or (kind == KEY and p[0] == 32):
                return False
            elif kind == JSON and p + 3 <= end and not (memcmp(p, b"NaN", 3) and memcmp(p, b"Inf", 3)):
                return False
            p += width
    return True


def unusual(strings, int kind, bint for_json):
    """The strings that may have to be spelled otherwise."""
    cdef const u8[::1] data = strings.data
    cdef const i64[::1] starts = strings.starts, stops = strings.stops
    cdef Memory found = Memory()
    cdef i64 i
    with nogil:
        for i in range(starts.shape[0]):
            if not is_plain(&data[0] + starts[i], &data[0] + stops[i], kind, for_json):
                append(found, &i, 8)
    return found.array(np.int64)


cdef inline u8* put(u8* out, const void* text, Py_ssize_t size) noexcept nogil:
    return <u8*>memcpy(out, text, size) + size


cdef u8* put_cell(u8* out, const u8* p, const u8* end, bint is_key, u8 separator) noexcept nogil:
    cdef bint is_quoted = find_any(p, end, b'"', separator, b"\n") < end or memchr(p, b"\r", end - p) != NULL
    cdef const u8* stop
    out = put(out, <char*>b'"', is_quoted)
    while p < end:
        stop = find_any(p, end, b'"', SEPARATOR, b'"') if is_quoted or is_key else end
        out, p = put(out, p, stop - p), stop + 1
        if stop < end:
            out = put(out, <char*>b" ", 1) if stop[0] == SEPARATOR else put(out, <char*>b'""', 2)
    return put(out, <char*>b'"', is_quoted)


cdef u8* put_json(u8* out, const u8* p, const u8* end, bint is_key) noexcept nogil:
    cdef const u8* stop
    out = put(out, <char*>b'["' + (not is_key), 1 + is_key)
    while p < end:
        stop = find_any(p, end, b'"', SEPARATOR, b"\\")
        out, p = put(out, p, stop - p), stop + 1
        if stop < end:
            out = put(out, <char*>b'", "', 4) if stop[0] == SEPARATOR else put(put(out, <char*>b"\\", 1), stop, 1)
    return put(out, <char*>b'"]', 1 + is_key)


def join_rows(list columns, Py_ssize_t count, u8 separator, bytes line_end):
    """Each column is what comes before it, its kind, its strings, and the places, data and offsets of those that
    are spelled otherwise. A `separator` of 0 stands for JSON.
    """
    cdef Memory out = Memory(), memory = Memory()
    cdef Py_ssize_t width = len(columns), end_size = len(line_end), row, at, place
    cdef Column* each = <Column*>reserve(memory, width * sizeof(Column))
    cdef const u8* end_text = line_end
    cdef const u8* p
    cdef const u8* end
    cdef Column* column
    cdef u8* to
    for at, (before, kind, (data, starts, stops), places, spelled, offsets) in enumerate(columns):
        if not len(starts) == len(stops) == len(places) == count:
            raise ValueError("the columns differ in length")
        each[at] = Column(
            u8s_in(before), len(before), kind, u8s_in(data), i64s_in(starts), i64s_in(stops), i64s_in(places),
            u8s_in(spelled), i64s_in(offsets),
        )
    with nogil:
        for row in range(count):
            for at in range(width):
                column, place = each + at, each[at].places[row]
                p = column.data + column.starts[row] if place < 0 else column.spelled + column.offsets[place]
                end = column.data + column.stops[row] if place < 0 else column.spelled + column.offsets[place + 1]
                to = put(reserve(out, column.before_size + 4 * (end - p) + 4), column.before, column.before_size)
                if column.kind == VERBATIM or (not separator and (place >= 0 or column.kind == JSON)):
                    to = put(to, p, end - p)
                elif separator:
                    to = put_cell(to, p, end, column.kind == KEY, separator)
                else:
                    to = put_json(to, p, end, column.kind == KEY)
                out.size = to - out.data
            append(out, end_text, end_size)
    return out.array(np.uint8)


def digits(const i64[::1] numbers):
    """The data, starts and stops of the numbers in decimal."""
    cdef Py_ssize_t count = len(numbers), i, at
    columns = np.empty(20 * count, np.uint8), np.empty(count, np.int64), np.arange(1, count + 1) * 20
    cdef u8* data = u8s_in(columns[0])
    cdef i64* starts = i64s_in(columns[1])
    cdef u64 left
    with nogil:
        for i in range(count):
            at, left = 20 * (i + 1), -<u64>numbers[i] if numbers[i] < 0 else <u64>numbers[i]
            while left or at == 20 * (i + 1):
                at -= 1
                data[at], left = 48 + left % 10, left // 10
            data[at - 1] = b"-"
            starts[i] = at - (numbers[i] < 0)
    return columns


def has_byte(strings, u8 byte):
    cdef const u8[::1] data = strings.data
    cdef const i64[::1] starts = strings.starts, stops = strings.stops
    found = np.empty(len(starts), np.bool_)
    cdef u8* out = u8s_in(found)
    cdef Py_ssize_t i
    with nogil:
        for i in range(starts.shape[0]):
            out[i] = find_any(&data[0] + starts[i], &data[0] + stops[i], byte, byte, byte) < &data[0] + stops[i]
    return found
