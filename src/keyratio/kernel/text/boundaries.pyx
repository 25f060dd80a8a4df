# cython: boundscheck=False, initializedcheck=False
"""Find where records and their parts begin and end. Libraries do the parsing.

Each function gives a table of offsets, with a row for each thing found.
"""

from libc.string cimport memchr, memcmp

from keyratio.kernel.bits cimport find_any, i64, load32, u8
from keyratio.kernel.memory cimport Memory, append
from keyratio.kernel.text.unicode cimport is_newline, is_space

import numpy as np

cpdef enum:  # what a table's row is like
    PLAIN
    SPARE  # blank, or the header again
    UNTIDY  # it has another number of cells, or spaces before a quote
    MISQUOTED  # the row is then one line


cdef object table_of(Memory found, int width):
    return np.ascontiguousarray(found.array(np.int64).reshape(-1, width).T)


cdef inline const u8* after_line_end(const u8* p, const u8* end) noexcept nogil:
    return p + (p < end) + (p + 1 < end and p[0] == 13 and p[1] == 10)


def count_lines(const u8[::1] data):
    """The number of line ends: LF, CRLF or CR. It is too quick to be worth letting go of the GIL."""
    cdef const u8* p = &data[0]
    cdef Py_ssize_t size = len(data), count = 0, at = 0, i
    cdef u8 few
    while at + 128 < size:  # a fixed length lets the compiler vectorise
        few = 0
        for i in range(128):
            few += (p[at + i] == 10) | ((p[at + i] == 13) & (p[at + i + 1] != 10))
        count, at = count + few, at + 128
    for i in range(at, size):
        count += p[i] == 10 or (p[i] == 13 and (i + 1 == size or p[i + 1] != 10))
    return count


def has_controls(bytes data, Py_ssize_t size):
    """Whether any of the first bytes is a control other than a tab or a line end."""
    cdef const u8* p = data
    cdef Py_ssize_t at
    cdef u8 found = 0
    for at in range(min(size, len(data))):
        found |= (p[at] < 32) & (p[at] != 9) & (p[at] != 10) & (p[at] != 13)
    return found != 0


def may_open_a_list(bytes data):
    """Whether it has a parenthesis before a quote, or a bracket at the start of a cell."""
    cdef const u8* base = data
    cdef const u8* end = base + len(data)
    cdef const u8* p = find_any(base, end, b"[", b"(", b"(")
    while p < end:
        if p[0] == b"(" and p[1] == b"'":  # a NUL follows the last byte
            return True
        if p[0] == b"[" and (p == base or p[-1] in b'",;|\t\r\n'):
            return True
        p = find_any(p + 1, end, b"[", b"(", b"(")
    return False


def lines(const u8[::1] data):
    """Each line's start and stop."""
    cdef Memory found = Memory()
    cdef const u8* base = &data[0]
    cdef const u8* end = base + len(data)
    cdef const u8* p = base
    cdef i64[2] row
    with nogil:
        while p < end:
            row[0], p = p - base, find_any(p, end, 10, 13, 10)
            row[1], p = p - base, after_line_end(p, end)
            append(found, row, sizeof(row))
    return table_of(found, 2)


def fewest_to_fill(const u8[::1] data, Py_ssize_t room):
    """The fewest strings in a row that take more than `room` bytes, or else all. Each follows its length."""
    cdef Py_ssize_t first = 0, stop = 0, count = 0, fewest = len(data)
    with nogil:
        while stop + 4 <= data.shape[0]:
            stop, count = stop + 4 + load32(&data[stop]), count + 1
            while count and stop - first > room:
                first, count, fewest = first + 4 + load32(&data[first]), count - 1, min(fewest, count)
    return max(1, count if fewest == len(data) else fewest)


cdef const u8* closing_quote(const u8* p, const u8* end) noexcept nogil:
    """Of a cell whose text starts at `p`; or `end`."""
    while p < end:
        p = <const u8*>memchr(p, b'"', end - p) or end
        if p + 1 >= end or p[1] != b'"':
            return p
        p += 2
    return end


cdef int are_whole_rows(const u8* p, const u8* last, const u8* end, Py_ssize_t width, bint final) noexcept nogil:
    """Whether the first few lines, up to the one that holds `last`, are rows of unquoted TSV; -1 if unknown."""
    cdef const u8* stop
    cdef Py_ssize_t cells, filled, _line
    for _line in range(16 if width else 0):
        stop, cells, filled = find_any(p, end, 10, 13, 10), 1, 0
        if stop == end and not final:
            return -1
        while p < stop:
            cells, filled, p = cells + (p[0] == 9), cells if p[0] > 32 else filled, p + 1
        if filled and not filled <= width <= cells:
            return False
        if stop >= last:
            break
        p = after_line_end(stop, end)
    return True


cdef const u8* row_end(
    const u8* start, const u8* end, u8 separator, Py_ssize_t width, bint final, i64* kind
) noexcept nogil:
    """NULL if more bytes are needed to tell."""
    cdef const u8* p = start
    cdef const u8* cell
    cdef Py_ssize_t cells = 0
    cdef bint is_blank = True, has_tab = False, has_break = False
    cdef int is_stray = 0
    kind[0] = PLAIN
    while True:
        cell, cells = p, cells + 1
        while p < end and p[0] == 32:
            p += 1
        if p < end and p[0] == b'"':
            kind[0] = UNTIDY if p > cell else kind[0]
            cell, p = p, closing_quote(p + 1, end)
            if separator == 9:  # TSV often has no quoting at all, and two stray quotes must not enclose rows
                has_tab |= memchr(cell, 9, p - cell) != NULL
                has_break |= find_any(cell, p, 10, 13, 10) < p
                is_stray = are_whole_rows(start, p, end, width, final) if has_tab and has_break else 0
            if is_stray < 0 or (p == end and not (final or is_stray)):
                return NULL
            if p == end or is_stray or not (p + 1 == end or p[1] == separator or is_newline(p[1])):
                kind[0] = MISQUOTED
                return find_any(start, end, 10, 13, 10)
            is_blank, p = is_blank and p == cell + 1, p + 1
        else:
            cell, p = p, find_any(p, end, separator, 10, 13)
            is_blank = is_blank and p == cell
        if p == end or p[0] != separator:
            kind[0] = SPARE if is_blank else UNTIDY if cells != width else kind[0]
            return p
        p += 1


def rows(const u8[::1] data, u8 separator, Py_ssize_t width, bytes header, bint final):
    """Each row's start, stop and kind, and the size of them all. Unless `final`, a row needs its line end."""
    cdef Memory found = Memory()
    cdef const u8* base = &data[0]
    cdef const u8* end = base + len(data)
    cdef const u8* p = base
    cdef const u8* stop
    cdef const u8* names = header
    cdef Py_ssize_t size = len(header)
    cdef i64[3] row
    with nogil:
        while p < end:
            stop = row_end(p, end, separator, width, final, &row[2])
            if not stop or not (final or stop + 1 < end or (stop < end and stop[0] == 10)):
                break
            if size and (stop - p == size or (stop - p == size + 3 and p[0] == 0xEF)):
                row[2] = row[2] if memcmp(stop - size, names, size) else SPARE
            row[0], row[1], p = p - base, stop - base, after_line_end(stop, end)
            append(found, row, sizeof(row))
    return table_of(found, 3), p - base


cdef inline const u8* string_end(const u8* p, const u8* end) noexcept nogil:
    """After the JSON string whose text starts at `p`; or NULL."""
    while p < end:
        p = find_any(p, end, b'"', b"\\", b'"')
        if p < end and p[0] == b'"':
            return p + 1
        p += 2
    return NULL


cdef inline const u8* value_end(const u8* p, const u8* end) noexcept nogil:
    """After the JSON value that starts at `p`; or NULL. It is not validated."""
    cdef Py_ssize_t depth = 0
    if p[0] not in b'"[{':
        while p < end and p[0] not in b",]}" and not is_space(p[0]):
            p += 1
        return p
    while p and p < end:
        if p[0] == b'"':
            p = string_end(p + 1, end)
        else:
            depth, p = depth + (p[0] | 32 == b"{") - (p[0] | 32 == b"}"), p + 1
        if depth == 0:
            return p
    return NULL


cdef inline const u8* after_gap(const u8* p, const u8* end, u8 filler) noexcept nogil:
    while p < end and (p[0] <= 32 or p[0] == filler):
        p += 1
    return p


def values(const u8[::1] data, bint final):
    """The start and stop of JSON values that follow one another, as far as they are whole."""
    cdef Memory found = Memory()
    cdef const u8* base = &data[0]
    cdef const u8* end = base + len(data)
    cdef const u8* p = after_gap(base, end, b",")
    cdef const u8* stop
    cdef i64[2] row
    with nogil:
        while p < end:
            stop = value_end(p, end)
            if not stop or stop == p or (stop == end and not final and stop[-1] not in b'"]}'):
                break
            row[0], row[1], p = p - base, stop - base, after_gap(stop, end, b",")
            append(found, row, sizeof(row))
    return table_of(found, 2)


def members(strings):
    """For each member of JSON objects: the object's index, and the start and stop of its name and its value.

    Also gives the number of strings that are not just one value.
    """
    cdef Memory found = Memory()
    cdef const u8[::1] data = strings.data
    cdef const i64[::1] starts = strings.starts, stops = strings.stops
    cdef const u8* base = &data[0]
    cdef const u8* p
    cdef const u8* end
    cdef Py_ssize_t others = 0, i
    cdef i64[5] row
    with nogil:
        for i in range(starts.shape[0]):
            end = base + stops[i]
            p = after_gap(base + starts[i], end, 32)
            if p == end or p[0] != b"{":
                others += p == end or value_end(p, end) != end
                continue
            p = after_gap(p + 1, end, 32)
            while p and p < end and p[0] == b'"':
                row[0], row[1], p = i, p - base, string_end(p + 1, end)
                if p:
                    row[2], p = p - base, after_gap(p, end, b":")
                    row[3], p = p - base, value_end(p, end) if p < end else NULL
                if p:
                    row[4], p = p - base, after_gap(p, end, b",")
                    append(found, row, sizeof(row))
            others += not (p and p < end and p[0] == b"}" and after_gap(p + 1, end, 32) == end)
    return table_of(found, 5), others


def items(strings):
    """The start and stop of each item of JSON arrays, and where each array's begin. Other values are their own item."""
    cdef Memory found = Memory()
    cdef const u8[::1] data = strings.data
    cdef const i64[::1] starts = strings.starts, stops = strings.stops
    cdef const u8* base = &data[0]
    cdef const u8* p
    cdef const u8* end
    cdef const u8* stop
    bounds = np.zeros(len(starts) + 1, np.int64)
    cdef i64[::1] counts = bounds
    cdef Py_ssize_t i
    cdef i64[2] row
    with nogil:
        for i in range(starts.shape[0]):
            p, end = base + starts[i], base + stops[i]
            if p == end or p[0] != b"[":
                row[0], row[1], p = starts[i], stops[i], end
                append(found, row, sizeof(row))
            else:
                p = after_gap(p + 1, end, 32)
            while p < end:
                stop = value_end(p, end)
                if not stop or stop == p:
                    break
                row[0], row[1], p = p - base, stop - base, after_gap(stop, end, b",")
                append(found, row, sizeof(row))
            counts[i + 1] = found.size // sizeof(row)
    return table_of(found, 2), bounds


def value_lines(const u8[::1] data):
    """The start, stop and number of each line that is not blank, without a BOM, spaces or a comma around it."""
    cdef Memory found = Memory()
    cdef const u8* base = &data[0]
    cdef const u8* end = base + len(data)
    cdef const u8* p = base
    cdef const u8* start
    cdef const u8* stop
    cdef i64[3] row
    row[2] = 0
    with nogil:
        while p < end:
            stop = find_any(p, end, 10, 13, 10)
            start, p = p + 3 * (stop - p >= 3 and not memcmp(p, b"\xef\xbb\xbf", 3)), after_line_end(stop, end)
            while start < stop and is_space(start[0]):
                start += 1
            while start < stop and (is_space(stop[-1]) or stop[-1] == b","):
                stop -= 1
            row[0], row[1] = start - base, stop - base
            append(found, row, sizeof(row) * (start < stop))
            row[2] += 1
    return table_of(found, 3)
