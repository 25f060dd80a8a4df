"""Reading files as a stream of work and events, so that progress travels with the data."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from keyratio.errors import Changed, InputError
from keyratio.kernel.text.fingerprint import fingerprint_of
from keyratio.reading.formats import Dialect
from keyratio.reading.options import Reading
from keyratio.reading.reader import Reader
from keyratio.reading.records import Chunk
from keyratio.reading.source import Source
from keyratio.reading.stream import HEAD_BYTES, Position
from keyratio.settings import Settings
from keyratio.tracking.bookmark import Bookmark
from keyratio.tracking.segment import Segment


class Work(NamedTuple):
    source: Source
    chunk: Chunk
    sign: int = 1  # -1 takes the chunk's counts back
    bytes_read: int = 0  # of the file on disk


class Reached(NamedTuple):
    """The work so far brings a task to this bookmark, between two records."""

    task: ReadTask
    bookmark: Bookmark

    @property
    def source(self) -> Source:
        return self.task.source


class Failed(NamedTuple):
    """No more work comes from this source, and what came since its last commit must not count."""

    source: Source
    error: InputError


Event = Work | Reached | Failed | None  # None: a pipe has paused


class FileRange(NamedTuple):
    """A part of a file, or all of it. With a `stop`, it gives the same work whenever it is read, or an error."""

    source: Source
    dialect: Dialect | None = None
    start: Position = Position()
    stop: Position | None = None
    sign: int = 1
    alone: bool = False  # the digest is of this part alone, so what lies before need not be read

    @classmethod
    def of(cls, bookmark: Bookmark, source: Source, start: Position, sign: int) -> list[FileRange]:
        """All that was counted from `start` on, each segment as it was."""
        ranges, segments = [], bookmark.segments or (Segment(),)
        stops = [Position(*later.start[:2], later.start.settled, None) for later in segments[1:]]
        for segment, stop in zip(segments, [*stops, bookmark.position], strict=True):
            if stop is bookmark.position or stop[:2] > start[:2]:
                is_current = segment.options is None
                reading = Reading.restored(bookmark.options if segment.options is None else segment.options)
                if segment.period or segment.has_losses:
                    reading = replace(
                        reading,
                        period=segment.period,
                        dropped_periods=segment.dropped_periods,
                        dropped_labels=segment.dropped_labels,
                    )
                first = segment.start if segment.start[:2] > start[:2] else start
                dialect = bookmark.dialect if is_current else segment.dialect
                ranges.append(cls(source._replace(reading=reading), dialect, first, stop, sign))
        return ranges

    @property
    def is_from_the_start(self) -> bool:
        return not self.start.end

    def work(self, settings: Settings, size: int) -> Iterator[Work | None]:
        stop = self.stop
        with self.source.open(settings, size, dialect=self.dialect, stop=stop, may_wait=stop is not None) as reader:
            for chunk in reader.chunks(self.start, verify=not self.alone):
                if chunk is None or chunk.load:
                    yield Work(self.source, chunk, self.sign, reader.stream.bytes_read()) if chunk else None
            if stop and stop.digest is not None and reader.stream.digest_at(stop.end) != stop.digest:
                raise Changed.file(self.source.path)

    def on_its_own(self) -> FileRange:
        assert self.stop is not None
        with closing(self.source.stream(1 << 18, self.stop.end)) as stream:
            stream.fill(1)
            if self.start.settled:
                stream.jump_to(self.start)
            return self._replace(stop=self.stop._replace(digest=stream.digest_at(self.stop.end) or 0), alone=True)


class ReadTask(NamedTuple):
    """One run's reading of one source: some ranges of what was counted before, and then from its bookmark on."""

    source: Source
    bookmark: Bookmark
    ranges: Sequence[FileRange] = ()
    reads_on: bool = True

    @classmethod
    def resuming(cls, source: Source, bookmark: Bookmark, settings: Settings) -> ReadTask:
        """A last record that had no end is taken back, since what has been appended may continue it.

        Once it has an end, it is counted as it was begun: in that period, and forgotten if that was dropped.
        """
        start = bookmark.position
        if start.settled == start.end:
            return cls(source, bookmark)
        withdrawal = FileRange.of(bookmark, source, start, -1)
        if bookmark.segments or source.reading.period:
            last = withdrawal[-1]
            with last.source.open(settings, HEAD_BYTES, dialect=last.dialect, may_wait=True) as reader:
                end = reader.end_of_record(start)
            if end is not None:
                reading = replace(last.source.reading, skip_bad=source.reading.skip_bad)
                whole = last._replace(source=source._replace(reading=reading), stop=end, sign=1)
                return cls(source, bookmark._replace(position=end), [*withdrawal, whole])
        return cls(source, bookmark, withdrawal)

    @property
    def is_from_the_start(self) -> bool:
        return self.reads_on and not (self.ranges or self.bookmark.position.end)

    def events(
        self, settings: Settings, size: int, *, skimming: bool = False, stop: threading.Event | None = None
    ) -> Generator[Event]:
        """They end with a finished bookmark or a failure, unless `stop` is set. Skimming finds bookmarks alone."""
        source, dialect = self.source, self.bookmark.dialect if self.bookmark.position.settled else None
        try:
            for part in () if skimming else self.ranges:
                yield from part.work(settings, size)
            if not self.reads_on:
                yield Reached(self, self.bookmark._replace(finished=True))
                return
            with source.open(settings, size, dialect=dialect, skimming=skimming, may_wait=not source.pipe) as reader:
                for event in self._events(reader, skimming):
                    yield event
                    if stop and stop.is_set() and reader.stream.wind_down() and self._may_stop_after(event):
                        return
        except InputError as error:
            yield Failed(source, error)

    def _may_stop_after(self, event: Event) -> bool:
        """Nothing that has been taken from a pipe may be dropped, and a file's work is followed by its bookmark."""
        return event is None if self.source.pipe else not (isinstance(event, Work) and event.chunk.position)

    def _events(self, reader: Reader, skimming: bool) -> Iterator[Event]:
        source, bookmark, stream = self.source, self.bookmark, reader.stream
        start = bookmark.position
        if start.end:
            stream.fill(HEAD_BYTES)
            if not fingerprint_of(stream.head, HEAD_BYTES).startswith(bookmark.fingerprint):
                raise Changed.file(source.path)
        for chunk in reader.chunks(start, verify=True):
            if not skimming and (chunk is None or chunk.load):
                yield Work(source, chunk, 1, stream.bytes_read()) if chunk else None
            if chunk and (position := chunk.position):
                fingerprint = fingerprint_of(stream.head, position.end)
                bookmark = bookmark.read_to(reader.dialect, position, stream.hole, fingerprint, finished=False)
                yield Reached(self, bookmark)
        yield Reached(
            self, bookmark._replace(dialect=reader.dialect, finished=True, owed=False, waiting=reader.waiting)
        )

    def skim(self, settings: Settings) -> Bookmark:
        """The bookmark that counting the rest would leave."""
        [last] = deque(self.events(settings, 1 << 20, skimming=True), 1)
        if isinstance(last, Failed):
            raise last.error
        assert isinstance(last, Reached)
        return last.bookmark
