# cython: boundscheck=False, wraparound=False
"""One query's finished scores, by each key's tokens joined with spaces.

Most keys are asked for in just that spelling, and need not be split or hashed token by token. For any other, the
table gives NaN.
"""

from libc.math cimport NAN
from libc.string cimport memchr, memcmp, memset

from keyratio.kernel.bits cimport (
    SEPARATOR, doubles_in, folded_product, i64, i64s_in, load32, load64, u8, u8s_in, u32, u64,
)
from keyratio.kernel.memory cimport Memory, append, reserve
from keyratio.kernel.text.feeding cimport TOKEN
from keyratio.kernel.text.keys cimport has_simple_tokens, set_spelled_key, would_split_otherwise
from keyratio.kernel.text.tokens cimport Tokens, encoded
from keyratio.kernel.text.unicode cimport clean_prefix

cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object text)
    void* PyUnicode_DATA(object text)
    Py_ssize_t PyUnicode_GET_LENGTH(object text)

cdef enum:
    SPACE = 32
    CHECKED_AT_ONCE = 1024

cdef struct Entry:
    double score
    Py_ssize_t start
    Py_ssize_t size

cdef struct Slot:
    u32 tag
    u32 entry  # from 1


cdef inline u64 hash_text(const u8* p, Py_ssize_t size) noexcept nogil:
    cdef u64 first, last
    cdef Py_ssize_t at
    if size >= 8:
        first, last = load64(p), load64(p + size - 8)
        for at in range(8, size - 8, 8):
            first = folded_product(first ^ 0x9E3779B97F4A7C15ULL, load64(p + at) ^ 0xD6E8FEB86659FD93ULL)
    elif size >= 4:
        first, last = load32(p), load32(p + size - 4)
    else:
        first, last = p[0] | p[size >> 1] << 8, p[size - 1]
    return folded_product(first ^ 0x9E3779B97F4A7C15ULL, last + size ^ 0xD6E8FEB86659FD93ULL)


cdef inline u8 is_odd(const u8* p, u8 lowercase) noexcept nogil:
    return (p[0] < SPACE) | (p[0] == SPACE) & (p[-1] == SPACE) | lowercase & (<u8>(p[0] - 65) < 26)


cdef Py_ssize_t plain_prefix(const u8* text, Py_ssize_t size, bint lowercase) noexcept nogil:
    """How much of it has single spaces alone between its tokens, and is as the store would keep it."""
    cdef Py_ssize_t at
    cdef u8 has_odd = 0
    if text[0] < SPACE or (lowercase and <u8>(text[0] - 65) < 26):
        return 0
    size = clean_prefix(text, size, lowercase, True)
    for at in range(1, size):  # no branch, so that it is vectorised
        has_odd |= is_odd(text + at, lowercase)
    for at in range(1, size if has_odd else 0):
        if is_odd(text + at, lowercase):
            return at
    return size


cdef inline bint has_plain_ends(const u8* text, Py_ssize_t size) noexcept nogil:
    return (text[0] != SPACE) & (text[size - 1] != SPACE) & (text[0] & 0xC0 != 0x80)


cdef inline bint is_plain(const u8* text, Py_ssize_t size, bint lowercase) noexcept nogil:
    return has_plain_ends(text, size) and plain_prefix(text, size, lowercase) == size


cdef class ScoreTable:
    """`add` all the keys, and `finish`. Any number of threads may then ask, each with `Tokens` of its own."""

    cdef Memory entries, text, slots
    cdef bint lowercase
    cdef int shift

    def __cinit__(self, bint lowercase):
        self.entries, self.text, self.slots, self.lowercase = Memory(), Memory(), Memory(), lowercase

    @property
    def nbytes(self):
        return 3 * self.entries.size + self.text.size

    def add(self, key_text, key_offsets, key_scores):
        """A key that no plain string spells, such as one with a space in a token, is left out."""
        cdef const u8* text = u8s_in(key_text)
        cdef const i64* offsets = i64s_in(key_offsets)
        cdef const double* scores = doubles_in(key_scores)
        cdef Py_ssize_t i, at
        cdef Entry entry
        cdef u8* out
        for i in range(len(key_scores)):
            entry = Entry(scores[i], self.text.size, offsets[i + 1] - offsets[i])
            out = reserve(self.text, entry.size)
            for at in range(entry.size):
                out[at] = SPACE if text[offsets[i] + at] == SEPARATOR else text[offsets[i] + at]
            if entry.size and not memchr(text + offsets[i], SPACE, entry.size):
                if is_plain(out, entry.size, self.lowercase):
                    self.text.size += entry.size
                    append(self.entries, &entry, sizeof(Entry))

    def finish(self):
        cdef Py_ssize_t count = self.entries.size // sizeof(Entry), i
        cdef int bits = int(3 * count + 1).bit_length()
        cdef Py_ssize_t nbytes = ((1LL << bits) + count + 1) * sizeof(Slot)  # so that probing never wraps
        cdef Slot* slots = <Slot*>memset(reserve(self.slots, nbytes), 0, nbytes)
        cdef Entry* entries = <Entry*>self.entries.data
        cdef Slot* slot
        cdef u64 hashed
        self.shift = 64 - bits
        for i in range(count):
            hashed = hash_text(self.text.data + entries[i].start, entries[i].size)
            slot = slots + (hashed >> self.shift)
            while slot.entry:
                slot += 1
            slot[0] = Slot(<u32>hashed, i + 1)

    cdef inline const Entry* find(self, const u8* text, Py_ssize_t size) noexcept nogil:
        cdef u64 hashed = hash_text(text, size)
        cdef const Slot* slot = <Slot*>self.slots.data + (hashed >> self.shift)
        cdef const Entry* entry
        while slot.entry:
            if slot.tag == <u32>hashed:
                entry = <Entry*>self.entries.data + slot.entry - 1
                if entry.size == size and not memcmp(self.text.data + entry.start, text, size):
                    return entry
            slot += 1
        return NULL

    def score_column(self, texts, Py_ssize_t first, into, Tokens tokens, Tokens spare):
        """Fill `into`, from a record on. `spare` is given if raw text may be split otherwise than at its spaces."""
        cdef const u8* data = u8s_in(texts.strings.data)
        cdef const i64* starts = i64s_in(texts.strings.starts)
        cdef const i64* stops = i64s_in(texts.strings.stops)
        cdef const i64* bounds = i64s_in(texts.bounds) + first
        cdef const u8* kinds = u8s_in(texts.kinds)
        cdef double* out = doubles_in(into)
        cdef Py_ssize_t count = len(into), data_size = len(texts.strings.data), i
        cdef Py_ssize_t start, stop, plain_from = 0, plain_to = 0, checked
        cdef const Entry* entry
        with nogil:
            for i in range(count):
                if bounds[i + 1] != bounds[i] + 1 or kinds[bounds[i]] >= TOKEN:
                    out[i] = NAN
                    continue
                start, stop = starts[bounds[i]], stops[bounds[i]]
                entry = self.find(data + start, stop - start) if stop > start else NULL
                if entry or stop == start:
                    out[i] = entry.score if entry else 0
                    continue
                if start < plain_from or stop > plain_to:  # the keys that follow it are checked in the same pass
                    checked = min(stop + min(2 * (plain_to - plain_from), CHECKED_AT_ONCE), data_size) - start
                    if not plain_from <= start <= plain_to + CHECKED_AT_ONCE:  # as in a dictionary, they lie elsewhere
                        checked = stop - start
                    plain_from, plain_to = start, start + plain_prefix(data + start, checked, self.lowercase)
                # A key that ends inside a character is not UTF-8, though the text that it lies in is.
                if stop > plain_to or (stop < data_size and data[stop] & 0xC0 == 0x80):
                    out[i] = NAN
                elif not has_plain_ends(data + start, stop - start):
                    out[i] = NAN
                else:
                    out[i] = of_absent(data + start, stop - start, tokens, spare)

    def score_list(self, list keys, into, Tokens tokens, Tokens spare):
        """Of strings, or tuples of them."""
        cdef double* out = doubles_in(into)
        cdef const Entry* entry
        cdef Memory text = Memory()
        cdef Py_ssize_t i
        for i in range(min(len(keys), len(into))):
            key, out[i], text.size = keys[i], NAN, 0
            if type(key) is str:
                append_string(text, key)
            elif type(key) is not tuple or not append_tokens(text, key):
                continue
            entry = self.find(text.data, text.size) if text.size else NULL
            if entry:
                out[i] = entry.score
            elif text.size and is_plain(text.data, text.size, self.lowercase):
                out[i] = of_absent(text.data, text.size, tokens, spare if type(key) is str else None)


cdef inline int append_string(Memory out, str text) except -1:
    if PyUnicode_IS_ASCII(text):
        return append(out, PyUnicode_DATA(text), PyUnicode_GET_LENGTH(text))
    cdef bytes raw = encoded(text)
    return append(out, <char*>raw, len(raw))


cdef bint append_tokens(Memory out, tuple key) except -1:
    """False unless each is a string with no space."""
    cdef Py_ssize_t start
    for token in key:
        if type(token) is not str or not token:
            return False
        append(out, <const char*>b" ", out.size > 0)
        start = out.size
        append_string(out, token)
        if memchr(out.data + start, SPACE, out.size - start):
            return False
    return True


cdef inline double of_absent(const u8* text, Py_ssize_t size, Tokens tokens, Tokens spare) except -1 nogil:
    if spare is None or has_simple_tokens(text, size, SPACE):
        return 0
    set_spelled_key(tokens, text, size)
    return NAN if would_split_otherwise(tokens, spare) else 0
