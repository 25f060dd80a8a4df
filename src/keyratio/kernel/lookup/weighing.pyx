# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Add up what the n-grams of each document in a token buffer weigh. Every loop runs without the GIL."""

from libc.math cimport INFINITY, log

from keyratio.kernel.bits cimport doubles_in, high_product, i64, i64s_in, prefetch, u8, u16, u32, u64
from keyratio.kernel.counting.ngrams cimport Ngrams
from keyratio.kernel.memory cimport Memory, append, reserve
from keyratio.kernel.text.tokens cimport Tokens

import numpy as np

cdef struct Slot:
    u64 key  # or all ones, if it is empty
    double value

cdef struct Extra:
    u32 label
    float weight

cdef struct Hit:
    u32 token
    u32 slot


cdef class Weights:
    """A value for each of some sorted keys, and from `bounds[i]` to the next bound, its extra weights by label.

    Keys lie in order, each at or just after the slot that its leading bits name, so a search stops at a greater one.
    """

    cdef Memory slots, bounds, extras
    cdef u64 homes

    def __init__(self, const u64[::1] keys, const double[::1] values, bounds=None, labels=None, weights=None):
        cdef Py_ssize_t count = len(keys), size, at = 0, i
        self.slots, self.bounds, self.extras = Memory(), Memory(), Memory()
        self.homes = 2 * count + min(6 * count, 1 << 15) + 1
        for i in range(count):
            at = max(at, <Py_ssize_t>high_product(keys[i], self.homes)) + 1
        size = max(at, <Py_ssize_t>self.homes) + 2
        cdef Slot* slots = <Slot*>reserve(self.slots, size * sizeof(Slot))
        for at in range(size):
            slots[at] = Slot(<u64>-1, 0)
        at = 0
        for i in range(count):
            at = max(at, <Py_ssize_t>high_product(keys[i], self.homes)) + 1
            slots[at - 1] = Slot(keys[i], values[i])
        if bounds is not None:
            self.set_extras(size, bounds, labels, weights)

    cdef int set_extras(
        self, Py_ssize_t size, const i64[::1] bounds, const u16[::1] labels, const float[::1] weights
    ) except -1:
        cdef u32* starts = <u32*>reserve(self.bounds, 4 * (size + 1))
        cdef Extra* extras = <Extra*>reserve(self.extras, len(labels) * sizeof(Extra))
        cdef Py_ssize_t key = 0, i
        for i in range(size):
            starts[i] = bounds[key]
            key += (<Slot*>self.slots.data)[i].key != <u64>-1
        for i in range(len(labels)):
            extras[i] = Extra(labels[i], weights[i])
        return 0

    cdef int find(self, Ngrams ngrams, Tokens tokens, Memory hits, i64* counts) except -1 nogil:
        """Append the hits of one order, and one past the last token. Add each document's n-grams to `counts`."""
        cdef Hit* out = <Hit*>reserve(hits, (tokens.count + 17) * sizeof(Hit))
        cdef const Slot* slots = <Slot*>self.slots.data
        cdef const u64* keys = ngrams.keys
        cdef const u8* depths = ngrams.depths
        cdef const u32* starts = tokens.document_starts()
        cdef Py_ssize_t count = 0, last = tokens.count - 1, document, i
        cdef u64 at, homes = self.homes
        cdef int order = ngrams.order
        for i in range(order - 1, tokens.count):
            prefetch(slots + high_product(keys[min(i + 24, last)], homes))
            at = high_product(keys[i], homes)
            at += slots[at].key < keys[i]
            while slots[at].key < keys[i]:
                at += 1
            out[count] = Hit(i, at)
            count += (slots[at].key == keys[i]) & (depths[i] >= order)
        for i in range(17):  # so that a reader can look ahead
            out[count + i] = Hit(tokens.count, 0)
        hits.size += (count + 1) * sizeof(Hit)
        for document in range(tokens.documents.size // 4):
            count = 0
            for i in range(starts[document], starts[document + 1]):
                count += depths[i] >= order
            counts[document] += count
        return 0

    def sums(self, Tokens tokens, int low, int high, bint distinct):
        """For each document: the sum of its n-grams' values, how many of them are not 0, and its n-grams."""
        cdef Py_ssize_t count = tokens.documents.size // 4, document
        results = np.zeros(count), np.zeros(count, np.int64), np.zeros(count, np.int64)
        cdef double* sums = doubles_in(results[0])
        cdef i64* matches = i64s_in(results[1])
        cdef i64* counts = i64s_in(results[2])
        cdef const Slot* slots = <Slot*>self.slots.data
        cdef const u32* starts = tokens.document_starts()
        cdef Ngrams ngrams = Ngrams(distinct)
        cdef Memory hits = Memory()
        cdef const Hit* hit
        cdef int order
        ngrams.begin(tokens)
        with nogil:
            for order in range(low, high + 1):
                hits.size = 0
                ngrams.advance(tokens, order)
                self.find(ngrams, tokens, hits, counts)
                hit = <Hit*>hits.data
                for document in range(count):
                    while hit.token < starts[document + 1]:
                        sums[document] += slots[hit.slot].value
                        matches[document] += slots[hit.slot].value != 0
                        hit += 1
        return results

    def by_label(self, Tokens tokens, int low, int high, const double[:, ::1] slopes, const double[::1] priors, every):
        """For each document: its best label, and its lead over the next. `every`, unless None, gets all the weights.

        Under a label, each distinct n-gram weighs its extra there, less ln(1 + its value × the slope of its order).
        Those terms are multiplied up, so that a document takes a logarithm for each label only now and then.
        """
        cdef Py_ssize_t count = tokens.documents.size // 4, labels = len(priors), document, label, i
        results = np.zeros(count, np.int64), np.zeros(count)
        cdef i64* best = i64s_in(results[0])
        cdef double* leads = doubles_in(results[1])
        cdef double* kept = NULL if every is None else doubles_in(every)
        cdef const Slot* slots = <Slot*>self.slots.data
        cdef const u32* bounds = <u32*>self.bounds.data
        cdef const Extra* extras = <Extra*>self.extras.data
        cdef const u32* starts = tokens.document_starts()
        cdef Ngrams ngrams = Ngrams(True)
        cdef Memory hits = Memory(), memory = Memory()
        cdef double* sums = <double*>reserve(memory, 16 * labels)
        cdef double* products = sums + labels
        cdef const double* slope
        cdef double value, bound, second, steepest = np.max(slopes)
        cdef Py_ssize_t[9] places
        cdef const Hit* hit
        cdef int order
        ngrams.begin(tokens)
        with nogil:
            for order in range(low, high + 1):
                places[order] = hits.size // sizeof(Hit)
                ngrams.advance(tokens, order)
                self.find(ngrams, tokens, hits, best)
            for document in range(count):
                bound = 1
                for label in range(labels):
                    sums[label], products[label] = priors[label], 1
                for order in range(low, high + 1):
                    hit, slope = <Hit*>hits.data + places[order], &slopes[order, 0]
                    while hit.token < starts[document + 1]:
                        prefetch(bounds + hit[16].slot)
                        prefetch(slots + hit[16].slot)
                        prefetch(extras + bounds[hit[8].slot])
                        value = slots[hit.slot].value
                        for label in range(labels):
                            products[label] *= 1 + value * slope[label]
                        for i in range(bounds[hit.slot], bounds[hit.slot + 1]):
                            sums[extras[i].label] += extras[i].weight
                        bound, hit = bound * (1 + value * steepest), hit + 1
                        if bound > 1e280:
                            bound = settle(sums, products, labels)
                    places[order] = hit - <Hit*>hits.data
                settle(sums, products, labels)
                i, second = 0, -INFINITY
                for label in range(1, labels):
                    second = max(second, min(sums[label], sums[i]))
                    i = label if sums[label] > sums[i] else i
                best[document], leads[document] = i, sums[i] - second
                for label in range(labels if kept else 0):
                    kept[document * labels + label] = sums[label]
        return results


cdef inline double settle(double* sums, double* products, Py_ssize_t labels) noexcept nogil:
    cdef Py_ssize_t label
    for label in range(labels):
        sums[label], products[label] = sums[label] - log(products[label]), 1
    return 1


def places_of(Tokens tokens, Tokens key):
    """Where a run of tokens stands within a sentence: each time's document, and its first token there."""
    cdef Memory found = Memory()
    cdef const u32* starts = tokens.document_starts()
    cdef Py_ssize_t size = key.count, document, i, same
    cdef i64[2] row
    with nogil:
        tokens.settle()
        key.settle()
        for document in range(tokens.documents.size // 4 if size else 0):
            for i in range(starts[document], starts[document + 1] - size + 1):
                same = 0
                while same < size and tokens.hashes[i + same] == key.hashes[same]:
                    same += 1
                if same == size and tokens.depths[i + size - 1] >= min(size, 255):
                    row[0], row[1] = document, i - starts[document]
                    append(found, row, sizeof(row))
    return found.array(np.int64).reshape(-1, 2)
