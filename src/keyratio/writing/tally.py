"""Occurrences in memory, until they are drained as sorted rows."""

from __future__ import annotations

import mmap
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np
from numpy.typing import NDArray

from keyratio.budget import MB, Budget
from keyratio.kernel.reducing import reduce
from keyratio.kernel.rows import TOTAL, Rows, hash_ranges, merge
from keyratio.kernel.slabs import BUCKETS, Slab, release_freed_memory
from keyratio.labels import LabelIds
from keyratio.reading.records import Table
from keyratio.storage.draft import Contribution, Step
from keyratio.storage.manifest import add_totals

_ROWS_OVERHEAD = 1024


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


class Tally:
    """For one thread at a time."""

    def __init__(self, label_ids: LabelIds, budget: Budget) -> None:
        self._label_ids, self._budget = label_ids, budget
        self._was_full = False
        self._clear()

    def _clear(self) -> None:
        self.nbytes = 0
        self._reduced_bytes = 0
        self._slabs: list[Slab] = []
        self._total_rows: list[Rows] = []
        self._labelled_rows: list[Rows] = []
        self._totals: dict[int, list[int]] = {}
        self._withdrawn: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._totals)

    def _count(self, label: int, by_order: list[int], sign: int) -> None:
        add_totals(self._totals, label, by_order, sign)
        if sign < 0 and label != TOTAL:
            self._withdrawn.add(self._label_ids.names[label])

    def _add_rows(self, totals: Rows, labelled: Rows, sign: int) -> None:
        self._total_rows.append(totals if sign > 0 else totals.negated())
        self._labelled_rows.append(labelled if sign > 0 else labelled.negated())
        self.nbytes += totals.nbytes + labelled.nbytes + _ROWS_OVERHEAD
        self._reduced_bytes += totals.nbytes + 3 * labelled.nbytes

    def add_slab(self, slab: Slab, sign: int = 1) -> None:
        """A sign of -1 takes the occurrences back."""
        for label in np.flatnonzero(slab.totals.any(axis=1)).tolist():
            self._count(label, [0, *slab.totals[label, 1:].tolist()], sign)
        if sign < 0:
            self._add_rows(*reduce([slab], 0, BUCKETS), sign)
        else:
            if self._was_full:
                release_freed_memory()  # what the last drain left behind
                self._was_full = False
            self._slabs.append(slab)
            self.nbytes += slab.nbytes
            self._reduced_bytes += slab.reduced_bytes

    def add_table(self, table: Table, sign: int = 1) -> None:
        labels = [self._label_ids[name] for name in table.labels]
        for label in (TOTAL, *labels):
            self._count(label, table.totals, sign)
        labelled = merge([table.rows.as_label(label) for label in labels])
        self._add_rows(Rows(table.rows.keys, table.rows.counts), labelled, sign)

    def drain(self, step_count: int | None = None) -> Contribution:
        """Hand everything over, in a power of two of equal hash ranges."""
        wanted = self._reduced_bytes // self._budget.step
        step_count = step_count or min(BUCKETS, 1 << wanted.bit_length())
        labels = {self._label_ids.names[label]: label for label in self._totals if label != TOTAL}
        steps = _steps(self._slabs, self._total_rows, self._labelled_rows, step_count)
        contribution = Contribution(labels, self._totals, steps, frozenset(self._withdrawn))
        self._was_full = self.nbytes >= self._budget.tally
        self._clear()
        return contribution


def _steps(slabs: list[Slab], totals: list[Rows], labelled: list[Rows], count: int) -> Iterator[Step]:
    def load(index: int, low: int, high: int) -> tuple[Rows, Rows]:
        reduced = reduce(slabs, index * BUCKETS // count, (index + 1) * BUCKETS // count)
        return (
            merge([reduced[0], *(rows.between(low, high) for rows in totals)], labelled=False),
            merge([reduced[1], *(rows.between(low, high) for rows in labelled)]),
        )

    for index, (low, high) in enumerate(hash_ranges(count)):
        yield Step(low, high, partial(load, index, low, high))
