"""Memory that frees itself."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.mem cimport PyMem_RawFree, PyMem_RawRealloc

from keyratio.kernel.bits cimport sparse_alloc, sparse_free, trim_heap

import numpy as np

cdef enum:
    SLACK = 192  # readable and writable bytes past the capacity, for wide loads and copies


@cython.freelist(32)
cdef class Memory:
    """It grows, and NumPy can take it over with no copy."""

    def __dealloc__(self):
        PyMem_RawFree(self.data)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.size, False, flags)

    cdef int grow(self, Py_ssize_t capacity) except -1 nogil:
        cdef u8* data = <u8*>PyMem_RawRealloc(self.data, capacity + SLACK)
        if data == NULL:
            with gil:
                raise MemoryError
        self.data, self.capacity = data, capacity
        return 0

    cdef object array(self, dtype):
        """What it holds. It must not grow afterwards."""
        if self.data == NULL:
            reserve(self, 0)
        return np.frombuffer(self, dtype)


cdef class Zeros:
    """A large one costs nothing while it stays untouched."""

    def __dealloc__(self):
        sparse_free(self.data, self.size)

    cdef void* renew(self, Py_ssize_t size) except NULL nogil:
        sparse_free(self.data, self.size)
        self.data, self.size = sparse_alloc(size), size
        if self.data == NULL:
            with gil:
                raise MemoryError
        return self.data


def release_freed_memory():
    with nogil:
        trim_heap()
