# Types, unaligned loads and growable memory, shared by every kernel module.

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from cpython.mem cimport PyMem_RawRealloc as realloc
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
    SLACK = 192  # readable and writable bytes past a Buffer's capacity, for wide loads and copies
    SEPARATOR = 0xFF  # joins a key's tokens; UTF-8 never holds it

cdef struct Buffer:
    u8* data
    Py_ssize_t size
    Py_ssize_t capacity


cdef inline int grow(Buffer* buffer, Py_ssize_t capacity) except -1 with gil:
    cdef u8* data = <u8*>realloc(buffer.data, capacity + SLACK)
    if data == NULL:
        raise MemoryError
    buffer.data, buffer.capacity = data, capacity
    return 0


cdef inline u8* reserve(Buffer* buffer, Py_ssize_t more) except NULL nogil:
    """Make room for `more` bytes, and return where they go."""
    if buffer.size + more >= buffer.capacity:
        grow(buffer, buffer.size + buffer.size // 2 + more + 64)
    return buffer.data + buffer.size


cdef inline int append(Buffer* buffer, const void* data, Py_ssize_t size) except -1 nogil:
    memcpy(reserve(buffer, size), data, size)
    buffer.size += size
    return 0


cdef inline void copy_text(u8* to, const u8* text, size_t size) noexcept nogil:
    """`to` has 32 spare bytes. A fixed size compiles to two moves, and reading on is harmless within one page."""
    if size <= 32 and 0 < <size_t>text & 4095 <= 4096 - 32 and not IS_SANITIZED:
        memcpy(to, text, 32)
    else:
        memcpy(to, text, size)


cdef inline void* address(object array) except? NULL:
    """The data of a contiguous array, which the caller keeps alive."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)
    PyBuffer_Release(&view)
    return view.buf
