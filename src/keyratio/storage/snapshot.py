"""Reading one state of a store. Everything returned is a verified copy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from keyratio.errors import DamagedError
from keyratio.kernel.blocks import encoding, sketching
from keyratio.kernel.blocks.ranges import WITH_COUNTS, WITH_LABELS, WITH_TEXT, Range, hopeful_rows, select
from keyratio.kernel.counting.rows import LAST_KEY, TOTAL, Integers, Keys, Rows, hash_ranges, merge, totalled
from keyratio.settings import MAX_COUNT, MAX_ORDER
from keyratio.storage.layered import Layered
from keyratio.storage.manifest import (
    BOOKMARKS,
    CHECKPOINTS,
    LABELLED,
    REMAINDERS,
    RUN_PREFIX,
    SKETCH,
    SUMS,
    TABLE,
    Manifest,
    Run,
    block_key,
    note_sum,
    unseal,
)


def ranges_for(nbytes: int, step: int, low: int = 0) -> list[tuple[int, int]]:
    """Hash ranges that each hold about `step` bytes of rows. Rows take twice the room of their blocks."""
    return hash_ranges(2 * nbytes // step + 1, low)


class Snapshot:
    """For one thread at a time, and for as long as its transaction lasts."""

    def __init__(self, transaction: Any, manifest: Manifest) -> None:
        self._transaction = transaction
        self._cursor: Any = None
        self.manifest = manifest
        self.version: int = transaction.id()

    def of(self, manifest: Manifest) -> Snapshot:
        """Other runs of the same moment."""
        return Snapshot(self._transaction, manifest)

    def window(self, names: Sequence[str]) -> Snapshot:
        """Some periods, as if they were all that the store has. Its labels are numbers without names."""
        window = self.of(self.manifest.window(names))
        sums = window.read(SUMS, 0, LAST_KEY, text=False)
        labels, places = np.unique(np.concatenate([sums.labels, [TOTAL]]), return_inverse=True)
        totals = np.zeros((len(labels), MAX_ORDER + 1), np.int64)
        totals[places[:-1], sums.keys] = sums.counts
        window.manifest.totals = Layered(dict(zip(labels.tolist(), totals.tolist(), strict=True)))
        return window

    def during(self, names: Sequence[str]) -> Snapshot:
        """The same, with the names of the labels that occur in them."""
        window = self.window(names)
        present = window.manifest.totals.flat()
        window.manifest.labels = Layered(
            {name: at for name, at in self.manifest.labels.flat().items() if at in present}
        )
        return window

    def record(self, key: bytes) -> bytes:
        return bytes(self._transaction.get(key, b""))

    def fetch(self, run: int, key: int) -> bytes:
        """The unverified block that should cover a key, as a view that dies with the snapshot."""
        cursor = self._cursor = self._cursor or self._transaction.cursor()
        cursor.set_range(block_key(RUN_PREFIX, run, key))
        block: bytes = cursor.value()
        return block

    def stored_run_ids(self) -> Iterator[int]:
        """Every run in the file, abandoned ones included."""
        cursor, following = self._transaction.cursor(), 0
        while cursor.set_range(block_key(RUN_PREFIX, following, 0)):
            run = int.from_bytes(cursor.key()[1:9])
            if run < following:
                raise DamagedError("its blocks are out of order")
            yield run
            following = run + 1

    def notes(self, kind: str) -> Iterator[tuple[str, Any]]:
        """Every name and value, in no useful order. A lost one is noticed at the end."""
        cursor, checksum, unflushed = self._transaction.cursor(), 0, self.manifest.unflushed
        newer = unflushed.journal.checkpoints(unflushed.stop) if unflushed and kind == CHECKPOINTS else {}
        yield from ((name, value) for name, value in newer.items() if value is not None)
        more = cursor.set_range(kind.encode())
        while more and cursor.key()[:1] == kind.encode():
            record = bytes(cursor.value())
            name, value = unseal(record)
            if name not in newer:
                yield name, value
            checksum ^= note_sum(record)
            more = cursor.next()
        if checksum != self.manifest.note_sums[kind]:
            raise DamagedError("a checkpoint or bookmark is missing")

    def bookmark_records(self) -> Iterator[bytes]:
        """Oldest first."""
        for run in self.manifest.runs[BOOKMARKS]:
            for index in range(run.high + 1):
                *place, records = unseal(self.record(block_key(RUN_PREFIX, run.id, index)))
                if place != [run.id, index]:
                    raise DamagedError("a block of bookmarks is out of place")
                yield from records

    def checkpoints(self) -> dict[str, Any]:
        return dict(sorted(self.notes(CHECKPOINTS)))

    def read(self, kind: str, low: int, high: int, runs: Sequence[Run] | None = None, *, text: bool = True) -> Rows:
        """The summed rows of a hash range: in some runs, or else in all of them and in the journal."""
        return self.loader(kind, low, high, runs, text=text)()

    def loader(
        self, kind: str, low: int, high: int, runs: Sequence[Run] | None = None, *, text: bool = True
    ) -> Callable[[], Rows]:
        """Fetch the blocks, and leave the rest of `read` to any thread that ends before the snapshot does."""
        ranges = self._ranges(kind, low, high) if runs is None else self._in_runs(runs, low, high)
        return lambda: merge([part.rows(_detail(kind, text)) for part in ranges], labelled=kind != REMAINDERS)

    def _ranges(self, kind: str, low: int, high: int) -> list[Range]:
        """The journal's rows are made into a block, so that they are read as any run's are."""
        ranges = self._in_runs(self.manifest.runs[kind], low, high)
        if unflushed := self.manifest.unflushed:
            for memtable in unflushed.memtables(kind):
                if len(rows := memtable.between(low, high, unflushed.stop)):
                    ranges.append(_as_range(rows, low, high))
        return ranges

    def _in_runs(self, runs: Sequence[Run], low: int, high: int) -> list[Range]:
        overlaps = ((run.id, max(low, run.low), min(high, run.high)) for run in runs)
        return [Range(self.fetch, run, first, last) for run, first, last in overlaps if first <= last]

    def select(self, kind: str, keys: Keys, runs: Sequence[Run] | None = None, *, text: bool = True) -> Rows:
        """The summed rows of sorted, distinct keys."""
        parts = select(self.fetch, self.manifest.runs[kind] if runs is None else runs, keys, _detail(kind, text))
        if runs is None and (unflushed := self.manifest.unflushed):
            parts += filter(None, (memtable.among(keys, unflushed.stop) for memtable in unflushed.memtables(kind)))
        return merge(parts, labelled=kind != REMAINDERS)

    def keys_under(self, kind: str, low: int, high: int, label: int) -> Rows:
        """Each key's count under one label."""
        ranges = self._ranges(kind, low, high)
        return merge([part.under(WITH_COUNTS, label, -MAX_COUNT) for part in ranges], labelled=False)

    def _above(self, kind: str, low: int, high: int, floor: int, label: int, other: int) -> Rows:
        """The keys whose count under a label is above `floor`. A table's rows under third labels may be left out."""
        if len(ranges := self._ranges(kind, low, high)) == 1:
            return ranges[0].under(WITH_TEXT, label, floor, other if kind == TABLE else -1)
        own = merge([part.under(WITH_COUNTS, label, -MAX_COUNT) for part in ranges], labelled=False)
        keys = own.keys[own.counts > floor]
        return merge([part.among(WITH_TEXT, keys) for part in ranges])

    def remainders(self, low: int, high: int) -> Rows:
        """What each key's total has beyond the sum of its counts under labels."""
        runs: list[Run] | None = None if self.manifest.format == 1 else []
        return self._as_remainders(self.read(REMAINDERS, low, high), self.read(LABELLED, low, high, runs, text=False))

    def ledger(self, low: int, high: int, *, text: bool = True) -> tuple[Rows, Rows]:
        return self.remainders(low, high), self.read(LABELLED, low, high, text=text)

    def table(self, low: int, high: int, floor: int, labels: tuple[int, int] | None = None) -> Rows:
        """Table rows for at least the keys with a count above `floor`.

        Given two `labels`, that count is under the first, and rows under others may be left out.
        """
        if self._is_in_table(floor):
            return self._above(TABLE, low, high, floor, *labels) if labels else self.read(TABLE, low, high)
        return (
            self.with_totals(self._above(LABELLED, low, high, floor, *labels))
            if labels
            else self.from_ledger(low, high, floor)
        )

    def _as_remainders(self, stored: Rows, labelled: Rows) -> Rows:
        """Format 1 stored whole totals."""
        return stored if self.manifest.format > 1 else merge([stored, labelled.per_key().negated()], labelled=False)

    def folded(self, keys: Keys) -> Integers:
        """An upper bound on the part of each key's total that went into the sketch."""
        for run in self.manifest.runs[SKETCH]:
            return sketching.estimate(self.fetch, run.id, np.ascontiguousarray(keys))
        return np.zeros(len(keys), np.int64)

    def with_totals(self, labelled: Rows, *fresh_remainders: Rows, keys: Keys | None = None) -> Rows:
        """Table rows, from all the labelled rows of some keys; or of `keys`, of which some may have none."""
        keys = labelled.distinct if keys is None else keys
        parts = [self._as_remainders(self.select(REMAINDERS, keys), labelled)]
        for rows in fresh_remainders:
            parts.append(rows.among(keys))
        if self.manifest.runs[SKETCH]:
            folded = self.folded(keys)
            parts.append(Rows(keys, folded).take(folded > 0))
        return totalled(merge(parts, labelled=False), labelled)

    def from_ledger(self, low: int, high: int, floor: int) -> Rows:
        """The rows that the table would hold if counts above `floor` were promoted."""
        labelled = merge(hopeful_rows(self._ranges(LABELLED, low, high), low, high, floor))
        return self.with_totals(labelled.promoted(floor))

    def _is_in_table(self, floor: int) -> bool:
        return floor >= self.manifest.settings.floor and not self.manifest.is_window

    def scanned_bytes(self, floor: int) -> int:
        return self.manifest.nbytes(TABLE if self._is_in_table(floor) else LABELLED)

    def rows_of(self, keys: Keys, floor: int) -> Rows:
        """Table rows with no text, for at least those of some keys that have a count above `floor`."""
        if self._is_in_table(floor):
            return self.select(TABLE, keys, text=False)
        return self.with_totals(self.select(LABELLED, keys, text=False), keys=keys)

    def scan(
        self, floor: int, step: int, labels: tuple[int, int] | None = None
    ) -> Iterator[tuple[tuple[int, int], Rows]]:
        """`table`, a hash range at a time."""
        return ((ends, self.table(*ends, floor, labels)) for ends in ranges_for(self.scanned_bytes(floor), step))


def _as_range(rows: Rows, low: int, high: int) -> Range:
    [(_, block)] = encoding.encode(rows, 0, low, high, 1 << 40)
    return Range(lambda run, key: block, 0, low, high)


def _detail(kind: str, text: bool) -> int:
    return WITH_COUNTS if kind == REMAINDERS else WITH_TEXT if text else WITH_LABELS
