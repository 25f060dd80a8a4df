from keyratio.kernel.bits cimport i64, i64s_in, u8, u8s_in, u16, u16s_in, u64, u64s_in
from keyratio.kernel.memory cimport Memory

cdef struct Columns:
    Py_ssize_t count
    u64* keys
    i64* counts
    u16* labels
    i64* offsets
    u8* text


cdef class Gathered:
    cdef Memory keys, counts, labels, offsets, text
    cdef bint labelled

    cdef object rows(self)


cdef inline Columns columns_of(object rows) except *:
    """Pointers into a Rows, which the caller keeps alive."""
    cdef Columns columns
    columns.count = len(rows)
    columns.keys, columns.counts = u64s_in(rows.keys), i64s_in(rows.counts)
    columns.labels, columns.offsets = u16s_in(rows.labels), i64s_in(rows.offsets)
    columns.text = u8s_in(rows.text)
    return columns
