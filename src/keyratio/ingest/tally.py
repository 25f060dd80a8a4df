"""Occurrences in memory, until they are drained as sorted rows."""

from __future__ import annotations

import mmap
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from keyratio.budget import MB, Budget
from keyratio.errors import UsageError
from keyratio.kernel.counting.reducing import reduce
from keyratio.kernel.counting.rows import TOTAL, Integers, Rows, distinct, hash_ranges, merge
from keyratio.kernel.counting.slabs import BUCKETS, Slab
from keyratio.kernel.memory import release_freed_memory
from keyratio.kernel.text.tokens import GIVEN, SPLIT_HERE
from keyratio.labels import LabelIds
from keyratio.periods import NO_PERIOD
from keyratio.reading.records import Frequencies
from keyratio.settings import MAX_COUNT, MAX_ORDER
from keyratio.storage.contributions import Contribution, Step

_ROWS_OVERHEAD = 1024
_LEAST_STEP = MB  # that is worth a thread


class Arena:
    """Memory for slabs, in mappings of its own: huge pages fault faster, and the system gets it all back."""

    def __init__(self, budget: Budget) -> None:
        self._largest = min(8 * MB, budget.memory // 8)
        self._free = np.empty(0, np.uint8)
        self._spare: list[mmap.mmap] = []
        self._allocated = 0
        self._lock = threading.Lock()

    def allocate(self, nbytes: int) -> NDArray[np.uint8]:
        nbytes = -(-nbytes // 64) * 64
        with self._lock:
            self._allocated += nbytes
            if self._allocated < MB or self._largest < MB:
                return np.empty(nbytes, np.uint8)
            if nbytes > len(self._free):
                self._free = self._piece(nbytes)
            if len(self._free) < 2 * nbytes:
                nbytes = len(self._free)  # a remnant would go unused, so it counts against the budget
            memory, self._free = self._free[:nbytes], self._free[nbytes:]
            return memory

    def release(self) -> None:
        with self._lock:
            self._spare.clear()

    def _piece(self, nbytes: int) -> NDArray[np.uint8]:
        """A mapping is used again once its slabs are gone, which saves the system zeroing a new one."""
        if self._spare and nbytes <= self._largest:
            mapping = self._spare.pop()
        else:
            mapping = mmap.mmap(-1, max(self._largest, nbytes), mmap.MAP_PRIVATE)
            with suppress(AttributeError, OSError):
                mapping.madvise(mmap.MADV_HUGEPAGE)
        piece = np.frombuffer(mapping, np.uint8)
        if len(mapping) == self._largest:
            weakref.finalize(piece, self._spare.append, mapping).atexit = False
        return piece


class Entry(NamedTuple):
    """Counts in memory: a slab, or rows. `totals` has a row for each of `labels`, by order.

    `reduced_bytes` bounds their size as rows.
    """

    labels: NDArray[np.uint16]
    totals: Integers
    sign: int
    nbytes: int
    reduced_bytes: int
    slab: Slab | None = None
    rows: tuple[Rows, Rows] | None = None
    provenance: int = GIVEN
    period: str = NO_PERIOD

    @classmethod
    def of_slab(cls, slab: Slab, weight: int = 1) -> Entry:
        """A weight of -1 takes the occurrences back."""
        if weight != 1:
            if int(slab.totals.max()) * weight > MAX_COUNT:
                raise UsageError(f"the total would pass the limit of {MAX_COUNT:,}; check the weights")
            remainders, labelled = reduce([slab], 0, BUCKETS)
            for rows in (remainders, labelled):
                rows.counts *= abs(weight)
            return cls._of_rows(slab.labels, slab.totals * abs(weight), weight // abs(weight), remainders, labelled)
        return cls(slab.labels, slab.totals, 1, slab.nbytes, slab.reduced_bytes, slab)

    @classmethod
    def of_frequencies(cls, table: Frequencies, label_ids: LabelIds, sign: int = 1) -> Entry:
        labels = np.array([TOTAL, *(label_ids[name] for name in table.labels)], np.uint16)
        labelled = merge([table.rows.as_label(label) for label in labels[1:].tolist()])
        remainders = Rows(table.rows.keys, table.rows.counts * (2 - len(labels)))
        totals = np.array([table.totals] * len(labels), np.int64)
        return cls._of_rows(labels, totals, sign, remainders.take(remainders.counts != 0), labelled)

    @classmethod
    def _of_rows(
        cls, labels: NDArray[np.uint16], totals: Integers, sign: int, remainders: Rows, labelled: Rows
    ) -> Entry:
        rows = (remainders, labelled) if sign > 0 else (remainders.negated(), labelled.negated())
        nbytes = remainders.nbytes + labelled.nbytes + totals.nbytes + _ROWS_OVERHEAD
        return cls(labels, totals, sign, nbytes, remainders.nbytes + 3 * labelled.nbytes, rows=rows)


class Tally:
    """For one thread at a time."""

    def __init__(self, label_ids: LabelIds, budget: Budget) -> None:
        self._label_ids, self._budget = label_ids, budget
        self._was_large = False
        self._entries: list[Entry] = []
        self.nbytes = self._reduced_bytes = 0

    @property
    def is_too_wide(self) -> bool:
        """Whether even the narrowest step would be too large, as when keys are long."""
        return self._reduced_bytes > BUCKETS * self._budget.step

    def __len__(self) -> int:
        return len(self._entries)

    def extend(self, entries: Iterable[Entry]) -> None:
        if self._was_large:
            release_freed_memory()  # what the last drain left behind
            self._was_large = False
        for entry in entries:
            if len(entry.labels) > 1 or entry.totals.any():
                self._entries.append(entry)
                self.nbytes += entry.nbytes
                self._reduced_bytes += entry.reduced_bytes

    def cut(self, length: int) -> list[Entry]:
        """Take out all but the oldest entries."""
        self._entries, rest = self._entries[:length], self._entries[length:]
        self.nbytes -= sum(entry.nbytes for entry in rest)
        self._reduced_bytes -= sum(entry.reduced_bytes for entry in rest)
        return rest

    def drain(self, step_count: int | None = None) -> Contribution:
        """Hand everything over, in a power of two of equal hash ranges."""
        self._was_large = 4 * self.nbytes >= self._budget.tally
        entries = self.cut(0)
        if sum(int(count) for entry in entries for count in entry.totals[0, 1:]) > MAX_COUNT:
            raise UsageError(f"the total would pass the limit of {MAX_COUNT:,}; check the counts")
        by_period = defaultdict(list)
        for entry in entries:
            by_period[entry.period].append(entry)
        outside = by_period.pop(NO_PERIOD, [])
        return self._contribution(entries, step_count)._replace(
            periods=((name, self._contribution(some, step_count and 1)) for name, some in by_period.items()),
            withdraws_outside=any(entry.sign < 0 for entry in outside),
        )

    def _contribution(self, entries: list[Entry], step_count: int | None) -> Contribution:
        labels = distinct(np.sort(np.concatenate([[TOTAL], *(entry.labels for entry in entries)])))
        sums = np.zeros((len(labels), MAX_ORDER + 1), np.int64)
        for entry in entries:
            sums[np.searchsorted(labels, entry.labels)] += entry.sign * entry.totals
        totals = dict(zip(labels.tolist(), sums.tolist(), strict=True))
        size = sum(entry.reduced_bytes for entry in entries)
        wanted = max(size // self._budget.step, min(size // _LEAST_STEP, 2 * self._budget.threads - 1))
        slabs, rows = [entry.slab for entry in entries if entry.slab], [entry.rows for entry in entries if entry.rows]
        return Contribution(
            {self._label_ids.names[label]: label for label in totals if label != TOTAL},
            totals,
            _steps(slabs, rows, step_count or min(BUCKETS, 1 << wanted.bit_length())),
            frozenset(label for entry in entries if entry.sign < 0 for label in entry.labels.tolist()),
            sum({entry.provenance & bit for entry in entries for bit in (SPLIT_HERE, GIVEN)}),
            nbytes=size,
        )


def _steps(slabs: list[Slab], rows: list[tuple[Rows, Rows]], count: int) -> Iterator[Step]:
    def load(index: int, low: int, high: int) -> tuple[Rows, Rows]:
        reduced = reduce(slabs, index * BUCKETS // count, (index + 1) * BUCKETS // count)
        return (
            merge([reduced[0], *(totals.between(low, high) for totals, _ in rows)], labelled=False),
            merge([reduced[1], *(labelled.between(low, high) for _, labelled in rows)]),
        )

    for index, (low, high) in enumerate(hash_ranges(count)):
        yield Step(low, high, partial(load, index, low, high))
