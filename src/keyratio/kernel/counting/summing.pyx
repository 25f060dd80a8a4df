"""Sum labelled counts into sorted rows, a cache-sized range of keys at a time.

A hash table sums equal (key, label) pairs. Keys are uniform, so counting sorts on the label and then on the key's
leading bits leave an insertion sort almost nothing to do. The cost of a row does not depend on how many parts or
labels there are.
"""

from libc.stdlib cimport qsort
from libc.string cimport memset

from keyratio.kernel.bits cimport copy_text, prefetch, u16
from keyratio.kernel.counting.merging cimport Columns, columns_of
from keyratio.kernel.memory cimport reserve

cdef enum:
    ROWS_AT_ONCE = 4096


cdef inline bint precedes(const Item* a, const Item* b) noexcept nogil:
    return (a.key < b.key) | ((a.key == b.key) & (a.tag < b.tag))


cdef int compare(const void* a, const void* b) noexcept nogil:
    return precedes(<Item*>b, <Item*>a) - precedes(<Item*>a, <Item*>b)


cdef inline u32 cell_of(const Item* item, int shift, u64 low, u64 scale) noexcept nogil:
    return high_product(item.key - low, scale) if shift < 0 else item.tag >> shift & 255


cdef inline void distribute(
    const Item* items, Item* out, Py_ssize_t count, u32* places, Py_ssize_t cells, int shift, u64 low, u64 scale
) noexcept nogil:
    """A stable counting sort: on a byte of the label, or for a negative shift, on the key."""
    cdef Py_ssize_t i
    cdef u32 cell
    memset(places, 0, 4 * (cells + 1))
    for i in range(count):
        places[cell_of(items + i, shift, low, scale) + 1] += 1
    for i in range(cells):
        places[i + 1] += places[i]
    for i in range(count):
        cell = cell_of(items + i, shift, low, scale)
        out[places[cell]] = items[i]
        places[cell] += 1


cdef void finish_sorting(Item* items, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, j, moves = 0
    cdef Item moving
    for i in range(1, count):
        if precedes(items + i, items + i - 1):
            moving, j = items[i], i
            while j > 0 and precedes(&moving, items + j - 1):
                items[j] = items[j - 1]
                j -= 1
            items[j], moves = moving, moves + i - j
            if moves > 16 * count:  # keys with very many labels share a cell
                qsort(items, count, sizeof(Item), compare)
                return


cdef void share_text(Item* items, Py_ssize_t count) noexcept nogil:
    """Any of a key's items may have its text, and any may be the first that does not cancel."""
    cdef Py_ssize_t i
    cdef Item* source
    for i in range(count - 2, -1, -1):
        source = items + i + ((items[i].key == items[i + 1].key) & (items[i].size == 0))
        items[i].text, items[i].size = source.text, source.size
    for i in range(1, count):
        if items[i - 1].count == 0 and items[i].key == items[i - 1].key:
            items[i].text, items[i].size = items[i - 1].text, items[i - 1].size


cdef class Summer:
    """For each range, in order: `begin`, `put` its counts in `table`, and `end`."""

    def __cinit__(self):
        self.slots, self.spare, self.places = Zeros(), Memory(), Memory()
        self.out = Gathered(0, 0, True)

    cdef int begin(self, Py_ssize_t most, Py_ssize_t likely) except -1 nogil:
        """Room for the `most` pairs costs nothing while it stays untouched."""
        self.table.homes, self.table.last = 2 * likely + 1, 0
        if <Py_ssize_t>self.table.homes + most >= self.capacity:
            self.capacity = 2 * (self.table.homes + most)
            self.table.slots = <Item*>self.slots.renew(self.capacity * sizeof(Item))
        return 0

    cdef void clear(self) noexcept nogil:
        memset(self.table.slots, 0, (self.table.last + 1) * sizeof(Item))

    cdef int end(self, u64 low, u64 high) except -1 nogil:
        cdef Item* slots = self.table.slots
        cdef Py_ssize_t used = self.table.last + 1, count = 0, cells, i
        cdef Item* items = <Item*>reserve(self.spare, 2 * (used + 1) * sizeof(Item))
        cdef u32 any_tag = 0, every_tag = <u32>-1
        cdef int shift
        for i in range(used):
            items[count] = slots[i]
            count += slots[i].tag != 0
        Summer.clear(self)
        for i in range(count):
            any_tag, every_tag = any_tag | items[i].tag, every_tag & items[i].tag
        cells = 3 * count + 256
        cdef u32* places = <u32*>reserve(self.places, 4 * (cells + 1))
        cdef Item* other = items + count
        for shift in range(0, 24, 8):
            if count and (any_tag ^ every_tag) >> shift & 255:
                distribute(items, other, count, places, 256, shift, 0, 0)
                items, other = other, items
        cdef double scale = min(0.999 * cells * 2.0 ** 64 / (high - low + 1.0), 2.0 ** 63)
        distribute(items, other, count, places, cells, -1, low, <u64>scale)
        finish_sorting(other, count)
        return self.emit(other, count)

    cdef int emit(self, Item* items, Py_ssize_t count) except -1 nogil:
        """Append the rows that do not cancel, with each key's text on its first."""
        cdef Py_ssize_t i, kept = 0, text_size = 0, at = self.out.text.size
        cdef bint is_usual = True
        for i in range(count):
            text_size += items[i].size
            is_usual &= (items[i].count != 0) & (items[i].size != 0)
        if not is_usual:
            share_text(items, count)
        cdef u64* keys = <u64*>reserve(self.out.keys, 8 * count)
        cdef i64* counts = <i64*>reserve(self.out.counts, 8 * count)
        cdef u16* labels = <u16*>reserve(self.out.labels, 2 * count)
        cdef i64* offsets = <i64*>reserve(self.out.offsets, 8 * count + 8)
        cdef u8* text = reserve(self.out.text, text_size) - at
        cdef u64 last = ~items[0].key if count else 0
        cdef u32 size
        cdef Py_ssize_t texts = 0
        for i in range(count):
            if items[i].count:
                size, last = items[i].size & -<u32>(items[i].key != last), items[i].key
                keys[kept], counts[kept], labels[kept], offsets[kept] = last, items[i].count, items[i].tag - 1, at
                items[texts].text, items[texts].size = items[i].text, size
                at, kept, texts = at + size, kept + 1, texts + (size != 0)
        text += self.out.text.size
        for i in range(texts):  # texts lie all over the tally, so this loop waits on memory alone
            prefetch(items[min(i + 24, texts - 1)].text)
            prefetch(items[min(i + 24, texts - 1)].text + 31)
            copy_text(text, items[i].text, items[i].size)
            text += items[i].size
        self.out.keys.size += 8 * kept
        self.out.counts.size += 8 * kept
        self.out.labels.size += 2 * kept
        self.out.offsets.size += 8 * kept
        self.out.text.size = at
        return 0


def sum_labelled(list parts):
    """The sum of sorted rows. No part is empty."""
    cdef Summer summer = Summer()
    cdef Py_ssize_t part_count = len(parts), total = 0, size, i, row
    cdef Memory memory = Memory()
    cdef Columns* columns = <Columns*>reserve(memory, part_count * (sizeof(Columns) + 16))
    cdef Py_ssize_t* starts = <Py_ssize_t*>(columns + part_count)
    cdef Py_ssize_t* stops = starts + part_count
    cdef Columns* part
    cdef const u8* text
    cdef u64 low = <u64>-1, last = 0, high
    for i in range(part_count):
        columns[i], stops[i] = columns_of(parts[i]), 0
        low, last = min(low, columns[i].keys[0]), max(last, columns[i].keys[columns[i].count - 1])
        total += columns[i].count
    cdef u64 width = (last - low) // (total // ROWS_AT_ONCE + 1)
    with nogil:
        while True:
            high, size = low + min(width, last - low), 0
            for i in range(part_count):
                starts[i] = stops[i]
                while stops[i] < columns[i].count and columns[i].keys[stops[i]] <= high:
                    stops[i] += 1
                size += stops[i] - starts[i]
            summer.begin(size, size)
            for i in range(part_count):
                part = columns + i
                for row in range(starts[i], stops[i]):
                    text, size = part.text + part.offsets[row], part.offsets[row + 1] - part.offsets[row]
                    put(&summer.table, part.keys[row], part.labels[row], part.counts[row], text, size)
            summer.end(low, high)
            if high == last:
                break
            low = high + 1
    return summer.out.rows()
