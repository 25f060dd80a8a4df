from keyratio.kernel.bits cimport Buffer, u8

cdef bint tidy(Buffer* out, const u8* raw, Py_ssize_t size) except -1 nogil
