# XXH3-64 with seed 0, and the mixer that folds token hashes into a key. Both are part of the format.

from keyratio.kernel.bits cimport folded_product, hash_word, load32, load64, swap_bytes, u8, u64

cdef u64 hash_long(const u8* p, Py_ssize_t size) except? 0 nogil


cdef inline u64 mix(u64 prefix, u64 token) noexcept nogil:
    """The key of an n-gram, from the key of its first n - 1 tokens and the hash of its last."""
    cdef u64 x = prefix * 0x9E3779B97F4A7C15ULL + token
    x = (x ^ (x >> 32)) * 0xD6E8FEB86659FD93ULL
    return x ^ (x >> 32)


cdef inline u64 avalanche(u64 x) noexcept nogil:
    x = (x ^ (x >> 37)) * 0x165667919E3779F9ULL
    return x ^ (x >> 32)


# The constants below are words of XXH3's default secret, paired as its specification says.

cdef inline u64 hash_9_to_16(const u8* p, u64 size) noexcept nogil:
    cdef u64 low = load64(p) ^ 0x1F67B3B7A4A44072ULL ^ 0x78E5C0CC4EE679CBULL
    cdef u64 high = load64(p + size - 8) ^ 0x2172FFCC7DD05A82ULL ^ 0x8E2443F7744608B8ULL
    return avalanche(size + swap_bytes(low) + high + folded_product(low, high))


cdef inline u64 hash_token(const u8* p, Py_ssize_t size) except? 0 nogil:
    """`p` must have 4 readable bytes."""
    if <u64>(size - 1) < 8:
        return hash_word(load32(p) | load32(p + size - 4) << 8 * (size - 4) if size > 4 else load32(p), size)
    return hash_9_to_16(p, size) if <u64>(size - 1) < 16 else hash_long(p, size)
