from keyratio.kernel.bits cimport u8, u16, u32, u64
from keyratio.kernel.memory cimport Memory
from keyratio.kernel.text.splitting cimport Tokenizer

cdef enum Reach:
    COVERING  # every n-gram that ends in the span, whose total it stands for too
    WITHIN  # the same n-grams, under a further label
    LEFT  # the n-grams just before the span's first token
    RIGHT  # the n-grams that start at it

cdef enum:  # the bits of a provenance
    WAS_SPLIT = 1  # by the store's tokenizer
    WAS_GIVEN = 2  # as the user's own tokens

cdef struct Span:
    u32 first
    u32 stop
    u16 label
    u8 reach

cdef struct Mark:
    Py_ssize_t count
    Py_ssize_t text_size
    Py_ssize_t spans_size
    Py_ssize_t documents_size
    Py_ssize_t repeats


cdef class Tokens:
    cdef Tokenizer tokenizer
    cdef bint lowercase
    cdef bint normalize
    cdef bint keep_text
    cdef readonly int provenance  # of all that it has held
    cdef readonly object label_ids
    cdef readonly Py_ssize_t count
    cdef Py_ssize_t carried  # tokens at the start that were counted before, and only begin n-grams now
    cdef Py_ssize_t repeats  # of tokens, for each label past their first
    cdef int depth  # of the last token, or 0 if its sentence has ended
    cdef Py_ssize_t capacity
    cdef u64* hashes  # call `settle` before reading them
    cdef u8* sizes  # of the short tokens that `hashes` still holds as they are; else 0
    cdef Py_ssize_t settled
    cdef u32* starts  # count + 1 offsets into text, where each token is followed by SEPARATOR
    cdef u8* depths  # a token's place in its sentence, from 1, saturating; 0 if no n-gram ends there
    cdef list columns  # the memory of those four
    cdef Memory text
    cdef Memory spans
    cdef Memory documents  # the first token of each that begins in the buffer
    cdef bint is_midway  # the last document goes on after the buffer is emptied
    cdef object met_keys  # of the document that began before the buffer, if each of its keys counts once
    cdef Memory tidied
    cdef Memory cleaned
    cdef Memory edges
    cdef Memory long_ones

    cdef int make_room(self, Py_ssize_t more) except -1 nogil
    cdef int push(self, const u8* raw, Py_ssize_t size) except -1 nogil
    cdef int push_all(self, object tokens) except -1
    cdef int push_text(self, object text, bint keep) except -1
    cdef int scan_text(self, const u8* raw, Py_ssize_t size, bint keep) except -1 nogil
    cdef int scan(self, const u8* raw, Py_ssize_t size, Tokenizer by, bint keep) except -1 nogil
    cdef int begin_document(self, u32 first) except -1 nogil
    cdef u32* document_starts(self) except NULL nogil
    cdef int label_from(self, Py_ssize_t first, int label, bint is_first) except -1 nogil
    cdef int label_context(self, int label, Reach side) except -1 nogil
    cdef Py_ssize_t weight(self) noexcept nogil
    cdef void carry(self) noexcept nogil
    cdef void settle(self) noexcept nogil
    cdef Mark mark(self) noexcept nogil
    cdef void rewind(self, Mark mark) noexcept nogil


cdef bytes encoded(text)
