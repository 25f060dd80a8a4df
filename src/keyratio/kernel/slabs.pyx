"""Form the n-grams of a token buffer, and group their keys by the top bits of the hash."""

from cpython.mem cimport PyMem_RawFree as free
from libc.string cimport memcpy, memset

from keyratio.kernel.bits cimport Buffer, address, append, high_product, i64, reserve, trim_heap
from keyratio.kernel.hashing cimport fold
from keyratio.kernel.tokens cimport COVERING, LEFT, RIGHT, Span, Tokens

import numpy as np

BUCKETS = BUCKET_COUNT

cdef enum:
    SUFFIX = 1
    PREFIX = 2
    ROW_BYTES = 9 * 8
    STARTS_BYTES = 4 * BUCKET_COUNT + 16

NEEDS_SUFFIX, NEEDS_PREFIX = SUFFIX, PREFIX


def release_freed_memory():
    with nogil:
        trim_heap()


cdef class KeyFilter:
    """A Bloom filter of keys, and of (key, label) pairs. It may pass a stranger, but never stops a member."""

    cdef object memory
    cdef u64* words
    cdef u64 size

    def __init__(self, Py_ssize_t nbytes):
        self.size = nbytes // 8 + 1
        self.memory = np.zeros(self.size, np.uint64)
        self.words = <u64*>address(self.memory)

    def add(self, keys, labels):
        keys, labels = np.ascontiguousarray(keys, np.uint64), np.ascontiguousarray(labels, np.uint16)
        cdef const u64* key = <u64*>address(keys)
        cdef const u16* label = <u16*>address(labels)
        cdef Py_ssize_t i
        cdef u64 pair
        for i in range(min(len(keys), len(labels))):
            pair = fold(key[i], label[i])
            self.words[high_product(key[i], self.size)] |= filter_bits(key[i])
            self.words[high_product(pair, self.size)] |= filter_bits(pair)


cdef inline u64 filter_bits(u64 key) noexcept nogil:
    return 1ULL << (key & 63) | 1ULL << (key >> 6 & 63) | 1ULL << (key >> 12 & 63) | 1ULL << (key >> 18 & 63)


cdef inline bint passes(const u64* words, u64 size, u64 key) noexcept nogil:
    return words[high_product(key, size)] & filter_bits(key) == filter_bits(key)


cdef class Slab:
    """Occurrences that wait in the tally.

    `totals` counts them by order, in a row for each of `labels`, which starts with 0 for the total.
    `reduced_bytes` bounds their size as rows; labelled ones count thrice, since promotion copies them.
    """


cdef class SlabMaker:
    """Not thread-safe: it keeps its working memory between slabs.

    With `only`, occurrences of other keys count towards the totals alone. With `parts`, an array of
    NEEDS_SUFFIX and NEEDS_PREFIX by label, it mines one level: only labelled occurrences are kept, without
    text, and only if `only` holds those parts of them.
    """

    cdef int low, high
    cdef KeyFilter only
    cdef object parts
    cdef const u64* words
    cdef u64 size
    cdef const u8* needs
    cdef Py_ssize_t need_count
    cdef Buffer folded, uncovered, met, totals, rows
    cdef Buffer[3] parts_made
    cdef Py_ssize_t text_bytes

    def __init__(self, int low, int high, KeyFilter only=None, parts=None):
        self.low, self.high, self.only = low, high, only
        if only is not None:
            self.words, self.size = only.words, only.size
        if parts is not None:
            self.parts = np.append(parts, 0).astype(np.uint8)
            self.needs, self.need_count = <u8*>address(self.parts), len(parts)

    def __dealloc__(self):
        free(self.folded.data)
        free(self.uncovered.data)
        free(self.met.data)
        free(self.totals.data)
        free(self.rows.data)
        for part in range(3):
            free(self.parts_made[part].data)

    cdef i64* totals_of(self, u16 label) except NULL nogil:
        """The label's row, which is made when the label is first met. `rows` gives its place, from 1."""
        cdef Py_ssize_t more = 4 * (label + 1) - self.rows.size
        if more > 0:
            memset(reserve(&self.rows, more), 0, more)
            self.rows.size += more
        cdef u32* row = <u32*>self.rows.data + label
        if not row[0]:
            append(&self.met, &label, 2)
            memset(reserve(&self.totals, ROW_BYTES), 0, ROW_BYTES)
            self.totals.size += ROW_BYTES
            row[0] = self.met.size // 2
        return <i64*>(self.totals.data + (row[0] - 1) * ROW_BYTES)

    cdef int take_keys(self, Tokens tokens, const u64* keys, int order) except -1 nogil:
        cdef u64* out = <u64*>reserve(&self.parts_made[<int>CREDITS], 8 * tokens.count)
        cdef const u8* depths = self.uncovered.data
        cdef const u64* words = self.words
        cdef u64 size = self.size
        cdef Py_ssize_t i, count = 0, kept = 0
        for i in range(tokens.count):
            out[count] = keys[i]
            count += depths[i] >= order
        self.totals_of(0)[order] += count
        if words:
            for i in range(count):
                out[kept] = out[i]
                kept += passes(words, size, out[i])
        self.parts_made[<int>CREDITS].size += 8 * (kept if words else count)
        return 0

    cdef inline bint wanted(self, const u64* keys, const u64* shorter, Py_ssize_t i, int label) noexcept nogil:
        if not self.needs:
            return passes(self.words, self.size, keys[i])
        cdef int needs = self.needs[min(label, self.need_count)]
        return (
            (not needs & SUFFIX or passes(self.words, self.size, fold(shorter[i], label)))
            and (not needs & PREFIX or passes(self.words, self.size, fold(shorter[i - 1], label)))
        )

    cdef int take_span(self, Tokens tokens, Span span, const u64* keys, const u64* shorter, int order) except -1 nogil:
        cdef Py_ssize_t first = span.first, stop = span.stop, i, count = 0, kept = 0, text_bytes = 0, size
        cdef const u8* depths = tokens.depths
        cdef const u32* starts = tokens.starts
        cdef bint is_filtered = self.words != NULL, has_text = self.needs == NULL
        if span.reach >= LEFT:  # it counts with the last token that it takes to know that it is there
            i = first + (order - 1 if span.reach == RIGHT else 0)
            first = i - (span.reach == LEFT)
            stop = first + (tokens.carried <= i < tokens.count and depths[i] > order)
        cdef Buffer* labelled = &self.parts_made[<int>LABELLED]
        cdef Occurrence* out = <Occurrence*>reserve(labelled, (stop - first) * sizeof(Occurrence))
        for i in range(first, stop):
            if depths[i] < order:
                continue
            count += 1
            if is_filtered and not self.wanted(keys, shorter, i, span.label):
                continue
            size = (starts[i + 1] - 1 - starts[i + 1 - order]) * has_text
            out[kept] = Occurrence(
                keys[i], starts[i + 1 - order] * has_text, span.label, order - 1 << SIZE_BITS | min(size, LONG_TEXT)
            )
            text_bytes += size
            kept += 1
        for i in range(kept if has_text and span.reach != COVERING else 0):
            append(&self.parts_made[<int>DEBITS], &out[i].key, 8)
        self.totals_of(span.label)[order] += count
        (<i64*>self.totals.data)[order] += count * (has_text and span.reach == COVERING)
        labelled.size += kept * sizeof(Occurrence)
        self.text_bytes += text_bytes
        return 0

    cdef int form(self, Tokens tokens) except -1 nogil:
        cdef Py_ssize_t count = tokens.count, span_count = tokens.spans.size // sizeof(Span), covered = 0, i
        cdef u64* spare = <u64*>reserve(&self.folded, 16 * count)
        cdef const u64* hashes = tokens.hashes
        cdef u64* keys = tokens.hashes  # keys[i] belongs to the n-gram that ends at token i
        cdef u64* shorter = keys
        cdef Span* spans = <Span*>tokens.spans.data
        cdef int order
        for i in range(self.met.size // 2):
            (<u32*>self.rows.data)[(<u16*>self.met.data)[i]] = 0
        for i in range(3):
            self.parts_made[i].size = 0
        self.met.size = self.totals.size = self.text_bytes = 0
        self.totals_of(0)
        tokens.settle()
        memcpy(reserve(&self.uncovered, count), tokens.depths, count)
        memset(self.uncovered.data, 0, tokens.carried)
        for i in range(span_count):
            if spans[i].reach == COVERING:
                memset(self.uncovered.data + spans[i].first, 0, spans[i].stop - spans[i].first)
                covered += spans[i].stop - spans[i].first
        for order in range(1, self.high + 1):
            if order > 1:
                shorter, keys = keys, spare + order % 2 * count
                for i in range(order - 1, count):
                    keys[i] = fold(shorter[i - 1], hashes[i])
            if order >= self.low:
                if not self.needs and covered < count:
                    self.take_keys(tokens, keys, order)
                for i in range(span_count):
                    self.take_span(tokens, spans[i], keys, shorter, order)
        return 0

    def make(self, Tokens tokens, allocate):
        """Move the buffer's n-grams into memory from `allocate(nbytes)`."""
        cdef Slab slab = Slab()
        cdef Buffer* made = self.parts_made
        cdef Py_ssize_t size = 0, part
        with nogil:
            self.form(tokens)
        slab.labels = np.frombuffer(self.met.data[:self.met.size], np.uint16)
        slab.totals = np.frombuffer(self.totals.data[:self.totals.size], np.int64).reshape(-1, 9)
        cdef Py_ssize_t text_size = tokens.text.size if self.text_bytes else 0
        for part in range(3):
            size += made[part].size + STARTS_BYTES * (made[part].size > 0)
        slab.memory = allocate(size + text_size + 32)
        slab.nbytes = len(slab.memory) + self.totals.size + 1024
        slab.reduced_bytes = 2 * size + 3 * made[<int>LABELLED].size + 3 * self.text_bytes
        slab.text = <u8*>address(slab.memory)
        with nogil:
            for part in range(3):
                if made[part].size:
                    slab.starts[part], slab.parts[part] = <u32*>slab.text, slab.text + STARTS_BYTES
                    slab.text = slab.parts[part] + made[part].size
                    if part == LABELLED:
                        partition(<Occurrence*>made[part].data, made[part].size, slab.parts[part], slab.starts[part])
                    else:
                        partition(<u64*>made[part].data, made[part].size, slab.parts[part], slab.starts[part])
            memcpy(slab.text, tokens.text.data, text_size)
        tokens.carry()
        return slab


ctypedef fused Entry:
    u64
    Occurrence


cdef inline u64 bucket_of(Entry* entry) noexcept nogil:
    if Entry is u64:
        return entry[0] >> (64 - BUCKET_BITS)
    else:
        return entry.key >> (64 - BUCKET_BITS)


cdef void partition(Entry* entries, Py_ssize_t nbytes, u8* into, u32* starts) noexcept nogil:
    """One counting sort."""
    cdef Entry* out = <Entry*>into
    cdef Py_ssize_t count = nbytes // sizeof(Entry)
    cdef u32[BUCKET_COUNT] places
    cdef Py_ssize_t i
    cdef u64 bucket
    memset(starts, 0, STARTS_BYTES)
    for i in range(count):
        starts[bucket_of(entries + i) + 1] += 1
    for i in range(BUCKET_COUNT):
        places[i] = starts[i]
        starts[i + 1] += starts[i]
    for i in range(count):
        bucket = bucket_of(entries + i)
        out[places[bucket]] = entries[i]
        places[bucket] += 1
