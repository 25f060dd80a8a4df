"""One key, as a user spells it, in a token buffer of its own."""

from cpython.unicode cimport PyUnicode_Check
from libc.string cimport memcmp

from keyratio.kernel.bits cimport SEPARATOR, copy_short, space_mask, trailing_zeros, u32
from keyratio.kernel.memory cimport reserve
from keyratio.kernel.text.hashing cimport hash_token, mix
from keyratio.kernel.text.splitting cimport CHARS, WHITESPACE
from keyratio.kernel.text.tokens cimport encoded
from keyratio.kernel.text.unicode cimport LETTER, PROPERTIES, decode

from numbers import Integral

from keyratio.errors import BadRecord

cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object text)
    void* PyUnicode_DATA(object text)
    Py_ssize_t PyUnicode_GET_LENGTH(object text)


cdef bint set_plain_key(Tokens tokens, const u8* raw, Py_ssize_t size) except -1 nogil:
    """The usual key, short and ASCII with single spaces, needs no cleaning and one mask."""
    cdef Py_ssize_t start = 0, stop
    cdef u8* text = tokens.text.data  # a new buffer has room for such a key
    if not 0 < size < 32 or tokens.lowercase or copy_short(text, raw, size) & 0x8080808080808080ULL:
        return False
    cdef u64 ends = space_mask(text) & (1ULL << size) - 1 | 1ULL << size
    if ends & (ends << 1 | 1):
        return False
    while ends:
        stop = trailing_zeros(ends)
        # Hashing from the string is quicker than from a copy just written, where 4 bytes can be read.
        tokens.hashes[tokens.count] = hash_token((raw if start + 3 <= size else text) + start, stop - start)
        text[stop], tokens.sizes[tokens.count] = SEPARATOR, 0
        tokens.count += 1
        tokens.starts[tokens.count] = start = stop + 1
        ends &= ends - 1
    tokens.text.size = size + 1
    return True


cdef int set_spelled_key(Tokens tokens, const u8* raw, Py_ssize_t size) except -1 nogil:
    """Hold alone the tokens of a key that is given as one string."""
    tokens.count = tokens.text.size = tokens.spans.size = 0
    if tokens.tokenizer == CHARS or not set_plain_key(tokens, raw, size):
        tokens.scan(raw, size, CHARS if tokens.tokenizer == CHARS else WHITESPACE, True)
    return 0


cdef bint has_simple_tokens(const u8* text, Py_ssize_t size, u8 separator) noexcept nogil:
    """Whether each token of some clean text is letters and digits, or one ASCII sign. Raw text splits no otherwise."""
    cdef Py_ssize_t at = 0
    cdef u8 byte, is_odd = 0, after_separator = True, after_sign = False, is_sign
    cdef u32 code
    while at < size:
        byte = text[at]
        if byte >= 0x80 and byte != separator:
            at += decode(text + at, &code)
            is_odd |= after_sign | (PROPERTIES[code] != LETTER)
            after_separator = after_sign = False
            continue
        is_sign = (<u8>((byte | 32) - 97) >= 26) & (<u8>(byte - 48) >= 10) & (byte != separator)
        is_odd |= is_sign & ((<u8>(byte - 33) >= 94) | (after_separator ^ 1)) | after_sign & (byte != separator)
        after_separator, after_sign, at = byte == separator, is_sign, at + 1
    return not is_odd


cdef bint would_split_otherwise(Tokens tokens, Tokens spare) except -1 nogil:
    """Whether the key that it holds has other tokens as raw text. If so, `spare` is left holding those."""
    cdef Py_ssize_t size = tokens.text.size, i
    if has_simple_tokens(tokens.text.data, size, SEPARATOR):
        return False
    tokens.edges.size = spare.count = spare.text.size = 0
    cdef u8* spaced = reserve(tokens.edges, size)
    for i in range(size):
        spaced[i] = 32 if tokens.text.data[i] == SEPARATOR else tokens.text.data[i]
    spare.scan_text(spaced, size - 1, True)
    return spare.text.size != size or memcmp(spare.text.data, tokens.text.data, size) != 0


cdef u64 key_hash(Tokens tokens) noexcept nogil:
    tokens.settle()
    cdef u64 key = tokens.hashes[0] if tokens.count else 0
    cdef Py_ssize_t i
    for i in range(1, tokens.count):
        key = mix(key, tokens.hashes[i])
    return key


cdef u64 set_key(Tokens tokens, object key) except? 0:
    """Hold the tokens of `key` alone, and return its hash."""
    cdef bytes raw
    if PyUnicode_Check(key) and PyUnicode_IS_ASCII(key):
        set_spelled_key(tokens, <u8*>PyUnicode_DATA(key), PyUnicode_GET_LENGTH(key))
    elif PyUnicode_Check(key):
        raw = encoded(key)
        set_spelled_key(tokens, raw, len(raw))
    elif isinstance(key, (tuple, list)) or getattr(key, "ndim", 0) == 1:
        tokens.count = tokens.text.size = tokens.spans.size = 0
        tokens.push_all(key)
    elif isinstance(key, Integral):
        return set_key(tokens, (key,))
    else:
        raise BadRecord(f"a key must be a string, or a tuple or list of strings, not {key!r:.40}")
    return key_hash(tokens)


def spell_key(Tokens tokens, key):
    """The hash, order and stored text of a key."""
    cdef u64 hashed = set_key(tokens, key)
    return hashed, tokens.count, tokens.text.data[:max(tokens.text.size - 1, 0)]
