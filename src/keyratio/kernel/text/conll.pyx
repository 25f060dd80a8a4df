# cython: boundscheck=False
"""Find the token and the tag on each line of a CoNLL file."""

from libc.string cimport memchr, memcmp

from keyratio.kernel.bits cimport find_any, i64, u8
from keyratio.kernel.memory cimport Memory, append
from keyratio.kernel.text.unicode cimport is_newline

import numpy as np

cdef enum:
    MAX_COLUMNS = 64
    EARLY_LINES = 20
    JUDGED_LINES = 400
    LONGEST_ROW = 200
    MOST_SPACES = 20

cdef struct Field:
    const u8* data
    Py_ssize_t size

cdef struct Layout:
    int token
    int tag  # -1: the last column
    int width
    bint indexed
    bint in_misc
    Field misc_key  # with its equals sign


cdef inline bint equals(Field field, const char* text, Py_ssize_t size) noexcept nogil:
    return field.size == size and memcmp(field.data, text, size) == 0


cdef inline u8 prefix_of(Field tag) noexcept nogil:
    """The tag's upper-case prefix letter, or 0 if it belongs to no scheme."""
    cdef u8 letter = tag.data[0] & 0xDF if tag.size else 0
    if tag.size == 1 and letter == b"O":
        return letter
    return letter if tag.size > 2 and tag.data[1] in b"-_" and letter in b"BIMELSU" else 0


cdef int split_columns(const u8* p, const u8* end, u8 separator, Field* fields) noexcept nogil:
    """Columns are separated by single tabs, or by runs of spaces on a line that has no tab."""
    cdef int count = 0
    cdef const u8* start
    cdef const u8* stop
    while p < end:
        start = p
        while p < end and p[0] != separator:
            p += 1
        stop, p = p, p + 1
        while stop > start + 1 and stop[-1] == 32:
            stop -= 1
        while start < stop - 1 and start[0] == 32:
            start += 1
        if stop > start or (separator == 9 and count):
            count = min(count + 1, MAX_COLUMNS)
            fields[count - 1].data, fields[count - 1].size = start, stop - start
    return count


cdef Field misc_tag(Field misc, Field key) noexcept nogil:
    """The value of NE=, NER= or `key` in a CoNLL-U MISC column; empty if it has none."""
    cdef const u8* end = misc.data + misc.size
    cdef Field item = misc
    cdef const u8* bar
    cdef int name
    while item.data < end:
        bar = <const u8*>memchr(item.data, b"|", end - item.data)
        item.size = (bar if bar else end) - item.data
        if 1 < key.size < item.size and not memcmp(item.data, key.data, key.size):
            return Field(item.data + key.size, item.size - key.size)
        if item.size > 3 and item.data[0] | 32 == b"n" and item.data[1] | 32 == b"e":
            name = 3 if item.data[2] | 32 == b"r" else 2
            if item.data[name] == b"=":
                item.data, item.size = item.data + name + 1, item.size - name - 1
                return item
        item.data += item.size + (bar != NULL)
    item.data, item.size = misc.data, 0
    return item


cdef inline bint is_comment(Layout* layout, Field* fields, int count, bint tabbed, bint tagged) noexcept nogil:
    """`#` and hashtags are tokens wherever the line has the shape of a token's."""
    if fields[0].size == 0 or fields[0].data[0] != b"#":
        return False
    if layout.indexed:
        return True
    if tabbed:
        return fields[0].size > 1 and fields[0].data[1] == 32
    return not tagged or (fields[0].size == 1 and count > layout.width)


cdef int scan_columns(Memory found, Layout* layout, const u8* base, const u8* end) except -1 nogil:
    cdef Field[MAX_COLUMNS] fields
    cdef Field whole, tag, token
    cdef int count
    cdef bint tabbed, complete, is_first = True
    cdef const u8* p = base
    cdef const u8* stop
    cdef i64[5] row
    while p < end:
        whole.data, tabbed = p, False
        while p < end and not is_newline(p[0]):
            tabbed |= p[0] == 9
            p += 1
        stop = p
        p += 2 if p + 1 < end and p[0] == 13 and p[1] == 10 else 1
        while stop > whole.data and (stop[-1] == 32 or stop[-1] == 9):
            stop -= 1
            tabbed = tabbed and memchr(whole.data, 9, stop - whole.data) != NULL
        whole.size = stop - whole.data
        count = split_columns(whole.data, stop, 9 if tabbed else 32, fields)
        if count == 0 or equals(fields[count > 1 and layout.tag == 0], "-DOCSTART-", 10):
            is_first = True
            continue
        complete = count > max(layout.tag, layout.token + (layout.tag < 0))
        tag = fields[layout.tag if complete and layout.tag >= 0 else count - 1]
        if is_comment(layout, fields, count, tabbed, complete and prefix_of(tag) != 0):
            continue
        if complete and layout.indexed and (
            memchr(fields[0].data, b"-", fields[0].size) or memchr(fields[0].data, b".", fields[0].size)
        ):
            continue  # CoNLL-U's multiword ranges and empty nodes
        token = fields[layout.token] if complete else whole
        tag = misc_tag(tag, layout.misc_key) if layout.in_misc else tag
        row[0], row[1], row[2] = token.data - base, token.data + token.size - base, tag.data - base
        row[3], row[4], is_first = row[2] + tag.size if complete else -1, is_first, False
        append(found, row, sizeof(row))
    return 0


def token_lines(const u8[::1] data, layout):
    """For each token: its start and stop, those of its tag, and whether it begins a sentence.

    A line that lacks one of the two is given whole, with a tag that stops at -1.
    """
    cdef Memory found = Memory()
    cdef bytes key = f"{layout.misc_key}=".encode("utf-8", "surrogateescape")
    cdef Layout columns = Layout(
        layout.token, layout.tag, layout.width, layout.indexed, layout.in_misc, Field(key, len(key))
    )
    with nogil:
        scan_columns(found, &columns, &data[0], &data[0] + data.shape[0])
    return np.ascontiguousarray(found.array(np.int64).reshape(-1, 5).T)


cdef Py_ssize_t count_hints(const u8* p, const u8* end) noexcept nogil:
    """Of tags: an O at the end of a word, or a prefix such as B-."""
    cdef Py_ssize_t hints = 0
    cdef u8 following
    while p < end:
        if b"B" <= p[0] <= b"U":
            following = p[1] if p + 1 < end else 32
            if following == b"-" or following == b"_":
                hints += p[0] in b"OBIESLUM"
            elif p[0] == b"O":
                hints += not (b"a" <= following | 32 <= b"z" or b"0" <= following <= b"9")
        p += 1
    return hints


cdef bint may_be_row(Field line) noexcept nogil:
    cdef Py_ssize_t at, spaces = 0
    if memchr(line.data, 9, line.size):
        return True
    for at in range(line.size):
        spaces += line.data[at] == 32
    return line.size < LONGEST_ROW and spaces < MOST_SPACES and count_hints(line.data, line.data + line.size) > 0


def may_be_tagged(bytes head):
    """Whether its first lines have tabs or enough hints of tags to be worth a closer look. Most files' have not."""
    cdef const u8* p = head
    cdef const u8* end = p + len(head)
    cdef const u8* stop
    cdef const u8* filled
    cdef Field[JUDGED_LINES] lines
    cdef Py_ssize_t at, number = 0, count = 0, hints = 0
    while p < end and count < JUDGED_LINES:
        stop, filled = find_any(p, end, 10, 13, 10), p
        while filled < stop and filled[0] <= 32:
            filled += 1
        if filled < stop and p[0] != b"#":
            lines[count].data, lines[count].size, count = p, stop - p, count + 1
        p, number = stop + 1 + (stop + 1 < end and stop[0] == 13 and stop[1] == 10), number + 1
        if count > 7 and (number == EARLY_LINES or (number < EARLY_LINES and p >= end)):
            if not (may_be_row(lines[count - 1]) or may_be_row(lines[count - 2]) or may_be_row(lines[count - 3])):
                return False
    for at in range(count):
        if memchr(lines[at].data, 9, lines[at].size):
            return True
        hints += count_hints(lines[at].data, lines[at].data + lines[at].size)
    return 4 * hints >= count
