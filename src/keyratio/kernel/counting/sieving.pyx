"""Choosing the occurrences that `build` keeps. The others count towards the totals alone."""

from keyratio.kernel.bits cimport high_product, u8, u16, u64s_in
from keyratio.kernel.text.hashing cimport mix

import numpy as np

cpdef enum:  # the shorter patterns that occur under a label wherever a pattern does
    NEEDS_SUFFIX = 1
    NEEDS_PREFIX = 2


cdef class Sieve:
    """This one keeps everything. With `labelled_only`, occurrences are kept under their labels alone, with no text."""

    cdef Py_ssize_t sift(self, u64* keys, Py_ssize_t count) noexcept nogil:
        """Move the keys that it keeps to the front, and return their number."""
        return count

    cdef bint keeps(self, const u64* keys, const u64* shorter, Py_ssize_t at, int label) noexcept nogil:
        return True


cdef inline u64 bits_of(u64 key) noexcept nogil:
    return 1ULL << (key & 63) | 1ULL << (key >> 6 & 63) | 1ULL << (key >> 12 & 63) | 1ULL << (key >> 18 & 63)


cdef inline bint passes(const u64* words, u64 size, u64 key) noexcept nogil:
    return words[high_product(key, size)] & bits_of(key) == bits_of(key)


cdef class Survivors(Sieve):
    """A Bloom filter of keys, and of (key, label) pairs. It may keep a stranger, but never stops a member."""

    cdef object memory
    cdef u64* words
    cdef u64 size

    def __init__(self, Py_ssize_t nbytes):
        self.size = nbytes // 8 + 1
        self.memory = np.zeros(self.size, np.uint64)
        self.words = u64s_in(self.memory)

    def add(self, const u64[:] keys, const u16[:] labels):
        cdef Py_ssize_t i
        cdef u64 pair
        for i in range(len(keys)):
            pair = mix(keys[i], labels[i])
            self.words[high_product(keys[i], self.size)] |= bits_of(keys[i])
            self.words[high_product(pair, self.size)] |= bits_of(pair)

    cdef Py_ssize_t sift(self, u64* keys, Py_ssize_t count) noexcept nogil:
        cdef const u64* words = self.words
        cdef u64 size = self.size
        cdef Py_ssize_t kept = 0, i
        for i in range(count):
            keys[kept] = keys[i]
            kept += passes(words, size, keys[i])
        return kept

    cdef bint keeps(self, const u64* keys, const u64* shorter, Py_ssize_t at, int label) noexcept nogil:
        return passes(self.words, self.size, keys[at])


cdef class Candidates(Sieve):
    """Labelled occurrences whose parts survived the order before. `needs` says which parts, by label."""

    cdef Survivors survivors
    cdef bytes memory
    cdef const u8* needs
    cdef Py_ssize_t label_count

    def __init__(self, Survivors survivors, needs):
        self.labelled_only, self.survivors, self.memory = True, survivors, bytes(needs) if survivors else b""
        self.needs, self.label_count = self.memory, len(self.memory)

    cdef bint keeps(self, const u64* keys, const u64* shorter, Py_ssize_t at, int label) noexcept nogil:
        cdef int needs = self.needs[label] if label < self.label_count else 0
        return (
            not needs & NEEDS_SUFFIX or passes(self.survivors.words, self.survivors.size, mix(shorter[at], label))
        ) and (
            not needs & NEEDS_PREFIX or passes(self.survivors.words, self.survivors.size, mix(shorter[at - 1], label))
        )
