"""Encode sorted rows as blocks."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.string cimport memcpy

from keyratio.kernel.bits cimport i64, u8, u16, u64
from keyratio.kernel.blocks.layout cimport Header, seal, width_of
from keyratio.kernel.counting.merging cimport Columns, columns_of
from keyratio.kernel.memory cimport Memory, append

HEADER_BYTES = sizeof(Header)

cdef struct Plan:
    Header header
    Py_ssize_t first
    Py_ssize_t size
    u8* out


cdef Plan plan_block(Columns* rows, bint labelled, Py_ssize_t first, u64 low, Py_ssize_t limit) noexcept nogil:
    cdef Plan plan = Plan(Header(0, low, 0, 0, 0, 0, 0, 0), first, sizeof(Header), NULL)
    return plan_packed(rows, plan, limit) if labelled else plan_plain(rows, plan, limit)


cdef inline Py_ssize_t key_stop(Columns* rows, Py_ssize_t row) noexcept nogil:
    row += 1
    while row < rows.count and rows.keys[row] == rows.keys[row - 1]:
        row += 1
    return row


cdef Plan plan_packed(Columns* rows, Plan plan, Py_ssize_t limit) noexcept nogil:
    """Take as many whole keys as fit a block, and at least one. Widths that hold for more rows hold for fewer."""
    cdef Py_ssize_t first = plan.first, stop = first, key_count = 0, key_start = first, taken, size
    cdef u64 count_bits = 0, label_bits = 0, size_bits = 0, gap_bits = 0, before = plan.header.low
    cdef const u64* keys = rows.keys
    cdef const i64* offsets = rows.offsets
    cdef bint is_new
    if first == rows.count:
        return plan
    taken = key_stop(rows, first)
    while stop < rows.count and (
        stop < taken or offsets[stop] - offsets[first] + 3 * (stop - first) + 5 * key_count < limit
    ):
        is_new = stop == first or keys[stop] != keys[stop - 1]
        key_count, key_start = key_count + is_new, stop if is_new else key_start
        count_bits, label_bits = count_bits | <u64>rows.counts[stop], label_bits | rows.labels[stop]
        gap_bits, before = gap_bits | keys[stop] - before, keys[stop]
        size_bits, stop = size_bits | offsets[stop + 1] - offsets[key_start] + 1, stop + 1
    plan.header.count_width, plan.header.label_width = width_of(count_bits), width_of(label_bits)
    plan.header.end_width, plan.header.key_width = width_of(size_bits), 1
    while plan.header.key_width < 8 and gap_bits >> 8 * plan.header.key_width:
        plan.header.key_width += 1
    while True:
        size = offsets[stop] - offsets[first] + key_count * plan.header.key_width + sizeof(Header)
        size += (stop - first) * (plan.header.count_width + plan.header.label_width + plan.header.end_width)
        if stop == taken or (size <= limit and (stop == rows.count or keys[stop] != keys[stop - 1])):
            plan.header.count, plan.size = stop - first, size
            return plan
        stop -= 1
        key_count -= keys[stop] != keys[stop - 1]


cdef Plan plan_plain(Columns* rows, Plan plan, Py_ssize_t limit) noexcept nogil:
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


cdef u8* write_column(u8* out, const Wide* values, Py_ssize_t count, int width) noexcept nogil:
    cdef Py_ssize_t i
    cdef i64 value
    for i in range(count if width else 0):
        value = values[i]
        if width == 1:
            out[i] = <u8>value
        elif width == 2:
            memcpy(out + 2 * i, &value, 2)
        else:
            memcpy(out + width * i, &value, width)
    return out + width * count


cdef void write_block(Columns* rows, Plan* plan) noexcept nogil:
    cdef Py_ssize_t first = plan.first, count = plan.header.count, stop = first + count, start = stop, row
    cdef u8* out = plan.out + sizeof(Header)
    cdef int width = plan.header.end_width, step = plan.header.key_width
    memcpy(plan.out, &plan.header, sizeof(Header))
    if not step:
        memcpy(out, rows.keys + first, 8 * count)
        write_column(out + 8 * count, rows.counts + first, count, plan.header.count_width)
        return
    out = write_column(out, rows.counts + first, count, plan.header.count_width)
    out = write_column(out, rows.labels + first, count, plan.header.label_width)
    cdef u8* key = out + width * count
    cdef u8* end = plan.out + plan.size
    cdef const u64* keys = rows.keys
    cdef const i64* offsets = rows.offsets
    cdef u64 before = plan.header.low, value
    cdef bint is_new
    for row in range(stop - 1, first - 1, -1):  # backwards, since a key's first row has the size of all its text
        is_new = row == first or keys[row] != keys[row - 1]
        value, start = (offsets[start] - offsets[row] + 1) & -<u64>is_new, row if is_new else start
        if width == 1:
            out[row - first] = <u8>value
        else:
            memcpy(out + width * (row - first), &value, width)
    for row in range(first, stop):  # a row that repeats its key writes bytes that what follows overwrites
        is_new, value, before = row == first or keys[row] != before, keys[row] - before, keys[row]
        if key + 8 <= end:
            memcpy(key, &value, 8)
        elif is_new:
            memcpy(key, &value, step)
        key += step & -<int>is_new
    memcpy(key, rows.text + offsets[first], offsets[stop] - offsets[first])


def encode(sorted_rows, u64 run, u64 low, u64 high, Py_ssize_t limit):
    """Blocks of up to `limit` bytes that cover `low` to `high` with no gap, as (last key covered, bytes)."""
    cdef Columns rows = columns_of(sorted_rows)
    cdef bint labelled = sorted_rows.labelled
    cdef Memory memory = Memory()
    cdef Plan plan
    cdef Plan* plans
    cdef Py_ssize_t done = 0, count = 0, i
    cdef list blocks = []
    with nogil:
        while done < rows.count or not count:
            plan = plan_block(&rows, labelled, done, low, limit)
            done += plan.header.count
            plan.header.high = rows.keys[done - 1] if done < rows.count else high
            low = plan.header.high + 1
            append(memory, &plan, sizeof(Plan))
            count += 1
    plans = <Plan*>memory.data
    for i in range(count):
        data = PyBytes_FromStringAndSize(NULL, plans[i].size)
        plans[i].out = data
        blocks.append((plans[i].header.high, data))
    with nogil:
        for i in range(count):
            write_block(&rows, plans + i)
    for _, data in blocks:
        seal(data, run)
    return blocks
