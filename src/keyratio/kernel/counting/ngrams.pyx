"""The n-grams of a token buffer, one order at a time: all of them, or each document's distinct ones."""

from libc.string cimport memcpy, memset

from keyratio.kernel.bits cimport high_product, prefetch, u8s_in, u32
from keyratio.kernel.memory cimport reserve
from keyratio.kernel.text.hashing cimport mix

from threading import Lock

from keyratio.system.platform import zeroed_memory


cdef class KeySet:
    """The keys met so far in a document that is counted in parts. Threads that share one hold its lock."""

    def __cinit__(self):
        self.lock = Lock()

    cdef bint add(self, u64 key) except -1 nogil:
        """Whether it is new."""
        cdef bint had_zero = self.has_zero
        if not key:
            self.has_zero = True
            return not had_zero
        if 2 * self.count >= self.size:
            with gil:
                self.grow()
        cdef u64 at = high_product(key, self.size)
        while self.slots[at] and self.slots[at] != key:
            at = at + 1 & self.size - 1
        if self.slots[at]:
            return False
        self.slots[at], self.count = key, self.count + 1
        return True

    cdef int grow(self) except -1:
        cdef const u64* old = self.slots
        cdef u64 old_size = self.size, size = max(4 * old_size, 1024), i
        _held, self.memory = self.memory, zeroed_memory(8 * size)
        self.slots, self.size, self.count = <u64*>u8s_in(self.memory), size, 0
        for i in range(old_size):
            if old[i]:
                KeySet.add(self, old[i])
        return 0


cdef int drop_known(KeySet met, const u64* keys, u8* depths, u32 first, u32 stop, int order) except -1 nogil:
    cdef u32 i
    for i in range(first, stop):
        prefetch(met.slots + high_product(keys[min(i + 16, stop - 1)], met.size))
        if depths[i] >= order and not KeySet.add(met, keys[i]):
            depths[i] = 0
    return 0


cdef inline void drop_within(u32* table, const u64* keys, u8* depths, u32 first, u32 stop, int order) noexcept nogil:
    """A slot holds a token's place plus one. Places before the document stand for empty, so nothing is cleared."""
    cdef u64 homes = 8 * <u64>(stop - first) if stop - first < 1024 else 3 * <u64>(stop - first)
    cdef u32* slot
    cdef u32 i
    for i in range(first, stop):
        if depths[i] >= order:
            slot = table + high_product(keys[i], homes)
            while slot[0] > first and keys[slot[0] - 1] != keys[i]:
                slot += 1
            depths[i], slot[0] = depths[i] * (slot[0] <= first), i + 1


cdef class Ngrams:
    """Not thread-safe. Call `begin`, and then `advance` to each order."""

    def __cinit__(self, bint distinct):
        self.distinct, self.mixed, self.fresh, self.table = distinct, Memory(), Memory(), Memory()

    cdef int begin(self, Tokens tokens) except -1:
        self.order, self.keys, self.shorter = 1, tokens.hashes, tokens.hashes
        if self.distinct:
            self.earlier, self.later, self.contexts = tokens.met_keys, None, KeySet()
            if tokens.is_midway:
                self.later = KeySet() if tokens.documents.size else self.earlier
            tokens.met_keys = self.later
        return 0

    cdef int advance(self, Tokens tokens, int order) except -1 nogil:
        cdef Py_ssize_t count = tokens.count, i
        cdef u64* spare = <u64*>reserve(self.mixed, 16 * count)
        cdef u64* keys
        cdef const u64* shorter
        cdef const u64* hashes = tokens.hashes
        tokens.settle()
        while self.order < order:
            self.order += 1
            shorter, keys = self.keys, spare + self.order % 2 * count
            for i in range(self.order - 1, count):
                keys[i] = mix(shorter[i - 1], hashes[i])
            self.shorter, self.keys = shorter, keys
        self.depths = tokens.depths
        return Ngrams.drop_repeats(self, tokens) if self.distinct else 0

    cdef int drop_repeats(self, Tokens tokens) except -1 nogil:
        cdef Py_ssize_t count = tokens.documents.size // 4, longest = 0, at
        cdef const u32* starts = tokens.document_starts()
        cdef u8* depths = <u8*>memcpy(reserve(self.fresh, tokens.count), tokens.depths, tokens.count)
        self.depths = depths
        if self.earlier is not None:
            drop_known(self.earlier, self.keys, depths, tokens.carried, starts[0], self.order)
        if self.later is not None and count:
            count -= 1
            drop_known(self.later, self.keys, depths, starts[count], tokens.count, self.order)
        for at in range(count):
            longest = max(longest, starts[at + 1] - starts[at])
        cdef Py_ssize_t size = 4 * (4 * longest + 5 * min(longest, 1024))
        cdef u32* table = <u32*>memset(reserve(self.table, size), 0, size)
        for at in range(count):
            drop_within(table, self.keys, depths, starts[at], starts[at + 1], self.order)
        return 0

    cdef bint is_new_context(self, Tokens tokens, Py_ssize_t at, u64 key, int label) except -1 nogil:
        """Whether a key counts under a mention's label, in the document that holds token `at`."""
        if not self.distinct:
            return True
        cdef const u32* starts = <u32*>tokens.documents.data
        cdef Py_ssize_t count = tokens.documents.size // 4, begun = 0, stop = count
        while begun < stop:
            if starts[(begun + stop) // 2] <= at:
                begun = (begun + stop) // 2 + 1
            else:
                stop = (begun + stop) // 2
        if not begun and self.earlier is not None:
            return KeySet.add(self.earlier, mix(key, label))
        if begun == count and self.later is not None:
            return KeySet.add(self.later, mix(key, label))
        return KeySet.add(self.contexts, mix(mix(key, label), begun))
