from keyratio.kernel.bits cimport u8, u64
from keyratio.kernel.text.tokens cimport Tokens

cdef int set_spelled_key(Tokens tokens, const u8* raw, Py_ssize_t size) except -1 nogil
cdef bint has_simple_tokens(const u8* text, Py_ssize_t size, u8 separator) noexcept nogil
cdef bint would_split_otherwise(Tokens tokens, Tokens spare) except -1 nogil
cdef u64 key_hash(Tokens tokens) noexcept nogil
cdef u64 set_key(Tokens tokens, object key) except? 0
