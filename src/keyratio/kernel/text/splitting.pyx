"""The three tokenizers. Each writes the start and end of every token of clean UTF-8."""

from libc.string cimport memchr, memset

from keyratio.kernel.bits cimport load32, load64, space_edges, trailing_zeros, u64
from keyratio.kernel.text.unicode cimport (
    APOSTROPHE, CLASS_BITS, DIGIT, FORMAT, INVISIBLE_MARK, LETTER, MARK, NUMBER_SEPARATOR, PICTOGRAPH,
    PROPERTIES, REGIONAL, SINGLE, SPACE, decode, is_space,
)

TOKENIZERS = ("words", "whitespace", "chars")

cdef enum:
    JOINER = 0x8D80E2  # U+200D and the next two, as little-endian UTF-8
    EMOJI_STYLE = 0x8FB8EF
    KEYCAP = 0xA383E2


cdef inline int classify(const u8* p, int* width) noexcept nogil:
    cdef u32 code
    width[0] = decode(p, &code)
    return PROPERTIES[code] & CLASS_BITS


cdef inline bint starts_with(const u8* p, u32 character) noexcept nogil:
    return load32(p) & 0xFFFFFF == character


cdef inline bint is_keycap(const u8* digit) noexcept nogil:
    return starts_with(digit + (4 if starts_with(digit + 1, EMOJI_STYLE) else 1), KEYCAP)


cdef inline const u8* character_end(const u8* p, int kind) noexcept nogil:
    """Skip the rest of a visible character or emoji sequence, whose first code point ends at `p`."""
    cdef int width, following
    if p[0] < 0x80:
        return p
    if kind == REGIONAL and classify(p, &width) == REGIONAL:
        p += width
    while True:
        following = classify(p, &width)
        if following != MARK and following != INVISIBLE_MARK:
            if not (kind == following == PICTOGRAPH and starts_with(p - 3, JOINER)):
                return p
        p += width


cdef inline const u8* skip_ascii_letters(const u8* p) noexcept nogil:
    cdef u64 word, folded, others = 0
    while not others:
        word = load64(p)
        folded = word & 0x7F7F7F7F7F7F7F7FULL | 0x2020202020202020ULL
        # Each byte's top bit says: not ASCII, below 'a', or above 'z'.
        others = word | ~(folded + 0x1F1F1F1F1F1F1F1FULL) | (folded + 0x0505050505050505ULL)
        others &= 0x8080808080808080ULL
        p += trailing_zeros(others) >> 3 if others else 8
    return p


cdef inline const u8* word_end(const u8* p, int last) noexcept nogil:
    """Skip the rest of a word. `last` is the class of its latest letter or digit."""
    cdef int kind, width, following, ignored
    cdef const u8* after
    while True:
        after = skip_ascii_letters(p)
        last = LETTER if after > p else last
        p = after
        if p[0] == 32:
            return p
        kind = classify(p, &width)
        if kind == LETTER or (kind == DIGIT and not is_keycap(p)):
            last = kind
        elif kind == APOSTROPHE or kind == FORMAT or (kind == NUMBER_SEPARATOR and last == DIGIT):
            following = classify(p + width, &ignored)
            if following == DIGIT:
                if is_keycap(p + width):
                    return p
            elif following != LETTER or kind == NUMBER_SEPARATOR:
                return p
        elif kind != MARK and kind != INVISIBLE_MARK:
            return p
        p += width


cdef Py_ssize_t split_visible(const u8* text, Py_ssize_t size, u32* edges, bint words) noexcept nogil:
    cdef const u8* p = text
    cdef const u8* start
    cdef Py_ssize_t count = 0
    cdef int kind, width
    while p < text + size:
        start = p = p + (p[0] == 32)
        kind = classify(p, &width)
        p += width
        if kind > MARK:
            continue
        if words and (kind == LETTER or (kind == DIGIT and not is_keycap(start))):
            p = word_end(p, kind)
        else:
            p = character_end(p, kind)
        edges[count], edges[count + 1] = start - text, p - text
        count += 2
    return count // 2


cdef Py_ssize_t split(Tokenizer tokenizer, u8* text, Py_ssize_t size, u32* edges) noexcept nogil:
    """Return the number of tokens. `text` needs 64 spare bytes, and `edges` room for 2 * size + 32."""
    memset(text + size, 32, 64)
    if tokenizer == WHITESPACE:
        return space_edges(text, size, edges) // 2
    return split_visible(text, size, edges, tokenizer == WORDS)


def last_boundary(bytes raw, str tokenizer):
    return boundary(<Tokenizer><int>TOKENIZERS.index(tokenizer), raw, len(raw))


cdef Py_ssize_t boundary(Tokenizer tokenizer, const u8* text, Py_ssize_t size) noexcept nogil:
    """The last place where a line, not yet validated, can be cut without changing its tokens; or 0."""
    cdef Py_ssize_t at = size
    cdef int kind, after = DIGIT
    cdef bint by_space = tokenizer == WHITESPACE, by_chars = tokenizer == CHARS
    cdef u32 code
    while at > 0 and not is_space(text[at - 1]):
        at -= 1
    if at > 0:
        return at
    for at in range(size - 4, 3, -1):
        if text[at] >> 6 == 2:
            continue
        decode(text + at, &code)
        if code < 128 and memchr(text + max(at - 64, 0), 27, min(at, 64)):  # it may be inside a terminal code
            after = DIGIT
            continue
        kind = PROPERTIES[min(code, 0x10FFFF)]  # with its flags, so what NFC may change equals no class
        if kind == SPACE or not by_space and (
            kind == SINGLE
            or (kind == PICTOGRAPH and not starts_with(text + at - 3, JOINER))
            or (kind == NUMBER_SEPARATOR and after != DIGIT)
            or (by_chars and kind <= NUMBER_SEPARATOR)
        ):
            return at
        after = kind
    return 0
