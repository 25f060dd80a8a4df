"""Work on what is committed that changes no count. Each step is published by itself, so it can stop anywhere."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from keyratio.budget import Budget
from keyratio.periods import NO_PERIOD
from keyratio.storage.connection import Connection
from keyratio.storage.journal import Journal, JournalName, Unflushed
from keyratio.storage.manifest import (
    CHECKPOINTS,
    LABELLED,
    PERIOD_KINDS,
    REMAINDERS,
    SMALL_BLOCK_BYTES,
    TABLE,
    Manifest,
)
from keyratio.storage.snapshot import ranges_for
from keyratio.storage.staging import Stage, new_run_id
from keyratio.storage.tiering import merge_due_runs


def abandoned_runs(connection: Connection) -> set[int]:
    """Those that no manifest names, which takes a search. Abandoned journals are deleted on the way."""
    stored, last = connection.read(lambda last: (set(last.stored_run_ids()), last.manifest))
    connection.remove_journals(last.journal)
    return stored - last.run_ids()


def flush_journal(stage: Stage, manifest: Manifest, successor: JournalName | None = None) -> None:
    """Write its rows as runs, and publish them in its place."""
    unflushed, manifest.unflushed, manifest.journal = manifest.unflushed, None, successor
    if unflushed:
        journal, stop, _ = unflushed
        for period in journal.memtables.books:
            book = manifest.window([period]) if period else manifest
            for kind in PERIOD_KINDS if period else (REMAINDERS, LABELLED, TABLE):
                for memtable in Unflushed(journal, stop, [period]).memtables(kind):
                    ranges = ranges_for(memtable.nbytes, stage.budget.step)
                    book.runs[kind] += stage.new_run(kind, ((*ends, memtable.between(*ends, stop)) for ends in ranges))
            if period:
                manifest.set_period(period, book)
        stage.put_notes(manifest, {CHECKPOINTS: journal.checkpoints(stop)})
    stage.flush(manifest)
    stage.connection.remove_journals(successor)


def merge_runs(stage: Stage, manifest: Manifest, allowance: float, period: str = NO_PERIOD) -> float:
    """Return what is left of the allowance."""
    book = manifest.window([period]) if period else manifest

    def publish() -> None:
        if period:
            manifest.set_period(period, book)
        stage.flush(manifest)

    return merge_due_runs(stage, book, publish, allowance)


@contextmanager
def _between_small_commits(connection: Connection, budget: Budget) -> Iterator[tuple[Stage, Manifest]]:
    connection.require_writer()
    stage, garbage, connection.garbage = Stage(connection, budget, SMALL_BLOCK_BYTES), connection.garbage, None
    stage.drop(abandoned_runs(connection) if garbage is None else garbage)
    yield stage, connection.manifest().copy()
    stage.flush()
    connection.garbage = set()


def start_journal(connection: Connection, budget: Budget) -> Journal:
    """In place of the last."""
    with _between_small_commits(connection, budget) as (stage, manifest):
        manifest.origins = manifest.origins or [os.urandom(16)]
        nbytes = min(budget.journal, manifest.settings.max_ledger or budget.journal)
        journal = connection.new_journal(JournalName(new_run_id(), manifest.commit, nbytes))
        flush_journal(stage, manifest, journal.name)
    return journal


def end_journal(connection: Connection, budget: Budget) -> None:
    with _between_small_commits(connection, budget) as (stage, manifest):
        flush_journal(stage, manifest)


def merge_some(connection: Connection, budget: Budget, periods: Iterable[str], allowance: float) -> set[str]:
    """Of some periods, and of all time as NO_PERIOD. Return those that may have more to merge."""
    left = set()
    with _between_small_commits(connection, budget) as (stage, manifest):
        for period in sorted(periods, reverse=True):
            if allowance > 0:
                allowance = merge_runs(stage, manifest, allowance, period)
            if allowance <= 0:
                left.add(period)
    return left
