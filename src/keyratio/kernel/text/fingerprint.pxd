from keyratio.kernel.bits cimport u8, u32

cdef enum:
    LONGEST_PREFIX = 65536
    MOST_DIGESTS = 14

cdef Py_ssize_t take_fingerprint(const u8* data, Py_ssize_t size, u32* digests) noexcept nogil
