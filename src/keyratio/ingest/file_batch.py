"""Small files are read whole and counted together, since a pass of its own costs a file more than its text does."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeVar

from xxhash import xxh3_64_intdigest

from keyratio.errors import InputError
from keyratio.kernel.text.fingerprint import fingerprint_of
from keyratio.reading.binaries import refuse_controls
from keyratio.reading.dialects import decide, format_for
from keyratio.reading.formats import Dialect, Format
from keyratio.reading.source import Source
from keyratio.reading.stream import HEAD_BYTES, Position
from keyratio.tracking.task import Event, FileRange, Reached, ReadTask

Part = TypeVar("Part", ReadTask, FileRange)

_FILE_WEIGHT = 1024  # so that a batch holds only so many


@dataclass
class FileBatch:
    """Files that are read alike. `one_by_one` gives their events after all, such as to locate a bad record."""

    source: Source  # the first
    format: Format
    sign: int
    alone: list[Callable[[], Iterable[Event]]] = field(default_factory=list)
    contents: list[Sized] = field(default_factory=list)
    ends: list[Reached] = field(default_factory=list)
    weight: int = 0
    bytes_read: int = 0

    def one_by_one(self) -> Iterator[Event]:
        for events in self.alone:
            yield from events()


class _SmallFile(NamedTuple):
    format: Format
    content: Sized
    position: Position
    hole: int
    head: bytes


def in_batches(
    parts: Iterable[Part], events_of: Callable[[Part], Iterable[Event]], size: int
) -> Iterator[Event | FileBatch]:
    """`size` is that of a chunk."""
    batch: FileBatch | None = None
    room = 0  # the first batches are small, so that a run soon shows progress
    for part in parts:
        small, sign = _read_if_small(part, size), part.sign if isinstance(part, FileRange) else 1
        weight = len(small.content) + _FILE_WEIGHT if small else 0
        if batch and not (
            small and small.format is batch.format and sign == batch.sign and batch.weight + weight <= room
        ):
            yield batch
            room = min(2 * room + _FILE_WEIGHT, size * batch.format.chunks_at_once)
            batch = None
        if small is None:
            yield from events_of(part)
            continue
        batch = batch or FileBatch(part.source, small.format, sign)
        batch.alone.append(partial(events_of, part))
        batch.contents.append(small.content)
        batch.weight += weight
        batch.bytes_read += part.source.stat.size
        if isinstance(part, ReadTask):
            fingerprint = fingerprint_of(small.head, HEAD_BYTES)
            bookmark = part.bookmark.read_to(
                small.format.dialect, small.position, small.hole, fingerprint, finished=True
            )
            batch.ends.append(Reached(part, bookmark))
    if batch:
        yield batch


def _read_if_small(part: ReadTask | FileRange, size: int) -> _SmallFile | None:
    """None if there is anything unusual about it, which the usual way of reading will then see to."""
    if not 0 < part.source.stat.size <= size:
        return None
    try:
        if isinstance(part, ReadTask):
            is_whole = part.reads_on and not (part.ranges or part.bookmark.position.end)
            return _read(part.source, None, size) if is_whole else None
        small = None if part.start.end or part.start.line > 1 else _read(part.source, part.dialect, size)
        return small if small and part.stop in (None, small.position) else None
    except InputError:
        return None


def _read(source: Source, dialect: Dialect | None, size: int) -> _SmallFile | None:
    text, hole = source.plain_start(size), 0
    if text is None:
        with closing(source.stream(size)) as stream:
            stream.fill(size + 1)
            if not stream.ended or stream.cut:
                return None
            text, hole = stream.buffer, stream.hole
    head = text[:HEAD_BYTES]
    if not dialect:
        refuse_controls(head)
    format = format_for(decide(head, source.name_shown, source.reading, dialect), source.reading)
    if (whole := format.whole(text, size)) is None:
        return None
    position = Position(whole.settled, whole.line, len(text), xxh3_64_intdigest(text))
    return _SmallFile(format, whole.content, position, hole, head)
