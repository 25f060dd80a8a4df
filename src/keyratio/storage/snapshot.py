"""Reading one state of a store. Everything returned is a verified copy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keyratio.errors import DamagedError
from keyratio.kernel import blocks, sketching
from keyratio.kernel.rows import TOTAL, Integers, Keys, Rows, hash_ranges, merge
from keyratio.storage.manifest import (
    CHECKPOINTS,
    LABELLED,
    RUN_PREFIX,
    SKETCH,
    TABLE,
    TOTALS,
    Manifest,
    Run,
    block_key,
    note_key,
    note_sum,
    unseal,
)


def ranges_for(nbytes: int, step: int) -> list[tuple[int, int]]:
    """Hash ranges that each hold about `step` bytes of rows. Rows take twice the room of their blocks."""
    return hash_ranges(2 * nbytes // step + 1)


class Snapshot:
    """For one thread at a time, and for as long as its transaction lasts."""

    def __init__(self, transaction: Any, manifest: Manifest) -> None:
        self._transaction = transaction
        self._cursor: Any = None
        self.manifest = manifest
        self.version: int = transaction.id()

    def record(self, key: bytes) -> bytes:
        return bytes(self._transaction.get(key, b""))

    def fetch(self, run: int, key: int) -> bytes:
        """The unverified block that should cover a key, as a view that dies with the snapshot."""
        if self._cursor is None:
            self._cursor = self._transaction.cursor()
        self._cursor.set_range(block_key(RUN_PREFIX, run, key))
        block: bytes = self._cursor.value()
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

    def note(self, kind: str, name: str) -> Any:
        record = self.record(note_key(kind, name))
        return unseal(record)[1] if record else None

    def notes(self, kind: str) -> Iterator[tuple[str, Any]]:
        """Every name and value, in no useful order. A lost one is noticed at the end."""
        cursor, checksum = self._transaction.cursor(), 0
        more = cursor.set_range(kind.encode())
        while more and cursor.key()[:1] == kind.encode():
            record = bytes(cursor.value())
            yield unseal(record)
            checksum ^= note_sum(record)
            more = cursor.next()
        if checksum != self.manifest.note_sums[kind]:
            raise DamagedError("a checkpoint or bookmark is missing")

    def checkpoints(self) -> dict[str, Any]:
        return dict(sorted(self.notes(CHECKPOINTS)))

    def read(self, kind: str, low: int, high: int, runs: Sequence[Run] | None = None) -> Rows:
        """The summed rows of a hash range."""
        runs = self.manifest.runs[kind] if runs is None else runs
        return merge([self._read_run(kind, run, low, high) for run in runs], labelled=kind != TOTALS)

    def _read_run(self, kind: str, run: Run, low: int, high: int) -> Rows:
        low, high = max(low, run.low), min(high, run.high)
        if low > high:
            return Rows.allocate(0, labelled=kind != TOTALS)
        return blocks.read_range(self.fetch, run.id, kind != TOTALS, low, high)

    def select(self, kind: str, keys: Keys) -> Rows:
        """The summed rows of sorted, distinct keys."""
        parts = []
        for run in self.manifest.runs[kind] if len(keys) else ():
            low, high = int(keys[0]), int(keys[-1])
            if run.bytes_between(low, high) < 16 * len(keys):  # fewer rows than keys
                parts.append(self._read_run(kind, run, low, high).among(keys))
            else:
                inside = Rows(keys, keys.view(np.int64)).between(run.low, run.high).keys
                parts.append(blocks.read_keys(self.fetch, run.id, kind != TOTALS, inside))
        return merge(parts, labelled=kind != TOTALS)

    def folded(self, keys: Keys) -> Integers:
        """An upper bound on the part of each key's total that went into the sketch."""
        for run in self.manifest.runs[SKETCH]:
            return sketching.estimate(self.fetch, run.id, np.ascontiguousarray(keys))
        return np.zeros(len(keys), np.int64)

    def with_totals(self, labelled: Rows, *fresh_totals: Rows, keys: Keys | None = None) -> Rows:
        """Table rows: labelled rows, with each key's total from the ledger in front; or those of `keys`."""
        keys = labelled.distinct if keys is None else keys
        parts = [self.select(TOTALS, keys), *(totals.among(keys) for totals in fresh_totals)]
        if self.manifest.runs[SKETCH]:
            folded = self.folded(keys)
            parts.append(Rows(keys, folded).take(folded > 0))
        return merge([merge(parts, labelled=False).as_label(TOTAL), labelled])

    def from_ledger(self, low: int, high: int, floor: int) -> Rows:
        """The rows that the table would hold if counts above `floor` were promoted."""
        labelled = self.read(LABELLED, low, high)
        return self.with_totals(labelled.among(labelled.exceeding(floor)))

    def scan(self, floor: int, step: int) -> Iterator[tuple[tuple[int, int], Rows]]:
        """Table rows for at least the keys with a count above `floor`, a hash range at a time."""
        in_table = floor >= self.manifest.settings.floor
        for low, high in ranges_for(self.manifest.nbytes(TABLE if in_table else LABELLED), step):
            yield (low, high), self.read(TABLE, low, high) if in_table else self.from_ledger(low, high, floor)
