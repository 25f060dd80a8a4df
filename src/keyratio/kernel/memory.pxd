from keyratio.kernel.bits cimport Buffer


cdef class Memory:
    cdef Buffer buffer

    cdef object array(self, dtype)
