from keyratio.kernel.bits cimport i64, load16, load32, load64, u8, u32, u64
from keyratio.kernel.memory cimport Memory

cdef packed struct Header:
    u64 checksum
    u64 low
    u64 high
    u32 count
    u8 count_width
    u8 label_width
    u8 end_width
    u8 key_width  # 0 in a plain block

cdef struct Block:
    Header header
    const u8* keys
    const u8* counts
    const u8* labels
    const u8* ends
    const u8* text
    const u8* end

cdef int open_block(Block* block, object data, u64 run, u64 key) except -1
cdef int unpack(Block* block, Memory scratch) except -1 nogil
cdef bint unpack_wanted(Block* block, Memory scratch, const u64* wanted, const u64* end) except -1 nogil
cdef int seal(bytes data, u64 run) except -1


cdef inline i64 cell(const u8* column, int width, Py_ssize_t i) noexcept nogil:
    if width == 1:
        return column[i]
    if width == 2:
        return load16(column + 2 * i)
    if width == 4:
        return load32(column + 4 * i)
    return <i64>load64(column + 8 * i) if width else 0


cdef inline int width_of(u64 value) noexcept nogil:
    return 1 if value < 1 << 8 else 2 if value < 1 << 16 else 4 if value < 1ULL << 32 else 8


cdef inline Py_ssize_t text_start(const Block* block, Py_ssize_t row) noexcept nogil:
    return cell(block.ends, block.header.end_width, row - 1) if row else 0
