"""Taking what the pipeline makes of some files to the writer, with each file's bookmark and with commits on the way."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from threading import Event as StopSignal

from keyratio.errors import InputError
from keyratio.ingest.file_batch import in_batches
from keyratio.ingest.pipeline import Counted, Outcome
from keyratio.ingest.report import Gauge, Report
from keyratio.ingest.writer import Writer
from keyratio.reading.source import Source
from keyratio.system.scratch import Spool
from keyratio.tracking.bookmark import Bookmark
from keyratio.tracking.segment import extended
from keyratio.tracking.task import Event, Failed, Reached, ReadTask

Count = Callable[[Iterable[ReadTask]], Generator[Outcome]]


class Incomplete(Exception):
    """A file, which it names, has spoilt a commit that had to be whole."""


class FilePass:
    """One pass over some tasks."""

    def __init__(
        self,
        writer: Writer,
        report: Report,
        gauge: Gauge,
        periods: set[str],
        stop: StopSignal | None,
        pause: Callable[[bool], None],
    ) -> None:
        """`periods` gains those that get counts. `pause` is called between records, with True if a pipe has ended."""
        self._writer, self._report, self._gauge, self._stop, self._pause = writer, report, gauge, stop, pause
        self._periods, self._understood = periods, writer.pipeline.understood
        self.left = Spool[ReadTask]()  # because one of their options has found no use yet
        self._abandoned = ""
        self._start_file()

    def run(self, tasks: Iterable[ReadTask], count: Count | None) -> None:
        with closing(count(tasks) if count else self._count_here(tasks)) as outcomes:
            for outcome in outcomes:
                if outcome and outcome.source.real != self._abandoned:
                    if isinstance(outcome, Counted):
                        self._take(outcome)
                    elif isinstance(outcome, Failed):
                        self._fail(outcome)
                    elif not self._has_unused_option(outcome.source):
                        self._reach(outcome)
                    elif outcome.bookmark.finished:
                        self._leave(outcome.source)
                        self.left.append(outcome.task)
                if self._writer.between_records:
                    self._pause(False)
        self._writer.keep() if self._writer.between_records else self._writer.abandon()
        if self._reached:
            self._report.read([self._reached])
        self._end_file()

    def _count_here(self, tasks: Iterable[ReadTask]) -> Generator[Outcome]:
        pipeline = self._writer.pipeline
        return pipeline.count(in_batches(self._until_stopped(tasks), self._events, pipeline.chunk_size))

    def _until_stopped(self, tasks: Iterable[ReadTask]) -> Iterator[ReadTask]:
        for task in tasks:
            yield task
            if self._has_stopped():
                return

    def _has_stopped(self) -> bool:
        if self._stop and self._stop.is_set():
            self._report.added.stopped = True
        return self._report.added.stopped

    def _events(self, task: ReadTask) -> Iterator[Event]:
        pipeline = self._writer.pipeline
        with closing(task.events(pipeline.settings, pipeline.chunk_size, stop=self._stop)) as events:
            for event in events:
                yield event
                if task.source.real == self._abandoned:
                    break
        self._has_stopped()
        if task.source.pipe:
            yield None

    def _has_unused_option(self, source: Source) -> bool:
        return self._has_records and not source.reading.must_be_used <= self._understood.used

    def _start_file(self) -> None:
        self._skipped = self._unmatched = 0
        self._has_records = False
        self._file_periods: set[str] = set()
        self._reached: Reached | None = None

    def _end_file(self) -> None:
        self._report.added.bad_records += self._skipped
        self._report.added.unmatched += self._unmatched
        self._periods |= self._file_periods
        self._start_file()

    def _take(self, outcome: Counted) -> None:
        source = outcome.source
        self._writer.add(outcome.entries, has_bookmark=not source.pipe)
        self._skipped += outcome.skipped
        self._unmatched += outcome.sample.unmatched
        self._file_periods.update(outcome.periods)
        self._file_periods.update(
            entry.period for entry in outcome.entries if entry.period and entry.counts.totals.any()
        )
        for note in self._understood.see(outcome.sample):
            self._report.note(note)
        self._has_records = True
        if source.pipe and not self._has_unused_option(source):  # it cannot be read again
            self._writer.keep()
            self._periods |= self._file_periods
            self._file_periods.clear()
        if outcome.error:
            self._fail(Failed(source, outcome.error))
            return
        self._gauge.see(outcome)
        if outcome.ends:
            for end in outcome.ends:
                self._writer.bookmarks.put(self._with_segments(end))
            self._finish(outcome.ends)

    def _with_segments(self, reached: Reached) -> Bookmark:
        (source, before, *_), bookmark = reached
        if bookmark.position == before.position and not self._file_periods:
            return bookmark
        segments = extended(before.segments, before.position, source.reading.period, self._file_periods)
        return bookmark._replace(segments=segments) if segments else bookmark

    def _reach(self, reached: Reached) -> None:
        source = reached.source
        if not reached.task.reads_on:
            self._writer.keep()
            self._end_file()
            self._gauge.end_file(source)
            return
        if not source.pipe:
            self._writer.reach(self._with_segments(reached))
        self._reached = reached
        if reached.bookmark.finished:
            self._finish([reached])
            if source.pipe:
                self._pause(True)

    def _finish(self, ends: Sequence[Reached]) -> None:
        self._writer.keep()
        self._report.read(ends)
        self._end_file()
        self._gauge.end_file(ends[0].source)

    def _fail(self, failure: Failed) -> None:
        source, error = failure
        self._leave(source)
        if source.pipe:
            self._pause(True)
            error = InputError(f"{error}. What came before it is counted")
        self._report.failed(source, error)

    def _leave(self, source: Source) -> None:
        if not self._writer.abandon():
            raise Incomplete(source.path)
        self._abandoned = source.real
        self._start_file()
