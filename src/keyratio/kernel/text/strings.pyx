# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Columns of strings, which are ranges of one buffer: packing Python's into one, and numbering the distinct."""

from cpython.unicode cimport PyUnicode_Check
from libc.string cimport memcmp, memcpy

from keyratio.kernel.bits cimport high_product, i32, i64, load32, prefetch, u8, u16, u32, u64
from keyratio.kernel.memory cimport Memory, append, reserve
from keyratio.kernel.text.feeding cimport MORE_TOKEN, TEXT, TOKEN
from keyratio.kernel.text.hashing cimport mix

import numpy as np

from keyratio.errors import BadRecord, bad_character
from keyratio.kernel.text.tokens import spelled_token

cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object text)
    int PyUnicode_KIND(object text)
    void* PyUnicode_DATA(object text)
    Py_ssize_t PyUnicode_GET_LENGTH(object text)

ctypedef fused Character:
    u8
    u16
    u32


cdef Py_ssize_t encode(const Character* text, Py_ssize_t length, u8* out) noexcept nogil:
    """Write UTF-8 and return its size, or -1 at half of a surrogate pair. Python's encoder would allocate."""
    cdef u8* p = out
    cdef u32 code, wide
    cdef Py_ssize_t i = 0, j
    while i < length:
        if i + 8 <= length:
            wide = 0
            for j in range(8):
                p[j], wide = <u8>text[i + j], wide | text[i + j]
            if wide < 0x80:
                p, i = p + 8, i + 8
                continue
            while text[i] < 0x80:
                p, i = p + 1, i + 1
        code, i = text[i], i + 1
        if code < 0x80:
            p[0], p = code, p + 1
        elif code < 0x800:
            p[0], p[1], p = 0xC0 | code >> 6, 0x80 | code & 63, p + 2
        elif 0xD800 <= code <= 0xDFFF:
            return -1
        elif code < 0x10000:
            p[0], p[1], p[2], p = 0xE0 | code >> 12, 0x80 | code >> 6 & 63, 0x80 | code & 63, p + 3
        else:
            p[0], p[1], p[2], p[3] = 0xF0 | code >> 18, 0x80 | code >> 12 & 63, 0x80 | code >> 6 & 63, 0x80 | code & 63
            p += 4
    return p - out


cdef struct Characters:
    const void* data
    Py_ssize_t length
    int width  # in bytes; 0 for ASCII


cdef class Packer:
    """Gathers documents, each raw text or a list of tokens. One that raises is left empty.

    It only notes where each string is, so that `columns` can copy them in another thread, without the GIL.
    """

    cdef list strings
    cdef Memory places, kinds, bounds
    cdef Py_ssize_t weight

    def __init__(self):
        self.strings, self.places, self.kinds, self.bounds = [], Memory(), Memory(), Memory()
        self.end_record()

    def __len__(self):
        return self.bounds.size // 8 - 1

    cdef int add_string(self, object text, u8 kind) except -1:
        if not PyUnicode_Check(text):
            text = spelled_token(text)
        cdef Characters place = Characters(PyUnicode_DATA(text), PyUnicode_GET_LENGTH(text), 0)
        place.width = 0 if PyUnicode_IS_ASCII(text) else PyUnicode_KIND(text)
        self.strings.append(text)
        self.weight += place.length + 16
        append(self.places, &place, sizeof(place))
        return append(self.kinds, &kind, 1)

    cdef int end_record(self) except -1:
        return append(self.bounds, &self.kinds.size, 8)

    cdef int drop_record(self) except -1:
        """Leave empty the record that was begun."""
        self.kinds.size = (<i64*>self.bounds.data)[len(self)]
        self.places.size = self.kinds.size * sizeof(Characters)
        del self.strings[self.kinds.size:]
        return self.end_record()

    def extend(self, documents, as_text, Py_ssize_t most_bytes):
        """Take documents from an iterator until `most_bytes` are held. `as_text` converts one of another type."""
        cdef u8 kind
        for document in documents:
            try:
                if not PyUnicode_Check(document) and type(document) is not list:
                    document = as_text(document)
                if PyUnicode_Check(document):
                    self.add_string(document, TEXT)
                else:
                    kind = TOKEN
                    for token in document:
                        self.add_string(token, kind)
                        kind = MORE_TOKEN
            except BadRecord:
                self.drop_record()
                raise
            self.end_record()
            if self.weight + self.bounds.size >= most_bytes:
                return False
        return True

    def columns(self, dict faults):
        """Data, offsets, kinds and bounds. Nothing can be added afterwards. Records that are not text get a fault."""
        cdef Py_ssize_t count = len(self.strings), size, i
        cdef Memory data = Memory()
        cdef const Characters* text
        cdef u8* out
        offsets, is_broken = np.zeros(count + 1, np.int64), np.zeros(count, np.uint8)
        bounds = self.bounds.array(np.int64)
        cdef i64[::1] stops = offsets
        cdef u8[::1] broken = is_broken
        with nogil:
            reserve(data, self.weight)
            for i in range(count):
                text = <Characters*>self.places.data + i
                prefetch(text[min(6, count - 1 - i)].data)
                prefetch(<u8*>text[min(6, count - 1 - i)].data + 64)
                out, size = reserve(data, text.length * (text.width + 1)), text.length
                if text.width == 0:
                    memcpy(out, text.data, size)
                elif text.width == 1:
                    size = encode(<u8*>text.data, size, out)
                elif text.width == 2:
                    size = encode(<u16*>text.data, size, out)
                else:
                    size = encode(<u32*>text.data, size, out)
                stops[i + 1] = data.size = data.size + max(size, 0)
                broken[i] = size < 0
        for i in np.flatnonzero(is_broken):
            try:
                self.strings[i].encode()
            except UnicodeEncodeError as error:
                faults.setdefault(int(np.searchsorted(bounds, i, "right")) - 1, bad_character(error))
        return data.array(np.uint8), offsets, self.kinds.array(np.uint8), bounds


def number_objects(list values, key_of):
    """Each value's number, and the distinct values. `key_of` gives (key, value) for all but strings, ints and None."""
    codes = np.empty(len(values), np.int32)
    cdef i32[::1] out = codes
    cdef dict numbers = {}
    cdef list distinct = []
    cdef Py_ssize_t i
    for i in range(len(values)):
        key = value = values[i]
        if not (value is None or type(value) is str or type(value) is int):
            key, value = key_of(value)
        out[i] = numbers.setdefault(key, len(distinct))
        if out[i] == len(distinct):
            distinct.append(value)
    return codes, distinct


cdef inline u64 hash_bytes(const u8* p, Py_ssize_t size) noexcept nogil:
    cdef u64 key = size
    cdef Py_ssize_t i
    for i in range(0, size - 3, 4):
        key = key * 0x9E3779B97F4A7C15ULL + load32(p + i)
    for i in range(size & ~3, size):
        key = key * 0x9E3779B97F4A7C15ULL + p[i]
    return mix(key, 0)


def number_strings(strings):
    """Each string's number, and the distinct strings in the order of their numbers."""
    cdef const u8[::1] data = strings.data
    cdef const i64[::1] starts = strings.starts, stops = strings.stops
    cdef Py_ssize_t count = len(starts), homes = 2 * count + 1, distinct = 0, i, at, size, other
    codes = np.empty(count, np.int32)
    cdef i32[::1] out = codes
    cdef i32[::1] table = np.zeros(homes + count, np.int32)  # a number plus one; mostly never touched
    cdef i64[::1] firsts = np.empty(count, np.int64)
    cdef const u8* text = &data[0]
    with nogil:
        for i in range(count):
            size = stops[i] - starts[i]
            at = high_product(hash_bytes(text + starts[i], size), homes)
            while table[at]:
                other = firsts[table[at] - 1]
                if stops[other] - starts[other] == size and not memcmp(text + starts[other], text + starts[i], size):
                    break
                at += 1
            if not table[at]:
                firsts[distinct], distinct = i, distinct + 1
                table[at] = distinct
            out[i] = table[at] - 1
    return codes, [text[starts[firsts[i]]:stops[firsts[i]]] for i in range(distinct)]


def joined(strings, bytes separator, bytes opening=b"", bytes closing=b""):
    """The strings, each followed by the separator, between an opening and a closing."""
    cdef const u8[::1] data = strings.data
    cdef const i64[::1] starts = strings.starts, stops = strings.stops
    cdef Memory memory = Memory()
    cdef const u8* between = separator
    cdef Py_ssize_t gap = len(separator), i, size
    cdef u8* out
    append(memory, <const u8*>opening, len(opening))
    with nogil:
        size = 0
        for i in range(starts.shape[0]):
            size += stops[i] - starts[i] + gap
        memory.grow(memory.size + size + 64)
        for i in range(starts.shape[0]):
            size = stops[i] - starts[i]
            out = reserve(memory, size + gap)
            memcpy(out, &data[0] + starts[i], size)
            memcpy(out + size, between, gap)
            memory.size += size + gap
    append(memory, <const u8*>closing, len(closing))
    return memory.array(np.uint8)
