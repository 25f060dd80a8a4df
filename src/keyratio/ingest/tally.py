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
from keyratio.errors import OutOfMemory, UsageError
from keyratio.kernel.counting.reducing import reduce
from keyratio.kernel.counting.rows import TOTAL, Integers, Rows, hash_ranges, merge
from keyratio.kernel.counting.slabs import BUCKETS, Slab
from keyratio.kernel.journal.changes import Changes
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
        self._allocated += nbytes
        if self._allocated < MB or self._largest < MB:
            return np.empty(nbytes, np.uint8)
        with self._lock:
            if nbytes > len(self._free):
                self._free = self._piece(nbytes)
            if len(self._free) < 2 * nbytes:
                nbytes = len(self._free)  # a remnant would go unused, so it counts against the budget
            memory, self._free = self._free[:nbytes], self._free[nbytes:]
            return memory

    def release(self) -> None:
        self._allocated = 0
        if self._spare:
            with self._lock:
                self._spare.clear()

    def _piece(self, nbytes: int) -> NDArray[np.uint8]:
        """A mapping is used again once its slabs are gone, which saves the system zeroing a new one."""
        if self._spare and nbytes <= self._largest:
            mapping = self._spare.pop()
        else:
            try:
                mapping = mmap.mmap(-1, max(self._largest, nbytes), mmap.MAP_PRIVATE)
            except OSError:
                raise OutOfMemory from None
            with suppress(AttributeError, OSError):
                mapping.madvise(mmap.MADV_HUGEPAGE)
        piece = np.frombuffer(mapping, np.uint8)
        if len(mapping) == self._largest:
            weakref.finalize(piece, self._spare.append, mapping).atexit = False
        return piece


class Reduced(NamedTuple):
    """Counts that are rows already. Its other members mean what a slab's do."""

    remainders: Rows
    labelled: Rows
    labels: NDArray[np.uint16]
    totals: Integers

    @property
    def nbytes(self) -> int:
        return self.remainders.nbytes + self.labelled.nbytes + self.totals.nbytes + _ROWS_OVERHEAD

    @property
    def journal_bytes(self) -> int:
        return self.nbytes

    @property
    def reduced_bytes(self) -> int:
        return self.remainders.nbytes + 3 * self.labelled.nbytes

    @property
    def is_empty(self) -> bool:
        return len(self.labels) < 2 and not self.totals.any()


class Entry(NamedTuple):
    """Counts in memory. With a `sign` of -1 they are taken back: their rows are negative, and their totals are not."""

    counts: Slab | Reduced
    sign: int = 1
    provenance: int = GIVEN
    period: str = NO_PERIOD

    @classmethod
    def of_slab(cls, slab: Slab, weight: int, provenance: int, period: str) -> Entry:
        if weight == 1:
            return cls(slab, 1, provenance, period)
        if int(slab.totals.max()) * weight > MAX_COUNT:
            raise UsageError(f"the total would pass the limit of {MAX_COUNT:,}; check the weights")
        remainders, labelled = reduce([slab], 0, BUCKETS)
        for rows in (remainders, labelled):
            rows.counts *= weight
        reduced = Reduced(remainders, labelled, slab.labels, slab.totals * abs(weight))
        return cls(reduced, weight // abs(weight), provenance, period)

    @classmethod
    def of_frequencies(cls, table: Frequencies, label_ids: LabelIds, sign: int = 1) -> Entry:
        labels = np.array([TOTAL, *(label_ids[name] for name in table.labels)], np.uint16)
        labelled = merge([table.rows.as_label(label) for label in labels[1:].tolist()])
        remainders = Rows(table.rows.keys, table.rows.counts * (2 - len(labels)) * sign)
        totals = np.array([table.totals] * len(labels), np.int64)
        rows = remainders.take(remainders.counts != 0), labelled if sign > 0 else labelled.negated()
        return cls(Reduced(*rows, labels, totals), sign)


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
            if not entry.counts.is_empty:
                self._entries.append(entry)
                self.nbytes += entry.counts.nbytes
                self._reduced_bytes += entry.counts.reduced_bytes

    @property
    def is_modest(self) -> bool:
        """Whether it only adds, and no more than a few journals would hold."""
        nbytes = 0
        for entry in self._entries:
            nbytes += entry.counts.journal_bytes
            if entry.sign < 0:
                return False
        return nbytes <= 4 * self._budget.journal

    def changes(self) -> tuple[Changes, int, str | None]:
        """All of it, with its provenance; and its period, unless it has several."""
        changes, provenance = Changes(), 0
        period: str | None = self._entries[0].period if self._entries else NO_PERIOD
        for entry in self._entries:
            if isinstance(entry.counts, Slab):
                changes.add_slab(entry.counts)
            else:
                changes.add_ledger_rows(*entry.counts)
            provenance |= entry.provenance
            period = period if entry.period == period else None
        return changes, provenance, period

    def clear(self) -> None:
        self._entries, self.nbytes, self._reduced_bytes = [], 0, 0

    def cut(self, length: int) -> list[Entry]:
        """Take out all but the oldest entries."""
        self._entries, rest = self._entries[:length], self._entries[length:]
        self.nbytes -= sum(entry.counts.nbytes for entry in rest)
        self._reduced_bytes -= sum(entry.counts.reduced_bytes for entry in rest)
        return rest

    def drain(self, step_count: int | None = None) -> Contribution:
        """Hand everything over, in a power of two of equal hash ranges."""
        self._was_large = 4 * self.nbytes >= self._budget.tally
        entries = self.cut(0)
        if sum(int(count) for entry in entries for count in entry.counts.totals[0, 1:]) > MAX_COUNT:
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
        is_met = np.bincount(np.concatenate([[TOTAL], *(entry.counts.labels for entry in entries)])) > 0
        labels, places = np.flatnonzero(is_met), np.cumsum(is_met) - 1
        sums = np.zeros((len(labels), MAX_ORDER + 1), np.int64)
        for entry in entries:
            sums[places[entry.counts.labels]] += entry.sign * entry.counts.totals
        totals = dict(zip(labels.tolist(), sums.tolist(), strict=True))
        size = sum(entry.counts.reduced_bytes for entry in entries)
        wanted = max(size // self._budget.step, min(size // _LEAST_STEP, 2 * self._budget.threads - 1))
        slabs = [entry.counts for entry in entries if isinstance(entry.counts, Slab)]
        rows = [entry.counts[:2] for entry in entries if isinstance(entry.counts, Reduced)]
        return Contribution(
            {self._label_ids.names[label]: label for label in totals if label != TOTAL},
            totals,
            _steps(slabs, rows, step_count or min(BUCKETS, 1 << wanted.bit_length())),
            frozenset(label for entry in entries if entry.sign < 0 for label in entry.counts.labels.tolist()),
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
