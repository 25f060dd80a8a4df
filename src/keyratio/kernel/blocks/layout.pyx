"""A block's checksum, and where its columns are. docs/format.md gives the bytes."""

from cpython.buffer cimport PyBUF_READ
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.string cimport memcpy

from keyratio.kernel.bits cimport u8s_in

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
    """Point into `data`, which must be the sound block of `run` that covers `key`."""
    cdef const u8* raw = u8s_in(data)
    cdef Py_ssize_t size = len(data)
    if size < <Py_ssize_t>sizeof(Header) or load64(raw) != checksum(raw, size, run):
        raise DamagedError(f"a block of run {run:016x} is missing or fails its checksum")
    memcpy(&block.header, raw, sizeof(Header))
    if not block.header.low <= key <= block.header.high:
        raise DamagedError(f"a block of run {run:016x} is missing")
    cdef Py_ssize_t count = block.header.count
    block.keys = raw + sizeof(Header)
    block.counts = block.keys + 8 * count
    block.labels = block.counts + block.header.count_width * count
    block.ends = block.labels + block.header.label_width * count
    block.text = block.ends + block.header.end_width * count
    if block.text > raw + size or block.text + text_start(block, count) > raw + size:
        raise DamagedError(f"a block of run {run:016x} is cut short")
    return 0
