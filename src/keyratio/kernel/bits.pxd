# Types, unaligned loads and pointers into arrays, shared by every kernel module.

from cpython.buffer cimport PyBUF_ND, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

ctypedef uint8_t u8
ctypedef uint16_t u16
ctypedef uint32_t u32
ctypedef uint64_t u64
ctypedef int32_t i32
ctypedef int64_t i64

cdef extern from "bits.h" nogil:
    bint USES_SSE2
    bint IS_SANITIZED
    u64 load64(const u8* p)
    u64 load32(const u8* p)
    u64 load16(const u8* p)
    u64 high_product(u64 a, u64 b)
    u64 folded_product(u64 a, u64 b)
    u64 space_mask(const u8* p)
    const u8* find_any(const u8* p, const u8* end, char a, char b, char c)
    int stable_bytes(const u8* p)
    void* sparse_alloc(size_t size)
    void sparse_free(void* memory, size_t size)
    void trim_heap()
    int trailing_zeros "__builtin_ctzll"(u64 x)
    u64 swap_bytes "__builtin_bswap64"(u64 x)
    void prefetch "__builtin_prefetch"(const void* p)

cdef extern from "wide.h" nogil:
    u64 hash_word(u64 word, u64 size)
    void hash_words(u64* words, const u8* sizes, Py_ssize_t count)
    Py_ssize_t space_edges(const u8* text, Py_ssize_t size, u32* edges)

cdef enum:
    SEPARATOR = 0xFF  # joins a key's tokens; UTF-8 never holds it


cdef inline void copy_text(u8* to, const u8* text, size_t size) noexcept nogil:
    """`to` has 32 spare bytes. A fixed size compiles to two moves, and reading on is harmless within one page."""
    if size <= 32 and 0 < <size_t>text & 4095 <= 4096 - 32 and not IS_SANITIZED:
        memcpy(to, text, 32)
    else:
        memcpy(to, text, size)


cdef inline u64 copy_short(u8* to, const u8* raw, Py_ssize_t size) noexcept nogil:
    """Copy without reading past the end, and return the bytes ORed together."""
    cdef u64 seen = 0
    cdef u32 word
    cdef Py_ssize_t i
    if size >= 4:
        for i in range(0, size - 4, 4):
            memcpy(to + i, raw + i, 4)
            seen |= load32(raw + i)
        memcpy(to + size - 4, raw + size - 4, 4)
        return seen | load32(raw + size - 4)
    if size == 0:
        return 0
    word = raw[0] | <u32>raw[size >> 1] << 8 | <u32>raw[size - 1] << 16
    memcpy(to, &word, 4)
    return word


cdef inline Py_ssize_t put_varint(u8* out, u64 value) noexcept nogil:
    cdef Py_ssize_t size = 0
    while value > 127:
        out[size] = <u8>value | 128
        value, size = value >> 7, size + 1
    out[size] = <u8>value
    return size + 1


cdef inline u64 get_varint(const u8** p) noexcept nogil:
    cdef u64 value = 0
    cdef int shift = 0
    while p[0][0] > 127:
        value |= <u64>(p[0][0] & 127) << shift
        p[0], shift = p[0] + 1, shift + 7
    p[0] += 1
    return value | <u64>p[0][-1] << shift


cdef inline void* items_in(object array, Py_ssize_t item_size) except? NULL:
    """Of a contiguous array, which the caller keeps alive. A typed memoryview costs more than a small call's work."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_ND)
    PyBuffer_Release(&view)
    if view.itemsize != item_size:
        raise TypeError(f"expected items of {item_size} bytes, not {view.itemsize}")
    return view.buf


cdef inline u8* u8s_in(object array) except? NULL:
    return <u8*>items_in(array, sizeof(u8))


cdef inline u16* u16s_in(object array) except? NULL:
    return <u16*>items_in(array, sizeof(u16))


cdef inline u64* u64s_in(object array) except? NULL:
    return <u64*>items_in(array, sizeof(u64))


cdef inline i64* i64s_in(object array) except? NULL:
    return <i64*>items_in(array, sizeof(i64))


cdef inline double* doubles_in(object array) except? NULL:
    return <double*>items_in(array, sizeof(double))
