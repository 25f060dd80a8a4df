"""Starting a store afresh."""

from __future__ import annotations

from contextlib import closing, suppress
from pathlib import Path

from keyratio.budget import Budget
from keyratio.errors import LockedError, StoreError
from keyratio.settings import Settings
from keyratio.storage.connection import Connection, explained, is_store
from keyratio.storage.copying import compact
from keyratio.storage.draft import Draft
from keyratio.storage.manifest import CHECKPOINTS, FILES, Manifest, note_key
from keyratio.storage.snapshot import Snapshot
from keyratio.storage.upkeep import end_journal


def empty(path: Path, settings: Settings, budget: Budget, wait: float) -> None:
    """Of a store, and nothing else. A live one is emptied by a commit, which its readers see like any other."""
    if not is_store(path):
        raise StoreError(f"{path} is not a keyratio store, so it is left as it is; choose another path")
    with closing(Connection(path)) as connection:
        if connection.manifest().frozen:
            with explained(path):
                return path.unlink()
        connection.become_writer(wait)
        if connection.manifest().journal:  # it may have deleted checkpoints that are still stored
            end_journal(connection, budget)
        draft = Draft(connection, budget)
        commit = draft.manifest.commit + 1
        draft.manifest = Manifest(settings, commit=commit, epoch=commit)
        for key in connection.read(_note_keys):
            draft.stage.remove(key)
        draft.stage.flush(draft.manifest)
    with suppress(LockedError):  # then later commits use the space again
        compact(path, budget)


def _note_keys(snapshot: Snapshot) -> list[bytes]:
    return [note_key(kind, name) for kind in (CHECKPOINTS, FILES) for name, _ in snapshot.notes(kind)]
