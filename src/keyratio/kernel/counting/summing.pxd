from keyratio.kernel.bits cimport high_product, i64, u8, u32, u64
from keyratio.kernel.counting.merging cimport Gathered
from keyratio.kernel.memory cimport Memory, Zeros

cdef struct Item:
    u64 key
    i64 count
    const u8* text
    u32 size
    u32 tag  # the label plus one, so that 0 marks an empty slot

cdef struct Table:
    Item* slots
    u64 homes
    Py_ssize_t last


cdef class Summer:
    cdef Table table
    cdef Py_ssize_t capacity
    cdef Zeros slots
    cdef Memory spare, places
    cdef Gathered out

    cdef int begin(self, Py_ssize_t most, Py_ssize_t likely) except -1 nogil
    cdef void clear(self) noexcept nogil
    cdef int end(self, u64 low, u64 high) except -1 nogil
    cdef int emit(self, Item* items, Py_ssize_t count) except -1 nogil


cdef inline void put(Table* table, u64 key, u32 label, i64 count, const u8* text, u32 size) noexcept nogil:
    cdef Item* slot = table.slots + high_product((key + label) * 0x9E3779B97F4A7C15ULL, table.homes)
    while (slot.tag != 0) * (slot.key ^ key | slot.tag ^ (label + 1)):  # a product, so new and known branch alike
        slot += 1
    slot.key, slot.tag = key, label + 1
    slot.count += count
    slot.text = text if size else slot.text
    slot.size = size if size else slot.size
    table.last = max(table.last, slot - table.slots)
