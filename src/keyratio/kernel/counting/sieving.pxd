from keyratio.kernel.bits cimport u64


cdef class Sieve:
    cdef bint labelled_only

    cdef Py_ssize_t sift(self, u64* keys, Py_ssize_t count) noexcept nogil
    cdef bint keeps(self, const u64* keys, const u64* shorter, Py_ssize_t at, int label) noexcept nogil
