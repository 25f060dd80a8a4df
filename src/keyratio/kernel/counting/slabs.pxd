from keyratio.kernel.bits cimport SEPARATOR, u8, u16, u32, u64

cdef enum:
    BUCKET_BITS = 10
    BUCKET_COUNT = 1 << BUCKET_BITS
    SIZE_BITS = 13
    LONG_TEXT = (1 << SIZE_BITS) - 1

cdef struct Occurrence:
    u64 key
    u32 offset
    u16 label
    u16 shape  # its text's size, or LONG_TEXT; and above that, its order less one

cdef enum Part:
    CREDITS  # keys whose occurrences no label stands for
    DEBITS  # keys of labelled occurrences that are counted elsewhere too
    LABELLED


cdef class Slab:
    cdef object memory
    cdef u8* parts[3]
    cdef u32* starts[3]  # of each bucket; NULL for an empty part
    cdef u8* text
    cdef readonly Py_ssize_t nbytes
    cdef readonly Py_ssize_t reduced_bytes
    cdef readonly Py_ssize_t journal_bytes
    cdef bytes raw_labels, raw_totals
    cdef readonly bint is_empty  # of occurrences and of labels


cdef inline u32 text_size(const u8* text, u32 shape) noexcept nogil:
    cdef u32 size = shape & LONG_TEXT, tokens_left = shape >> SIZE_BITS
    if size == LONG_TEXT:
        size = 0
        while text[size] != SEPARATOR or tokens_left:
            tokens_left -= text[size] == SEPARATOR
            size += 1
    return size
