"""Short digests of a file's first bytes, to look it up by. They are part of the format."""

from keyratio.kernel.bits cimport load64, u8, u32, u64
from keyratio.kernel.text.hashing cimport mix


cdef Py_ssize_t take_fingerprint(const u8* data, Py_ssize_t size, u32* digests) noexcept nogil:
    """Return the number of digests."""
    cdef u64 state = 0
    cdef Py_ssize_t at, count = 0, stop = 8
    while stop <= min(size, LONGEST_PREFIX):
        for at in range(stop // 2 & -8, stop, 8):
            state = (state ^ state >> 29) * 0x9E3779B97F4A7C15ULL + load64(data + at)
        digests[count], count, stop = mix(state, stop) >> 32, count + 1, 2 * stop
    return count


def fingerprint_of(bytes data, Py_ssize_t size):
    """Four bytes for each of the first 8, 16, 32, ... of `size` bytes."""
    cdef u32[MOST_DIGESTS] digests
    return (<u8*>digests)[:4 * take_fingerprint(data, min(size, len(data)), digests)]
