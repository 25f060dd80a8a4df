"""The journal's rows in memory.

Nothing is ever changed or taken out, and each row knows its record, so every snapshot can share one memtable.
Rows whose keys have the same leading bits form a chain, which serves both a range and a single key.
No method lets go of the GIL, so all are thread-safe.
"""

from libc.string cimport memset

from keyratio.kernel.bits cimport i64, prefetch, u8, u16, u32, u64, u64s_in
from keyratio.kernel.counting.summing cimport Summer, put
from keyratio.kernel.journal.changes cimport TO_LABELLED, TO_REMAINDERS, TO_SUMS, TO_TABLE, Change, decode
from keyratio.kernel.memory cimport Memory, append, reserve

from keyratio.kernel.counting.rows import Rows

cdef enum:
    FIRST_BITS = 8
    ROWS_AT_ONCE = 2048
    ROW_BYTES = 10  # in a block, without its text
    ZEROS = 16

cdef struct Row:
    u64 key
    i64 count
    u32 text
    u32 size
    u32 previous  # in its chain, from 1
    u16 label
    u16 record  # twice its number; plus 1 if the row counts under label 0 as well

MOST_RECORDS = 1 << 15


cdef class Memtable:
    """Of one kind of run. A reader asks for the rows of the records before `stop`."""

    cdef Memory rows, heads, text
    cdef Py_ssize_t count
    cdef int shift
    cdef bint labelled
    cdef readonly Py_ssize_t nbytes  # about, as a run

    def __cinit__(self, Memory text, bint labelled):
        self.rows, self.heads, self.text, self.labelled = Memory(), Memory(), text, labelled
        self.link(FIRST_BITS)

    cdef int link(self, int bits) except -1:
        cdef u32* heads = <u32*>memset(reserve(self.heads, 4 << bits), 0, 4 << bits)
        cdef Row* rows = <Row*>self.rows.data
        cdef Py_ssize_t i
        self.shift = 64 - bits
        for i in range(self.count):
            rows[i].previous, heads[rows[i].key >> self.shift] = heads[rows[i].key >> self.shift], i + 1
        return 0

    cdef int add(self, const Change* change, u32 size, u16 record) except -1:
        if self.count >> 65 - self.shift:
            Memtable.link(self, 67 - self.shift)
        cdef u32* head = <u32*>self.heads.data + (change.key >> self.shift)
        cdef u32 text = change.text - self.text.data
        (<Row*>reserve(self.rows, sizeof(Row)))[0] = Row(
            change.key, change.count, text, size, head[0], change.label, record
        )
        self.rows.size += sizeof(Row)
        self.count, self.nbytes = self.count + 1, self.nbytes + ROW_BYTES + size
        head[0] = self.count
        return 0

    cdef int sum_up(self, Summer summer, Memory chosen, u64 low, u64 high) except -1:
        """Empty a list of rows, whose keys are in that range."""
        cdef Py_ssize_t count = chosen.size // sizeof(Row*)
        cdef const Row* row
        summer.begin(2 * count, count)
        for row in (<Row**>chosen.data)[:count]:
            put(&summer.table, row.key, row.label, row.count, self.text.data + row.text, row.size)
            if row.record & 1:
                put(&summer.table, row.key, 0, row.count, NULL, 0)
        chosen.size = 0
        return summer.end(low, high)

    cdef object result(self, Summer summer):
        rows = summer.out.rows()
        return rows if self.labelled else Rows(rows.keys, rows.counts)

    def between(self, u64 low, u64 high, int stop):
        cdef Summer summer = Summer()
        cdef Memory chosen = Memory()
        cdef const u32* heads = <u32*>self.heads.data
        cdef const Row* rows = <Row*>self.rows.data - 1
        cdef const Row* row
        cdef u64 chain, start = low, last = high >> self.shift
        cdef u32 at
        for chain in range(low >> self.shift, last + 1):
            prefetch(rows + heads[min(chain + 16, last)])
            at = heads[min(chain + 8, last)]
            prefetch(rows + (rows[at].previous if at else 0))
            at = heads[chain]
            while at:
                row, at = rows + at, rows[at].previous
                if row.record < 2 * stop and low <= row.key <= high:
                    append(chosen, &row, sizeof(row))
            if chosen.size >= <Py_ssize_t>(ROWS_AT_ONCE * sizeof(row)) and chain < last:
                self.sum_up(summer, chosen, start, (chain + 1 << self.shift) - 1)
                start = chain + 1 << self.shift
        self.sum_up(summer, chosen, start, high)
        return self.result(summer)

    def among(self, sorted_keys, int stop):
        """None if it has none of them."""
        cdef const u64* keys = u64s_in(sorted_keys)
        cdef Py_ssize_t count = len(sorted_keys), i
        cdef Memory chosen = Memory()
        cdef const Row* rows = <Row*>self.rows.data - 1
        cdef const Row* row
        cdef u32 at
        for i in range(count):
            at = (<u32*>self.heads.data)[keys[i] >> self.shift]
            while at:
                row, at = rows + at, rows[at].previous
                if row.key == keys[i] and row.record < 2 * stop:
                    append(chosen, &row, sizeof(row))
        if not chosen.size:
            return None
        cdef Summer summer = Summer()
        self.sum_up(summer, chosen, keys[0], keys[count - 1])
        return self.result(summer)

    cdef Py_ssize_t start_of(self, int record) noexcept:
        cdef Py_ssize_t first = 0, stop = self.count
        while first < stop:
            if (<Row*>self.rows.data)[(first + stop) // 2].record < 2 * record:
                first = (first + stop) // 2 + 1
            else:
                stop = (first + stop) // 2
        return first

    def since(self, int first, int stop):
        """The rows of some records."""
        cdef Summer summer = Summer()
        cdef Memory chosen = Memory()
        cdef const Row* row
        cdef Py_ssize_t i
        for i in range(self.start_of(first), self.start_of(stop)):
            row = <Row*>self.rows.data + i
            append(chosen, &row, sizeof(row))
        self.sum_up(summer, chosen, 0, <u64>-1)
        return self.result(summer)

    def added_to(self, totals, int first, int stop):
        """Of sums: the totals of each label that some records add to, afterwards."""
        cdef dict changed = {}
        cdef list counts
        cdef Row row
        cdef Py_ssize_t i
        for i in range(self.start_of(first), self.start_of(stop)):
            row = (<Row*>self.rows.data)[i]  # a copy, since `totals` may let another thread add rows
            if row.label not in changed:
                changed[row.label] = list(totals[row.label])
            counts = changed[row.label]
            counts[row.key] += row.count
        return changed


cdef class Book:
    """The memtables of all time, or of a period."""

    cdef readonly Memtable remainders, labelled, table, sums

    def __cinit__(self, Memory text):
        self.remainders, self.labelled = Memtable(text, False), Memtable(text, True)
        self.table, self.sums = Memtable(text, True), Memtable(text, True)

    cdef int add(self, const Change* change, u16 record) except -1:
        if change.kinds & TO_REMAINDERS:
            Memtable.add(self.remainders, change, 0, 2 * record)
        if change.kinds & TO_LABELLED:
            Memtable.add(self.labelled, change, change.size, 2 * record)
        if change.kinds & TO_SUMS:
            Memtable.add(self.sums, change, 0, 2 * record)
        return 0


cdef class Memtables:
    """`books` has those of all time under the name "", and those of each period."""

    cdef Memory text
    cdef readonly dict books
    cdef readonly int records  # that have rows here, or had none

    def __cinit__(self):
        self.text = Memory()
        self.books = {"": Book(self.text)}

    def add(self, int record, str period, bytes changes):
        """A record may come in parts."""
        if not self.records - 1 <= record < MOST_RECORDS:
            raise IndexError(record)
        if period not in self.books:
            self.books[period] = Book(self.text)
        cdef Book whole = self.books[""], part = self.books[period]
        cdef Change change
        reserve(self.text, len(changes) + ZEROS)
        cdef const u8* data = self.text.data + self.text.size
        cdef const u8* end = data + len(changes)
        append(self.text, <char*>changes, len(changes))
        memset(<u8*>end, 0, ZEROS)
        while data < end:
            data = decode(data, end, &change)
            Book.add(whole, &change, record)
            if part is not whole:
                Book.add(part, &change, record)
            if change.kinds == TO_TABLE:
                Memtable.add(whole.table, &change, change.size, 2 * record)
            elif change.kinds & TO_TABLE:
                Memtable.add(whole.table, &change, 0, 2 * record + (change.label != 0))
        self.records = record + 1
