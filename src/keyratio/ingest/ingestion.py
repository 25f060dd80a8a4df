"""One call that adds files to a store."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

from keyratio.errors import InputError, UsageError
from keyratio.ingest.file_pass import Count, FilePass, Incomplete
from keyratio.ingest.report import Gauge, Progress, Report
from keyratio.ingest.results import Added
from keyratio.ingest.retention import before_the_window, check_keep, forget
from keyratio.ingest.writer import Writer
from keyratio.kernel.text.tokens import SPLIT_HERE
from keyratio.periods import begun
from keyratio.reading.discovery import Paths, find_what_is_there
from keyratio.reading.options import Reading
from keyratio.reading.source import Source
from keyratio.reading.source_list import SourceList
from keyratio.reading.understanding import foreign_keys_note
from keyratio.storage.draft import require_periods
from keyratio.storage.forgetting import drop_periods
from keyratio.system.scratch import Spool
from keyratio.tracking.identity import Facts, Policy
from keyratio.tracking.plan import Planner
from keyratio.tracking.task import ReadTask

if TYPE_CHECKING:
    from keyratio.tracking.replacement import Replacement

DEFAULT_INTERVAL = 5.0
_WORK_BETWEEN_COMMITS = 10  # times the last one's cost


@dataclass
class Ingestion:
    """A commit falls between records, when `interval` seconds have passed. `count` does the reading elsewhere."""

    writer: Writer
    policy: Policy = field(default_factory=Policy)
    interval: float | None = math.inf
    progress: Progress | None = None
    stop: threading.Event | None = None
    keep: int | None = None  # periods
    count: Count | None = None

    def add(self, paths: Paths, reading: Reading) -> Added:
        check_keep(self.keep)
        if reading.period or reading.per:
            require_periods(self.writer.connection.manifest().settings)
        elif self.keep:
            raise UsageError("--keep counts periods; put the records in some, with --per or --period")
        unreadable = Spool[tuple[str, str]]()
        sources = find_what_is_there(
            paths, reading, lambda *failure: unreadable.append(failure), self.writer.budget.listed_files
        )
        return self.run(sources, unreadable)

    def run(self, sources: SourceList, unreadable: Iterable[tuple[str, str]] = ()) -> Added:
        self._sources, self._unreadable = sources, unreadable
        if self.policy.if_rewritten == "replace":
            self._replace()
        else:
            self._add_what_is_new()
        self.report.count_identical()
        self.report.added.raise_failures()
        return self.report.added

    @contextmanager
    def _attempt(self, *, resumable: bool) -> Iterator[None]:
        self.report, self._gauge = Report(self._sources.room), Gauge(self.progress)
        self._is_resumable, self._periods = resumable, set[str]()
        for path, message in self._unreadable:
            self.report.unreadable(path, message)
        with self.writer.turn(resumable=resumable):
            self.writer.pipeline.make_room_for(len(self._sources))
            self._set_due(0)
            yield

    def _add_what_is_new(self, obstacle: Callable[[Facts], str] = lambda facts: "") -> None:
        with self._attempt(resumable=self.count is None):
            self._count_rounds(obstacle)
            self._finish()

    def _count_rounds(self, obstacle: Callable[[Facts], str]) -> None:
        writer, report = self.writer, self.report
        planner = Planner(writer.bookmarks, self._sources, writer.pipeline.settings, self.policy, report, obstacle)
        for tasks in planner.rounds():
            if report.added.by_path["already_counted"] or planner.resumes:  # the options had a use in an earlier run
                writer.pipeline.understood.used.update(*(reading.must_be_used for reading in self._sources.readings))
            writer.bookmarks.upcoming = planner.new_bookmarks(tasks)
            self._read(tasks)
            if report.added.stopped:
                return
            writer.bookmarks.upcoming = ()

    def _read(self, tasks: Spool[ReadTask]) -> None:
        """An option that no file has a use for is a mistake, and must not count the files without it."""
        report, understood = self.report, self.writer.pipeline.understood
        if self.progress:
            self._gauge.all_bytes += sum(task.source.stat.size for task in tasks)
        left = self._pass_over(tasks)
        ready = Spool(task for task in left if not (task.source.pipe or understood.refusal(task.source)))
        if ready and not report.added.stopped:
            self._pass_over(ready)
        for source in () if report.added.stopped else (task.source for task in left):
            if error := understood.refusal(source):
                report.failed(source, error)
            elif source.pipe:
                report.failed(source, InputError(f"{source.path}: an option has no use in it; add it alone"))

    def _pass_over(self, tasks: Iterable[ReadTask]) -> Spool[ReadTask]:
        file_pass = FilePass(self.writer, self.report, self._gauge, self._periods, self.stop, self._pause)
        file_pass.run(tasks, self.count)
        return file_pass.left

    def _pause(self, must_commit: bool) -> None:
        if self._is_resumable and (must_commit or time.monotonic() >= self._due):
            started = time.monotonic()
            self.writer.commit()
            if self._sources.pipes == len(self._sources):  # else a drop would change bookmarks that are in use
                self._hold_the_window()
            self._set_due(time.monotonic() - started)

    def _set_due(self, last_cost: float) -> None:
        """A large commit reads the labelled ledger, so by default commits grow further apart as that grows."""
        usual = max(DEFAULT_INTERVAL, _WORK_BETWEEN_COMMITS * last_cost)
        self._due = time.monotonic() + (usual if self.interval is None else self.interval)

    def _finish(self) -> None:
        writer, added, understood = self.writer, self.report.added, self.writer.pipeline.understood
        writer.commit()
        self._hold_the_window()
        added.ngrams, added.kinds = writer.ngrams, understood.kinds() if added.by_path["files"] else []
        if understood.foreign_keys and writer.connection.manifest().provenance & SPLIT_HERE:
            self.report.note(foreign_keys_note(understood.foreign_keys))

    def _hold_the_window(self) -> None:
        if not self.keep:
            return
        periods = set(self.writer.connection.manifest().periods)
        dropped = before_the_window(periods | self._periods if self.writer.is_dry else periods, self.keep)
        forget(self.writer, dropped)
        self.report.added.dropped += dropped
        if late := sorted(self._periods.intersection(dropped)):
            self.report.note(
                f"some records fell before the window of --keep {self.keep}, and were dropped: those of {_span(late)}"
            )
        if early := sorted(self._periods.difference(begun(self._periods))):
            self.report.note(
                f"some records are dated in the future, in {_span(early)}; they take no place in the window, and stay "
                "until their time has passed, or until `keyratio drop --period`"
            )
        self._periods.clear()

    def _replace(self) -> None:
        """In one commit. If that would leave a period incomplete, the run goes on as if it could not be replaced."""
        from keyratio.tracking.replacement import Replacement

        if self._sources.pipes:
            raise UsageError("a pipe cannot be counted anew, so it has no use for --if-rewritten replace; add it alone")
        writer, cause = self.writer, ""
        with self._attempt(resumable=False):
            manifest = writer.connection.manifest()
            periods = {name: manifest.is_from_files(name) for name in manifest.periods}
            replacement = Replacement(writer.bookmarks, self._sources, manifest.settings, periods, self.policy)
            self._unreadable = Spool(chain(self._unreadable, replacement.left_in_place()))
        if replacement:
            with self._attempt(resumable=False):
                try:
                    return self._count_anew(replacement)
                except Incomplete as error:
                    cause = f"nothing is replaced while {error} cannot be counted whole; see to that"
        self._add_what_is_new(lambda facts: replacement.obstacle(facts) or cause)
        if cause and not self.report.added.by_path["failed"]:
            self.report.note(cause)

    def _count_anew(self, replacement: Replacement) -> None:
        def require_unconcerned(source: Source) -> None:
            if replacement.concerns(source):
                raise Incomplete(source.path)

        self.report.on_shortfall = require_unconcerned
        if periods := replacement.periods():
            self.writer.change(partial(drop_periods, names=periods))
        replacement.forget_files(self.writer.bookmarks)
        self._read(Spool(replacement.recounts()))
        if not self.report.added.stopped:
            self._count_rounds(replacement.obstacle)
        if self.report.added.stopped:  # and nothing is committed
            self.report = Report(self._sources.room)
            self.report.added.stopped = True
            return
        self.report.added.replaced = periods
        self._finish()


def _span(periods: list[str]) -> str:
    return periods[0] if len(periods) == 1 else f"{periods[0]} to {periods[-1]}"
