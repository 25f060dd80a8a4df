from libc.string cimport memcpy

from keyratio.kernel.bits cimport u8


cdef class Memory:
    cdef u8* data
    cdef Py_ssize_t size
    cdef Py_ssize_t capacity

    cdef int grow(self, Py_ssize_t capacity) except -1 nogil
    cdef object array(self, dtype)


cdef class Zeros:
    cdef void* data
    cdef Py_ssize_t size

    cdef void* renew(self, Py_ssize_t size) except NULL nogil


cdef inline u8* reserve(Memory memory, Py_ssize_t more) except NULL nogil:
    """Make room for `more` bytes, and return where they go."""
    if memory.size + more >= memory.capacity:
        memory.grow(memory.size + memory.size // 2 + more + 64)
    return memory.data + memory.size


cdef inline int append(Memory memory, const void* data, Py_ssize_t size) except -1 nogil:
    memcpy(reserve(memory, size), data, size)
    memory.size += size
    return 0
