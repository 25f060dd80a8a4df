"""Short digests of a file's first bytes, to look it up by. They are part of the format."""

from keyratio.kernel.bits cimport load64, u8, u32, u64
from keyratio.kernel.text.hashing cimport mix


def fingerprint_of(bytes data, Py_ssize_t size):
    """Four bytes for each of the first 8, 16, 32, ... of `size` bytes."""
    cdef const u8* p = data
    cdef u32[64] digests
    cdef u64 state = 0
    cdef Py_ssize_t at, count = 0
    for at in range(8, min(size, len(data)) + 1, 8):
        state = (state ^ state >> 29) * 0x9E3779B97F4A7C15ULL + load64(p + at - 8)
        if not at & (at - 1):
            digests[count], count = mix(state, at) >> 32, count + 1
    return (<u8*>digests)[:4 * count]
