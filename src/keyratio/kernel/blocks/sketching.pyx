"""A count-min sketch with conservative update: two rows of cells in each block, for the keys it covers.

A block keeps its size. When a count outgrows its cell, cells double in width and each takes the larger
of two neighbours, so an estimate never falls below the truth.
"""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.string cimport memcpy, memset

from keyratio.kernel.bits cimport high_product, i64, i64s_in, u8, u64, u64s_in
from keyratio.kernel.blocks.layout cimport Block, Header, cell, open_block, seal, width_of
from keyratio.kernel.counting.merging cimport Columns, columns_of
from keyratio.kernel.text.hashing cimport mix

import numpy as np

from keyratio.errors import DamagedError

cdef enum:
    ROW_BYTES = 2016


cdef inline Py_ssize_t place(u64 key, int row, Py_ssize_t cells) noexcept nogil:
    return row * cells + high_product(mix(key, row + 1), cells)


cdef int open_sketch(Block* block, object data, u64 run, u64 key) except -1:
    open_block(block, data, run, key)
    if block.end - block.keys != 2 * ROW_BYTES or not block.header.count_width:
        raise DamagedError(f"a block of run {run:016x} is no sketch")
    return 0


def fold_block(old, u64 run, u64 new_run, u64 low, u64 high, totals):
    """The block `old` (or an empty one, for None) with the positive counts of `totals` added."""
    cdef i64[2 * ROW_BYTES] values
    cdef Block block
    cdef Columns rows = columns_of(totals)
    cdef int width = 1
    cdef Py_ssize_t cells, i, a, b
    cdef u64 bits = 0
    cdef i64 raised
    memset(values, 0, sizeof(values))
    if old is not None:
        open_sketch(&block, old, run, low)
        width = block.header.count_width
        for i in range(2 * ROW_BYTES // width):
            values[i] = cell(block.keys, width, i)
    cells = ROW_BYTES // width
    for i in range(rows.count):
        if rows.counts[i] > 0:
            a, b = place(rows.keys[i], 0, cells), place(rows.keys[i], 1, cells)
            raised = min(values[a], values[b]) + rows.counts[i]
            values[a], values[b] = max(values[a], raised), max(values[b], raised)
            bits |= raised
    while width < width_of(bits):
        width, cells = 2 * width, cells // 2
        for i in range(2 * cells):
            values[i] = max(values[2 * i], values[2 * i + 1])
    cdef bytes data = PyBytes_FromStringAndSize(NULL, sizeof(Header) + 2 * ROW_BYTES)
    cdef Header header = Header(0, low, high, 0, width, 0, 0, 0)
    memcpy(<u8*>data, &header, sizeof(Header))
    for i in range(2 * cells):
        memcpy(<u8*>data + sizeof(Header) + width * i, &values[i], width)
    seal(data, new_run)
    return data


def estimate(fetch, u64 run, hashes):
    """An upper bound on what was folded in for each key. Sorted keys fetch each block once."""
    estimates = np.empty(len(hashes), np.int64)
    cdef const u64* keys = u64s_in(hashes)
    cdef i64* out = i64s_in(estimates)
    cdef Block block
    cdef Py_ssize_t i
    cdef int width
    for i in range(len(hashes)):
        if i == 0 or not block.header.low <= keys[i] <= block.header.high:
            data = fetch(run, keys[i])
            open_sketch(&block, data, run, keys[i])
        width = block.header.count_width
        out[i] = min(
            cell(block.keys, width, place(keys[i], 0, ROW_BYTES // width)),
            cell(block.keys, width, place(keys[i], 1, ROW_BYTES // width)),
        )
    return estimates
