"""What a store remembers of each file that it has counted."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from functools import cached_property
from typing import Any, NamedTuple

from keyratio.errors import InputError
from keyratio.kernel.text.marking import line_marks, prefix_marks
from keyratio.reading.formats import Dialect
from keyratio.reading.options import Reading
from keyratio.reading.source import NO_STAMP, Source, Stamp
from keyratio.reading.stream import HEAD_BYTES, Position, Stream
from keyratio.storage.connection import Connection
from keyratio.storage.manifest import FILES
from keyratio.storage.snapshot import Snapshot
from keyratio.writing.stretches import Stretch

SURE_BYTES = 1024  # from here up, equal bytes are no coincidence
MARK_BYTES = 4
_SAMPLED_BYTES, _SAMPLED_LINES, _LAST_LINES = 8 << 10, 8, 4

# The counts of a file and its copies belong to the one that went furthest.
OWNER, FORMER_OWNER, COPY = range(3)


class Head(NamedTuple):
    """Enough of a file's start to look it up by, with none of its text."""

    hole: int = 0
    marks: bytes = b""  # digests of its first 8, 16, 32, ... bytes
    sample: bytes = b""  # digests of a few of its early lines
    ending: bytes = b""  # and of its last

    @classmethod
    def of(cls, stream: Stream, end: int) -> Head:
        head, tail, stop = stream.head, stream.tail, min(end, _SAMPLED_BYTES)
        sample = line_marks(head, 0, head.rfind(b"\n", 0, stop) if end > stop else stop, _SAMPLED_LINES + 1)
        sample = sample[: -MARK_BYTES if len(sample) > 2 * MARK_BYTES else None]  # many files share a first line
        ending = line_marks(tail, tail.find(b"\n") + 1, len(tail), _LAST_LINES)
        return cls(stream.hole, prefix_marks(head, end), sample, ending)

    def each_mark(self) -> list[bytes]:
        return _split(self.marks)


def _split(marks: bytes) -> list[bytes]:
    return [marks[at : at + MARK_BYTES] for at in range(0, len(marks), MARK_BYTES)]


class Bookmark(NamedTuple):
    """All of a file up to `position` is counted. docs/format.md describes each field."""

    name: str
    family: str  # shared with its copies
    path: str
    stamp: Stamp
    options: Mapping[str, Any]
    dialect: Dialect | None = None
    position: Position = Position()
    head: Head = Head()
    role: int = OWNER
    start: Position = Position()  # where an owner's own counts begin
    finished: bool = False
    waiting: str = ""
    displaced: bool = False  # its path holds another file now
    again: str = ""  # the run of --again that began it
    owed: bool = False  # that run has yet to finish it
    earlier: tuple[Bookmark, ...] = ()  # the file's countings before --again
    since: int = 0  # of a log that has been rotated: when it was last written before that
    stretches: tuple[Stretch, ...] = ()  # none, until periods or a drop tell its parts apart
    inherited: bool = False  # 0.1.0 counted some of it, and read some records otherwise

    @classmethod
    def new(cls, source: Source, **fields: Any) -> Bookmark:
        name = f"{time.time_ns() >> 10:014x}{os.urandom(4).hex()}"
        return cls(name, fields.pop("family", name), source.real, source.stamp, source.reading.saved, **fields)

    @classmethod
    def decode(cls, name: str, value: Any) -> Bookmark:
        if isinstance(value, dict):
            return _from_format_1(name, value)
        value[3], value[6], value[7], value[9] = (
            Stamp(value[3]),
            Position(*value[6]),
            Head(*value[7]),
            Position(*value[9]),
        )
        value[15] = tuple([cls.decode(name, earlier) for earlier in value[15]])
        value[17] = tuple(map(Stretch.decode, value[17]))
        return cls(*value)

    @property
    def basename(self) -> str:
        return os.path.basename(self.path)

    @property
    def format(self) -> str:
        return str(self.dialect["format"]) if self.dialect else ""

    @property
    def has_counts(self) -> bool:
        return self.role == OWNER and self.position.end > 0

    @property
    def reach(self) -> tuple[int, int]:
        """Orders the bookmarks of one content. A Parquet file's progress is in its rows alone."""
        return self.position.end, self.position.line

    def at(self, source: Source) -> Bookmark:
        """The same content, found in this file."""
        finished = self.finished and self.stamp == source.stamp
        return self._replace(path=source.real, stamp=source.stamp, finished=finished, displaced=False)

    def in_place_of(self, owner: Bookmark, **fields: Any) -> Bookmark:
        """A copy that takes over its original's counts."""
        kept = {name: getattr(owner, name) for name in ("start", "earlier", "stretches", "inherited")}
        return self._replace(role=OWNER, **kept | fields)

    def read_from(self, source: Source) -> Source:
        """A file, to be read as this content was."""
        return source._replace(reading=Reading.restored(self.options))


def _from_format_1(path: str, note: dict[str, Any]) -> Bookmark:
    """It knew a file by its path, and kept its options as Python would print them."""
    import ast

    call: Any = ast.parse(f"f({note['options']})", mode="eval").body
    options = Reading(**{option.arg: ast.literal_eval(option.value) for option in call.keywords}).saved
    stamp = Stamp.of(0, 0, *note["stamp"]) if note["stamp"] else NO_STAMP
    dialect = {"format": note["format"]} if note["format"] else None
    position = Position(*note["position"])
    return Bookmark(path, path, path, stamp, options, dialect, position, finished=bool(note["stamp"]), inherited=True)


def bookmarks_in(snapshot: Snapshot) -> Iterator[Bookmark]:
    return (Bookmark.decode(name, value) for name, value in snapshot.notes(FILES))


class CountedFile(NamedTuple):
    """A file as a store last saw it. `bytes` and `lines` are of its text; `times` it was counted is 0 for a copy."""

    path: str
    state: str  # counted, unfinished, waiting, copy or replaced
    bytes: int
    lines: int
    times: int
    format: str
    options: Mapping[str, Any]


def counted_files(snapshot: Snapshot) -> list[CountedFile]:
    def describe(bookmark: Bookmark) -> CountedFile:
        (settled, line, end, _), is_copy = bookmark.position, bookmark.role == COPY
        states = {"replaced": bookmark.displaced, "copy": is_copy, "unfinished": not bookmark.finished}
        state = next((name for name, holds in states.items() if holds), "waiting" if bookmark.waiting else "counted")
        times = len(bookmark.earlier) + (not is_copy)
        return CountedFile(bookmark.path, state, end, line - (settled == end), times, bookmark.format, bookmark.options)

    return sorted(map(describe, bookmarks_in(snapshot)), key=lambda file: file[:6])


class Bookmarks:
    """A store's bookmarks, with the changes that are not yet committed. None stands for one that is deleted."""

    def __init__(self, connection: Connection | None) -> None:
        self._connection = connection
        self.changes: dict[str, Bookmark | None] = {}

    def get(self, name: str) -> Bookmark | None:
        if name in self.changes or self._connection is None:
            return self.changes.get(name)
        value = self._connection.read(lambda snapshot: snapshot.note(FILES, name))
        return None if value is None else Bookmark.decode(name, value)

    def __getitem__(self, name: str) -> Bookmark:
        bookmark = self.get(name)
        assert bookmark is not None
        return bookmark

    def put(self, bookmark: Bookmark) -> Bookmark:
        self.changes[bookmark.name] = bookmark
        return bookmark

    def delete(self, bookmark: Bookmark) -> None:
        self.changes[bookmark.name] = None

    def scan(self, see: Callable[[Bookmark], None]) -> None:
        """Show each to `see`, one at a time, since there may be more than fit in memory."""

        def see_committed(snapshot: Snapshot) -> None:
            for bookmark in bookmarks_in(snapshot):
                if bookmark.name not in self.changes:
                    see(bookmark)

        if self._connection:
            self._connection.read(see_committed)
        for bookmark in filter(None, list(self.changes.values())):
            see(bookmark)


class Content:
    """What a file holds now, read only as far as each question needs."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.size: int | None = None  # known once a question has reached its end
        self._digests: dict[int, int | None] = {}

    @cached_property
    def head(self) -> Head:
        with closing(self.source.stream(HEAD_BYTES)) as stream:
            stream.fill(HEAD_BYTES)
            self.size = len(stream.buffer) if stream.ended else None
            return Head(stream.hole, prefix_marks(stream.head, HEAD_BYTES))

    def digests(self, ends: Any) -> Mapping[int, int | None]:
        """Of the bytes before each end, in one pass; None for an end past the file's own."""
        if wanted := sorted(set(ends) - self._digests.keys()):
            with closing(self.source.stream(min(max(wanted[-1] + 1, HEAD_BYTES), 1 << 18))) as stream:
                for end in wanted:
                    self._digests[end] = stream.digest_at(end)
                stream.fill(1)
                self.size = self.size if stream.buffer else stream.offset
        return self._digests

    def continues(self, bookmark: Bookmark) -> bool:
        """Whether it starts with all that the bookmark covers."""
        end, digest = bookmark.position[2:]
        return self.head.marks.startswith(bookmark.head.marks) and self.digests([end])[end] == digest

    def is_start_of(self, other: Content, within: int) -> bool:
        """Whether all of it is among the first bytes of another."""
        self.digests([within + 1])
        if self.size is None or self.size > within:
            return False
        with suppress(InputError):
            return self.digests([self.size])[self.size] == other.digests([self.size])[self.size]
        return False

    def resembles(self, bookmark: Bookmark) -> bool:
        """Whether it starts with half of the early lines, or has all the last ones, as when a log is trimmed."""
        sample, missing = _split(bookmark.head.sample), set(_split(bookmark.head.ending))
        with closing(self.source.stream(HEAD_BYTES)) as stream:
            stream.fill(HEAD_BYTES)
            lines = set(_split(line_marks(stream.head, 0, HEAD_BYTES, HEAD_BYTES)))
            if 2 * sum(mark in lines for mark in sample) >= len(sample):
                return True
            while missing and stream.buffer and stream.offset < bookmark.position.end:
                size = stream.buffer.rfind(b"\n") + 1 or len(stream.buffer)
                missing.difference_update(_split(line_marks(stream.buffer, 0, size, size)))
                stream.take(size)
                stream.fill(HEAD_BYTES)
        return bool(bookmark.head.ending) and not missing
