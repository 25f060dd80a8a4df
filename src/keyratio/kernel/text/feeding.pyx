# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Move a batch of records into a token buffer, as much at a time as the buffer should hold."""

from libc.string cimport memset

from keyratio.kernel.bits cimport i32, i64, u8, u16
from keyratio.kernel.memory cimport Memory, reserve
from keyratio.kernel.text.splitting cimport boundary
from keyratio.kernel.text.tokens cimport LEFT, RIGHT, WAS_GIVEN, Mark, Reach, Tokens

from keyratio.errors import BadRecord

cdef struct Tag:
    i32 prefix  # O, B, I, M, E, L, S or U; or < and > for the two edges of a span
    i32 kind
    i32 left  # the labels of its contexts, or 0
    i32 right

cdef struct Tagger:
    Tag last
    const u16* labels  # of the whole record
    Py_ssize_t label_count


cdef inline int label_context(Tokens tokens, Tagger* tagger, int label, Reach side) except -1 nogil:
    cdef Py_ssize_t i
    for i in range(tagger.label_count):
        if tagger.labels[i] == label:
            return 0  # an occurrence counts once under a label
    return tokens.label_context(label, side) if label else 0


cdef inline int follow(Tokens tokens, Tagger* tagger, Tag tag) except -1 nogil:
    """Take the tag of the next token. One rule covers IOB1, BIO, BIOES, BILOU and BMES."""
    if tag.prefix == b">":
        return label_context(tokens, tagger, tag.right, RIGHT)
    if not (tagger.last.prefix in b"BIM" and tag.prefix in b"IMEL" and tag.kind == tagger.last.kind):
        if tagger.last.right and tagger.last.prefix != b"<":
            label_context(tokens, tagger, tagger.last.right, RIGHT)
        if tag.left:
            label_context(tokens, tagger, tag.left, LEFT)
    tagger.last = tag
    return 0


def add_tagged(Tokens tokens, list words, list tags, tuple labels):
    """Append one sentence, given each token's tag as a tuple. Return the buffer's weight."""
    cdef Mark before = tokens.mark()
    cdef Memory ids = Memory()
    cdef u16* label = <u16*>reserve(ids, 2 * len(labels))
    cdef Tagger tagger = Tagger(Tag(0, 0, 0, 0), label, len(labels))
    cdef Py_ssize_t i
    cdef tuple tag
    tokens.depth = 0
    tokens.provenance |= WAS_GIVEN
    try:
        tokens.begin_document(tokens.count)
        for i in range(len(labels)):
            label[i] = tokens.label_ids[labels[i]]
        for word, tag in zip(words, tags):
            follow(tokens, &tagger, Tag(tag[0], tag[1], tag[2], tag[3]))
            tokens.push_all((word,))
        follow(tokens, &tagger, Tag(0, 0, 0, 0))
        for i in range(len(labels)):
            tokens.label_from(before.count, label[i], i == 0)
    except BaseException:
        tokens.rewind(before)
        raise
    return tokens.weight()


cdef class Feeder:
    """Record i has the strings from `bounds[i]` to the next bound, and likewise its labels, of which 0 is none.

    `marks` give each string's row in `tags`. The records in `order` are fed, and `place` says how far that has got.
    """

    cdef const u8[::1] data, kinds
    cdef const i64[::1] starts, stops, bounds, label_bounds, order
    cdef const u16[::1] labels, shared
    cdef const i32[::1] marks
    cdef const i32[:, ::1] tags
    cdef bint has_marks, goes_on, by_lines
    cdef Memory own_labels, seen
    cdef Tagger tagger
    cdef Mark before
    cdef Py_ssize_t record, string, offset
    cdef readonly Py_ssize_t place
    cdef readonly bint is_midway  # part of this record has left the buffer

    def __init__(self, texts, labels, label_bounds, shared, marks, tags, order, bint goes_on, bint by_lines):
        """With `goes_on`, the first record continues the buffer's document. With `by_lines`, each line is one."""
        self.data, self.starts, self.stops = texts.strings
        self.bounds, self.kinds, self.order, self.by_lines = texts.bounds, texts.kinds, order, by_lines
        self.labels, self.label_bounds, self.shared, self.goes_on = labels, label_bounds, shared, goes_on
        self.marks, self.tags, self.has_marks = marks, tags, len(marks) > 0
        self.own_labels, self.seen = Memory(), Memory()
        memset(reserve(self.seen, 1 << 13), 0, 1 << 13)

    def fill(self, Tokens tokens, Py_ssize_t limit, Py_ssize_t end):
        """Go on until the buffer's weight passes `limit`, or `place` reaches `end`.

        If a record raises, what the buffer held of it is gone, and `skip` must come next.
        """
        try:
            with nogil:
                self.feed(tokens, limit, min(end, self.order.shape[0]))
        except BadRecord:
            tokens.rewind(self.before)
            tokens.depth, tokens.is_midway = 0, False
            raise

    def skip(self):
        self.place, self.is_midway = self.place + 1, False

    cdef inline int take_label(self, u16 label) except -1 nogil:
        cdef u8* seen = self.seen.data
        if label and not seen[label >> 3] & 1 << (label & 7):
            seen[label >> 3] |= 1 << (label & 7)
            (<u16*>self.tagger.labels)[self.tagger.label_count] = label
            self.tagger.label_count += 1
        return 0

    cdef inline int begin_record(self) except -1 nogil:
        cdef Py_ssize_t first = self.label_bounds[self.record], stop = self.label_bounds[self.record + 1], i
        self.tagger.labels = <u16*>reserve(self.own_labels, 2 * (stop - first + self.shared.shape[0]))
        self.tagger.last, self.tagger.label_count = Tag(0, 0, 0, 0), 0
        for i in range(self.shared.shape[0]):
            self.take_label(self.shared[i])
        for i in range(first, stop):
            self.take_label(self.labels[i])
        for i in range(self.tagger.label_count):
            self.seen.data[self.tagger.labels[i] >> 3] = 0
        self.string, self.offset = self.bounds[self.record], 0
        return 0

    cdef int feed(self, Tokens tokens, Py_ssize_t limit, Py_ssize_t end) except -1 nogil:
        cdef Py_ssize_t first, stop, room, text_size, i
        cdef bint is_fresh = tokens.count == tokens.carried  # what a cut record carries over may pass the limit alone
        while self.place < end and (is_fresh or tokens.weight() <= limit):
            self.record, is_fresh = self.order[self.place], False
            self.before, first, stop = tokens.mark(), tokens.count, self.bounds[self.record + 1]
            text_size = tokens.text.size
            if not self.is_midway:
                self.begin_record()
                if not (self.goes_on or self.by_lines):
                    tokens.begin_document(first)
            room = max(limit // self.tagger.label_count if self.tagger.label_count > 1 else limit, 16)
            while self.string < stop and tokens.count - first + (tokens.text.size - text_size) // 16 <= room:
                self.feed_string(tokens, 4 * room)
            for i in range(self.tagger.label_count):
                tokens.label_from(first, self.tagger.labels[i], i == 0)
            for i in range(first, tokens.count if self.by_lines else first):
                if tokens.depths[i] == 1:
                    tokens.begin_document(i)
            self.is_midway = tokens.is_midway = self.string < stop
            if self.is_midway:
                break
            follow(tokens, &self.tagger, Tag(0, 0, 0, 0))
            self.place, tokens.depth = self.place + 1, 0
        return 0

    cdef inline int feed_string(self, Tokens tokens, Py_ssize_t most) except -1 nogil:
        """The next string, or about `most` bytes of it."""
        cdef const u8* raw = &self.data[0] + self.starts[self.string] + self.offset
        cdef Py_ssize_t left = self.stops[self.string] - self.starts[self.string] - self.offset, size = 0
        cdef u8 kind = self.kinds[self.string]
        if not self.offset:
            if (kind == TEXT or kind == TOKEN) and not (self.goes_on and self.string == 0):
                tokens.depth = 0
            if self.has_marks and self.marks[self.string] >= 0:
                follow(tokens, &self.tagger, (<Tag*>&self.tags[self.marks[self.string], 0])[0])
        if kind >= TOKEN:
            tokens.push(raw, left)
            tokens.provenance |= WAS_GIVEN
            size = left
        else:
            while not size and most < left:
                size, most = boundary(tokens.tokenizer, raw, most), 2 * most
            size = size or left
            tokens.scan_text(raw, size, tokens.keep_text or self.has_marks or self.tagger.label_count)
        self.string, self.offset = self.string + (size == left), 0 if size == left else self.offset + size
        return 0
