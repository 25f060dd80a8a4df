"""Read rows back from blocks."""

from libc.string cimport memchr, memcpy

from keyratio.kernel.bits cimport copy_text, high_product, i64, load64, u8, u64, u64s_in
from keyratio.kernel.blocks.layout cimport Block, cell, open_block, text_start
from keyratio.kernel.counting.merging cimport Columns, columns_of
from keyratio.kernel.memory cimport Memory, append, reserve

from keyratio.kernel.counting.rows import Rows

cpdef enum:  # how much of each row to read
    WITH_COUNTS
    WITH_LABELS
    WITH_TEXT

cdef struct Wanted:
    int own
    int other
    i64 floor

cdef struct Stretch:
    Py_ssize_t block
    Py_ssize_t first
    Py_ssize_t stop


cdef inline Py_ssize_t first_row_from(const Block* block, u64 key) noexcept nogil:
    """The first row whose key is at least `key`."""
    cdef Py_ssize_t first = 0, left = block.header.count, half
    while left > 1:
        half = left // 2
        first += half & -<Py_ssize_t>(load64(block.keys + 8 * (first + half - 1)) < key)
        left -= half
    return first + (left > 0 and load64(block.keys + 8 * first) < key)


cdef void copy_rows(Block* block, Stretch stretch, Columns* out, Py_ssize_t at, int detail) noexcept nogil:
    cdef Py_ssize_t first = stretch.first, count = stretch.stop - first, start = text_start(block, first), i
    cdef int width = block.header.count_width
    if count == 1:  # as most are, where rows are picked out
        out.keys[at], out.counts[at] = load64(block.keys + 8 * first), cell(block.counts, width, first)
        if detail >= WITH_LABELS:
            i = text_start(block, first + 1) - start if detail == WITH_TEXT else 0
            out.labels[at] = cell(block.labels, block.header.label_width, first)
            out.offsets[at + 1] = out.offsets[at] + i
            copy_text(out.text + out.offsets[at], block.text + start, i)
        return
    memcpy(out.keys + at, block.keys + 8 * first, 8 * count)
    for i in range(count):
        out.counts[at + i] = cell(block.counts, width, first + i)
    if detail >= WITH_LABELS:
        width = block.header.label_width
        for i in range(count):
            out.labels[at + i] = cell(block.labels, width, first + i)
        width = block.header.end_width if detail == WITH_TEXT else 0
        start = out.offsets[at] - (start if width else 0)
        for i in range(count):
            out.offsets[at + i + 1] = start + cell(block.ends, width, first + i)
        count = out.offsets[at + count] - out.offsets[at]
        memcpy(out.text + out.offsets[at], block.text + (out.offsets[at] - start if count else 0), count)


cdef int find_labels(Block* block, Stretch whole, Wanted wanted, Memory stretches) except -1 nogil:
    """The rows under two labels, and the totals, which hold the text."""
    cdef Stretch* out = <Stretch*>reserve(stretches, (whole.stop - whole.first + 1) * sizeof(Stretch))
    cdef Py_ssize_t i, row, count = 0
    cdef int label, width = block.header.label_width
    cdef const u8* found
    if wanted.floor < 0 or width != 1 or wanted.own > 255:
        for i in range(whole.first, whole.stop):
            label = cell(block.labels, width, i)
            out[count].first = i
            count += (label == 0) | (label == wanted.own) | (label == wanted.other)
    else:
        i = whole.first
        while i < whole.stop:
            found = <const u8*>memchr(block.labels + i, wanted.own, whole.stop - i)
            i = found - block.labels + 1 if found else whole.stop
            if found and cell(block.counts, block.header.count_width, i - 1) > wanted.floor:
                row = i - 1
                while row > whole.first and block.labels[row]:
                    row -= 1
                out[count].first, count, row = row, count + 1, row + 1
                while row < whole.stop and 0 < block.labels[row] <= max(wanted.own, wanted.other):
                    out[count].first = row
                    count += (block.labels[row] == wanted.own) | (block.labels[row] == wanted.other)
                    row += 1
    for i in range(count):
        out[i].block, out[i].stop = whole.block, out[i].first + 1
    stretches.size += count * sizeof(Stretch)
    return 0


cdef int find_wanted(
    Block* blocks, Py_ssize_t block_count, const u64* wanted, const u64* end, Memory stretches
) except -1 nogil:
    cdef Stretch stretch
    cdef Block* block
    cdef Py_ssize_t i
    for i in range(block_count):
        block, stretch.block = blocks + i, i
        while wanted < end and wanted[0] <= block.header.high:
            stretch.first = stretch.stop = first_row_from(block, wanted[0])
            while stretch.stop < block.header.count and load64(block.keys + 8 * stretch.stop) == wanted[0]:
                stretch.stop += 1
            if stretch.stop > stretch.first:
                append(stretches, &stretch, sizeof(Stretch))
            wanted += 1
    return 0


cdef object gather(Block* blocks, Memory found, int detail):
    cdef Stretch* stretches = <Stretch*>found.data
    cdef Py_ssize_t stretch_count = found.size // sizeof(Stretch), count = 0, text_size = 0, i
    cdef Block* block
    with nogil:
        for i in range(stretch_count):
            block = blocks + stretches[i].block
            count += stretches[i].stop - stretches[i].first
            text_size += text_start(block, stretches[i].stop) - text_start(block, stretches[i].first)
    rows = Rows.allocate(count, text_size * (detail == WITH_TEXT) + 32, labelled=detail >= WITH_LABELS)
    cdef Columns out = columns_of(rows)
    with nogil:
        count = 0
        for i in range(stretch_count):
            copy_rows(blocks + stretches[i].block, stretches[i], &out, count, detail)
            count += stretches[i].stop - stretches[i].first
    return rows.head(count)


cdef class Range:
    """The rows of a run from `low` to `high`, in checked blocks. `fetch(run, key)` gives a key's block."""

    cdef list held
    cdef Memory blocks, stretches
    cdef readonly Py_ssize_t row_count

    def __init__(self, fetch, u64 run, u64 low, u64 high):
        cdef Block block
        cdef Stretch stretch
        self.held, self.blocks, self.stretches = [], Memory(), Memory()
        while not self.held or block.header.high < high:
            self.held.append(fetch(run, low))
            open_block(&block, self.held[-1], run, low)
            stretch = Stretch(len(self.held) - 1, first_row_from(&block, low), block.header.count)
            if block.header.high > high:
                stretch.stop = first_row_from(&block, high + 1)
            append(self.blocks, &block, sizeof(Block))
            append(self.stretches, &stretch, sizeof(Stretch))
            low, self.row_count = block.header.high + 1, self.row_count + stretch.stop - stretch.first

    def rows(self, int detail):
        return gather(<Block*>self.blocks.data, self.stretches, detail)

    def under(self, int detail, int own, int other, i64 floor):
        """A table's totals, and its rows under two labels. With a floor of 0 or more, keys that are not above it
        under their own label may be left out.
        """
        cdef Memory found = Memory()
        cdef Block* blocks = <Block*>self.blocks.data
        cdef Stretch* wholes = <Stretch*>self.stretches.data
        cdef Py_ssize_t i, count = len(self.held)
        with nogil:
            for i in range(count):
                find_labels(blocks + i, wholes[i], Wanted(own, other, floor), found)
        return gather(blocks, found, detail)


def hopeful_rows(list ranges, u64 low, u64 high, i64 floor):
    """From each range, the rows of at least those keys whose counts add up to more than `floor`.

    Most keys are rare, so a pass that adds counts into cells, which keys may share, spares most rows the copying.
    """
    cdef u64 cell_count = 4 * sum([part.row_count for part in ranges]) + 1
    cdef u8[::1] memory = bytearray(cell_count + 1)
    cdef u8* cells = &memory[0]
    cdef u8* place
    cdef u64 scale = <u64>min(0.999 * cell_count * 2.0 ** 64 / (high - low + 1.0), 2.0 ** 63)
    cdef Range rows
    cdef Memory found
    cdef Stretch* whole
    cdef Stretch* out
    cdef Block* block
    cdef Py_ssize_t i, row, count, least = min(floor + 1, 255)
    cdef bint is_picking
    cdef i64 value
    cdef list parts = []
    for is_picking in (False, True):
        for rows in ranges:
            found = Memory()
            out, count = <Stretch*>reserve(found, (rows.row_count + 1) * sizeof(Stretch) * is_picking), 0
            with nogil:
                for i in range(rows.stretches.size // <Py_ssize_t>sizeof(Stretch)):
                    block, whole = <Block*>rows.blocks.data + i, <Stretch*>rows.stretches.data + i
                    for row in range(whole.first, whole.stop):
                        place = cells + high_product(load64(block.keys + 8 * row) - low, scale)
                        if is_picking:
                            out[count] = Stretch(i, row, row + 1)
                            count += place[0] >= least
                        else:
                            value = cell(block.counts, block.header.count_width, row)
                            place[0] = min(place[0] + min(max(value, 0), 255), 255)
            if is_picking:
                found.size = count * sizeof(Stretch)
                parts.append(gather(<Block*>rows.blocks.data, found, WITH_TEXT))
    return parts


def read_keys(fetch, u64 run, int detail, sorted_keys):
    """The rows of some distinct keys. Only the blocks that cover them are fetched."""
    cdef Memory blocks = Memory(), stretches = Memory()
    cdef const u64* wanted = u64s_in(sorted_keys)
    cdef Py_ssize_t count = len(sorted_keys), i = 0
    cdef Block block
    cdef list held = []
    while i < count:
        held.append(fetch(run, wanted[i]))
        open_block(&block, held[-1], run, wanted[i])
        append(blocks, &block, sizeof(Block))
        while i < count and wanted[i] <= block.header.high:
            i += 1
    with nogil:
        find_wanted(<Block*>blocks.data, blocks.size // sizeof(Block), wanted, wanted + count, stretches)
    return gather(<Block*>blocks.data, stretches, detail)
