# cython: boundscheck=False, wraparound=False
"""Keys on their way to a look-up: hashed, with their text to compare."""

from cpython.buffer cimport PyBuffer_FillInfo
from cpython.list cimport PyList_GET_ITEM
from cpython.mem cimport PyMem_RawFree as free

from keyratio.kernel.bits cimport append, i64, prefetch, reserve, u8
from keyratio.kernel.feeding cimport TOKEN
from keyratio.kernel.hashing cimport fold
from keyratio.kernel.tokens cimport Tokens

import numpy as np

PROBE = np.dtype([("key", "u8"), ("offset", "u8"), ("size", "u4"), ("order", "u4")])


cdef class Probes:
    def __dealloc__(self):
        free(self.items.data)
        free(self.text.data)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.items.data, self.items.size, True, flags)

    def column(self, name):
        return np.frombuffer(self, PROBE)[name]

    def replace(self, Py_ssize_t index, Tokens tokens, key):
        if not 0 <= index < self.count:
            raise IndexError(index)
        keep(self, tokens, tokens.set_key(key), <Probe*>self.items.data + index)

    def words(self, Py_ssize_t index):
        """A key's tokens, as stored."""
        if not 0 <= index < self.count:
            raise IndexError(index)
        cdef Probe* probe = <Probe*>self.items.data + index
        text = self.text.data[probe.offset:probe.offset + probe.size]
        return tuple([token.decode() for token in text.split(b"\xff")]) if probe.order else ()


cdef inline int keep(Probes probes, Tokens tokens, u64 key, Probe* out) except -1 nogil:
    out[0] = Probe(key, probes.text.size, max(tokens.text.size - 1, 0), tokens.count)
    return append(&probes.text, tokens.text.data, out.size)


def of_keys(Tokens tokens, list keys, Tokens spare=None, dict resplit=None):
    """`tokens` supplies the rules, and is overwritten. So is `spare`, if it is given: then `resplit` gets, by
    position, the tokens of each string that the tokenizer would split otherwise than at its spaces.
    """
    cdef Probes probes = Probes()
    cdef Probe* out = <Probe*>reserve(&probes.items, len(keys) * sizeof(Probe))
    cdef Py_ssize_t count = len(keys), i
    reserve(&probes.text, 16 * count)
    for i in range(count):
        if i + 8 < len(keys):
            prefetch(PyList_GET_ITEM(keys, i + 8))
            prefetch(<char*>PyList_GET_ITEM(keys, i + 8) + 56)  # a string's characters follow its header
        keep(probes, tokens, tokens.set_key(keys[i]), out + i)
        if spare is not None and isinstance(keys[i], str) and tokens.would_split_otherwise(spare):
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
    cdef Probe* out = <Probe*>reserve(&probes.items, count * sizeof(Probe))
    reserve(&probes.text, 16 * count)
    with nogil:
        for i in range(count):
            tokens.count = tokens.text.size = 0
            for at in range(bounds[i], bounds[i + 1]):
                if kinds[at] < TOKEN:
                    tokens.set_spelled_key(&data[0] + starts[at], stops[at] - starts[at])
                else:
                    tokens.push(&data[0] + starts[at], stops[at] - starts[at])
            keep(probes, tokens, tokens.key_hash(), out + i)
            if spare is not None and tokens.count and kinds[bounds[i]] < TOKEN and tokens.would_split_otherwise(spare):
                with gil:
                    resplit[i] = spare.words(0, spare.count)
    probes.count, probes.items.size = count, count * sizeof(Probe)
    return probes


def of_ngrams(Tokens tokens, int low, int high):
    """Every n-gram of a buffer that keeps its text. A probe's offset is its place in that text."""
    cdef Probes probes = Probes()
    cdef Probe probe
    cdef u64[9] keys  # by order, of the n-grams that end at this token
    cdef Py_ssize_t i
    cdef int order
    reserve(&probes.items, 0)
    tokens.settle()
    append(&probes.text, tokens.text.data, tokens.text.size)
    for i in range(tokens.count):
        for order in range(min(high, i + 1), 1, -1):
            keys[order] = fold(keys[order - 1], tokens.hashes[i])
        keys[1] = tokens.hashes[i]
        for order in range(low, min(high, tokens.depths[i]) + 1):
            probe.key, probe.order, probe.offset = keys[order], order, tokens.starts[i + 1 - order]
            probe.size = tokens.starts[i + 1] - 1 - probe.offset
            append(&probes.items, &probe, sizeof(Probe))
            probes.count += 1
    return probes
