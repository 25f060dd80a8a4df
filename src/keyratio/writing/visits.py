"""Reading files as a stream of work and events, so that progress travels with the data."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from keyratio.errors import Changed, InputError
from keyratio.kernel.text.marking import prefix_marks
from keyratio.reading.formats import Dialect
from keyratio.reading.reader import Reader
from keyratio.reading.records import Chunk
from keyratio.reading.source import Source
from keyratio.reading.stream import HEAD_BYTES, Position
from keyratio.settings import Settings
from keyratio.writing.bookmarks import Bookmark, Head
from keyratio.writing.stretches import Stretch


class Work(NamedTuple):
    source: Source
    chunk: Chunk
    sign: int = 1  # -1 takes the chunk's counts back
    bytes_read: int = 0  # of the file on disk


class Reached(NamedTuple):
    """The work so far brings a source to this bookmark, between two records."""

    source: Source
    bookmark: Bookmark


class Failed(NamedTuple):
    """No more work comes from this source, and what came since its last commit must not count."""

    source: Source
    error: InputError


Event = Work | Reached | Failed | None  # None: a pipe has paused


class Span(NamedTuple):
    """A part of a file, or all of it. With a `stop`, it gives the same work whenever it is read, or an error."""

    source: Source
    dialect: Dialect | None = None
    start: Position = Position()
    stop: Position | None = None
    sign: int = 1
    alone: bool = False  # the digest is of this part alone, so what lies before need not be read

    @classmethod
    def of(cls, bookmark: Bookmark, source: Source, start: Position, sign: int) -> list[Span]:
        """All that was counted from `start` on, each stretch as it was."""
        source, spans, stretches = bookmark.read_from(source), [], bookmark.stretches or (Stretch(),)
        stops = [Position(*later.start[:2], later.start.settled, None) for later in stretches[1:]]
        for stretch, stop in zip(stretches, [*stops, bookmark.position], strict=True):
            if stop is bookmark.position or stop[:2] > start[:2]:
                own = {name: getattr(stretch, name) for name in ("period", "dropped_periods", "dropped_labels")}
                part = source._replace(reading=replace(source.reading, **own)) if any(own.values()) else source
                spans.append(
                    cls(part, bookmark.dialect, stretch.start if stretch.start[:2] > start[:2] else start, stop, sign)
                )
        return spans

    def work(self, settings: Settings, size: int) -> Iterator[Work | None]:
        stop = self.stop
        with self.source.open(settings, size, dialect=self.dialect, stop=stop, may_wait=stop is not None) as reader:
            for chunk in reader.chunks(self.start, verify=not self.alone):
                if chunk is None or chunk.load:
                    yield Work(self.source, chunk, self.sign, reader.stream.bytes_read()) if chunk else None
            if stop and stop.digest is not None and reader.stream.digest_at(stop.end) != stop.digest:
                raise Changed.file(self.source.path)

    def on_its_own(self) -> Span:
        assert self.stop is not None
        with closing(self.source.stream(1 << 18, self.stop.end)) as stream:
            stream.fill(1)
            if self.start.settled:
                stream.jump_to(self.start)
            return self._replace(stop=self.stop._replace(digest=stream.digest_at(self.stop.end) or 0), alone=True)


class Visit(NamedTuple):
    """One run's reading of one source, from its bookmark to its end."""

    source: Source
    bookmark: Bookmark
    mending: Sequence[Span] = ()  # what brings the counts up to that bookmark

    def with_last_record_in_place(self, settings: Settings) -> Visit:
        """A record that had no end stays in the period that it began in, and stays forgotten if that was dropped."""
        source, bookmark, start = self.source, self.bookmark, self.bookmark.position
        if start.settled == start.end or not (bookmark.stretches or source.reading.period):
            return self
        with source.open(settings, HEAD_BYTES, dialect=bookmark.dialect, may_wait=True) as reader:
            if (end := reader.end_of_record(start)) is None:
                return self
        [span] = Span.of(bookmark := bookmark._replace(position=end), source, start, 1)
        reading = replace(span.source.reading, skip_bad=source.reading.skip_bad)
        return Visit(source, bookmark, [*self.withdrawal, span._replace(source=source._replace(reading=reading))])

    @property
    def withdrawal(self) -> list[Span]:
        """A last record that had no end is taken back, since what has been appended may continue it."""
        start = self.bookmark.position
        return Span.of(self.bookmark, self.source, start, -1) if start.settled < start.end else list(self.mending)

    def events(
        self, settings: Settings, size: int, *, skimming: bool = False, stop: threading.Event | None = None
    ) -> Generator[Event]:
        """They end with a finished bookmark or a failure, unless `stop` is set. Skimming finds bookmarks alone."""
        source, dialect = self.source, self.bookmark.dialect if self.bookmark.position.settled else None
        try:
            with source.open(settings, size, dialect=dialect, skimming=skimming, may_wait=not source.pipe) as reader:
                for event in self._events(reader, settings, size, skimming):
                    yield event
                    if stop and stop.is_set() and reader.stream.wind_down() and self._may_stop_after(event):
                        return
        except InputError as error:
            yield Failed(source, error)

    def _may_stop_after(self, event: Event) -> bool:
        """Nothing that has been taken from a pipe may be dropped, and a file's work is followed by its bookmark."""
        return event is None if self.source.pipe else not (isinstance(event, Work) and event.chunk.position)

    def _events(self, reader: Reader, settings: Settings, size: int, skimming: bool) -> Iterator[Event]:
        source, bookmark, stream = self.source, self.bookmark, reader.stream
        start = position = bookmark.position
        head = bookmark.head
        if start.end:
            stream.fill(HEAD_BYTES)
            if not prefix_marks(stream.head, HEAD_BYTES).startswith(bookmark.head.marks):
                raise Changed.file(source.path)
        for span in [] if skimming else self.withdrawal:
            yield from span.work(settings, size)
        for chunk in reader.chunks(start, verify=True):
            if not skimming and (chunk is None or chunk.load):
                yield Work(source, chunk, 1, stream.bytes_read()) if chunk else None
            if chunk and chunk.position:
                position, head = chunk.position, Head.of(stream, chunk.position.end)
                if not chunk.whole:
                    yield Reached(source, bookmark._replace(dialect=reader.dialect, position=position, head=head))
        ended: dict[str, Any] = {"finished": True, "owed": False, "waiting": reader.waiting}
        yield Reached(source, bookmark._replace(dialect=reader.dialect, position=position, head=head, **ended))

    def skim(self, settings: Settings) -> Bookmark:
        """The bookmark that counting the rest would leave."""
        *_, last = self.events(settings, 1 << 20, skimming=True)
        if isinstance(last, Failed):
            raise last.error
        assert isinstance(last, Reached)
        return last.bookmark
