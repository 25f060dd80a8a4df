# cython: boundscheck=False, wraparound=False
"""Keys on their way to a look-up: hashed, with their text to compare."""

from cpython.list cimport PyList_GET_ITEM

from keyratio.kernel.bits cimport i64, prefetch, u8
from keyratio.kernel.counting.ngrams cimport Ngrams
from keyratio.kernel.memory cimport append, reserve
from keyratio.kernel.text.feeding cimport TOKEN
from keyratio.kernel.text.keys cimport key_hash, set_key, set_spelled_key, would_split_otherwise
from keyratio.kernel.text.tokens cimport Tokens

import numpy as np

PROBE = np.dtype([("key", "u8"), ("offset", "u8"), ("size", "u4"), ("order", "u4")])


cdef class Probes:
    def __cinit__(self):
        self.items, self.text = Memory(), Memory()

    def column(self, name):
        return self.items.array(PROBE)[name]

    def text_bytes(self):
        return self.text.data[:self.text.size]

    def replace(self, Py_ssize_t index, Tokens tokens, key):
        if not 0 <= index < self.count:
            raise IndexError(index)
        keep(self, tokens, set_key(tokens, key), <Probe*>self.items.data + index)

    def words(self, Py_ssize_t index):
        """A key's tokens, as stored."""
        if not 0 <= index < self.count:
            raise IndexError(index)
        cdef Probe* probe = <Probe*>self.items.data + index
        text = self.text.data[probe.offset:probe.offset + probe.size]
        return tuple([token.decode() for token in text.split(b"\xff")]) if probe.order else ()


cdef inline int keep(Probes probes, Tokens tokens, u64 key, Probe* out) except -1 nogil:
    out[0] = Probe(key, probes.text.size, max(tokens.text.size - 1, 0), tokens.count)
    return append(probes.text, tokens.text.data, out.size)


def of_keys(Tokens tokens, list keys, Tokens spare=None, dict resplit=None):
    """`tokens` supplies the rules, and is overwritten. So is `spare`, if it is given: then `resplit` gets, by
    position, the tokens of each string that the tokenizer would split otherwise than at its spaces.
    """
    cdef Probes probes = Probes()
    cdef Probe* out = <Probe*>reserve(probes.items, len(keys) * sizeof(Probe))
    cdef Py_ssize_t count = len(keys), i
    reserve(probes.text, 16 * count)
    for i in range(count):
        if i + 8 < len(keys):
            prefetch(PyList_GET_ITEM(keys, i + 8))
            prefetch(<char*>PyList_GET_ITEM(keys, i + 8) + 56)  # a string's characters follow its header
        keep(probes, tokens, set_key(tokens, keys[i]), out + i)
        if spare is not None and isinstance(keys[i], str) and would_split_otherwise(tokens, spare):
            resplit[i] = spare.words(0, spare.count)
    probes.count, probes.items.size = count, count * sizeof(Probe)
    return probes


def of_column(Tokens tokens, texts, Tokens spare=None, dict resplit=None):
    """The same for a column, whose every record is one string or a list of tokens."""
    cdef Probes probes = Probes()
    cdef const u8[::1] data = texts.strings.data
    cdef const i64[::1] starts = texts.strings.starts, stops = texts.strings.stops, bounds = texts.bounds
    cdef const u8[::1] kinds = texts.kinds
    cdef Py_ssize_t count = len(bounds) - 1, i, at
    cdef Probe* out = <Probe*>reserve(probes.items, count * sizeof(Probe))
    reserve(probes.text, 16 * count)
    with nogil:
        for i in range(count):
            tokens.count = tokens.text.size = 0
            for at in range(bounds[i], bounds[i + 1]):
                if kinds[at] < TOKEN:
                    set_spelled_key(tokens, &data[0] + starts[at], stops[at] - starts[at])
                else:
                    tokens.push(&data[0] + starts[at], stops[at] - starts[at])
            keep(probes, tokens, key_hash(tokens), out + i)
            if spare is not None and tokens.count and kinds[bounds[i]] < TOKEN and would_split_otherwise(tokens, spare):
                with gil:
                    resplit[i] = spare.words(0, spare.count)
    probes.count, probes.items.size = count, count * sizeof(Probe)
    return probes


def of_ngrams(Tokens tokens, int low, int high):
    """Every n-gram of a buffer that keeps its text."""
    cdef Probes probes = Probes()
    cdef Ngrams ngrams = Ngrams(False)
    cdef Probe probe
    cdef i64 i
    cdef int order
    append(probes.text, tokens.text.data, tokens.text.size)
    ngrams.begin(tokens)
    for order in range(low, high + 1):
        ngrams.advance(tokens, order)
        for i in range(tokens.count):
            if ngrams.depths[i] >= order:
                probe.key, probe.order, probe.offset = ngrams.keys[i], order, tokens.starts[i + 1 - order]
                probe.size = tokens.starts[i + 1] - 1 - probe.offset
                append(probes.items, &probe, sizeof(Probe))
                probes.count += 1
    return probes
