"""XXH3-64 for tokens of more than 16 bytes. The short paths are inlined from hashing.pxd."""

from keyratio.kernel.bits cimport USES_SSE2

from xxhash import xxh3_64_intdigest

SSE2 = bool(USES_SSE2)

cdef u64[16] SECRET = [
    0xBE4BA423396CFEB8ULL, 0x1CAD21F72C81017CULL, 0xDB979083E96DD4DEULL, 0x1F67B3B7A4A44072ULL,
    0x78E5C0CC4EE679CBULL, 0x2172FFCC7DD05A82ULL, 0x8E2443F7744608B8ULL, 0x4C263A81E69035E0ULL,
    0xCB00C391BB52283CULL, 0xA32E531B8B65D088ULL, 0x4EF90DA297486471ULL, 0xD8ACDEA946EF1938ULL,
    0x3F349CE33F76FAA8ULL, 0x1D4F0BC7C7BBDCF9ULL, 0x3159B4CD4BE0518AULL, 0x647378D9C97E9FC8ULL,
]


cdef inline u64 mix_16(const u8* p, const u64* secret) noexcept nogil:
    return folded_product(load64(p) ^ secret[0], load64(p + 8) ^ secret[1])


cdef u64 hash_by_library(const u8* p, Py_ssize_t size) except? 0 with gil:
    return xxh3_64_intdigest(p[:size])


cdef u64 hash_long(const u8* p, Py_ssize_t size) except? 0 nogil:
    if not 17 <= size <= 128:
        return hash_by_library(p, size)
    cdef u64 total = <u64>size * 0x9E3779B185EBCA87ULL
    cdef Py_ssize_t i
    for i in range((size - 1) // 32 + 1):
        total += mix_16(p + 16 * i, &SECRET[4 * i]) + mix_16(p + size - 16 * (i + 1), &SECRET[4 * i + 2])
    return avalanche(total)
