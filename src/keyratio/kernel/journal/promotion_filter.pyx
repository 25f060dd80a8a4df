"""What lets a writer leave the store unread for most keys: the table's keys, and an upper bound on every other count.

A bound is a cell of a few bits that saturates at the floor. A key's cells lie in one cache line, and the lines are
in the keys' order, so a scan of the ledger fills them in sequence.
"""

from keyratio.kernel.bits cimport high_product, i64, prefetch, u32, u64, u64s_in
from keyratio.kernel.counting.merging cimport Columns, columns_of
from keyratio.kernel.journal.changes cimport TO_LABELLED, TO_SUMS, TO_TABLE, Change, Changes, sorted_keys
from keyratio.kernel.memory cimport Memory, Zeros, append

cdef enum:
    LINE_WORDS = 8
    AHEAD = 12


cdef class PromotionFilter:
    """It knows all about the keys that it has covered, from 0 up, and has been told of some others in the table."""

    cdef Zeros key_memory, bound_memory
    cdef u64* keys
    cdef u64* bounds
    cdef u64 lines, limit, mask, high
    cdef int width
    cdef bint has_zero, has_covered
    cdef readonly u64 key_count, key_slots

    def __cinit__(self, u64 floor, Py_ssize_t key_bytes, Py_ssize_t bound_bytes):
        self.key_memory, self.bound_memory = Zeros(), Zeros()
        self.key_slots, self.lines = key_bytes // 8, bound_bytes // (8 * LINE_WORDS)
        self.keys = <u64*>self.key_memory.renew(8 * self.key_slots)
        self.bounds = <u64*>self.bound_memory.renew(8 * LINE_WORDS * self.lines)
        self.width = 1
        while self.width < 32 and floor >> self.width:
            self.width *= 2
        self.mask = (1ULL << self.width) - 1
        self.limit = min(floor, self.mask)

    cdef inline u64* slot_of(self, u64 key) noexcept:
        """Not by its leading bits, since only a part of the keys may have room."""
        cdef u64 at = high_product(key << 24, self.key_slots)
        while self.keys[at] and self.keys[at] != key:
            at = at + 1 if at + 1 < self.key_slots else 0
        return self.keys + at

    cdef inline bint has(self, u64 key) noexcept:
        return PromotionFilter.slot_of(self, key)[0] != 0 if key else self.has_zero

    cdef inline bint covers(self, u64 key) noexcept:
        return self.has_covered and key <= self.high

    cdef inline u64* line_of(self, u64 key) noexcept:
        return self.bounds + LINE_WORDS * high_product(key, self.lines)

    cdef inline u64 raise_bound(self, u64 key, u32 label, i64 count, bint is_added) noexcept:
        """By a count, or else to it. Return the bound before it saturates."""
        cdef u64 bit = (key + label) * 0x9E3779B97F4A7C15ULL >> 55 & -self.width
        cdef u64* word = PromotionFilter.line_of(self, key) + (bit >> 6)
        cdef u64 old = word[0] >> (bit & 63) & self.mask
        cdef u64 new = old + <u64>count if is_added else max(old, <u64>count)
        word[0] += min(new, self.limit) - old << (bit & 63)
        return new

    cdef inline bint may_cross(self, const Change* change) noexcept:
        if not self.covers(change.key):
            return True
        return self.raise_bound(change.key, change.label, change.count, True) > self.limit

    def add_promoted(self, table_keys):
        cdef const u64* keys = u64s_in(table_keys)
        cdef Py_ssize_t count = len(table_keys), i
        cdef u64* slot
        if self.key_count + count >= self.key_slots:
            raise OverflowError("the filter is full")
        for i in range(count):
            prefetch(self.keys + high_product(keys[min(i + AHEAD, count - 1)] << 24, self.key_slots))
            slot = PromotionFilter.slot_of(self, keys[i])
            self.key_count += not slot[0]
            slot[0], self.has_zero = keys[i], self.has_zero or not keys[i]

    def cover(self, unpromoted_rows, u64 high):
        """The next range of keys, whose promoted ones it has been given."""
        cdef Columns rows = columns_of(unpromoted_rows)
        cdef Py_ssize_t i
        for i in range(rows.count):
            PromotionFilter.raise_bound(self, rows.keys[i], rows.labels[i], rows.counts[i], False)
        self.high, self.has_covered = high, True

    def strangers(self, Changes changes):
        """The keys of which it cannot say whether the table has them."""
        cdef Memory found = Memory()
        cdef Change* change
        cdef Py_ssize_t i
        for i in range(changes.count):
            change = <Change*>changes.items.data + i
            if not (change.kinds == TO_SUMS or self.covers(change.key) or self.has(change.key)):
                append(found, &change.key, 8)
        return sorted_keys(found)

    def sift(self, Changes changes):
        """Send the changes of promoted keys to the table too. Return the other keys that may have crossed theta."""
        cdef Memory hopeful = Memory()
        cdef Change* items = <Change*>changes.items.data
        cdef Change* change
        cdef Py_ssize_t i
        cdef u64 ahead
        for i in range(-AHEAD, changes.count):
            if i + AHEAD < changes.count:
                ahead = items[i + AHEAD].key
                prefetch(self.keys + high_product(ahead << 24, self.key_slots))
                prefetch(self.line_of(ahead))
            if i < 0 or items[i].kinds == TO_SUMS:
                continue
            change = items + i
            if self.has(change.key):
                change.kinds |= TO_TABLE
            elif change.kinds == TO_LABELLED and self.may_cross(change):
                append(hopeful, &change.key, 8)
        return sorted_keys(hopeful)
