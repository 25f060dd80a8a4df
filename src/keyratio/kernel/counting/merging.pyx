"""Loops over sorted columns, for rows.py."""

cimport cython
from libc.string cimport memcpy

from keyratio.kernel.bits cimport SEPARATOR, load64
from keyratio.kernel.memory cimport append, reserve

import numpy as np

cdef object Rows = None


cdef class Gathered:
    """Rows that grow. Each has the offset at which its text starts."""

    def __cinit__(self, Py_ssize_t count, Py_ssize_t text_size, bint labelled):
        self.keys, self.counts, self.labels, self.offsets, self.text = Memory(), Memory(), Memory(), Memory(), Memory()
        self.labelled = labelled
        reserve(self.keys, 8 * count)
        reserve(self.counts, 8 * count)
        if labelled:
            reserve(self.labels, 2 * count)
            reserve(self.offsets, 8 * count + 8)
            reserve(self.text, text_size)

    cdef object rows(self):
        global Rows
        if Rows is None:  # its module imports this one
            from keyratio.kernel.counting.rows import Rows
        columns = [self.keys.array(np.uint64), self.counts.array(np.int64)]
        if self.labelled:
            append(self.offsets, &self.text.size, 8)
            columns += [self.labels.array(np.uint16), self.offsets.array(np.int64), self.text.array(np.uint8)]
        return Rows(*columns)


def merge_totals(left, right, into):
    cdef Columns a = columns_of(left), b = columns_of(right), out = columns_of(into)
    cdef Py_ssize_t i = 0, j = 0, count = 0
    cdef i64 from_a, from_b, total
    with nogil:
        while i < a.count and j < b.count:  # no branch depends on the keys
            from_a, from_b = a.keys[i] <= b.keys[j], b.keys[j] <= a.keys[i]
            total = (a.counts[i] & -from_a) + (b.counts[j] & -from_b)
            out.keys[count], out.counts[count] = min(a.keys[i], b.keys[j]), total
            i, j, count = i + from_a, j + from_b, count + (total != 0)
        if i == a.count:
            a, i = b, j
        memcpy(out.keys + count, a.keys + i, 8 * (a.count - i))
        memcpy(out.counts + count, a.counts + i, 8 * (a.count - i))
    return count + a.count - i


def per_key(source, into, bint greatest):
    """Each key's sum over its labels, or else its greatest count if that is positive. Zeros are left out."""
    cdef Columns rows = columns_of(source), out = columns_of(into)
    cdef Py_ssize_t i, count = 0
    cdef i64 held = 0, ends
    with nogil:
        for i in range(rows.count):  # no branch depends on the keys
            held = max(held, rows.counts[i]) if greatest else held + rows.counts[i]
            ends = rows.keys[min(i + 1, rows.count - 1)] != rows.keys[i] or i + 1 == rows.count
            out.keys[count], out.counts[count] = rows.keys[i], held
            count += ends & (held != 0)
            held &= ends - 1
    return count


def totalled(remainders, source):
    """Put each key's total in front of its labelled rows, under label 0, unless it is 0."""
    cdef Columns rest = columns_of(remainders), rows = columns_of(source)
    cdef Py_ssize_t most = rest.count + 2 * rows.count, i = 0, j = 0, at = 0, first
    cdef Gathered out = Gathered(most, 0, True)
    cdef u64* keys = <u64*>out.keys.data
    cdef i64* counts = <i64*>out.counts.data
    cdef u16* labels = <u16*>out.labels.data
    cdef i64* offsets = <i64*>out.offsets.data
    cdef u64 key
    cdef i64 total, text = 0
    with nogil:
        while i < rest.count or j < rows.count:
            if j == rows.count or (i < rest.count and rest.keys[i] <= rows.keys[j]):
                key, total, i = rest.keys[i], rest.counts[i], i + 1
            else:
                key, total = rows.keys[j], 0
            first = j
            while j < rows.count and rows.keys[j] == key:
                total, j = total + rows.counts[j], j + 1
            if total:
                keys[at], counts[at], labels[at], offsets[at], at = key, total, 0, text, at + 1
                text = rows.offsets[first + 1] if j > first else text
            for first in range(first, j):
                keys[at], counts[at], labels[at], offsets[at] = key, rows.counts[first], rows.labels[first], text
                text, at = rows.offsets[first + 1], at + 1
    out.keys.size = out.counts.size = out.offsets.size = 8 * at
    out.labels.size = 2 * at
    result = out.rows()
    offsets[at], result.text = text, source.text
    return result


def exceeding(source, i64 floor):
    """For each row, whether its key has a count above `floor` under some label; and the number of those rows."""
    cdef Columns rows = columns_of(source)
    cdef Memory memory = Memory()
    cdef u8* mask = reserve(memory, rows.count)
    cdef Py_ssize_t i, count = 0
    cdef u8 is_above = 0
    memory.size = rows.count
    with nogil:
        for i in range(rows.count):  # forwards and then backwards, so that no branch depends on the keys
            is_above &= rows.keys[i] == rows.keys[i - (i > 0)]
            mask[i] = is_above = is_above | (rows.counts[i] > floor) & (rows.labels[i] != 0)
        for i in range(rows.count - 1, -1, -1):
            mask[i] |= mask[i + (i + 1 < rows.count)] & (rows.keys[i] == rows.keys[i + (i + 1 < rows.count)])
            count += mask[i]
    return memory.array(np.bool_), count


def distinct_keys(sorted_keys):
    cdef const u64* keys = u64s_in(sorted_keys)
    cdef Py_ssize_t count = len(sorted_keys), kept = 0, i
    cdef Memory memory = Memory()
    cdef u64* out = <u64*>reserve(memory, 8 * count)
    with nogil:
        for i in range(count):
            out[kept] = keys[i]
            kept += i + 1 == count or keys[i] != keys[i + 1]
    memory.size = 8 * kept
    return memory.array(np.uint64)


def members(sorted_keys, sorted_set):
    """For each key, whether the set holds it."""
    mask = np.zeros(len(sorted_keys), np.bool_)
    cdef const u64* keys = u64s_in(sorted_keys)
    cdef const u64* wanted = u64s_in(sorted_set)
    cdef u8* found = u8s_in(mask)
    cdef Py_ssize_t i = 0, j = 0, count = len(sorted_keys), wanted_count = len(sorted_set)
    cdef bint behind
    with nogil:
        while i < count and j < wanted_count:
            if i + 8 < count and keys[i + 8] < wanted[j]:
                i += 8
            elif j + 8 < wanted_count and wanted[j + 8] < keys[i]:
                j += 8
            else:
                found[i] = keys[i] == wanted[j]
                behind = keys[i] <= wanted[j]
                i, j = i + behind, j + (not behind)
    return mask


def compress(source, chosen, into):
    """Copy the rows where a mask holds. `into` has room for one more."""
    cdef Columns rows = columns_of(source), out = columns_of(into)
    cdef const u8* mask = u8s_in(chosen)
    cdef bint labelled = source.labelled
    cdef Py_ssize_t i = 0, count = 0, size
    with nogil:
        while i < rows.count:
            if i + 8 <= rows.count and not load64(mask + i):
                i += 8
                continue
            out.keys[count], out.counts[count] = rows.keys[i], rows.counts[i]
            if labelled and mask[i]:
                size = rows.offsets[i + 1] - rows.offsets[i]
                memcpy(out.text + out.offsets[count], rows.text + rows.offsets[i], size)
                out.labels[count], out.offsets[count + 1] = rows.labels[i], out.offsets[count] + size
            i, count = i + 1, count + mask[i]


def pick(source, int own, int other, i64 floor):
    """For each key above `floor` under the label `own`: its first row, that count, the other's, and its order."""
    cdef Columns rows = columns_of(source)
    picked = np.empty((4, rows.count + 1), np.int64)
    cdef i64[:, ::1] out = picked
    cdef Py_ssize_t i, at, first = 0, count = 0
    cdef i64 own_count = 0, other_count = 0, ends
    with nogil, cython.boundscheck(False), cython.wraparound(False):
        for i in range(rows.count):
            own_count += rows.counts[i] * (rows.labels[i] == own)
            other_count += rows.counts[i] * (rows.labels[i] == other)
            out[0, count], out[1, count], out[2, count] = first, own_count, other_count
            ends = (rows.keys[min(i + 1, rows.count - 1)] != rows.keys[i]) | (i + 1 == rows.count)
            count += ends & (own_count > floor)
            own_count, other_count, first = own_count & ends - 1, other_count & ends - 1, i + 1 if ends else first
        for i in range(count):
            out[3, i] = 1
            for at in range(rows.offsets[out[0, i]], rows.offsets[out[0, i] + 1]):
                out[3, i] += rows.text[at] == SEPARATOR
    return picked[:, :count].copy()


def gather_text(all_offsets, all_text, row_indices):
    """The offsets and text of some rows."""
    cdef const i64* offsets = i64s_in(all_offsets)
    cdef const i64* rows = i64s_in(row_indices)
    cdef const u8* text = u8s_in(all_text)
    cdef Py_ssize_t count = len(row_indices), i
    new_offsets = np.zeros(count + 1, np.int64)
    cdef i64* places = i64s_in(new_offsets)
    for i in range(count):
        places[i + 1] = places[i] + offsets[rows[i] + 1] - offsets[rows[i]]
    new_text = np.empty(places[count], np.uint8)
    cdef u8* out = u8s_in(new_text)
    with nogil:
        for i in range(count):
            memcpy(out + places[i], text + offsets[rows[i]], places[i + 1] - places[i])
    return new_offsets, new_text
