"""What a store remembers of one file."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from keyratio.reading.formats import Dialect
from keyratio.reading.options import Reading
from keyratio.reading.source import FileStat, Source
from keyratio.reading.stream import Position
from keyratio.tracking.segment import Segment


class Role(IntEnum):
    """The counts of a file and its copies belong to the one that went furthest."""

    OWNER = 0
    FORMER_OWNER = 1
    COPY = 2
    SUSPECT = 3  # refused as a possible copy, until the user says which it is
    IGNORED = 4  # it lay beside a named log, and holds none of the lines written to that


_ROLES = list(Role)
_NAME_BYTES = 8


def new_name() -> str:
    return os.urandom(_NAME_BYTES).hex()


class Bookmark(NamedTuple):
    """All of a file up to `position` is accounted for. docs/format.md describes each field."""

    name: str
    family: str  # shared with its copies
    path: str
    link: str
    stat: FileStat
    options: Mapping[str, Any]
    dialect: Dialect | None = None
    position: Position = Position()
    hole: int = 0
    fingerprint: bytes = b""
    finished: bool = False
    segments: tuple[Segment, ...] = ()  # none, until periods, a drop or new options tell its parts apart
    waiting: str = ""  # why its end was left; for a suspect, why it is one
    role: Role = Role.OWNER
    start: Position = Position()  # where an owner's own counts begin
    displaced: bool = False  # it is gone, and its place has been given up
    rotated: bool = False  # it was a live log
    again: str = ""  # the run of --again that began it
    owed: bool = False  # that run has yet to finish it
    earlier: tuple[Bookmark, ...] = ()  # the file's countings before --again
    since: int = 0  # before format 3: when a log was last seen, for want of a list of its older rotations
    inherited: bool = False  # 0.1.0 counted some of it, and read some records otherwise

    @classmethod
    def new(cls, source: Source, name: str = "") -> Bookmark:
        name = name or new_name()
        return cls(name, name, source.real, source.link, source.stat, source.reading.saved)

    @classmethod
    def decode(cls, value: list[Any]) -> Bookmark:
        value[4], value[7], value[14] = FileStat(value[4]), Position(*value[7]), Position(*value[14])
        value[11], value[13] = tuple(map(Segment.decode, value[11])), _ROLES[value[13]]
        value[19] = tuple(map(cls.decode, value[19]))
        return cls(*value)

    @property
    def basename(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def run(self) -> str:
        """The name of the run that made it, with which its own begins."""
        return self.name[: 2 * _NAME_BYTES]

    @property
    def format(self) -> str:
        return str(self.dialect["format"]) if self.dialect else ""

    @property
    def is_empty(self) -> bool:
        """Whether it covers no more than a header."""
        return bool(self.position.end <= (self.dialect or {}).get("start", 0))

    @property
    def has_counts(self) -> bool:
        return self.role == Role.OWNER and not self.is_empty

    @property
    def reach(self) -> tuple[int, int]:
        """Orders the bookmarks of one content. A Parquet file's progress is in its rows alone."""
        return self.position.end, self.position.line

    @property
    def periods(self) -> set[str]:
        """Those in which any of its countings may have counts."""
        return {name for counting in self.countings() for segment in counting.segments for name in segment.periods}

    def countings(self) -> Iterator[Bookmark]:
        return (counting for counting in (*self.earlier, self) if counting.has_counts)

    def at(self, source: Source) -> Bookmark:
        """The same content, found in this file."""
        finished = self.finished and self.stat == source.stat
        return self._replace(path=source.real, link=source.link, stat=source.stat, finished=finished, displaced=False)

    def read_to(
        self, dialect: Dialect | None, position: Position, hole: int, fingerprint: bytes, *, finished: bool
    ) -> Bookmark:
        moved = self._replace(dialect=dialect, position=position, hole=hole, fingerprint=fingerprint, finished=finished)
        return moved._replace(owed=False, waiting="") if finished and (self.owed or self.waiting) else moved

    def read_from(self, source: Source) -> Source:
        """A file, to be read as this content was."""
        return source._replace(reading=Reading.restored(self.options))

    def with_options(self, options: Mapping[str, Any], dialect: Dialect) -> Bookmark:
        """For what follows. What is counted keeps the options that it was counted with."""
        segments = tuple(
            segment._replace(options=self.options, dialect=self.dialect) if segment.options is None else segment
            for segment in self.segments or (Segment(),)
        )
        return self._replace(options=options, dialect=dialect, segments=segments)

    def without(self, periods: Collection[str], labels: Sequence[str]) -> Bookmark:
        """After the store has dropped them."""
        before = self.segments or (Segment(),)
        after = tuple(segment.without(periods, labels) for segment in before)
        return self._replace(
            segments=self.segments if after == before or self.is_empty else after,
            earlier=tuple(counting.without(periods, labels) for counting in self.earlier),
        )
