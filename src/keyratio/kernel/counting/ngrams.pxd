from keyratio.kernel.bits cimport u8, u64
from keyratio.kernel.memory cimport Memory
from keyratio.kernel.text.tokens cimport Tokens


cdef class KeySet:
    cdef object memory
    cdef u64* slots
    cdef u64 size, count
    cdef bint has_zero
    cdef readonly object lock

    cdef bint add(self, u64 key) except -1 nogil
    cdef int grow(self) except -1


cdef class Ngrams:
    cdef int order
    cdef const u64* keys  # keys[i] belongs to the n-gram that ends at token i
    cdef const u64* shorter  # the same, for the order before
    cdef const u8* depths  # an n-gram that counts ends at token i if depths[i] is at least the order
    cdef bint distinct
    cdef Memory mixed, fresh, table
    cdef KeySet earlier, later, contexts

    cdef int begin(self, Tokens tokens) except -1
    cdef int advance(self, Tokens tokens, int order) except -1 nogil
    cdef int drop_repeats(self, Tokens tokens) except -1 nogil
    cdef bint is_new_context(self, Tokens tokens, Py_ssize_t at, u64 key, int label) except -1 nogil
