"""A reusable buffer of hashed tokens, with the spans of them that carry labels."""

from cpython.unicode cimport PyUnicode_AsUTF8String, PyUnicode_Check
from cpython.mem cimport PyMem_RawFree as free, PyMem_RawRealloc as realloc
from libc.string cimport memcmp, memcpy, memmove, memset

from keyratio.kernel.bits cimport SEPARATOR, append, hash_words, load32, load64, reserve, space_mask, trailing_zeros
from keyratio.kernel.hashing cimport fold, hash_token
from keyratio.kernel.splitting cimport CHARS, WHITESPACE, split
from keyratio.kernel.tidying cimport tidy
from keyratio.kernel.unicode cimport clean, is_newline

from numbers import Integral

from keyratio.errors import BadRecord, bad_character
from keyratio.kernel.splitting import TOKENIZERS

cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object text)
    void* PyUnicode_DATA(object text)
    Py_ssize_t PyUnicode_GET_LENGTH(object text)

cdef enum:
    TOKEN_LIMIT = 1 << 20
    LONGEST_KEY = 8
    WORTH_RELEASING = 1 << 14  # bytes of text for which it pays to release the GIL

MAX_TOKEN = TOKEN_LIMIT
SPLIT_HERE, GIVEN = WAS_SPLIT, WAS_GIVEN
TOKEN_TOO_LONG = "a token is longer than the limit of 1 MiB; split it, or check that this is text"


cdef int refuse_long_token() except -1 with gil:
    raise BadRecord(TOKEN_TOO_LONG)


def spelled_token(token):
    """An integer is the same token as its digits."""
    if type(token) is int or (isinstance(token, Integral) and not isinstance(token, bool)):
        return str(int(token))
    raise BadRecord(f"a token must be a string or an integer, not {token!r:.40}; convert it with str()")


cdef bytes encoded(text):
    try:
        return PyUnicode_AsUTF8String(text)
    except UnicodeEncodeError as error:
        raise bad_character(error) from None


cdef inline u64 copy_short(u8* to, const u8* raw, Py_ssize_t size) noexcept nogil:
    """Copy without reading past the end, and return the bytes ORed together."""
    cdef u64 seen = 0
    cdef u32 word
    cdef Py_ssize_t i
    if size >= 4:
        for i in range(0, size - 4, 4):
            memcpy(to + i, raw + i, 4)
            seen |= load32(raw + i)
        memcpy(to + size - 4, raw + size - 4, 4)
        return seen | load32(raw + size - 4)
    if size == 0:
        return 0
    word = raw[0] | <u32>raw[size >> 1] << 8 | <u32>raw[size - 1] << 16
    memcpy(to, &word, 4)
    return word


cdef int resize(void** array, Py_ssize_t size) except -1 with gil:
    cdef void* moved = realloc(array[0], size)
    if moved == NULL:
        raise MemoryError
    array[0] = moved
    return 0


cdef class Tokens:
    """Not thread-safe. A call that raises leaves the buffer as it was.

    `label_ids` maps a label to its number. Unlabelled raw text keeps its bytes only with `keep_text`.
    """

    def __init__(self, str tokenizer, bint lowercase, label_ids=None, bint keep_text=False, bint normalize=False):
        self.tokenizer = <Tokenizer><int>TOKENIZERS.index(tokenizer)
        self.lowercase, self.label_ids, self.keep_text, self.normalize = lowercase, label_ids, keep_text, normalize
        self.make_room(16)
        reserve(&self.text, 0)
        self.starts[0] = 0

    def __dealloc__(self):
        free(self.hashes)
        free(self.starts)
        free(self.depths)
        free(self.sizes)
        free(self.text.data)
        free(self.spans.data)
        free(self.tidied.data)
        free(self.cleaned.data)
        free(self.edges.data)
        free(self.long_ones.data)

    cdef int make_room(self, Py_ssize_t more) except -1 nogil:
        cdef Py_ssize_t capacity = self.count + self.count // 2 + more
        if self.count + more > self.capacity:
            resize(<void**>&self.hashes, capacity * 8)
            resize(<void**>&self.starts, (capacity + 1) * 4)
            resize(<void**>&self.depths, capacity)
            resize(<void**>&self.sizes, capacity)
            self.capacity = capacity
        return 0

    cdef void settle(self) noexcept nogil:
        """Hash the short tokens, many at a time."""
        if self.settled < self.count:
            hash_words(self.hashes + self.settled, self.sizes + self.settled, self.count - self.settled)
            memset(self.sizes + self.settled, 0, self.count - self.settled)
        self.settled = self.count

    cdef Mark mark(self) noexcept nogil:
        cdef Mark mark
        mark.count, mark.text_size, mark.spans_size, mark.repeats = (
            self.count, self.text.size, self.spans.size, self.repeats
        )
        return mark

    cdef void rewind(self, Mark mark) noexcept nogil:
        self.count, self.text.size, self.spans.size = mark.count, mark.text_size, mark.spans_size
        self.repeats = mark.repeats

    cdef int label_from(self, Py_ssize_t first, int label, bint is_first) except -1 nogil:
        """Put the tokens from `first` on under a label."""
        cdef Span span = Span(first, self.count, label, COVERING if is_first else WITHIN)
        self.repeats += 0 if is_first else self.count - first + 1
        return append(&self.spans, &span, sizeof(span))

    cdef int label_context(self, int label, Reach side) except -1 nogil:
        """Put what lies on one side of this place under a label. Nested mentions may share an edge."""
        cdef Span span = Span(self.count, self.count, label, side)
        cdef Span* before = <Span*>(self.spans.data + self.spans.size)
        while <u8*>before > self.spans.data and before[-1].first == span.first:
            before -= 1
            if before.label == label and before.reach == side:
                return 0
        return append(&self.spans, &span, sizeof(span))

    cdef Py_ssize_t weight(self) noexcept nogil:
        """About how many occurrences of each order the buffer stands for."""
        return self.count + self.repeats + (self.text.size + self.spans.size) // 16

    cdef void carry(self) noexcept nogil:
        """Empty the buffer, but for what the rest of its last sentence needs."""
        cdef Py_ssize_t kept = min(self.depth, self.count, LONGEST_KEY), gone = self.count - kept, i, spans = 0
        cdef u32 text_gone = self.starts[gone]
        cdef Span* span = <Span*>self.spans.data
        memmove(self.text.data, self.text.data + text_gone, self.text.size - text_gone)
        for i in range(kept):
            self.hashes[i], self.depths[i] = self.hashes[gone + i], self.depths[gone + i]
            self.sizes[i] = self.sizes[gone + i]
            self.starts[i + 1] = self.starts[gone + i + 1] - text_gone
        for i in range(self.spans.size // <Py_ssize_t>sizeof(Span)):
            if span[i].reach >= LEFT and span[i].first > gone:
                span[spans] = Span(span[i].first - gone, 0, span[i].label, span[i].reach)
                spans += 1
        self.count = self.carried = kept
        self.settled = 0
        self.text.size, self.spans.size, self.repeats = self.text.size - text_gone, spans * sizeof(Span), 0

    cdef int push(self, const u8* raw, Py_ssize_t size) except -1 nogil:
        """Append one token, normalised but never split."""
        if size > TOKEN_LIMIT:
            refuse_long_token()
        cdef Py_ssize_t start = self.text.size
        cdef u8* copy = reserve(&self.text, size + 1)
        if copy_short(copy, raw, size) & 0x8080808080808080ULL or self.lowercase:
            clean(&self.text, raw, size, self.lowercase, False)
            raw, size = self.text.data + start, self.text.size - start
        elif size < 4:
            raw = copy
        if self.count == self.capacity:
            Tokens.make_room(self, 1)
        self.hashes[self.count], self.sizes[self.count] = hash_token(raw, size), 0
        self.depths[self.count] = self.depth = min(self.depth + 1, 255)
        self.text.data[start + size] = SEPARATOR
        self.count += 1
        self.starts[self.count] = self.text.size = start + size + 1
        return 0

    cdef int push_all(self, object tokens) except -1:
        cdef bytes raw
        for token in tokens:
            if not PyUnicode_Check(token):
                token = spelled_token(token)
            if PyUnicode_IS_ASCII(token):
                Tokens.push(self, <const u8*>PyUnicode_DATA(token), PyUnicode_GET_LENGTH(token))
            else:
                raw = encoded(token)
                Tokens.push(self, raw, len(raw))
        return 0

    cdef int scan(self, const u8* raw, Py_ssize_t size, Tokenizer by, bint keep) except -1 nogil:
        """Split raw text and append its tokens. Its first line goes on from the last token."""
        self.cleaned.size = 0
        clean(&self.cleaned, raw, size, self.lowercase, by == WHITESPACE)
        cdef u8* text = self.cleaned.data
        cdef u32* edges = <u32*>reserve(&self.edges, 8 * self.cleaned.size)
        cdef Py_ssize_t found = split(by, text, self.cleaned.size, edges), i
        Tokens.make_room(self, found)
        cdef u64* hashes = self.hashes + self.count
        cdef u8* depths = self.depths + self.count
        cdef u32* starts = self.starts + self.count + 1
        cdef u8* sizes = self.sizes + self.count
        cdef u32 start, stop = 0, length, written = self.text.size
        cdef Py_ssize_t long_count = 0
        cdef u32* long_ones = <u32*>reserve(&self.long_ones, 4 * found)
        cdef int depth = self.depth
        self.settled = min(self.settled, self.count)
        for i in range(found):  # only the end of a line takes a branch
            start = edges[2 * i]
            if start > stop + 1 or text[stop] < 14:
                for stop in range(stop, start):
                    depth = 0 if is_newline(text[stop]) else depth
            stop = edges[2 * i + 1]
            length = stop - start
            depths[i] = depth = min(depth + 1, 255)
            hashes[i], sizes[i], long_ones[long_count] = load64(text + start), length, i
            long_count += length > 8
        for i in long_ones[:long_count]:
            start, length = edges[2 * i], edges[2 * i + 1] - edges[2 * i]
            if length > TOKEN_LIMIT:
                refuse_long_token()
            hashes[i], sizes[i] = hash_token(text + start, length), 0
        cdef u8* kept = reserve(&self.text, self.cleaned.size + found if keep else 0) - written
        for i in range(found if keep else 0):
            start, length = edges[2 * i], edges[2 * i + 1] - edges[2 * i]
            if length <= 32:
                memcpy(kept + written, text + start, 32)  # a fixed size compiles to two moves
            else:
                memcpy(kept + written, text + start, length)
            starts[i] = written = written + length + 1
            kept[written - 1] = SEPARATOR
        for i in range(0 if keep else found):
            starts[i] = written
        for stop in range(stop, self.cleaned.size):
            depth = 0 if is_newline(text[stop]) else depth
        self.depth = depth
        self.count += found
        self.text.size = written
        return 0

    cdef int scan_text(self, const u8* raw, Py_ssize_t size, bint keep) except -1 nogil:
        """`scan`, as the store's settings say."""
        if self.normalize and tidy(&self.tidied, raw, size):
            raw, size = reserve(&self.tidied, 0) - self.tidied.size, self.tidied.size
        self.provenance |= WAS_SPLIT if size else 0
        return Tokens.scan(self, raw, size, self.tokenizer, keep)

    cdef int push_text(self, object text, bint keep) except -1:
        cdef const u8* raw
        cdef Py_ssize_t size
        if PyUnicode_Check(text) and PyUnicode_IS_ASCII(text):
            raw, size = <const u8*>PyUnicode_DATA(text), PyUnicode_GET_LENGTH(text)
        else:
            text = encoded(text) if PyUnicode_Check(text) else text
            raw, size = <bytes?>text, len(text)
        if size < WORTH_RELEASING:
            return Tokens.scan_text(self, raw, size, keep)
        with nogil:
            Tokens.scan_text(self, raw, size, keep)
        return 0

    cdef bint set_plain_key(self, const u8* raw, Py_ssize_t size) except -1 nogil:
        """The usual key, short and ASCII with single spaces, needs no cleaning and one mask."""
        cdef Py_ssize_t start = 0, stop
        cdef u8* text = self.text.data  # a new buffer has room for such a key
        if not 0 < size < 32 or self.lowercase or copy_short(text, raw, size) & 0x8080808080808080ULL:
            return False
        cdef u64 ends = space_mask(text) & (1ULL << size) - 1 | 1ULL << size
        if ends & (ends << 1 | 1):
            return False
        while ends:
            stop = trailing_zeros(ends)
            # Hashing from the string is quicker than from a copy just written, where 4 bytes can be read.
            self.hashes[self.count] = hash_token((raw if start + 3 <= size else text) + start, stop - start)
            text[stop], self.sizes[self.count] = SEPARATOR, 0
            self.count += 1
            self.starts[self.count] = start = stop + 1
            ends &= ends - 1
        self.text.size = size + 1
        return True

    cdef int set_spelled_key(self, const u8* raw, Py_ssize_t size) except -1 nogil:
        """Hold alone the tokens of a key that is given as one string."""
        self.count = self.text.size = self.spans.size = 0
        if self.tokenizer == CHARS or not Tokens.set_plain_key(self, raw, size):
            Tokens.scan(self, raw, size, CHARS if self.tokenizer == CHARS else WHITESPACE, True)
        return 0

    cdef bint would_split_otherwise(self, Tokens spare) except -1 nogil:
        """Whether the key that it holds has other tokens as raw text. If so, `spare` is left holding those."""
        cdef Py_ssize_t size = self.text.size, i
        cdef u8 byte, unusual = 0
        for i in range(size):
            byte = self.text.data[i]
            unusual |= (<u8>((byte | 32) - 97) >= 26) & (<u8>(byte - 48) >= 10) & (byte != SEPARATOR)
        if not unusual:
            return False
        self.edges.size = spare.count = spare.text.size = 0
        cdef u8* spaced = reserve(&self.edges, size)
        for i in range(size):
            spaced[i] = 32 if self.text.data[i] == SEPARATOR else self.text.data[i]
        Tokens.scan_text(spare, spaced, size - 1, True)
        return spare.text.size != size or memcmp(spare.text.data, self.text.data, size) != 0

    cdef u64 key_hash(self) noexcept nogil:
        Tokens.settle(self)
        cdef u64 folded = self.hashes[0] if self.count else 0
        cdef Py_ssize_t i
        for i in range(1, self.count):
            folded = fold(folded, self.hashes[i])
        return folded

    cdef u64 set_key(self, object key) except? 0:
        """Hold the tokens of `key` alone, and return its hash."""
        cdef bytes raw
        if PyUnicode_Check(key) and PyUnicode_IS_ASCII(key):
            Tokens.set_spelled_key(self, <u8*>PyUnicode_DATA(key), PyUnicode_GET_LENGTH(key))
        elif PyUnicode_Check(key):
            raw = encoded(key)
            Tokens.set_spelled_key(self, raw, len(raw))
        elif isinstance(key, (tuple, list)) or getattr(key, "ndim", 0) == 1:
            self.count = self.text.size = self.spans.size = 0
            self.push_all(key)
        elif isinstance(key, Integral):
            return self.set_key((key,))
        else:
            raise BadRecord(f"a key must be a string, or a tuple or list of strings, not {key!r:.40}")
        return Tokens.key_hash(self)

    def add(self, document, tuple labels=()):
        """Append raw text (str or bytes) or a list of tokens, and return the buffer's weight."""
        cdef Mark before = self.mark()
        cdef Py_ssize_t place
        self.depth = 0
        try:
            if isinstance(document, (list, tuple)):
                self.push_all(document)
                self.provenance |= WAS_GIVEN if self.count > before.count else 0
            else:
                self.push_text(document, self.keep_text or len(labels) > 0)
            for place in range(len(labels)):
                self.label_from(before.count, self.label_ids[labels[place]], place == 0)
        except BaseException:
            self.rewind(before)
            raise
        return Tokens.weight(self)

    def resume(self, context):
        """Start an empty buffer after these tokens, which were counted elsewhere."""
        self.clear()
        self.push_all(context)
        self.carried = self.count

    def key(self, key):
        """The hash, order and stored text of a key."""
        cdef u64 folded = self.set_key(key)
        return folded, self.count, self.text.data[:max(self.text.size - 1, 0)]

    def words(self, Py_ssize_t first, Py_ssize_t stop):
        """The tokens in a range, as stored."""
        if not 0 <= first < stop <= self.count:
            return ()
        text = self.text.data[self.starts[first]:self.starts[stop] - 1]
        return tuple([token.decode() for token in text.split(b"\xff")])

    @property
    def text_size(self):
        return self.text.size

    def clear(self):
        self.depth = 0
        self.carry()
