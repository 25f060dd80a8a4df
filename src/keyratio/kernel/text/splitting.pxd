from keyratio.kernel.bits cimport u8, u32

cdef enum Tokenizer:
    WORDS
    WHITESPACE
    CHARS

cdef Py_ssize_t split(Tokenizer tokenizer, u8* text, Py_ssize_t size, u32* edges) noexcept nogil
cdef Py_ssize_t boundary(Tokenizer tokenizer, const u8* text, Py_ssize_t size) noexcept nogil
