"""Read rows back from blocks, one block at a time, so that each is unpacked in the processor's cache."""

from libc.string cimport memchr

from keyratio.kernel.bits cimport copy_text, high_product, i64, load64, u8, u16, u64, u64s_in
from keyratio.kernel.blocks.layout cimport Block, cell, open_block, text_start, unpack, unpack_wanted
from keyratio.kernel.counting.merging cimport Gathered
from keyratio.kernel.memory cimport Memory, append, reserve

cpdef enum:  # how much of each row to read
    WITH_COUNTS
    WITH_LABELS
    WITH_TEXT

cdef enum:
    BLOCKS_AT_ONCE = 64

cdef struct Part:  # of a block
    Block block
    Py_ssize_t first
    Py_ssize_t stop


cdef inline u64 key_at(const Block* block, Py_ssize_t row) noexcept nogil:
    return load64(block.keys + 8 * row)


cdef inline Py_ssize_t first_row_from(const Block* block, u64 key) noexcept nogil:
    """The first row whose key is at least `key`."""
    cdef Py_ssize_t first = 0, left = block.header.count, half
    while left > 1:
        half = left // 2
        first += half & -<Py_ssize_t>(key_at(block, first + half - 1) < key)
        left -= half
    return first + (left > 0 and key_at(block, first) < key)


cdef inline int copy_rows(
    Gathered out, const Block* block, Py_ssize_t first, Py_ssize_t stop, int detail
) except -1 nogil:
    cdef Py_ssize_t count = stop - first, i
    cdef u64* keys = <u64*>reserve(out.keys, 8 * count)
    cdef i64* counts = <i64*>reserve(out.counts, 8 * count)
    cdef int width = block.header.count_width
    for i in range(count):
        keys[i], counts[i] = key_at(block, first + i), cell(block.counts, width, first + i)
    out.keys.size, out.counts.size = out.keys.size + 8 * count, out.counts.size + 8 * count
    if detail == WITH_COUNTS:
        return 0
    cdef u16* labels = <u16*>reserve(out.labels, 2 * count)
    cdef i64* offsets = <i64*>reserve(out.offsets, 8 * count)
    cdef Py_ssize_t start = text_start(block, first), size = text_start(block, stop) - start, at = out.text.size
    width = block.header.label_width
    for i in range(count):
        labels[i] = cell(block.labels, width, first + i)
        offsets[i] = at + (text_start(block, first + i) - start if detail == WITH_TEXT else 0)
    out.labels.size, out.offsets.size = out.labels.size + 2 * count, out.offsets.size + 8 * count
    if detail == WITH_TEXT:
        copy_text(reserve(out.text, size), block.text + start, size)
        out.text.size += size
    return 0


cdef const u64* copy_wanted(
    Gathered out, const Part* part, const u64* wanted, const u64* end, int detail
) except NULL nogil:
    """Copy the rows of the keys that a block covers, and return the key after them."""
    cdef Py_ssize_t first, stop
    while wanted < end and wanted[0] <= part.block.header.high:
        first = stop = max(first_row_from(&part.block, wanted[0]), part.first)
        while stop < part.stop and key_at(&part.block, stop) == wanted[0]:
            stop += 1
        if stop > first:
            copy_rows(out, &part.block, first, stop, detail)
        wanted += 1
    return wanted


cdef inline Py_ssize_t next_under(const Block* block, Py_ssize_t row, Py_ssize_t stop, int label) noexcept nogil:
    cdef const u8* found
    if block.header.label_width == 1:
        found = <const u8*>memchr(block.labels + row, label, stop - row) if label < 256 and row < stop else NULL
        return found - block.labels if found else stop
    while row < stop and cell(block.labels, block.header.label_width, row) != label:
        row += 1
    return row


cdef class Range:
    """The rows of a run from `low` to `high`, in checked blocks. `fetch(run, key)` gives a key's block."""

    cdef list held
    cdef Memory blocks, unpacked
    cdef u64 low, high
    cdef Py_ssize_t block_count, text_bytes
    cdef readonly Py_ssize_t row_count  # at most

    def __init__(self, fetch, u64 run, u64 low, u64 high):
        cdef Block block
        self.held, self.blocks, self.unpacked, self.low, self.high = [], Memory(), Memory(), low, high
        while True:
            self.held.append(fetch(run, low))
            open_block(&block, self.held[-1], run, low)
            append(self.blocks, &block, sizeof(Block))
            self.block_count, self.row_count = self.block_count + 1, self.row_count + block.header.count
            self.text_bytes += block.end - block.text
            if block.header.high >= high:
                return
            low = block.header.high + 1

    cdef int open(self, Py_ssize_t at, Part* part) except -1 nogil:
        part.block = (<Block*>self.blocks.data)[at]
        unpack(&part.block, self.unpacked)
        part.first = first_row_from(&part.block, self.low) if part.block.header.low < self.low else 0
        part.stop = part.block.header.count
        if part.block.header.high > self.high:
            part.stop = first_row_from(&part.block, self.high + 1)
        return 0

    def rows(self, int detail):
        cdef Gathered out = Gathered(self.row_count, self.text_bytes * (detail == WITH_TEXT), detail != WITH_COUNTS)
        cdef Py_ssize_t at
        cdef Part part
        with nogil:
            for at in range(self.block_count):
                Range.open(self, at, &part)
                copy_rows(out, &part.block, part.first, part.stop, detail)
        return out.rows()

    def among(self, int detail, keys):
        """The rows of some sorted, distinct keys."""
        cdef Gathered out = Gathered(0, 0, detail != WITH_COUNTS)
        cdef const u64* wanted = u64s_in(keys)
        cdef const u64* end = wanted + len(keys)
        cdef Py_ssize_t at
        cdef Part part
        with nogil:
            for at in range(self.block_count):
                Range.open(self, at, &part)
                wanted = copy_wanted(out, &part, wanted, end, detail)
        return out.rows()

    def under(self, int detail, int label, i64 floor, int other=-1):
        """The rows of the keys whose count under a label is above `floor`; with just counts, that row alone.

        Given an `other` label, only the totals and the rows under those two.
        """
        cdef Gathered out = Gathered(0, 0, detail != WITH_COUNTS)
        cdef Py_ssize_t at, row, first, stop
        cdef Part part
        cdef const Block* block = &part.block
        cdef bint wants_later = other < 0 or other > label
        cdef int own
        with nogil:
            for at in range(self.block_count):
                Range.open(self, at, &part)
                row = next_under(block, part.first, part.stop, label)
                while row < part.stop:
                    first, stop = row, row + (cell(block.counts, block.header.count_width, row) > floor)
                    if detail != WITH_COUNTS and stop > first:
                        while first and key_at(block, first - 1) == key_at(block, row):
                            first -= 1
                        while wants_later and stop < part.stop and key_at(block, stop) == key_at(block, row):
                            stop += 1
                    if other < 0 and stop > first:
                        copy_rows(out, block, first, stop, detail)
                    for first in range(first, first if other < 0 else stop):
                        own = cell(block.labels, block.header.label_width, first)
                        if own == 0 or own == label or own == other:
                            copy_rows(out, block, first, first + 1, detail)
                    row = next_under(block, max(stop, row + 1), part.stop, label)
        return out.rows()


def select(fetch, runs, keys, int detail):
    """The rows of sorted, distinct keys, from each run that has any. Only the blocks that cover them are read."""
    cdef const u64* wanted
    cdef const u64* end
    cdef const u64* first = u64s_in(keys)
    cdef u64 run, low, high
    cdef Memory unpacked = Memory()
    cdef Gathered out = Gathered(0, 0, detail != WITH_COUNTS)
    cdef Part part
    cdef Block[BLOCKS_AT_ONCE] blocks
    cdef Block* block
    cdef const u64* ahead
    cdef Py_ssize_t count
    cdef list parts = [], held
    for run, low, high, _ in runs:
        wanted, end = first, first + len(keys)
        while wanted < end and wanted[0] < low:
            wanted += 1
        while wanted < end and end[-1] > high:
            end -= 1
        while wanted < end:
            held, ahead = [], wanted
            while ahead < end and len(held) < BLOCKS_AT_ONCE:  # since threads wait for the GIL after each group
                held.append(fetch(run, ahead[0]))
                block = blocks + len(held) - 1
                open_block(block, held[-1], run, ahead[0])
                while ahead < end and ahead[0] <= block.header.high:
                    ahead += 1
            count = len(held)
            with nogil:
                for part.block in blocks[:count]:
                    if unpack_wanted(&part.block, unpacked, wanted, end):
                        part.first, part.stop = 0, part.block.header.count
                        wanted = copy_wanted(out, &part, wanted, end, detail)
                    while wanted < end and wanted[0] <= part.block.header.high:
                        wanted += 1
        if out.keys.size:
            parts.append(out.rows())
            out = Gathered(0, 0, detail != WITH_COUNTS)
    return parts


def hopeful_rows(list ranges, u64 low, u64 high, i64 floor):
    """From each range, the rows of at least those keys whose counts add up to more than `floor`.

    Most keys are rare, so a pass that adds counts into cells, which keys may share, spares most rows the copying.
    """
    cdef u64 cell_count = 4 * sum([one.row_count for one in ranges]) + 1
    cdef u8[::1] memory = bytearray(cell_count + 1)
    cdef u8* cells = &memory[0]
    cdef u8* place
    cdef u64 scale = <u64>min(0.999 * cell_count * 2.0 ** 64 / (high - low + 1.0), 2.0 ** 63)
    cdef Py_ssize_t at, row, first, least = min(floor + 1, 255)
    cdef i64 count
    cdef Range rows
    cdef Gathered out
    cdef Part part
    cdef list parts = []
    for rows in ranges:
        with nogil:
            for at in range(rows.block_count):
                Range.open(rows, at, &part)
                for row in range(part.first, part.stop):
                    place = cells + high_product(key_at(&part.block, row) - low, scale)
                    count = cell(part.block.counts, part.block.header.count_width, row)
                    place[0] = min(place[0] + min(max(count, 0), 255), 255)
    for rows in ranges:
        out = Gathered(0, 0, True)
        with nogil:
            for at in range(rows.block_count):
                Range.open(rows, at, &part)
                first = part.first
                for row in range(part.first, part.stop + 1):
                    if row == part.stop or cells[high_product(key_at(&part.block, row) - low, scale)] < least:
                        if row > first:
                            copy_rows(out, &part.block, first, row, WITH_TEXT)
                        first = row + 1
        parts.append(out.rows())
    return parts
