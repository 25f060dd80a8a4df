"""What one small commit adds, in no order and not summed. docs/format.md gives its bytes."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.string cimport memcpy

from keyratio.kernel.bits cimport get_varint, i64s_in, load16, load64, put_varint, u16s_in
from keyratio.kernel.counting.merging cimport Columns, columns_of
from keyratio.kernel.counting.slabs cimport BUCKET_COUNT, CREDITS, DEBITS, LABELLED, Occurrence, Slab, text_size
from keyratio.kernel.memory cimport append, reserve

import numpy as np

from keyratio.errors import DamagedError

cdef enum:
    FIXED_BYTES = 11
    MOST_VARINT_BYTES = 10
    PLACES = 9  # in a label's totals


cdef class Changes:
    """It points into what it is given. `nbytes` is about the size of its bytes."""

    def __cinit__(self):
        self.items, self.held, self.labels, self.occurrences = Memory(), [], [], 0

    cdef Change* room_for(self, Py_ssize_t more) except NULL:
        cdef Change* out = <Change*>reserve(self.items, more * sizeof(Change))
        self.items.size += more * sizeof(Change)
        self.count, self.nbytes = self.count + more, self.nbytes + more * (FIXED_BYTES + 2)
        return out

    def add_slab(self, Slab slab):
        cdef Py_ssize_t count, i
        cdef const Occurrence* seen = <const Occurrence*>slab.parts[<int>LABELLED]
        cdef const u8* text
        cdef Change* out
        cdef int part, sign
        self.held.append(slab)
        for part in (<int>CREDITS, <int>DEBITS):
            if slab.starts[part]:
                count, sign = slab.starts[part][BUCKET_COUNT], 1 if part == CREDITS else -1
                out = self.room_for(count)
                for i in range(count):
                    out[i] = Change((<u64*>slab.parts[part])[i], sign, NULL, 0, 0, TO_REMAINDERS)
        if slab.starts[<int>LABELLED]:
            count = slab.starts[<int>LABELLED][BUCKET_COUNT]
            out = self.room_for(count)
            for i in range(count):
                text = slab.text + seen[i].offset
                out[i] = Change(seen[i].key, 1, text, text_size(text, seen[i].shape), seen[i].label, TO_LABELLED)
                self.nbytes += out[i].size
        self.add_totals(<u16*><char*>slab.raw_labels, len(slab.raw_labels) // 2, <i64*><char*>slab.raw_totals)

    def add_ledger_rows(self, remainders, labelled, labels, totals):
        """`totals` has a row for each of `labels`."""
        self.add_totals(u16s_in(labels), len(labels), i64s_in(totals))
        self.add_columns(remainders, TO_REMAINDERS)
        self.add_columns(labelled, TO_LABELLED)

    def add_table_rows(self, rows):
        self.add_columns(rows, TO_TABLE)

    cdef int add_columns(self, object source, u8 kinds) except -1:
        cdef Columns rows = columns_of(source)
        cdef Change* out = self.room_for(rows.count)
        cdef Py_ssize_t i
        cdef bint is_labelled = source.labelled
        self.held.append(source)
        for i in range(rows.count):
            out[i] = Change(rows.keys[i], rows.counts[i], NULL, 0, 0, kinds)
            if is_labelled:
                out[i].label, out[i].text = rows.labels[i], rows.text + rows.offsets[i]
                out[i].size = rows.offsets[i + 1] - rows.offsets[i]
                self.nbytes += out[i].size
        return 0

    cdef int add_totals(self, const u16* labels, Py_ssize_t count, const i64* counts) except -1:
        cdef Py_ssize_t i
        for i in range(count):
            self.labels.append(labels[i])
        for i in range(PLACES * count):
            if counts[i]:
                self.room_for(1)[0] = Change(i % PLACES, counts[i], NULL, 0, labels[i // PLACES], TO_SUMS)
                if 0 < i < PLACES:
                    self.occurrences += counts[i]
        return 0

    def table_keys(self):
        """The keys of the changes that go to the table."""
        cdef Memory found = Memory()
        cdef Py_ssize_t i
        for i in range(self.count):
            if (<Change*>self.items.data)[i].kinds & TO_TABLE:
                append(found, &(<Change*>self.items.data)[i].key, 8)
        return sorted_keys(found)

    def take_bytes(self):
        """Of the changes since the last call."""
        cdef const Change* change = <Change*>self.items.data
        cdef Memory memory = Memory()
        cdef u8* out = reserve(memory, self.nbytes + 2 * MOST_VARINT_BYTES * self.count)
        for _ in range(self.count):
            memcpy(out, &change.key, 8)
            memcpy(out + 8, &change.label, 2)
            out[10] = change.kinds
            out += FIXED_BYTES
            out += put_varint(out, <u64>change.count << 1 ^ <u64>(change.count >> 63))
            out += put_varint(out, change.size)
            if change.size:
                memcpy(out, change.text, change.size)
            out += change.size
            change += 1
        self.items.size = self.count = self.nbytes = 0
        self.held.clear()
        return PyBytes_FromStringAndSize(<char*>memory.data, out - memory.data)


cdef const u8* decode(const u8* data, const u8* end, Change* out) except NULL:
    """Return where the next change starts. Some zeros must follow `end`, to stop a varint."""
    out.key, out.label, out.kinds = load64(data), load16(data + 8), data[10]
    data += FIXED_BYTES
    cdef u64 folded = get_varint(&data)
    cdef u64 size = get_varint(&data)
    if data > end or size > <u64>(end - data):
        raise DamagedError("a change does not fit its record in the journal")
    out.count, out.size, out.text = <i64>(folded >> 1) ^ -<i64>(folded & 1), size, data
    return data + size


cdef object sorted_keys(Memory memory):
    """Distinct, or None for none."""
    if not memory.size:
        return None
    keys = memory.array(np.uint64)
    if memory.size == 8:
        return keys
    keys.sort()
    cdef u64* items = <u64*>memory.data
    cdef Py_ssize_t count = 1, i
    for i in range(1, memory.size // 8):
        items[count] = items[i]
        count += items[i] != items[count - 1]
    return keys[:count]
