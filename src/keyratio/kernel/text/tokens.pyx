"""A reusable buffer of hashed tokens, with the spans of them that carry labels."""

from cpython.unicode cimport PyUnicode_AsUTF8String, PyUnicode_Check
from libc.string cimport memcpy, memmove, memset

from keyratio.kernel.bits cimport SEPARATOR, copy_short, hash_words, load64
from keyratio.kernel.memory cimport append, reserve
from keyratio.kernel.text.hashing cimport hash_token
from keyratio.kernel.text.splitting cimport WHITESPACE, split
from keyratio.kernel.text.tidying cimport tidy
from keyratio.kernel.text.unicode cimport clean, is_newline

from numbers import Integral

from keyratio.errors import BadRecord, bad_character, bad_token
from keyratio.kernel.text.splitting import TOKENIZERS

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
    raise bad_token(token)


cdef bytes encoded(text):
    try:
        return PyUnicode_AsUTF8String(text)
    except UnicodeEncodeError as error:
        raise bad_character(error) from None


cdef void* resized(Tokens tokens, int column, Py_ssize_t size) except NULL with gil:
    cdef Memory memory = tokens.columns[column]
    memory.grow(size)
    return memory.data


cdef class Tokens:
    """Not thread-safe. A call that raises leaves the buffer as it was.

    `label_ids` maps a label to its number. Unlabelled raw text keeps its bytes only with `keep_text`.
    """

    def __init__(self, str tokenizer, bint lowercase, label_ids=None, bint keep_text=False, bint normalize=False):
        self.tokenizer = <Tokenizer><int>TOKENIZERS.index(tokenizer)
        self.lowercase, self.label_ids, self.keep_text, self.normalize = lowercase, label_ids, keep_text, normalize
        self.columns = [Memory(), Memory(), Memory(), Memory()]
        self.text, self.spans, self.documents, self.edges = Memory(), Memory(), Memory(), Memory()
        self.tidied, self.cleaned, self.long_ones = Memory(), Memory(), Memory()
        self.make_room(16)
        reserve(self.text, 0)
        self.starts[0] = 0

    cdef int make_room(self, Py_ssize_t more) except -1 nogil:
        cdef Py_ssize_t capacity = self.count + self.count // 2 + more
        if self.count + more > self.capacity:
            self.hashes = <u64*>resized(self, 0, capacity * 8)
            self.starts = <u32*>resized(self, 1, (capacity + 1) * 4)
            self.depths = <u8*>resized(self, 2, capacity)
            self.sizes = <u8*>resized(self, 3, capacity)
            self.capacity = capacity
        return 0

    cdef void settle(self) noexcept nogil:
        """Hash the short tokens, many at a time."""
        if self.settled < self.count:
            hash_words(self.hashes + self.settled, self.sizes + self.settled, self.count - self.settled)
            memset(self.sizes + self.settled, 0, self.count - self.settled)
        self.settled = self.count

    cdef Mark mark(self) noexcept nogil:
        return Mark(self.count, self.text.size, self.spans.size, self.documents.size, self.repeats)

    cdef void rewind(self, Mark mark) noexcept nogil:
        self.count, self.text.size, self.spans.size = mark.count, mark.text_size, mark.spans_size
        self.documents.size, self.repeats = mark.documents_size, mark.repeats

    cdef int begin_document(self, u32 first) except -1 nogil:
        return append(self.documents, &first, 4)

    cdef u32* document_starts(self) except NULL nogil:
        """With the end of the last."""
        (<u32*>reserve(self.documents, 4))[0] = self.count
        return <u32*>self.documents.data

    cdef int label_from(self, Py_ssize_t first, int label, bint is_first) except -1 nogil:
        """Put the tokens from `first` on under a label."""
        cdef Span span = Span(first, self.count, label, COVERING if is_first else WITHIN)
        self.repeats += 0 if is_first else self.count - first + 1
        return append(self.spans, &span, sizeof(span))

    cdef int label_context(self, int label, Reach side) except -1 nogil:
        """Put what lies on one side of this place under a label. Nested mentions may share an edge."""
        cdef Span span = Span(self.count, self.count, label, side)
        cdef Span* before = <Span*>(self.spans.data + self.spans.size)
        while <u8*>before > self.spans.data and before[-1].first == span.first:
            before -= 1
            if before.label == label and before.reach == side:
                return 0
        return append(self.spans, &span, sizeof(span))

    cdef Py_ssize_t weight(self) noexcept nogil:
        """About how many occurrences of each order the buffer stands for."""
        return self.count + self.repeats + (self.text.size + self.spans.size + self.documents.size) // 16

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
        self.settled = self.documents.size = 0
        self.text.size, self.spans.size, self.repeats = self.text.size - text_gone, spans * sizeof(Span), 0

    cdef int push(self, const u8* raw, Py_ssize_t size) except -1 nogil:
        """Append one token, normalised but never split."""
        if size > TOKEN_LIMIT:
            refuse_long_token()
        cdef Py_ssize_t start = self.text.size
        cdef u8* copy = reserve(self.text, size + 1)
        if copy_short(copy, raw, size) & 0x8080808080808080ULL or self.lowercase:
            clean(self.text, raw, size, self.lowercase, False)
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
        clean(self.cleaned, raw, size, self.lowercase, by == WHITESPACE)
        cdef u8* text = self.cleaned.data
        cdef u32* edges = <u32*>reserve(self.edges, 8 * self.cleaned.size)
        cdef Py_ssize_t found = split(by, text, self.cleaned.size, edges), i
        Tokens.make_room(self, found)
        cdef u64* hashes = self.hashes + self.count
        cdef u8* depths = self.depths + self.count
        cdef u32* starts = self.starts + self.count + 1
        cdef u8* sizes = self.sizes + self.count
        cdef u32 start, stop = 0, length, written = self.text.size
        cdef Py_ssize_t long_count = 0
        cdef u32* long_ones = <u32*>reserve(self.long_ones, 4 * found)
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
        cdef u8* kept = reserve(self.text, self.cleaned.size + found if keep else 0) - written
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
        if self.normalize and tidy(self.tidied, raw, size):
            raw, size = reserve(self.tidied, 0) - self.tidied.size, self.tidied.size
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

    def add(self, document, tuple labels=()):
        """Append raw text (str or bytes) or a list of tokens, and return the buffer's weight."""
        cdef Mark before = self.mark()
        cdef Py_ssize_t place
        self.depth = 0
        try:
            self.begin_document(self.count)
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

    def resume(self, context, met_keys=None):
        """Start an empty buffer after these tokens, which were counted elsewhere."""
        self.clear()
        self.push_all(context)
        self.carried, self.met_keys = self.count, met_keys

    def words(self, Py_ssize_t first, Py_ssize_t stop):
        """The tokens in a range, as stored."""
        if not 0 <= first < stop <= self.count:
            return ()
        text = self.text.data[self.starts[first]:self.starts[stop] - 1]
        return tuple([token.decode() for token in text.split(b"\xff")])

    def locate(self, bytes text):
        """Raw text as it is split, and the start and stop of each of its tokens there."""
        self.clear()
        self.push_text(text, False)
        return self.cleaned.data[:self.cleaned.size], [(<u32*>self.edges.data)[i] for i in range(2 * self.count)]

    @property
    def document_count(self):
        return self.documents.size // 4

    def clear(self):
        self.depth, self.is_midway, self.met_keys = 0, False, None
        self.carry()
