"""Telling the caller and the log what becomes of each file of a run, as it happens."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

from keyratio.errors import Changed, InputError
from keyratio.ingest.pipeline import Counted, log
from keyratio.ingest.results import Added
from keyratio.reading.source import Source
from keyratio.system.scratch import Spool, sorted_on_disk
from keyratio.tracking.bookmark import Bookmark
from keyratio.tracking.identity import Irreplaceable
from keyratio.tracking.task import Reached
from keyratio.wording import warn

Progress = Callable[[int, int], None]


class Report:
    def __init__(self, room: int) -> None:
        self.added = Added()
        self.added.by_path["files"] = Spool(room=room)
        self.on_shortfall: Callable[[Source], None] = lambda source: None  # a file that could have added more
        self._new_contents = Spool[tuple[int, int]](room=room)

    def read(self, ends: Sequence[Reached]) -> None:
        """Each is as far as its file gets in this run."""
        is_logged, by_path = log.isEnabledFor(logging.INFO), self.added.by_path
        for (source, before, *_), bookmark in ends:
            position = bookmark.position
            if position != before.position or not position.end:
                by_path["files"].append((source.path, bookmark.format))
            else:
                by_path["already_counted"].append(source.path)
            if is_logged:
                log.info("counted %r as %s, up to line %d", source.path, bookmark.format, position.line)
            if bookmark.waiting and bookmark.finished:
                self._waits(source.path, bookmark.waiting)
                if not before.position.end:
                    self.on_shortfall(source)
            if not (before.position.end or source.pipe or bookmark.is_empty):
                self._new_contents.append((position.end, position.digest or 0))

    def skipped(self, source: Source, bookmark: Bookmark) -> None:
        self.added.by_path["already_counted"].append(source.path)
        if bookmark.waiting:
            self._waits(source.path, bookmark.waiting)

    def copied(self, source: Source, original: str) -> None:
        self.added.by_path["copies"].append((source.path, original))
        log.warning("%r is a copy of %r, so only what is new in it counts", source.path, original)

    def failed(self, source: Source, error: InputError) -> None:
        if isinstance(error, Changed):
            self._waits(source.path, "it changed while it was being read")
        else:
            self.unreadable(source.path, str(error))
        if not isinstance(error, Irreplaceable):
            self.on_shortfall(source)

    def unreadable(self, path: str, message: str) -> None:
        self.added.by_path["failed"].append((path, message))
        log.info("failed: %r", message)

    def _waits(self, path: str, cause: str) -> None:
        self.added.by_path["waiting"].append((path, cause))
        log.warning("%r: %s; the rest waits for a later run", path, cause)

    def note(self, message: str) -> None:
        if message not in self.added.notes:
            self.added.notes.append(message)
            warn(message)

    def count_identical(self) -> None:
        distinct = sum(1 for _ in groupby(sorted_on_disk(self._new_contents)))
        self.added.identical = len(self._new_contents) - distinct


@dataclass
class Gauge:
    """Tells `progress` how many bytes are done, and how many there are."""

    progress: Progress | None
    all_bytes: int = 0
    _done_bytes: int = 0
    _source: Source | None = None
    _bytes_read: int = 0

    def see(self, outcome: Counted) -> None:
        if self._source and self._source.real != outcome.source.real:
            self.end_file()
        self._source, self._bytes_read = outcome.source, max(self._bytes_read, outcome.bytes_read)
        self._tell(self._bytes_read)

    def end_file(self, source: Source | None = None) -> None:
        """By default the last that was seen, or the last batch of small ones."""
        source = source or self._source
        self._done_bytes += max(self._bytes_read, source.stat.size if source else 0)
        self._source, self._bytes_read = None, 0
        self._tell(0)

    def _tell(self, more_bytes: int) -> None:
        if self.progress:
            self.progress(self._done_bytes + more_bytes, self.all_bytes)
