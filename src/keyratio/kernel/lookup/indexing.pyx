"""Table rows in memory, laid out so that a look-up touches two cache lines.

The key space is cut into equal pages, which are loaded as they are needed. A page is an array of offsets,
addressed by the key's next bits, and then a record for each key: the key, the size of the rest, the size of
the text, the text, and pairs of label and count. Sizes, labels and counts are varints.
"""

from cpython.mem cimport PyMem_RawCalloc as calloc, PyMem_RawFree as free, PyMem_RawMalloc as malloc
from cpython.mem cimport PyMem_RawRealloc as realloc
from libc.string cimport memcmp, memcpy, memmove

from keyratio.kernel.bits cimport (
    get_varint, high_product, i64, i64s_in, load64, prefetch, put_varint, u8, u8s_in, u32, u64,
)
from keyratio.kernel.counting.merging cimport Columns, columns_of
from keyratio.kernel.lookup.probing cimport Probe, Probes
from keyratio.kernel.memory cimport Memory, append, reserve
from keyratio.kernel.text.keys cimport set_key, would_split_otherwise
from keyratio.kernel.text.tokens cimport Tokens

cdef enum State:
    _PENDING
    _ABSENT
    _FOUND
    _OTHER_TEXT  # the hash is there, but it is another key's

PENDING, ABSENT, FOUND = _PENDING, _ABSENT, _FOUND

cdef struct Page:
    u32* offsets  # from the page's start; NULL until it is loaded
    u64 slots


cdef int put_record(Memory page, u64 key, Memory body) except -1:
    append(page, &key, 8)
    cdef u8* out = reserve(page, 10)
    page.size += put_varint(out, body.size)
    return append(page, body.data, body.size)


cdef Py_ssize_t append_record(Memory page, Memory body, Columns* rows, Py_ssize_t row) except -1:
    """Write the key whose rows start at `row`, and return the row after them."""
    cdef u64 key = rows.keys[row]
    cdef Py_ssize_t text_size = rows.offsets[row + 1] - rows.offsets[row]
    cdef u8* out
    body.size = 0
    body.size = put_varint(reserve(body, 10), text_size)
    append(body, rows.text + rows.offsets[row], text_size)
    while row < rows.count and rows.keys[row] == key:
        out = reserve(body, 20)
        out += put_varint(out, rows.labels[row])
        body.size = out + put_varint(out, max(rows.counts[row], 0)) - body.data
        row += 1
    put_record(page, key, body)
    return row


cdef Py_ssize_t add_to_record(Memory body, const u8* old, const u8* end, Columns* rows, Py_ssize_t row) except -1:
    """Write the rest of a record with its key's rows added, and return the row after them."""
    cdef u64 key = rows.keys[row], label, count
    cdef const u8* p = old
    cdef Py_ssize_t text_size = get_varint(&p)
    cdef const u8* ahead
    cdef u8* out
    p, body.size = p + text_size, 0
    append(body, old, p - old)
    while p < end or (row < rows.count and rows.keys[row] == key):
        ahead, count = p, 0
        label = get_varint(&ahead) if p < end else 1 << 16
        if row < rows.count and rows.keys[row] == key and rows.labels[row] < label:
            label = rows.labels[row]
        else:
            count, p = get_varint(&ahead), ahead
        if row < rows.count and rows.keys[row] == key and rows.labels[row] == label:
            count, row = count + rows.counts[row], row + 1
        out = reserve(body, 20)
        out += put_varint(out, label)
        body.size = out + put_varint(out, count) - body.data
    return row


cdef class Index:
    """Thread-safe, because no method lets go of the GIL while it holds a page."""

    cdef Page* pages  # NULL until one is loaded
    cdef readonly u64 page_count
    cdef readonly Py_ssize_t nbytes
    cdef list idle
    cdef Tokens spare
    cdef object new_tokens

    def __cinit__(self, u64 page_count, new_tokens):
        """`page_count` is a power of two."""
        self.page_count, self.new_tokens, self.idle = page_count, new_tokens, []

    def __dealloc__(self):
        self.drop_pages()
        free(self.pages)

    cdef void drop_pages(self) noexcept:
        cdef u64 i
        for i in range(self.page_count if self.nbytes else 0):
            if self.pages[i].offsets:
                free(self.pages[i].offsets)
                self.pages[i].offsets = NULL
        self.nbytes = 0

    def clear(self):
        self.drop_pages()

    def hand_over(self):
        """A new index with all the pages. This one is left empty, for whoever is still using it."""
        cdef Index heir = Index(self.page_count, self.new_tokens)
        heir.pages, self.pages, heir.nbytes, self.nbytes = self.pages, NULL, self.nbytes, 0
        heir.idle, heir.spare, self.spare = self.idle, self.spare, None
        return heir

    def add(self, table_rows):
        """Add positive counts to the pages that are loaded."""
        cdef Columns rows = columns_of(table_rows)
        cdef Memory record = Memory(), body = Memory()
        cdef Py_ssize_t row = 0, length = 0
        cdef const u8* base
        cdef const u8* p
        cdef const u32* slot
        cdef u64 key
        cdef u32 start, stop
        while row < rows.count:
            key, record.size = rows.keys[row], 0
            slot = Index.slot_of(self, key, &base)
            if slot == NULL:
                row += 1
                continue
            start = stop = slot[0]
            while start < slot[1]:
                p = base + start + 8
                length = get_varint(&p)
                stop = p + length - base
                if load64(base + start) == key:
                    break
                start = stop
            if start < stop:
                row = add_to_record(body, p, p + length, &rows, row)
                put_record(record, key, body)
            else:
                row = append_record(record, body, &rows, row)
            Index.splice(self, key, start, stop, record)

    cdef int splice(self, u64 key, u32 start, u32 stop, Memory record) except -1:
        """Put a record in place of some bytes of its slot. It is no shorter."""
        cdef Page* page = self.pages + high_product(key, self.page_count)
        cdef u32 size = page.offsets[page.slots], growth = record.size - (stop - start)
        cdef u8* base = <u8*>realloc(page.offsets, size + growth) if growth else <u8*>page.offsets
        cdef u64 slot
        if base == NULL:
            raise MemoryError
        page.offsets, self.nbytes = <u32*>base, self.nbytes + growth
        if growth:
            memmove(base + stop + growth, base + stop, size - stop)
            for slot in range(high_product(key * self.page_count, page.slots) + 1, page.slots + 1):
                page.offsets[slot] += growth
        memcpy(base + start, record.data, record.size)
        return 0

    def load(self, table_rows, u64 first, u64 stop):
        """Fill a range of pages from exactly their rows."""
        cdef Columns rows = columns_of(table_rows)
        cdef Memory memory = Memory(), body = Memory()
        cdef Py_ssize_t row = 0, end
        cdef u64 number, slots, slot
        if self.pages == NULL:
            self.pages = <Page*>calloc(self.page_count, sizeof(Page))
            if self.pages == NULL:
                raise MemoryError
        for number in range(first, min(stop, self.page_count)):
            end, slots = row, 1
            while end < rows.count and high_product(rows.keys[end], self.page_count) == number:
                slots += end == row or rows.keys[end] != rows.keys[end - 1]
                end += 1
            memory.size = 0
            reserve(memory, 4 * (slots + 1))
            memory.size = 4 * (slots + 1)
            for slot in range(slots + 1):
                (<u32*>memory.data)[slot] = memory.size
                while row < end and high_product(rows.keys[row] * self.page_count, slots) == slot:
                    row = append_record(memory, body, &rows, row)
            if self.pages[number].offsets == NULL:
                self.pages[number] = Page(<u32*>malloc(memory.size), slots)
                if self.pages[number].offsets == NULL:
                    raise MemoryError
                memcpy(self.pages[number].offsets, memory.data, memory.size)
                self.nbytes += memory.size

    cdef inline const u32* slot_of(self, u64 key, const u8** base) noexcept:
        if self.pages == NULL:
            return NULL
        cdef Page* page = self.pages + high_product(key, self.page_count)
        base[0] = <u8*>page.offsets
        return page.offsets + high_product(key * self.page_count, page.slots) if page.offsets else NULL

    cdef inline State find(self, u64 key, const u8* text, u64 size, u64* labels, i64* own, i64* other) noexcept:
        cdef const u8* base
        cdef const u32* slot = Index.slot_of(self, key, &base)
        if slot == NULL:
            return _PENDING
        cdef const u8* p = base + slot[0]
        cdef const u8* end
        cdef u64 found, length, label, count
        while p < base + slot[1]:
            found, p = load64(p), p + 8
            length = get_varint(&p)
            end = p + length
            if found == key:
                length = get_varint(&p)
                if length and (length != size or memcmp(p, text, size)):
                    return _OTHER_TEXT
                p += length
                label = 0
                while p < end and (label < max(labels[0], labels[1]) or not label):
                    label = get_varint(&p)
                    count = get_varint(&p)
                    own[0] += count * (label == labels[0])
                    other[0] += count * (label == labels[1])
                return _FOUND
            p = end
        return _ABSENT

    def one(self, key, u64 own_label, u64 other_label, bint need_found):
        """(order, own count, other count), or None if that takes more than the loaded pages."""
        cdef u64[2] labels = [own_label, other_label]
        cdef i64 own = 0, other = 0
        cdef Tokens tokens = self.idle.pop() if self.idle else self.new_tokens()
        cdef u64 hashed = set_key(tokens, key)
        cdef State state = Index.find(self, hashed, tokens.text.data, tokens.text.size - 1, labels, &own, &other)
        cdef Py_ssize_t order = tokens.count
        if state != _FOUND and isinstance(key, str):
            spare, self.spare = self.spare or self.new_tokens(), None
            state = _PENDING if would_split_otherwise(tokens, spare) else state
            self.spare = spare
        self.idle.append(tokens)
        if state == _PENDING or (need_found and state == _ABSENT) or not 1 <= order <= 8:
            return None
        return order, own, other

    def answer(self, Probes probes, own_label, u64 other_label, answers):
        """Settle the pending probes whose pages are loaded. `own_label` may be an array, with one for each."""
        cdef const i64* each = NULL if isinstance(own_label, int) else i64s_in(own_label)
        cdef u64[2] labels = [0 if each else own_label, other_label]
        cdef const Probe* items = <Probe*>probes.items.data
        cdef u8* states = u8s_in(answers.states)
        cdef i64* own = i64s_in(answers.own)
        cdef i64* other = i64s_in(answers.other)
        cdef const u8* base
        cdef const u32* slot
        cdef Py_ssize_t i
        for i in range(probes.count):
            if states[i] != _PENDING:
                continue
            prefetch(Index.slot_of(self, items[min(i + 16, probes.count - 1)].key, &base))
            slot = Index.slot_of(self, items[min(i + 8, probes.count - 1)].key, &base)
            if slot:
                prefetch(base + slot[0])
                prefetch(base + slot[1] - 1)
            labels[0] = each[i] if each else labels[0]
            states[i] = Index.find(
                self, items[i].key, probes.text.data + items[i].offset, items[i].size, labels, own + i, other + i
            )
