"""A block's checksum, and where its columns are. docs/format.md gives the bytes."""

from cpython.buffer cimport PyBUF_READ
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.string cimport memcpy

from keyratio.kernel.bits cimport u8s_in
from keyratio.kernel.memory cimport reserve

from xxhash import xxh3_64_intdigest

from keyratio.errors import DamagedError


cdef u64 checksum(const u8* data, Py_ssize_t size, u64 run) except? 0:
    return xxh3_64_intdigest(PyMemoryView_FromMemory(<char*>data + 8, size - 8, PyBUF_READ), run)


cdef int seal(bytes data, u64 run) except -1:
    """Write the checksum of a block that nothing else has seen yet."""
    cdef u64 value = checksum(data, len(data), run)
    memcpy(<u8*>data, &value, 8)
    return 0


cdef int open_block(Block* block, object data, u64 run, u64 key) except -1:
    """Point into `data`, which must be the sound block of `run` that covers `key`. Then `unpack` it."""
    cdef const u8* raw = u8s_in(data)
    cdef Py_ssize_t size = len(data)
    if size < <Py_ssize_t>sizeof(Header) or load64(raw) != checksum(raw, size, run):
        raise DamagedError(f"a block of run {run:016x} is missing or fails its checksum")
    memcpy(&block.header, raw, sizeof(Header))
    if not block.header.low <= key <= block.header.high:
        raise DamagedError(f"a block of run {run:016x} is missing")
    cdef Header* header = &block.header
    cdef Py_ssize_t count = header.count, plain_keys = 0 if header.key_width else 8 * count
    cdef Py_ssize_t widths = header.count_width + header.label_width + header.end_width
    if (
        not (is_width(header.count_width) and is_width(header.label_width) and is_width(header.end_width))
        or header.key_width > 8
        or (header.key_width and not 0 < header.end_width <= 4)
        or plain_keys + widths * count > size - <Py_ssize_t>sizeof(Header)
    ):
        refuse_block()
    block.keys, block.end = raw + sizeof(Header), raw + size
    block.counts = block.keys + plain_keys
    block.labels = block.counts + header.count_width * count
    block.ends = block.labels + header.label_width * count
    block.text = block.ends + header.end_width * count
    return 0


cdef inline bint is_width(int width) noexcept:
    return width <= 8 and not width & (width - 1)


cdef int refuse_block() except -1 with gil:
    raise DamagedError("a block's columns do not fit it")


cdef inline u64 spread(const Block* block, int width, u64* keys, u32* ends) noexcept nogil:
    """Write each row's key and the end of its text, and return the last."""
    cdef int step = block.header.key_width, shift = 64 - 8 * step
    cdef const u8* key = block.text - 8  # a load that ends with a key stays inside the block
    cdef const u8* sizes = block.ends
    cdef u64 value = block.header.low, end = 0, size
    cdef Py_ssize_t row
    for row in range(block.header.count):
        size = cell(sizes, width, row)
        key, end = key + (step & -<int>(size != 0)), end + size - (size != 0)
        value += load64(key) >> shift & -<u64>(size != 0)
        keys[row], ends[row] = value, end
    return end


cdef inline Py_ssize_t keys_in(const Block* block, int width) noexcept nogil:
    cdef u32 count = 0, row
    for row in range(block.header.count):
        count += cell(block.ends, width, row) != 0
    return count


cdef inline Py_ssize_t packed_key_bytes(const Block* block) except -1 nogil:
    cdef int width = block.header.end_width
    cdef Py_ssize_t key_bytes = block.header.key_width * (keys_in(block, 1) if width == 1 else keys_in(block, width))
    if key_bytes > block.end - block.text:
        refuse_block()
    return key_bytes


cdef inline int spread_rows(Block* block, Memory scratch, Py_ssize_t key_bytes) except -1 nogil:
    cdef Py_ssize_t count = block.header.count
    cdef u64* keys = <u64*>reserve(scratch, 12 * count)
    cdef u64 text_size
    if block.header.end_width == 1:  # a constant width compiles to a loop with no branches
        text_size = spread(block, 1, keys, <u32*>(keys + count))
    else:
        text_size = spread(block, block.header.end_width, keys, <u32*>(keys + count))
    block.keys, block.ends, block.text = <u8*>keys, <u8*>(keys + count), block.text + key_bytes
    block.header.end_width = 4
    if text_size > <u64>(block.end - block.text):
        refuse_block()
    return 0


cdef int unpack(Block* block, Memory scratch) except -1 nogil:
    """Give a packed block the columns of a plain one, in `scratch`. Make sure that its rows stay inside it."""
    cdef int width = block.header.end_width
    cdef u64 text_size = 0, last
    cdef bint is_sound = True
    cdef Py_ssize_t row
    if block.header.key_width:
        return spread_rows(block, scratch, packed_key_bytes(block))
    for row in range(block.header.count if width else 0):
        last, text_size = text_size, cell(block.ends, width, row)
        is_sound &= last <= text_size
    if not is_sound or text_size > <u64>(block.end - block.text):
        refuse_block()
    return 0


cdef bint unpack_wanted(Block* block, Memory scratch, const u64* wanted, const u64* end) except -1 nogil:
    """Unpack it only if it has one of some sorted keys. Adding up its keys alone takes a fraction of the time."""
    if not block.header.key_width:
        unpack(block, scratch)
        return True
    cdef Py_ssize_t key_bytes = packed_key_bytes(block)
    cdef int step = block.header.key_width, shift = 64 - 8 * step
    cdef const u8* key = block.text - 8
    cdef const u8* last = key + key_bytes
    cdef u64 value = block.header.low, next_wanted = wanted[0]
    while key < last:
        key += step
        value += load64(key) >> shift
        while value > next_wanted:
            wanted += 1
            if wanted == end:
                return False
            next_wanted = wanted[0]
        if value == next_wanted:
            spread_rows(block, scratch, key_bytes)
            return True
    return False
