from keyratio.kernel.bits cimport u8
from keyratio.kernel.memory cimport Memory

cdef bint tidy(Memory out, const u8* raw, Py_ssize_t size) except -1 nogil
