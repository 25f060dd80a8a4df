from keyratio.kernel.bits cimport i64, u8, u16, u32, u64
from keyratio.kernel.memory cimport Memory

cdef enum:  # the kinds of run that a change is to, as bits
    TO_REMAINDERS = 1
    TO_LABELLED = 2
    TO_TABLE = 4  # with one of those two, to the key's total there as well
    TO_SUMS = 8

cdef struct Change:
    u64 key
    i64 count
    const u8* text
    u32 size
    u16 label
    u8 kinds


cdef class Changes:
    cdef Memory items
    cdef list held
    cdef readonly Py_ssize_t count, nbytes
    cdef readonly list labels
    cdef readonly object occurrences

    cdef Change* room_for(self, Py_ssize_t more) except NULL
    cdef int add_totals(self, const u16* labels, Py_ssize_t count, const i64* counts) except -1
    cdef int add_columns(self, object rows, u8 kinds) except -1


cdef const u8* decode(const u8* data, const u8* end, Change* out) except NULL
cdef object sorted_keys(Memory memory)
