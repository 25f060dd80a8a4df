"""Writing the log of bookmarks. No reader sees the blocks beyond those that the manifest names."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from keyratio.storage.manifest import BOOKMARKS, FILES, RUN_PREFIX, Manifest, Run, block_key, note_key, seal
from keyratio.storage.staging import Stage, new_run_id

_RECORDS_IN_A_BLOCK = 64


class BookmarkChanges(NamedTuple):
    records: Iterable[bytes]
    are_all: bool  # they take the place of the log, rather than adding to it


def write_bookmarks(stage: Stage, manifest: Manifest, changes: BookmarkChanges) -> None:
    """The stage must not be flushed again before the commit."""
    runs = [] if changes.are_all else manifest.runs[BOOKMARKS]
    run_id, _, last, nbytes = runs[0] if runs else Run(new_run_id(), 0, -1, 0)
    if not runs:
        stage.begun.add(run_id)
    records = iter(changes.records)
    while some := list(islice(records, _RECORDS_IN_A_BLOCK)):
        block = seal([run_id, last := last + 1, some])
        stage.put([(block_key(RUN_PREFIX, run_id, last), block)])
        stage.flush_if_full()
        nbytes += len(block)
    manifest.runs[BOOKMARKS] = [Run(run_id, 0, last, nbytes)] if nbytes else []
    if changes.are_all and manifest.note_sums[FILES]:
        for key in stage.connection.read(lambda last: [note_key(FILES, name) for name, _ in last.notes(FILES)]):
            stage.remove(key)
        manifest.note_sums[FILES] = 0
