"""Small files are read whole and counted together, since a pass of its own costs a file more than its text does."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from xxhash import xxh3_64_intdigest

from keyratio.errors import InputError
from keyratio.kernel.text.fingerprint import fingerprint_of
from keyratio.reading.binaries import refuse_controls
from keyratio.reading.dialects import decide, format_for
from keyratio.reading.formats import Format
from keyratio.reading.source import Source, plain_starts
from keyratio.reading.stream import HEAD_BYTES, Position
from keyratio.tracking.task import Event, FileRange, Reached, ReadTask

Part = TypeVar("Part", ReadTask, FileRange)

_FILE_WEIGHT = 1024  # so that a batch holds only so many


@dataclass
class FileBatch(Generic[Part]):
    """Files that are read alike."""

    format: Format
    sign: int
    events_of: Callable[[Part], Iterable[Event]]
    parts: list[Part] = field(default_factory=list)
    contents: list[Sized] = field(default_factory=list)
    ends: list[Reached] = field(default_factory=list)
    weight: int = 0

    def one_by_one(self) -> Iterator[Event]:
        """Their events after all, such as to locate a bad record."""
        for part in self.parts:
            yield from self.events_of(part)


class _Text(NamedTuple):
    data: bytes
    fingerprint: bytes
    hole: int = 0


def in_batches(
    parts: Iterable[Part], events_of: Callable[[Part], Iterable[Event]], size: int
) -> Iterator[Event | FileBatch[Part]]:
    """`size` is that of a chunk. A file with anything unusual about it is left to the usual way of reading."""
    batch: FileBatch[Part] | None = None
    room = 0  # the first batches are small, so that a run soon shows progress
    for part, text in _with_texts(parts, size):
        format, whole, sign = None, None, part.sign if isinstance(part, FileRange) else 1
        if text and (format := _format_of(part, text.data, batch.format if batch else None)):
            whole = format.whole(text.data, size)
        if text and whole:
            position = Position(whole.settled, whole.line, len(text.data), xxh3_64_intdigest(text.data))
            if isinstance(part, FileRange) and part.stop not in (None, position):
                whole = None
        weight = len(whole.content) + _FILE_WEIGHT if whole else 0
        if batch and not (whole and format is batch.format and sign == batch.sign and batch.weight + weight <= room):
            yield batch
            room = min(2 * room + _FILE_WEIGHT, size * batch.format.chunks_at_once)
            batch = None
        if not (text and format and whole):
            yield from events_of(part)
            continue
        batch = batch or FileBatch(format, sign, events_of)
        batch.parts.append(part)
        batch.contents.append(whole.content)
        batch.weight += weight
        if isinstance(part, ReadTask):
            bookmark = part.bookmark.read_to(format.dialect, position, text.hole, text.fingerprint, finished=True)
            batch.ends.append(Reached(part, bookmark))
    if batch:
        yield batch


def _with_texts(parts: Iterable[Part], size: int) -> Iterator[tuple[Part, _Text | None]]:
    """All the text of each part that is a whole small file."""
    small: list[Part] = []
    nbytes = room = 0
    for part in parts:
        on_disk = part.source.stat.size
        if is_small := 0 < on_disk <= size and part.is_from_the_start:
            small.append(part)
            nbytes += on_disk + _FILE_WEIGHT
        if small and (not is_small or nbytes > room):
            yield from _read(small, size)
            small, nbytes, room = [], 0, min(2 * room + _FILE_WEIGHT, size)
        if not is_small:
            yield part, None
    if small:
        yield from _read(small, size)


def _read(parts: list[Part], size: int) -> Iterator[tuple[Part, _Text | None]]:
    for part, start in zip(parts, plain_starts([part.source for part in parts], size), strict=True):
        yield part, _Text(*start) if start else _decoded(part.source, size)


def _decoded(source: Source, size: int) -> _Text | None:
    with suppress(InputError), closing(source.stream(size)) as stream:
        stream.fill(size + 1)
        if stream.ended and not stream.cut:
            return _Text(stream.buffer, fingerprint_of(stream.head, HEAD_BYTES), stream.hole)
    return None


def _format_of(part: ReadTask | FileRange, data: bytes, last: Format | None) -> Format | None:
    source, head, known = part.source, data[:HEAD_BYTES], part.dialect if isinstance(part, FileRange) else None
    try:
        if not known:
            refuse_controls(head)
        dialect = decide(head, source.name_shown, source.reading, known)
    except InputError:
        return None
    if last and last.reading is source.reading and last.dialect == dialect:
        return last
    return format_for(dialect, source.reading)
