"""Group the n-grams of a token buffer by the top bits of their keys."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.string cimport memcpy, memset

from keyratio.kernel.bits cimport i64, u8s_in
from keyratio.kernel.counting.ngrams cimport Ngrams
from keyratio.kernel.counting.sieving cimport Sieve
from keyratio.kernel.memory cimport Memory, append, reserve
from keyratio.kernel.text.tokens cimport COVERING, LEFT, RIGHT, Span, Tokens

import numpy as np

BUCKETS = BUCKET_COUNT

cdef enum:
    ROW_BYTES = 9 * 8
    SMALL_BYTES = 32 << 10
    STARTS_BYTES = 4 * BUCKET_COUNT + 16


cdef class Slab:
    """Occurrences that wait in the tally.

    `totals` counts them by order, in a row for each of `labels`, which starts with 0 for the total.
    `reduced_bytes` bounds their size as rows; labelled ones count thrice, since promotion copies them.
    `journal_bytes` is their size in a journal.
    """

    @property
    def labels(self):
        return np.frombuffer(self.raw_labels, np.uint16)

    @property
    def totals(self):
        return np.frombuffer(self.raw_totals, np.int64).reshape(-1, 9)


cdef class SlabMaker:
    """Not thread-safe: it keeps its working memory between slabs. With `distinct`, a key counts once a document."""

    cdef int low, high
    cdef Sieve sieve
    cdef bint has_totals
    cdef Ngrams ngrams
    cdef Memory uncovered, met, totals, rows, credits, debits, labelled
    cdef Py_ssize_t text_bytes

    def __init__(self, int low, int high, bint distinct, Sieve sieve=None):
        self.low, self.high, self.sieve, self.ngrams = low, high, sieve, Ngrams(distinct)
        self.has_totals = sieve is None or not sieve.labelled_only
        self.uncovered, self.met, self.totals, self.rows = Memory(), Memory(), Memory(), Memory()
        self.credits, self.debits, self.labelled = Memory(), Memory(), Memory()

    cdef i64* totals_of(self, u16 label) except NULL nogil:
        """The label's row, which is made when the label is first met. `rows` gives its place, from 1."""
        cdef Py_ssize_t more = 4 * (label + 1) - self.rows.size
        if more > 0:
            memset(reserve(self.rows, more), 0, more)
            self.rows.size += more
        cdef u32* row = <u32*>self.rows.data + label
        if not row[0]:
            append(self.met, &label, 2)
            memset(reserve(self.totals, ROW_BYTES), 0, ROW_BYTES)
            self.totals.size += ROW_BYTES
            row[0] = self.met.size // 2
        return <i64*>(self.totals.data + (row[0] - 1) * ROW_BYTES)

    cdef int take_keys(self, Tokens tokens, int order) except -1 nogil:
        cdef u64* out = <u64*>reserve(self.credits, 8 * tokens.count)
        cdef const u64* keys = self.ngrams.keys
        cdef const u8* depths = self.ngrams.depths
        cdef const u8* uncovered = self.uncovered.data
        cdef Py_ssize_t i, count = 0
        for i in range(tokens.count):
            out[count] = keys[i]
            count += depths[i] & uncovered[i] >= order
        self.totals_of(0)[order] += count
        self.credits.size += 8 * (count if self.sieve is None else self.sieve.sift(out, count))
        return 0

    cdef int take_span(self, Tokens tokens, Span span, int order) except -1 nogil:
        cdef Py_ssize_t first = span.first, stop = span.stop, i, count = 0, kept = 0, text_bytes = 0, size
        cdef const u64* keys = self.ngrams.keys
        cdef const u8* depths = self.ngrams.depths
        cdef const u32* starts = tokens.starts
        cdef bint is_sifted = self.sieve is not None, has_text = self.has_totals
        if span.reach >= LEFT:  # it counts with the last token that it takes to know that it is there
            i, depths = first + (order - 1 if span.reach == RIGHT else 0), tokens.depths
            first = stop = i - (span.reach == LEFT)
            if tokens.carried <= i < tokens.count and depths[i] > order:
                stop += self.ngrams.is_new_context(tokens, i, keys[first], span.label)
        cdef Occurrence* out = <Occurrence*>reserve(self.labelled, (stop - first) * sizeof(Occurrence))
        for i in range(first, stop):
            if depths[i] < order:
                continue
            count += 1
            if is_sifted and not self.sieve.keeps(keys, self.ngrams.shorter, i, span.label):
                continue
            size = (starts[i + 1] - 1 - starts[i + 1 - order]) * has_text
            out[kept] = Occurrence(
                keys[i], starts[i + 1 - order] * has_text, span.label, order - 1 << SIZE_BITS | min(size, LONG_TEXT)
            )
            text_bytes += size
            kept += 1
        for i in range(kept if self.has_totals and span.reach != COVERING else 0):
            append(self.debits, &out[i].key, 8)
        self.totals_of(span.label)[order] += count
        (<i64*>self.totals.data)[order] += count * (self.has_totals and span.reach == COVERING)
        self.labelled.size += kept * sizeof(Occurrence)
        self.text_bytes += text_bytes
        return 0

    cdef int form(self, Tokens tokens) except -1 nogil:
        cdef Py_ssize_t count = tokens.count, span_count = tokens.spans.size // sizeof(Span), covered = 0, i
        cdef Span* spans = <Span*>tokens.spans.data
        cdef int order
        for i in range(self.met.size // 2):
            (<u32*>self.rows.data)[(<u16*>self.met.data)[i]] = 0
        self.credits.size = self.debits.size = self.labelled.size = 0
        self.met.size = self.totals.size = self.text_bytes = 0
        self.totals_of(0)
        memset(reserve(self.uncovered, count), 255, count)
        memset(self.uncovered.data, 0, tokens.carried)
        for i in range(span_count):
            if spans[i].reach == COVERING:
                memset(self.uncovered.data + spans[i].first, 0, spans[i].stop - spans[i].first)
                covered += spans[i].stop - spans[i].first
        for order in range(self.low, self.high + 1):
            self.ngrams.advance(tokens, order)
            if self.has_totals and covered < count:
                self.take_keys(tokens, order)
            for i in range(span_count):
                self.take_span(tokens, spans[i], order)
        return 0

    cdef int form_all(self, Tokens tokens) except -1:
        self.ngrams.begin(tokens)
        with nogil:
            return self.form(tokens)

    def make(self, Tokens tokens, allocate):
        """Move the buffer's n-grams into memory from `allocate(nbytes)`."""
        cdef Slab slab = Slab()
        cdef Memory made
        cdef Py_ssize_t size = 0
        if tokens.met_keys is None:
            self.form_all(tokens)
        else:
            with tokens.met_keys.lock:
                self.form_all(tokens)
        slab.raw_labels, slab.raw_totals = self.met.data[:self.met.size], self.totals.data[:self.totals.size]
        slab.is_empty = slab.raw_totals == bytes(ROW_BYTES)
        cdef Py_ssize_t text_size = tokens.text.size if self.text_bytes else 0
        for made in (self.credits, self.debits, self.labelled):
            size += made.size + STARTS_BYTES * (made.size > 0)
        size += text_size + 32
        slab.memory = allocate(size) if size > SMALL_BYTES else PyBytes_FromStringAndSize(NULL, size)
        slab.nbytes = len(slab.memory) + self.totals.size + 1024
        slab.reduced_bytes = 2 * (size - text_size) + 3 * self.labelled.size + 3 * self.text_bytes
        occurrences = (self.credits.size + self.debits.size) // 8 + self.labelled.size // sizeof(Occurrence)
        slab.journal_bytes = 13 * occurrences + self.text_bytes
        slab.text = u8s_in(slab.memory)
        with nogil:
            partition(<u64*>self.credits.data, self.credits.size, slab, CREDITS)
            partition(<u64*>self.debits.data, self.debits.size, slab, DEBITS)
            partition(<Occurrence*>self.labelled.data, self.labelled.size, slab, LABELLED)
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


cdef void partition(Entry* entries, Py_ssize_t nbytes, Slab slab, int part) noexcept nogil:
    """One counting sort, into the place where the slab's text would start. That moves on."""
    if not nbytes:
        return
    cdef u32* starts = <u32*>slab.text
    cdef Entry* out = <Entry*>(slab.text + STARTS_BYTES)
    slab.starts[part], slab.parts[part], slab.text = starts, <u8*>out, <u8*>out + nbytes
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
