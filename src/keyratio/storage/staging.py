"""Writing runs that no reader can see until a manifest names them."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from keyratio.budget import Budget
from keyratio.kernel.blocks import encoding
from keyratio.kernel.counting.rows import LAST_KEY, Rows
from keyratio.storage.connection import Connection
from keyratio.storage.manifest import BLOCK_BYTES, RUN_PREFIX, Manifest, Run, block_key, note_key, note_sum, seal
from keyratio.storage.snapshot import Snapshot
from keyratio.threads import in_order

Item = TypeVar("Item")
Result = TypeVar("Result")
Blocks = list[tuple[int, bytes]]
Notes = Mapping[str, Mapping[str, Any]]  # by kind and name. None deletes a note


def new_run_id() -> int:
    """None is ever used again, so a stale page cannot pass for a new one."""
    return int.from_bytes(os.urandom(8)) >> 1


def size_of(encoded: Blocks) -> int:
    return sum([len(data) for _, data in encoded])


class Stage:
    """Gathers puts and deletions into transactions of bounded size."""

    def __init__(self, connection: Connection, budget: Budget, block_bytes: Mapping[str, int] = BLOCK_BYTES) -> None:
        self.connection = connection
        self.budget = budget
        self.block_bytes = block_bytes
        self.pending_bytes = 0
        self.begun: set[int] = set()  # the ids of runs
        self._puts: list[tuple[bytes, bytes]] = []
        self._drops: list[tuple[int, int]] = []
        self._removals: list[bytes] = []

    def put(self, records: Sequence[tuple[bytes, bytes]]) -> None:
        self._puts += records
        self.pending_bytes += sum([len(value) for _, value in records])

    def drop(self, run_ids: Iterable[int], up_to: int = LAST_KEY) -> None:
        """Delete stored blocks in the next transaction."""
        self._drops += [(run, up_to) for run in run_ids]

    def remove(self, key: bytes) -> None:
        self._removals.append(key)

    def put_notes(self, manifest: Manifest, notes: Notes) -> None:
        """They show at the next flush, so in a store that has readers, that must publish `manifest`."""

        def stage_notes(last: Snapshot) -> None:
            for kind, changes in notes.items():
                for name, value in changes.items():
                    key, record = note_key(kind, name), b"" if value is None else seal([name, value])
                    manifest.note_sums[kind] ^= note_sum(last.record(key)) ^ note_sum(record)
                    self.put([(key, record)]) if record else self.remove(key)

        if any(notes.values()):
            self.connection.read(stage_notes, manifest)

    def new_run(self, kind: str, parts: Iterable[tuple[int, int, Rows]]) -> list[Run]:
        """Of rows given as (low, high, rows), in order. There is none if they are empty."""
        writer = RunWriter(self, kind)
        for low, high, rows in parts:
            writer.extend(writer.encode(rows, low, high))
            self.flush_if_full()
        return writer.runs()

    def flush(self, publish: Manifest | None = None, then: Callable[[], object] = int) -> None:
        if publish is not None:
            self._puts += publish.records()
        if self._puts or self._drops:
            self.connection.write(self._puts, self._drops, self._removals, then)
        if publish is not None:
            self.connection.remember(self._puts[-1][1], publish.copy())
        self._puts, self._drops, self._removals, self.pending_bytes = [], [], [], 0

    def flush_if_full(self) -> None:
        if self.pending_bytes >= self.budget.transaction:
            self.flush()

    def map(
        self,
        manifest: Manifest,
        work: Callable[[Snapshot, Item], Result],
        items: Iterable[Item],
        nbytes: Callable[[Result], int] | None = None,
    ) -> Generator[Result]:
        """Run `work` in threads, each call reading the flushed runs of `manifest` as it stands now."""
        before = manifest.copy()
        return in_order(
            self.budget, lambda item: self.connection.read(lambda snapshot: work(snapshot, item), before), items, nbytes
        )


class RunWriter:
    """Takes the blocks of consecutive hash ranges, from key 0 on, or from where a run that was `begun` ends."""

    def __init__(self, stage: Stage, kind: str, begun: Run | None = None) -> None:
        self.id, self._low, self._high, self._nbytes = begun or Run(new_run_id(), 0, 0, 0)
        self._stage = stage
        self._block_bytes = stage.block_bytes[kind]
        self._held: Blocks = []

    def encode(self, rows: Rows, low: int, high: int) -> Blocks:
        return encoding.encode(rows, self.id, low, high, self._block_bytes)

    def extend(self, encoded: Blocks) -> None:
        self._held += encoded
        if self._nbytes or len(encoded[0][1]) > encoding.HEADER_BYTES:  # a run with no rows is never stored
            self._stage.put([(block_key(RUN_PREFIX, self.id, high), data) for high, data in self._held])
            self._stage.begun.add(self.id)
            self._nbytes += size_of(self._held)
            self._high, self._held = encoded[-1][0], []

    def runs(self) -> list[Run]:
        """The run so far, if it holds anything."""
        return [Run(self.id, self._low, self._high, self._nbytes)] if self._nbytes else []
