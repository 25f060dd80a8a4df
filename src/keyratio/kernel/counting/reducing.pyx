"""Reduce the tally's occurrences to sorted rows, one cache-sized bucket at a time.

Keys are uniform, so a table addressed by their leading bits holds them almost in order. Probing never
wraps, and an insertion sort does the rest.
"""


from keyratio.kernel.bits cimport high_product, i64, i64s_in, prefetch, u8, u32, u64, u64s_in
from keyratio.kernel.counting.slabs cimport (
    BUCKET_BITS, BUCKET_COUNT, CREDITS, DEBITS, LABELLED, Occurrence, Part, Slab, text_size,
)
from keyratio.kernel.counting.summing cimport Summer, put
from keyratio.kernel.memory cimport Memory, Zeros, reserve

from keyratio.kernel.counting.rows import Rows, merge

cdef enum:
    LONGEST_OVERFLOW = 64  # past a table's last home, before it counts as full

cdef struct Source:
    const u8* items
    const u8* text
    const u32* starts

cdef struct Total:
    u64 key
    i64 count


cdef inline void prefetch_range(const void* start, const void* stop) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(0, min(<const u8*>stop - <const u8*>start + 63, 1024), 64):
        prefetch(<const u8*>start + at)


cdef class Sources:
    """One part of each slab that has any of it in a range of buckets."""

    cdef Memory memory
    cdef Source* each
    cdef Py_ssize_t count, occurrences, largest
    cdef Py_ssize_t[BUCKET_COUNT] sizes

    def __init__(self, list slabs, Part part, int first, int stop):
        cdef Slab slab
        cdef const u32* starts
        cdef int bucket
        self.memory = Memory()
        self.each = <Source*>reserve(self.memory, len(slabs) * sizeof(Source))
        for slab in slabs:
            starts = slab.starts[<int>part]
            if starts and starts[stop] > starts[first]:
                self.each[self.count] = Source(slab.parts[<int>part], slab.text, starts)
                self.count += 1
                self.occurrences += starts[BUCKET_COUNT]
                for bucket in range(first, stop):
                    self.sizes[bucket] += starts[bucket + 1] - starts[bucket]
        for bucket in range(first, stop):
            self.largest = max(self.largest, self.sizes[bucket])

    cdef inline void prefetch_after(self, Py_ssize_t source, int bucket, Py_ssize_t width) noexcept nogil:
        cdef Source* ahead = self.each + min(source + 2, self.count - 1)
        prefetch_range(ahead.items + width * ahead.starts[bucket], ahead.items + width * ahead.starts[bucket + 1])


cdef Py_ssize_t reduce_bucket(Total* table, u64 homes, Sources sources, int bucket, Total* out) noexcept nogil:
    """Write the bucket's sorted rows to `out`, and leave the table empty."""
    cdef Py_ssize_t i, j, at, last = 0, count = 0
    cdef const u64* keys
    cdef u64 key
    cdef Total moving
    for i in range(sources.count):
        Sources.prefetch_after(sources, i, bucket, 8)
        keys = <const u64*>sources.each[i].items
        for j in range(sources.each[i].starts[bucket], sources.each[i].starts[bucket + 1]):
            key = keys[j]
            at = high_product(key << BUCKET_BITS, homes)
            while (table[at].count != 0) * (table[at].key ^ key):  # a product, so new and known keys branch alike
                at += 1
            table[at].key = key
            table[at].count += 1
            last = max(last, at)
    for i in range(last + 1):
        out[count] = table[i]
        count += table[i].count != 0
        table[i].count = 0
    for i in range(1, count):
        if out[i].key < out[i - 1].key:
            moving, j = out[i], i
            while j > 0 and moving.key < out[j - 1].key:
                out[j] = out[j - 1]
                j -= 1
            out[j] = moving
    return count


cdef object total_rows(Sources sources, int first, int stop):
    # A bucket far above the mean holds a frequent key, not more keys. Room for the worst case is reserved all the
    # same, and costs nothing while it stays untouched.
    cdef Py_ssize_t most_homes = 2 * sources.occurrences // BUCKET_COUNT + 16
    cdef Py_ssize_t room = 0, count = 0, distinct = 0, homes, i
    cdef int bucket
    for bucket in range(first, stop):
        room += sources.sizes[bucket]
    rows = Rows.allocate(room, labelled=False)
    cdef u64* keys = u64s_in(rows.keys)
    cdef i64* counts = i64s_in(rows.counts)
    cdef Zeros memory = Zeros()
    cdef Total* table = <Total*>memory.renew((most_homes + 2 * sources.largest + 2) * sizeof(Total))
    cdef Total* out = table + most_homes + sources.largest + 1
    with nogil:
        for bucket in range(first, stop):
            if sources.sizes[bucket]:
                # Every bucket holds about as many distinct keys as the one before.
                homes = min(2 * sources.sizes[bucket], most_homes, 4 * distinct + 4096 if distinct else most_homes)
                distinct = reduce_bucket(table, homes, sources, bucket, out)
                for i in range(distinct):
                    keys[count + i], counts[count + i] = out[i].key, out[i].count
                count += distinct
    return rows.head(count)


cdef bint put_bucket(Summer summer, Sources sources, int bucket) noexcept nogil:
    """False if the table turns out too small."""
    cdef const Occurrence* seen
    cdef const u8* text
    cdef Py_ssize_t i, j, crowded = summer.table.homes + LONGEST_OVERFLOW
    for i in range(sources.count):
        Sources.prefetch_after(sources, i, bucket, sizeof(Occurrence))
        for j in range(sources.each[i].starts[bucket], sources.each[i].starts[bucket + 1]):
            seen = <const Occurrence*>sources.each[i].items + j
            text = sources.each[i].text + seen.offset
            put(&summer.table, seen.key, seen.label, 1, text, text_size(text, seen.shape))
            if summer.table.last > crowded:
                return False
    return True


cdef object labelled_rows(Sources sources, int first, int stop):
    cdef Summer summer = Summer()
    cdef Py_ssize_t size, likely
    cdef int bucket
    with nogil:
        for bucket in range(first, stop):
            size = sources.sizes[bucket]
            if not size:
                continue
            # A bucket far above the mean holds a frequent key, which seldom has many labels.
            likely = min(size, sources.occurrences // BUCKET_COUNT + 8)
            summer.begin(size, likely)
            while not put_bucket(summer, sources, bucket):
                likely = 8 * likely + 4096
                summer.clear()
                summer.begin(size, likely)
            summer.end(<u64>bucket << 64 - BUCKET_BITS, (<u64>bucket + 1 << 64 - BUCKET_BITS) - 1)
    return summer.out.rows()


def reduce(list slabs, int first, int stop):
    """The remainders and the labelled rows of a range of buckets."""
    if not 0 <= first < stop <= BUCKET_COUNT:
        raise IndexError("bucket range")
    credits = total_rows(Sources(slabs, CREDITS, first, stop), first, stop)
    debits = total_rows(Sources(slabs, DEBITS, first, stop), first, stop)
    labelled = labelled_rows(Sources(slabs, LABELLED, first, stop), first, stop)
    return merge([credits, debits.negated()], labelled=False), labelled
