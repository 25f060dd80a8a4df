"""Freezing, backing up and compacting: each writes one snapshot anew, with one run of each kind."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

from keyratio.budget import Budget
from keyratio.errors import LockedError
from keyratio.kernel.blocks.sketching import fold_block
from keyratio.kernel.counting.rows import Rows
from keyratio.replacing import put_in_place
from keyratio.storage.bookmark_blocks import BookmarkChanges
from keyratio.storage.capping import sketch_ranges
from keyratio.storage.connection import Connection, explained
from keyratio.storage.creation import exclusive, new_store, scratch_store
from keyratio.storage.draft import Draft
from keyratio.storage.environment import DATA_FILE
from keyratio.storage.journal import FILE_PREFIX
from keyratio.storage.manifest import CHECKPOINTS, FILES, LABELLED, PERIOD_KINDS, REMAINDERS, SKETCH, TABLE, Run
from keyratio.storage.snapshot import Snapshot, ranges_for
from keyratio.storage.staging import RunWriter
from keyratio.threads import in_order

_NOTES_AT_ONCE = 256


def freeze(
    source: Connection,
    out: Path,
    budget: Budget,
    theta: float | None = None,
    narrow: Callable[[Snapshot], Snapshot] | None = None,
) -> None:
    """Write the table alone. An exact live store can be frozen at any theta, others at a higher one."""
    with new_store(out, source.manifest().settings, frozen=True, of=[source]) as target, source.snapshot() as whole:
        snapshot = narrow(whole) if narrow else whole
        settings = snapshot.manifest.settings.given(theta=theta)
        draft = Draft(target, budget)
        draft.manifest = replace(snapshot.manifest.without_runs(), settings=settings, frozen=True)
        parts = snapshot.scan(settings.floor, budget.step)
        draft.write_run(TABLE, ((*bounds, rows.promoted(settings.floor)) for bounds, rows in parts))
        draft.publish(is_copy=True)


def backup(source: Connection, out: Path, budget: Budget) -> None:
    if source.manifest().frozen:
        return freeze(source, out, budget)
    with new_store(out, source.manifest().settings, frozen=False, of=[source]) as target, source.snapshot() as snapshot:
        _copy(snapshot, Draft(target, budget))


def compact(path: Path, budget: Budget) -> None:
    with explained(path):
        Connection(path).close()
        with exclusive(path):  # fail now rather than after the copy
            pass
        source = Connection(path)
        try:
            source.become_writer(0)
            settings = source.manifest().settings
            with scratch_store(path / DATA_FILE, settings) as target:
                with source.snapshot() as snapshot:
                    _copy(snapshot, Draft(target, budget))
                target.close()
                copied = _fingerprint(path)
                source.close()
                with exclusive(path):
                    if _fingerprint(path) != copied:
                        raise LockedError("a writer changed it during compaction; try again")
                    put_in_place(target.path / DATA_FILE, path / DATA_FILE)
                    for journal in path.glob(f"{FILE_PREFIX}*"):
                        journal.unlink()
        finally:
            source.close()


def _fingerprint(path: Path) -> bytes:
    """LMDB's two header pages, which change with every commit."""
    with (path / DATA_FILE).open("rb") as data:
        return data.read(1 << 17)


def _as_one_run(snapshot: Snapshot, kind: str, draft: Draft) -> list[Run]:
    ranges = ranges_for(snapshot.manifest.nbytes(kind), draft.stage.budget.step)
    steps = ((*bounds, snapshot.loader(kind, *bounds)) for bounds in ranges)
    with closing(in_order(draft.stage.budget, lambda step: (step[0], step[1], step[2]()), steps)) as parts:
        return draft.stage.new_run(kind, parts)


def _copy(snapshot: Snapshot, draft: Draft) -> None:
    draft.manifest = snapshot.manifest.without_runs()
    ranges = ranges_for(snapshot.manifest.nbytes(REMAINDERS, LABELLED), draft.stage.budget.step)
    draft.write_run(REMAINDERS, ((*bounds, snapshot.remainders(*bounds)) for bounds in ranges))
    for kind in (LABELLED, TABLE):
        draft.manifest.runs[kind] = _as_one_run(snapshot, kind, draft)
    for name in snapshot.manifest.periods:
        period, book = snapshot.of(snapshot.manifest.window([name])), draft.manifest.window([])
        for kind in PERIOD_KINDS:
            book.runs[kind] = _as_one_run(period, kind, draft)
        draft.put_period(name, book)
        if name in draft.manifest.periods:
            draft.manifest.set_from_files(name, snapshot.manifest.is_from_files(name))
    for old in snapshot.manifest.runs[SKETCH]:
        writer = RunWriter(draft.stage, SKETCH)
        for low, high in sketch_ranges(snapshot.manifest):
            nothing = Rows.allocate(0, labelled=False)
            writer.extend([(high, fold_block(snapshot.fetch(old.id, low), old.id, writer.id, low, high, nothing))])
            draft.stage.flush_if_full()
        draft.manifest.runs[SKETCH] = writer.runs()
    for kind in (CHECKPOINTS, FILES):
        notes = snapshot.notes(kind)
        while some := dict(islice(notes, _NOTES_AT_ONCE)):
            draft.stage.put_notes(draft.manifest, {kind: some})
            draft.stage.flush_if_full()
    draft.publish(bookmarks=BookmarkChanges(snapshot.bookmark_records(), are_all=False), is_copy=True)
