"""Growable memory that frees itself, and that NumPy can take over with no copy."""

from cpython.buffer cimport PyBuffer_FillInfo
from cpython.mem cimport PyMem_RawFree as free

from keyratio.kernel.bits cimport reserve

import numpy as np


cdef class Memory:
    def __dealloc__(self):
        free(self.buffer.data)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.buffer.data, self.buffer.size, False, flags)

    cdef object array(self, dtype):
        """What it holds. It must not grow afterwards."""
        if self.buffer.data == NULL:
            reserve(&self.buffer, 0)
        return np.frombuffer(self, dtype)
