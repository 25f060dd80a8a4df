"""Finding keys' counts: in a cache of the table, and if need be in the ledger."""

from __future__ import annotations

import numpy as np

from keyratio.budget import Budget
from keyratio.kernel.counting.rows import Integers, Keys, distinct
from keyratio.kernel.lookup.indexing import ABSENT, FOUND, PENDING, Index
from keyratio.kernel.lookup.probing import Probes
from keyratio.storage import news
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

    def __init__(
        self, manifest: Manifest, budget: Budget, older: Lookup | None = None, labels: tuple[int, int] | None = None
    ) -> None:
        """It takes over the cache of an `older` state of the same store, if the news reaches back to that.

        Given two `labels`, it knows only the keys that are promoted under the first, and their counts under both.
        """
        self._labels, self._floor = labels, manifest.settings.floor
        self._new_tokens, self._budget, self._commit = manifest.settings.new_tokens, budget, manifest.commit
        nbytes = manifest.nbytes(LABELLED if manifest.is_window else TABLE)
        self._bits: int = min((nbytes // _PAGE_BYTES // (8 if labels else 1)).bit_length(), _MOST_PAGE_BITS)
        if (
            older
            and 0 <= (missed := manifest.commit - older._commit) <= len(manifest.news)
            and older._commit  # format 1 does not number its commits
            and abs(older._bits - self._bits) < 2
        ):
            self._bits = older._bits
            self.index: Index = older.index.hand_over()
            for item in manifest.news[len(manifest.news) - missed :] if self.index.nbytes else ():
                self.index.add(news.rows_of(item))
        else:
            self.index = Index(1 << self._bits, self._new_tokens)
        self._pages_at_once = max(1, (budget.step << self._bits) // (2 * nbytes + 1))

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
                ledger = Index(1, self._new_tokens)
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
        at = 0
        while at < len(pages):
            first = stop = pages[at]
            while at < len(pages) and pages[at] <= stop + 2 and stop - first < self._pages_at_once:
                stop, at = pages[at] + 1, at + 1
            self.index.load(snapshot.table(first << shift, (stop << shift) - 1, self._floor, self._labels), first, stop)
            if self.index.nbytes > self._budget.cache:
                return
