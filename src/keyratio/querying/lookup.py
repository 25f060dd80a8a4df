"""Finding keys' counts: in a cache of the table, and if need be in the ledger."""

from __future__ import annotations

import numpy as np

from keyratio.budget import Budget
from keyratio.kernel.counting.rows import Integers, Keys, distinct
from keyratio.kernel.journal.memtable import Memtable
from keyratio.kernel.lookup.indexing import ABSENT, FOUND, PENDING, Index
from keyratio.kernel.lookup.probing import Probes
from keyratio.periods import NO_PERIOD
from keyratio.storage.manifest import LABELLED, TABLE, Manifest
from keyratio.storage.snapshot import Snapshot

_PAGE_BYTES = 8 << 10  # of the table's blocks
_MOST_PAGE_BITS = 22
_LEDGER_KEYS = 1 << 15  # asked of the ledger at once


class Answers:
    """For each probe: its count under two labels, and whether the table holds it."""

    def __init__(self, count: int) -> None:
        self.states = np.full(count, PENDING, np.uint8)
        self.own, self.other = np.zeros(count, np.int64), np.zeros(count, np.int64)
        self.promoted = np.zeros(count, np.bool_)


class Lookup:
    """For one committed state of a store. The cache sums the table's runs, so their number costs nothing."""

    def __init__(self, manifest: Manifest, budget: Budget, older: Lookup | None = None) -> None:
        """It takes over the cache of an `older` state of the same store, if journals hold what has changed since."""
        self._manifest, self._budget = manifest, budget
        if older and (changes := _table_changes(older._manifest, manifest)) is not None:
            self._bits: int = older._bits
            if manifest.runs is older._manifest.runs or self._fitting_bits() < self._bits + 2:
                self.index: Index = older.index.hand_over()
                for memtable, first, stop in changes if self.index.nbytes else ():
                    self.index.add(memtable.since(first, stop))
                return
        self._bits = self._fitting_bits()
        self.index = Index(1 << self._bits, manifest.settings.new_tokens)

    @property
    def _stored_bytes(self) -> int:
        return self._manifest.nbytes(LABELLED if self._manifest.is_window else TABLE)

    def _fitting_bits(self) -> int:
        return min((self._stored_bytes // _PAGE_BYTES).bit_length(), _MOST_PAGE_BITS)

    def find(self, snapshot: Snapshot, probes: Probes, own: int | Integers, other: int, *, use_ledger: bool) -> Answers:
        answers, keys = Answers(probes.count), probes.column("key")
        self.index.answer(probes, own, other, answers)
        while len(pending := keys[answers.states == PENDING]):
            self._load(snapshot, pending)
            self.index.answer(probes, own, other, answers)
        answers.promoted = answers.states == FOUND
        if use_ledger and len(absent := distinct(np.sort(keys[answers.states == ABSENT]))):
            for start in range(0, len(absent), _LEDGER_KEYS):
                some = absent[start : start + _LEDGER_KEYS]
                ledger = Index(1, self._manifest.settings.new_tokens)
                ledger.load(snapshot.with_totals(snapshot.select(LABELLED, some), keys=some), 0, 1)
                answers.states[(answers.states == ABSENT) & (keys >= some[0]) & (keys <= some[-1])] = PENDING
                ledger.answer(probes, own, other, answers)
        return answers

    def _load(self, snapshot: Snapshot, keys: Keys) -> None:
        """Load pages that the keys need, in order, until the cache is full."""
        if self.index.nbytes > self._budget.cache:
            self.index.clear()
        shift = 64 - self._bits
        pages = distinct(np.sort(keys >> np.uint64(shift))).tolist()
        floor, at = self._manifest.settings.floor, 0
        pages_at_once = max(1, (self._budget.step << self._bits) // (2 * self._stored_bytes + 1))
        while at < len(pages):
            first = stop = pages[at]
            while at < len(pages) and pages[at] <= stop + 2 and stop - first < pages_at_once:
                stop, at = pages[at] + 1, at + 1
            self.index.load(snapshot.table(first << shift, (stop << shift) - 1, floor), first, stop)
            if self.index.nbytes > self._budget.cache:
                return


def _table_changes(older: Manifest, newer: Manifest) -> list[tuple[Memtable, int, int]] | None:
    """The records that lead from one state to the other, if the journals of the two have them all."""
    if not older.epoch or older.epoch != newer.epoch:  # format 1 does not number its commits
        return None
    changes, reached = [], older.commit
    for journal in (state.unflushed.journal for state in (older, newer) if state.unflushed):
        start = journal.name.commit
        if start + len(journal) < newer.commit:
            journal.read_on()  # it stays open after it is flushed and deleted
        if start <= reached < (last := min(start + len(journal), newer.commit)):
            changes.append((journal.memtables.books[NO_PERIOD].table, reached - start, last - start))
            reached = last
    return changes if reached == newer.commit else None
