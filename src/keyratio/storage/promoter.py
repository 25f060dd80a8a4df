"""Keeping a writer's promotion filter: sizing it, and filling it from the store a little at each commit."""

from __future__ import annotations

from contextlib import closing

import numpy as np

from keyratio.budget import MB, Budget
from keyratio.kernel.counting.rows import LAST_KEY, TOTAL, Keys, Rows
from keyratio.kernel.journal.changes import Changes
from keyratio.kernel.journal.promotion_filter import PromotionFilter
from keyratio.storage.connection import Connection
from keyratio.storage.manifest import LABELLED, TABLE, Manifest
from keyratio.storage.promotion import Sifted
from keyratio.storage.snapshot import Snapshot
from keyratio.storage.staging import Stage

_SCANNED_FOR_EACH_LOOKUP = 16 << 10  # bytes, which take about as long
_SCANNED_FOR_EACH_BYTE = 32  # of a commit, at most


class Promoter:
    """It holds only while every commit goes through it and succeeds, and is told of the keys that they promote."""

    def __init__(self, connection: Connection, budget: Budget) -> None:
        self._connection, self._budget = connection, budget
        self._start_afresh(connection.manifest())

    def _start_afresh(self, manifest: Manifest) -> None:
        """It knows nothing at first, so a writer that soon ends pays for no scan."""
        least, most = 4 * self._budget.journal, self._budget.cache
        self._bound_bytes = min(max(least, manifest.nbytes(LABELLED)), most)
        key_bytes = min(max(least, 32 * manifest.promoted), most)
        self._filter = PromotionFilter(manifest.settings.floor, key_bytes, self._bound_bytes)
        self._uncovered = self._credit = 0  # the first key that it does not cover; bytes that it may scan

    def see_growth(self, manifest: Manifest) -> None:
        if self._bound_bytes < self._budget.cache and manifest.nbytes(LABELLED) > 8 * self._bound_bytes:
            self._start_afresh(manifest)

    def add_promoted(self, keys: Keys) -> None:
        self._filter.add_promoted(keys)

    def hopeful(self, changes: Changes, manifest: Manifest) -> Keys | None:
        """Send the changes of promoted keys to the table too. Return the other keys that may have crossed theta."""
        if 8 * self._filter.key_count > 5 * self._filter.key_slots:
            self._start_afresh(manifest)
        if self._uncovered <= LAST_KEY:
            self._cover_more(manifest, max(self._budget.upkeep, _SCANNED_FOR_EACH_BYTE * changes.nbytes))
            if (strangers := self._filter.strangers(changes)) is not None:
                rows = self._connection.read(lambda last: last.select(TABLE, strangers, text=False), manifest)
                self._filter.add_promoted(rows.distinct)
                self._credit += _SCANNED_FOR_EACH_LOOKUP * len(strangers)
        return self._filter.sift(changes)

    def sifted(self, changes: Changes) -> Sifted | None:
        """For a draft. None if there are so many that their keys might not fit."""
        self.see_growth(manifest := self._connection.manifest())
        if 4 * changes.count > self._filter.key_slots:
            return None
        found = self.hopeful(changes, manifest), changes.table_keys()
        hopeful, known = (np.empty(0, np.uint64) if keys is None else keys for keys in found)
        return Sifted(known, hopeful, self.add_promoted)

    def _cover_more(self, manifest: Manifest, most_bytes: int) -> None:
        """Spend on scanning what has been spent on look-ups, for as long as the table's keys have room."""
        if 2 * self._filter.key_count > self._filter.key_slots:
            return
        stored = manifest.nbytes(LABELLED, TABLE) + 1
        step = min(stored, self._budget.step // 4, MB // 2)
        width = LAST_KEY * step // stored + 1
        lows = range(self._uncovered, LAST_KEY + 1, width)[: min(self._credit, most_bytes) // step]
        ranges = [(low, min(low + width - 1, LAST_KEY)) for low in lows]
        with closing(Stage(self._connection, self._budget).map(manifest, _scanned, ranges)) as scanned:
            for (_, high), (promoted, others) in zip(ranges, scanned, strict=True):
                self._filter.add_promoted(promoted)
                self._filter.cover(others, high)
                self._uncovered, self._credit = high + 1, self._credit - step
                if 2 * self._filter.key_count > self._filter.key_slots:
                    return


def _scanned(snapshot: Snapshot, bounds: tuple[int, int]) -> tuple[Keys, Rows]:
    promoted = snapshot.keys_under(TABLE, *bounds, TOTAL).keys
    return promoted, snapshot.read(LABELLED, *bounds, text=False).without(promoted)
