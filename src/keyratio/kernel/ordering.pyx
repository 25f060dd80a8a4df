"""Sort scored keys, and turn them into Python rows."""

from cpython.mem cimport PyMem_RawFree as free
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.string cimport memcmp, memcpy

from keyratio.kernel.bits cimport SEPARATOR, Buffer, address, i64, prefetch, reserve, u8, u64

import numpy as np

cdef extern from "Python.h":
    object PyType_GenericAlloc(PyTypeObject* kind, Py_ssize_t size)
    void PyObject_GC_UnTrack(PyObject* item)
    int PyGC_Disable()
    int PyGC_Enable()

cdef struct Text:
    const u8* data
    i64 size

cdef struct Item:
    double score
    i64 count
    u64 head
    Text* text


cdef inline u8 weight(u8 byte) noexcept nogil:
    return byte + 1  # the separator wraps to 0, which gives the order of tuples


cdef inline bint follows(const Item* a, const Item* b) noexcept nogil:
    if (a.score == b.score) & (a.count == b.count) & (a.head == b.head):
        return compare_text(a, b) > 0
    return (a.score < b.score) | (a.score == b.score) & ((a.count < b.count) | (a.count == b.count) & (a.head > b.head))


cdef Item* merge_sort(Item* items, Item* spare, Py_ssize_t count) noexcept nogil:
    """Return whichever of the two ends up sorted. qsort's calls and unpredictable branches take three times as long."""
    cdef Py_ssize_t width = 1, start, a, b, a_stop, b_stop, at
    cdef bint from_b
    while width < count:
        start = 0
        while start < count:
            a, a_stop, b_stop, at = start, min(start + width, count), min(start + 2 * width, count), start
            b = a_stop
            while a < a_stop and b < b_stop:
                from_b = follows(items + a, items + b)
                spare[at] = items[a + (b - a & -<Py_ssize_t>from_b)]
                a, b, at = a + (not from_b), b + from_b, at + 1
            memcpy(spare + at, items + (a if a < a_stop else b), (b_stop - at) * sizeof(Item))
            start = b_stop
        items, spare, width = spare, items, 2 * width
    return items


cdef int compare_text(const Item* a, const Item* b) noexcept nogil:
    cdef i64 i
    for i in range(min(a.text.size, b.text.size)):
        if a.text.data[i] != b.text.data[i]:
            return weight(a.text.data[i]) - weight(b.text.data[i])
    return (a.text.size > b.text.size) - (a.text.size < b.text.size)


def rank_order(scored):
    """The indices by score descending, then f_nu descending, then key."""
    cdef Py_ssize_t count = len(scored.scores), i, j
    order = np.empty(count, np.int64)
    cdef i64* out = <i64*>address(order)
    cdef const double* scores = <double*>address(scored.scores)
    cdef const i64* counts = <i64*>address(scored.f_nu)
    cdef const i64* offsets = <i64*>address(scored.offsets)
    cdef const u8* text = <u8*>address(scored.text)
    cdef Buffer memory = Buffer(NULL, 0, 0)
    cdef Item* items = <Item*>reserve(&memory, count * (2 * sizeof(Item) + sizeof(Text)))
    cdef Text* texts = <Text*>(items + 2 * count)
    with nogil:
        for i in range(count):
            texts[i] = Text(text + offsets[i], offsets[i + 1] - offsets[i])
            items[i] = Item(scores[i], counts[i], 0, texts + i)
            for j in range(min(8, texts[i].size)):
                items[i].head |= <u64>weight(texts[i].data[j]) << 56 - 8 * j
        items = merge_sort(items, items + count, count)
        for i in range(count):
            out[i] = items[i].text - texts
    free(memory.data)
    return order


cdef inline void put(object into, Py_ssize_t at, object item) noexcept:
    Py_INCREF(item)
    PyTuple_SET_ITEM(into, at, item)


cdef class Spellings:
    """Makes keys from their text. Tokens repeat, so recent ones share a string."""

    cdef list strings
    cdef Text[1 << 14] texts

    def __init__(self):
        self.strings = [""] * (1 << 14)

    cdef object key_of(self, const u8* text, const u8* end):
        cdef Py_ssize_t order = 1, i, size
        cdef u64 slot
        for i in range(end - text):
            order += text[i] == SEPARATOR
        key = PyTuple_New(order)
        for i in range(order):
            size = slot = 0
            while text + size < end and text[size] != SEPARATOR:
                slot, size = (slot + text[size]) * 0x9E3779B97F4A7C15ULL, size + 1
            slot >>= 64 - 14
            if self.texts[slot].size != size or (size and memcmp(self.texts[slot].data, text, size)):
                self.strings[slot] = PyUnicode_DecodeUTF8(<const char*>text, size, NULL)
                self.texts[slot] = Text(text, size)
            put(key, i, self.strings[slot])
            text += size + 1
        PyObject_GC_UnTrack(<PyObject*>key)
        return key


def as_rows(scored, indices, type row_type):
    """Named tuples of (key, score, f_nu, f_de). They hold no cycles, so the collector need not visit them."""
    cdef bint was_collecting = PyGC_Disable()
    try:
        return make_rows(scored, indices, row_type)
    finally:
        if was_collecting:
            PyGC_Enable()


cdef list make_rows(scored, indices, type row_type):
    cdef const double* scores = <double*>address(scored.scores)
    cdef const i64* f_nu = <i64*>address(scored.f_nu)
    cdef const i64* f_de = <i64*>address(scored.f_de)
    cdef const i64* offsets = <i64*>address(scored.offsets)
    cdef const u8* text = <u8*>address(scored.text)
    cdef const i64* order = <i64*>address(indices)
    cdef Py_ssize_t count = len(indices), i, at, ahead
    cdef Spellings spellings = Spellings()
    cdef list rows = []
    score = None
    for i in range(count):
        at, ahead = order[i], order[min(i + 8, count - 1)]
        prefetch(scores + ahead)
        prefetch(f_nu + ahead)
        prefetch(f_de + ahead)
        prefetch(offsets + ahead)
        prefetch(text + offsets[order[min(i + 4, count - 1)]])
        if i == 0 or scores[at] != scores[order[i - 1]]:
            score = scores[at]
        row = PyType_GenericAlloc(<PyTypeObject*>row_type, 4)
        PyObject_GC_UnTrack(<PyObject*>row)
        put(row, 0, spellings.key_of(text + offsets[at], text + offsets[at + 1]))
        put(row, 1, score)
        put(row, 2, f_nu[at])
        put(row, 3, f_de[at])
        rows.append(row)
    return rows
