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
    cdef Memory memory = Memory()
    cdef Plan plan
    cdef Plan* plans
    cdef Py_ssize_t done = 0, count = 0, i
    cdef list blocks = []
    with nogil:
        while done < rows.count or not count:
            plan = plan_block(&rows, labelled, done, limit)
            done += plan.header.count
            plan.header.low, plan.header.high = low, rows.keys[done - 1] if done < rows.count else high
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
            write_block(&rows, labelled, plans + i)
    for _, data in blocks:
        seal(data, run)
    return blocks
