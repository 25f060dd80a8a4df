"""Counting each part of a file exactly once, across runs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from keyratio.errors import InputError
from keyratio.reading.records import Chunk
from keyratio.reading.source import Opened, Source, unreadable
from keyratio.reading.stream import Position, is_pipe
from keyratio.settings import Settings
from keyratio.writing.intake import Work

Note = dict[str, Any]


@dataclass
class Visit:
    """One run's reading of one source. `note` is what the store remembers of it."""

    source: Source
    note: Note | None
    format: str = ""
    opened: Opened | None = None
    last: Position | None = None  # set once the source has been read to its end

    def __post_init__(self) -> None:
        try:
            self.pipe = is_pipe(self.source.path)
            status = None if self.pipe else os.stat(self.source.path)
        except OSError as error:
            raise unreadable(error) from None
        self.size = status.st_size if status else 0
        self.stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns] if status else None
        self.note = None if self.pipe else self.note
        self.start = Position(*self.note["position"]) if self.note else None
        if self.note and self.note["options"] != self.source.reading.signature:
            before, now = self.note["options"] or "no options", self.source.reading.signature or "no options"
            raise self._refuse(f"it was counted with {before}, and now with {now}")

    @staticmethod
    def name_of(path: str) -> str:
        return os.path.realpath(path)

    @property
    def unchanged(self) -> bool:
        return self.note is not None and self.note["stamp"] == self.stamp

    def note_at(self, position: Position) -> Note:
        """The stamp lets a later run skip the file unread, so only a finished file gets one."""
        return {
            "position": list(position),
            "options": self.source.reading.signature,
            "format": self.format,
            "stamp": self.stamp if position is self.last else None,
        }

    def _refuse(self, cause: str) -> InputError:
        return InputError(f"{self.source.path}: {cause}; pass --again to add it anew, on top of its earlier counts")

    def has_grown(self, settings: Settings, size: int) -> bool:
        """Whether bytes follow those already counted, which must be as they were."""
        assert self.start is not None
        with self.source.open(settings, size) as opened:
            opened.stream.skip_to(self.start.end)
            if opened.stream.position(settled=False)[2:] != self.start[2:]:
                raise self._refuse("it has been rewritten since it was counted")
            opened.stream.fill(1)
            return bool(opened.stream.buffer)

    def work(self, settings: Settings, size: int, *, skimming: bool = False) -> Iterator[Work | None]:
        """What is still to count. The last item has the final position."""
        source, start = self.source, self.start
        if start and not self.has_grown(settings, size) and start.settled < start.end:
            self.format, self.last = self.note["format"] if self.note else "", start
            yield Work(source, Chunk([], start))
            return
        yield from self.withdrawal(settings, size)
        with source.open(settings, size, skimming=skimming) as self.opened:
            for chunk in self.opened.chunks(start, verify=True):
                self._check_format(self.opened.format)
                yield Work(source, chunk) if chunk else None
                position = chunk.position if chunk else None
        assert position is not None
        self.last = position._replace()
        yield Work(source, Chunk([], self.last))

    def withdrawal(self, settings: Settings, size: int) -> Iterator[Work]:
        """Take back a last record that had no end, since what has been appended may continue it."""
        if self.start and self.start.settled < self.start.end:
            lenient = Source(self.source.path, replace(self.source.reading, skip_bad=True))  # as it must have been
            with lenient.open(settings, size, end=self.start.end) as opened:
                for chunk in filter(None, opened.chunks(self.start)):
                    yield Work(lenient, Chunk(chunk.records, None, chunk.tables), -1)

    def _check_format(self, format: str) -> None:
        if self.note and self.start and self.start.settled and self.note["format"] != format:
            raise self._refuse(f"it was counted as {self.note['format']}, and now reads as {format}")
        self.format = format
