"""The next state of a store. It takes any amount of counts, and one transaction publishes it."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from keyratio.budget import Budget
from keyratio.errors import UsageError
from keyratio.kernel.rows import LAST_KEY, TOTAL, Rows
from keyratio.settings import MAX_COUNT
from keyratio.storage.capping import fold
from keyratio.storage.connection import Connection
from keyratio.storage.manifest import (
    FORMAT,
    LABELLED,
    LEDGER,
    TABLE,
    TOTALS,
    Run,
    add_totals,
    note_key,
    note_sum,
    seal,
)
from keyratio.storage.overdrafts import require_no_overdraft
from keyratio.storage.promotion import table_change
from keyratio.storage.snapshot import Snapshot, ranges_for
from keyratio.storage.staging import Blocks, RunWriter, Stage, size_of
from keyratio.storage.tiering import merge_due_runs, merge_spills
from keyratio.threads import in_order

Notes = Mapping[str, Mapping[str, Any]]  # by kind and name. None deletes a note


class Step(NamedTuple):
    """A hash range, and a thread-safe function that gives its remainders and labelled rows."""

    low: int
    high: int
    load: Callable[[], tuple[Rows, Rows]]


class Contribution(NamedTuple):
    """Fresh counts. `steps` cover the key space in order."""

    labels: Mapping[str, int]
    totals: Mapping[int, list[int]]
    steps: Iterable[Step]
    withdrawn: frozenset[int] = frozenset()  # the labels, TOTAL among them, under which counts were taken back
    provenance: int = 0


class Draft:
    """Dropping a draft discards it; the next one reclaims its runs. All upkeep comes before `publish`,
    so an error always means that nothing was committed.
    """

    def __init__(self, connection: Connection, budget: Budget) -> None:
        connection.require_writer()
        self.manifest = connection.manifest().copy()
        self.stage = Stage(connection, budget)
        self._published: set[int] | None = None
        self._is_table_behind = False
        self._withdrawn: set[int] = set()

    def _tidy(self) -> None:
        """Reclaim abandoned runs, merge those that are due, and make the rest readable."""
        self.stage.flush()
        unnamed = self.stage.connection.read(lambda last: set(last.stored_run_ids()) - last.manifest.run_ids())
        unnamed -= self.manifest.run_ids()
        self.stage.drop(Run(run, 0, LAST_KEY, sys.maxsize) for run in unnamed)  # of unknown size
        if self._published is None:
            self._migrate()
            merge_due_runs(self.stage, self.manifest)
            self._published = self.manifest.run_ids()
        else:
            merge_spills(self.stage, self.manifest, self._published)

    def _migrate(self) -> None:
        """Format 1 has whole totals where format 2 has remainders. One transaction swaps the runs."""
        if self.manifest.format < FORMAT:
            ranges = ranges_for(self.manifest.nbytes(TOTALS, LABELLED), self.stage.budget.step)
            self.write_run(
                TOTALS, self.stage.map(self.manifest, lambda old, ends: (*ends, old.remainders(*ends)), ranges)
            )
            self.manifest.format = FORMAT
            self.commit()

    def absorb(self, fresh: Contribution, *, is_last: bool = True, keep_ledger: bool = True) -> int:
        """Add counts to the ledger, and return the number of labelled rows among them.

        Promotion reads much of the ledger. So once labelled counts have spilled, the table is left behind, and is
        rebuilt in one pass before the commit. Without `keep_ledger`, no commit may follow this one.
        """
        self._tidy()
        self._add_totals(fresh)
        labelled = sum(sum(counts[1:]) for label, counts in fresh.totals.items() if label != TOTAL)
        is_costly = (
            4 * labelled > sum(fresh.totals.get(TOTAL, [])[1:]) or self.manifest.nbytes(TABLE) > self.stage.budget.tally
        )
        self._is_table_behind |= is_costly and not is_last and self.manifest.settings.max_ledger is None
        kinds = [TOTALS, LABELLED] if self._is_table_behind else [TOTALS, LABELLED, TABLE] if keep_ledger else [TABLE]
        sizes = self._write(fresh.steps, kinds)
        if not (self._withdrawn and self.manifest.exact):  # what was taken back has to be verified first
            self._fold_if_due()
        return sum(sizes)

    def _write(self, steps: Iterable[Step], kinds: list[str]) -> list[int]:
        """A new run of each of the kinds."""
        writers = {kind: RunWriter(self.stage, kind) for kind in kinds}
        before, sizes = self.manifest.copy(), []

        def encode(step: Step) -> tuple[dict[str, Blocks], int]:
            fresh = step.load()
            sizes.append(len(fresh[1]))
            rows, gained = {TOTALS: fresh[0], LABELLED: fresh[1]}, 0
            if TABLE in writers:
                rows[TABLE], gained = self.stage.connection.read(
                    lambda old: table_change(old, *fresh, step.low, step.high), before
                )
            return {kind: run.encode(rows[kind], step.low, step.high) for kind, run in writers.items()}, gained

        for encoded, gained in in_order(
            self.stage.budget, encode, steps, lambda step: sum(map(size_of, step[0].values()))
        ):
            for kind, blocks in encoded.items():
                writers[kind].extend(blocks)
            self.manifest.promoted += gained
            self.stage.flush_if_full()
        for kind, writer in writers.items():
            self.manifest.runs[kind] += writer.runs()
        return sizes

    def _rebuild_table(self) -> None:
        floor = self.manifest.settings.floor
        self.stage.flush()
        copied = self.manifest.nbytes(LABELLED) // (2 if floor else 1)  # most rows are passed over
        ranges = ranges_for(copied, self.stage.budget.step)
        self.write_run(
            TABLE, self.stage.map(self.manifest, lambda old, ends: (*ends, old.from_ledger(*ends, floor)), ranges)
        )

    def _fold_if_due(self) -> None:
        cap = self.manifest.settings.max_ledger
        if cap is not None and self.manifest.nbytes(*LEDGER) > cap:
            self.stage.flush()
            fold(self.stage, self.manifest, cap)

    def _add_totals(self, fresh: Contribution) -> None:
        manifest = self.manifest
        manifest.origins = manifest.origins or [os.urandom(16)]
        manifest.labels |= fresh.labels
        manifest.provenance |= fresh.provenance
        for label, counts in fresh.totals.items():
            add_totals(manifest.totals, label, counts)
        if manifest.occurrences > MAX_COUNT:
            raise UsageError(f"the total would pass the limit of {MAX_COUNT:,}; check the counts")
        self._withdrawn |= fresh.withdrawn

    def _settle_withdrawals(self) -> None:
        manifest = self.manifest
        if manifest.exact:
            self.stage.flush()
            require_no_overdraft(self.stage, manifest, self._published or set())
        for name, label in list(manifest.labels.items()):
            if label in self._withdrawn and not any(manifest.totals[label]):
                del manifest.totals[manifest.labels.pop(name)]
        if manifest.exact and manifest.nbytes(*LEDGER) > (manifest.settings.max_ledger or math.inf):
            for kind in (TOTALS, LABELLED):  # rows that cancel must not be what pushes the ledger over its cap
                self.rewrite(kind)
            self._fold_if_due()

    def rewrite(self, kind: str) -> None:
        """Replace every run of a kind with their sum."""
        ranges = ranges_for(self.manifest.nbytes(kind), self.stage.budget.step)
        self.write_run(kind, self.stage.map(self.manifest, lambda old, ends: (*ends, old.read(kind, *ends)), ranges))

    def write_run(self, kind: str, parts: Iterable[tuple[int, int, Rows]]) -> None:
        """Replace every run of a kind with rows given as (low, high, rows), in order."""
        writer, keys = RunWriter(self.stage, kind), 0
        for low, high, rows in parts:
            writer.extend(writer.encode(rows, low, high))
            keys += len(rows.firsts) if kind == TABLE else 0
            self.stage.flush_if_full()
        self.manifest.runs[kind] = writer.runs()
        if kind == TABLE:
            self.manifest.promoted = keys

    def set_theta(self, theta: float) -> None:
        self._tidy()
        old, new = self.manifest.settings, replace(self.manifest.settings, theta=theta)
        if not self.manifest.exact and theta < old.theta:
            raise UsageError(
                f"theta cannot go below {old.theta:g}: the capped ledger has dropped candidates that a lower "
                "one would promote; count again with that theta"
            )
        self.manifest.settings = new
        if self.manifest.exact and new.floor != old.floor:
            self._rebuild_table()

    def publish(self, notes: Notes | None = None) -> None:
        self.prepare(notes or {})
        self.commit()

    def prepare(self, notes: Notes) -> None:
        """Do all that comes before the last transaction."""
        if self.manifest.format < FORMAT:
            self._tidy()
        if self._is_table_behind:
            self._rebuild_table()
        if self._withdrawn:
            self._settle_withdrawals()

        def stage_notes(last: Snapshot) -> None:
            for kind, changes in notes.items():
                for name, value in changes.items():
                    key, record = note_key(kind, name), b"" if value is None else seal([name, value])
                    self.manifest.note_sums[kind] ^= note_sum(last.record(key)) ^ note_sum(record)
                    self.stage.put([(key, record)]) if record else self.stage.remove(key)

        if any(notes.values()):
            self.stage.connection.read(stage_notes, self.manifest)

    def commit(self, then: Callable[[], object] = int) -> None:
        self.stage.flush(self.manifest, then)
