from keyratio.kernel.bits cimport u32, u64
from keyratio.kernel.memory cimport Memory

cdef struct Probe:
    u64 key
    u64 offset
    u32 size
    u32 order


cdef class Probes:
    cdef Memory items
    cdef Memory text
    cdef readonly Py_ssize_t count
