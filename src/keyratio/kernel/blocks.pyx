"""Encode rows as checksummed blocks, and read them back. docs/format.md gives the bytes."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.buffer cimport PyBUF_READ
from cpython.mem cimport PyMem_RawFree as free
from libc.string cimport memchr, memcpy

from keyratio.kernel.bits cimport Buffer, address, append, copy_text, high_product, reserve, u16
from keyratio.kernel.memory cimport Memory
from keyratio.kernel.merging cimport Columns, columns_of

from xxhash import xxh3_64_intdigest

from keyratio.errors import DamagedError
from keyratio.kernel.rows import Rows

HEADER_BYTES = sizeof(Header)

cpdef enum:  # how much of each row to read
    WITH_COUNTS
    WITH_LABELS
    WITH_TEXT

cdef struct Plan:
    Header header
    Py_ssize_t first
    Py_ssize_t size
    u8* out

cdef struct Wanted:
    int own
    int other
    i64 floor

cdef struct Stretch:
    Py_ssize_t block
    Py_ssize_t first
    Py_ssize_t stop


cdef inline Py_ssize_t text_start(const Block* block, Py_ssize_t row) noexcept nogil:
    return cell(block.ends, block.header.end_width, row - 1) if row else 0


cdef inline Py_ssize_t first_row_from(const Block* block, u64 key) noexcept nogil:
    """The first row whose key is at least `key`."""
    cdef Py_ssize_t first = 0, left = block.header.count, half
    while left > 1:
        half = left // 2
        first += half & -<Py_ssize_t>(load64(block.keys + 8 * (first + half - 1)) < key)
        left -= half
    return first + (left > 0 and load64(block.keys + 8 * first) < key)


cdef u64 checksum(const u8* data, Py_ssize_t size, u64 run) except? 0:
    return xxh3_64_intdigest(PyMemoryView_FromMemory(<char*>data + 8, size - 8, PyBUF_READ), run)


cdef int seal(bytes data, u64 run) except -1:
    """Write the checksum of a block that nothing else has seen yet."""
    cdef u64 value = checksum(data, len(data), run)
    memcpy(<u8*>data, &value, 8)
    return 0


cdef int open_block(Block* block, object data, u64 run, u64 key) except -1:
    """Point into `data`, which must be the sound block of `run` that covers `key`."""
    cdef const u8* raw = <u8*>address(data)
    cdef Py_ssize_t size = len(data)
    if size < <Py_ssize_t>sizeof(Header) or load64(raw) != checksum(raw, size, run):
        raise DamagedError(f"a block of run {run:016x} is missing or fails its checksum")
    memcpy(&block.header, raw, sizeof(Header))
    if not block.header.low <= key <= block.header.high:
        raise DamagedError(f"a block of run {run:016x} is missing")
    cdef Py_ssize_t count = block.header.count
    block.keys = raw + sizeof(Header)
    block.counts = block.keys + 8 * count
    block.labels = block.counts + block.header.count_width * count
    block.ends = block.labels + block.header.label_width * count
    block.text = block.ends + block.header.end_width * count
    if block.text > raw + size or block.text + text_start(block, count) > raw + size:
        raise DamagedError(f"a block of run {run:016x} is cut short")
    return 0


cdef Plan plan_block(Columns* rows, bint labelled, Py_ssize_t first, Py_ssize_t limit) noexcept nogil:
    """Take as many whole keys as fit a block, and at least one."""
    cdef Plan plan, trial
    cdef u64 count_bits = 0, label_bits = 0
    cdef Py_ssize_t stop = first, text = 0
    plan.first, plan.size = first, sizeof(Header)
    plan.header.count = plan.header.reserved = plan.header.count_width = 0
    plan.header.label_width = plan.header.end_width = 0
    if not labelled:
        return plan_totals(rows, plan, limit)
    trial = plan
    while stop < rows.count:
        count_bits |= <u64>rows.counts[stop]
        label_bits |= rows.labels[stop]
        stop += 1
        if stop < rows.count and rows.keys[stop] == rows.keys[stop - 1]:
            continue
        text = rows.offsets[stop] - rows.offsets[first]
        trial.header.count = stop - first
        trial.header.count_width, trial.header.label_width = width_of(count_bits), width_of(label_bits)
        trial.header.end_width = width_of(text) if text else 0
        trial.size = sizeof(Header) + text + (stop - first) * (
            8 + trial.header.count_width + trial.header.label_width + trial.header.end_width
        )
        if trial.size > limit and plan.header.count:
            break
        plan = trial
    return plan


cdef Plan plan_totals(Columns* rows, Plan plan, Py_ssize_t limit) noexcept nogil:
    cdef Py_ssize_t room = limit - sizeof(Header), count = min(rows.count - plan.first, room // 9), i
    cdef u64 count_bits = 0
    for i in range(plan.first, plan.first + count):
        count_bits |= <u64>rows.counts[i]
    plan.header.count_width = width_of(count_bits)
    plan.header.count = min(count, room // (8 + plan.header.count_width))
    plan.size += plan.header.count * (8 + plan.header.count_width)
    return plan


ctypedef fused Wide:
    i64
    u16


cdef u8* write_column(u8* out, const Wide* values, Py_ssize_t count, int width, i64 base) noexcept nogil:
    cdef Py_ssize_t i
    cdef i64 value
    for i in range(count if width else 0):
        value = values[i] - base
        if width == 1:
            out[i] = <u8>value
        elif width == 2:
            memcpy(out + 2 * i, &value, 2)
        else:
            memcpy(out + width * i, &value, width)
    return out + width * count


cdef void write_block(Columns* rows, bint labelled, Plan* plan) noexcept nogil:
    cdef Py_ssize_t first = plan.first, count = plan.header.count
    cdef u8* out = plan.out + sizeof(Header)
    memcpy(plan.out, &plan.header, sizeof(Header))
    memcpy(out, rows.keys + first, 8 * count)
    out = write_column(out + 8 * count, rows.counts + first, count, plan.header.count_width, 0)
    if labelled:
        out = write_column(out, rows.labels + first, count, plan.header.label_width, 0)
        out = write_column(out, rows.offsets + first + 1, count, plan.header.end_width, rows.offsets[first])
        memcpy(out, rows.text + rows.offsets[first], rows.offsets[first + count] - rows.offsets[first])


def encode(sorted_rows, u64 run, u64 low, u64 high, Py_ssize_t limit):
    """Blocks of up to `limit` bytes that cover `low` to `high` with no gap, as (last key covered, bytes)."""
    cdef Columns rows = columns_of(sorted_rows)
    cdef bint labelled = sorted_rows.labelled
    cdef Buffer memory = Buffer(NULL, 0, 0)
    cdef Plan plan
    cdef Plan* plans
    cdef Py_ssize_t done = 0, count = 0, i
    cdef list blocks = []
    try:
        with nogil:
            while done < rows.count or not count:
                plan = plan_block(&rows, labelled, done, limit)
                done += plan.header.count
                plan.header.low, plan.header.high = low, rows.keys[done - 1] if done < rows.count else high
                low = plan.header.high + 1
                append(&memory, &plan, sizeof(Plan))
                count += 1
        plans = <Plan*>memory.data
        for i in range(count):
            data = PyBytes_FromStringAndSize(NULL, plans[i].size)
            plans[i].out = data
            blocks.append((plans[i].header.high, data))
        with nogil:
            for i in range(count):
                write_block(&rows, labelled, plans + i)
    finally:
        free(memory.data)
    for _, data in blocks:
        seal(data, run)
    return blocks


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


cdef int find_labels(Block* block, Stretch whole, Wanted wanted, Buffer* stretches) except -1 nogil:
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
    Block* blocks, Py_ssize_t block_count, const u64* wanted, const u64* end, Buffer* stretches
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


cdef object gather(Block* blocks, Buffer* found, int detail):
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
            append(&self.blocks.buffer, &block, sizeof(Block))
            append(&self.stretches.buffer, &stretch, sizeof(Stretch))
            low, self.row_count = block.header.high + 1, self.row_count + stretch.stop - stretch.first

    def rows(self, int detail):
        return gather(<Block*>self.blocks.buffer.data, &self.stretches.buffer, detail)

    def under(self, int detail, int own, int other, i64 floor):
        """A table's totals, and its rows under two labels. With a floor of 0 or more, keys that are not above it
        under their own label may be left out.
        """
        cdef Memory found = Memory()
        cdef Block* blocks = <Block*>self.blocks.buffer.data
        cdef Stretch* wholes = <Stretch*>self.stretches.buffer.data
        cdef Py_ssize_t i, count = len(self.held)
        with nogil:
            for i in range(count):
                find_labels(blocks + i, wholes[i], Wanted(own, other, floor), &found.buffer)
        return gather(blocks, &found.buffer, detail)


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
            out, count = <Stretch*>reserve(&found.buffer, (rows.row_count + 1) * sizeof(Stretch) * is_picking), 0
            with nogil:
                for i in range(rows.stretches.buffer.size // <Py_ssize_t>sizeof(Stretch)):
                    block, whole = <Block*>rows.blocks.buffer.data + i, <Stretch*>rows.stretches.buffer.data + i
                    for row in range(whole.first, whole.stop):
                        place = cells + high_product(load64(block.keys + 8 * row) - low, scale)
                        if is_picking:
                            out[count] = Stretch(i, row, row + 1)
                            count += place[0] >= least
                        else:
                            value = cell(block.counts, block.header.count_width, row)
                            place[0] = min(place[0] + min(max(value, 0), 255), 255)
            if is_picking:
                found.buffer.size = count * sizeof(Stretch)
                parts.append(gather(<Block*>rows.blocks.buffer.data, &found.buffer, WITH_TEXT))
    return parts


def read_keys(fetch, u64 run, int detail, sorted_keys):
    """The rows of some distinct keys. Only the blocks that cover them are fetched."""
    cdef Buffer blocks = Buffer(NULL, 0, 0), stretches = Buffer(NULL, 0, 0)
    cdef const u64* wanted = <u64*>address(sorted_keys)
    cdef Py_ssize_t count = len(sorted_keys), i = 0
    cdef Block block
    cdef list held = []
    try:
        while i < count:
            held.append(fetch(run, wanted[i]))
            open_block(&block, held[-1], run, wanted[i])
            append(&blocks, &block, sizeof(Block))
            while i < count and wanted[i] <= block.header.high:
                i += 1
        with nogil:
            find_wanted(<Block*>blocks.data, blocks.size // sizeof(Block), wanted, wanted + count, &stretches)
        return gather(<Block*>blocks.data, &stretches, detail)
    finally:
        free(blocks.data)
        free(stretches.data)
