"""Sift and sort scored keys, and turn them into Python rows."""

from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.string cimport memcmp, memcpy

from keyratio.kernel.bits cimport SEPARATOR, doubles_in, i64, i64s_in, u8, u8s_in, u32, u64
from keyratio.kernel.memory cimport Memory, reserve
from keyratio.kernel.text.unicode cimport decode

import numpy as np

cdef extern from "Python.h":
    object PyType_GenericAlloc(PyTypeObject* kind, Py_ssize_t size)
    void PyObject_GC_UnTrack(PyObject* item)
    int PyGC_Disable()
    int PyGC_Enable()
    bint Py_UNICODE_ISALNUM(u32 code) nogil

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
    cdef i64* out = i64s_in(order)
    cdef const double* scores = doubles_in(scored.scores)
    cdef const i64* counts = i64s_in(scored.f_nu)
    cdef const i64* offsets = i64s_in(scored.offsets)
    cdef const u8* text = u8s_in(scored.text)
    cdef Memory memory = Memory()
    cdef Item* items = <Item*>reserve(memory, count * (2 * sizeof(Item) + sizeof(Text)))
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
    return order


def are_words(scored):
    """For each key, whether every token has a letter or a digit."""
    cdef Py_ssize_t count = len(scored.scores), i
    found = np.empty(count, np.bool_)
    cdef u8* out = u8s_in(found)
    cdef const i64* offsets = i64s_in(scored.offsets)
    cdef const u8* text = u8s_in(scored.text)
    cdef const u8* p
    cdef u32 code
    cdef bint is_word
    with nogil:
        for i in range(count):
            p, is_word = text + offsets[i], False
            while p < text + offsets[i + 1] and (is_word or p[0] != SEPARATOR):
                if is_word:
                    is_word, p = p[0] != SEPARATOR, p + 1
                else:
                    p += decode(p, &code)
                    is_word = Py_UNICODE_ISALNUM(code)
            out[i] = is_word
    return found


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


def as_rows(scored, type row_type, list before, list after):
    """Named tuples of key, score, f_nu and f_de, between more columns. They hold no cycles to be collected."""
    cdef bint was_collecting = PyGC_Disable()
    try:
        return make_rows(scored, row_type, before, after)
    finally:
        if was_collecting:
            PyGC_Enable()


cdef list make_rows(scored, type row_type, list before, list after):
    cdef const double* scores = doubles_in(scored.scores)
    cdef const i64* f_nu = i64s_in(scored.f_nu)
    cdef const i64* f_de = i64s_in(scored.f_de)
    cdef const i64* offsets = i64s_in(scored.offsets)
    cdef const u8* text = u8s_in(scored.text)
    cdef Py_ssize_t first = len(before), at, column
    cdef Spellings spellings = Spellings()
    cdef list rows = [], others = before + after
    score = None
    for at in range(len(scored.scores)):
        if at == 0 or scores[at] != scores[at - 1]:
            score = scores[at]
        row = PyType_GenericAlloc(<PyTypeObject*>row_type, 4 + len(others))
        PyObject_GC_UnTrack(<PyObject*>row)
        put(row, first, spellings.key_of(text + offsets[at], text + offsets[at + 1]))
        put(row, first + 1, score)
        put(row, first + 2, f_nu[at])
        put(row, first + 3, f_de[at])
        for column in range(len(others)):
            put(row, column + 4 * (column >= first), others[column][at])
        rows.append(row)
    return rows
