"""Adding files to a store, with commits on the way."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

from keyratio.errors import Changed, InputError, UsageError
from keyratio.kernel.text.tokens import SPLIT_HERE
from keyratio.reading.source import Source
from keyratio.reading.understanding import Kind, foreign_keys_note
from keyratio.storage.draft import require_periods
from keyratio.wording import counted, warn
from keyratio.writing import stretches
from keyratio.writing.advancing import Round
from keyratio.writing.intake import PLANNED_BYTES, Counted, Outcome, log
from keyratio.writing.planning import IF_REWRITTEN, Planner
from keyratio.writing.retention import check_keep, keep_newest
from keyratio.writing.visits import Event, Failed, Reached, Visit
from keyratio.writing.writer import Writer

Progress = Callable[[int, int], None]
Count = Callable[[list[Visit]], Generator[Outcome]]

DEFAULT_INTERVAL = 5.0
_WORK_BETWEEN_COMMITS = 10  # times the last one's cost
_LISTED_FAILURES = 20
_FEWEST_FILES = 1500
_MOST_ROUNDS = 32  # each reads all the bookmarks, so more would make the time quadratic


@dataclass
class Added:
    """What `add_files` did. Files go by the paths that they were given or found under."""

    ngrams: int = 0
    files: dict[str, str] = field(default_factory=dict)  # the format of each file that was read
    already_counted: list[str] = field(default_factory=list)
    copies: dict[str, str] = field(default_factory=dict)  # the original of each
    waiting: dict[str, str] = field(default_factory=dict)  # why the rest of each is left for a later run
    notes: list[str] = field(default_factory=list)  # what else the user should know
    failed: dict[str, str] = field(default_factory=dict)  # the error of each
    bad_records: int = 0
    stopped: bool = False
    unmatched: int = 0  # lines that the pattern skipped
    dropped: list[str] = field(default_factory=list)  # the periods that `keep` let go
    kinds: list[Kind] = field(default_factory=list)  # how the files were read

    def raise_failures(self) -> None:
        if self.failed:
            first, *others = self.failed.values()
            lines = [f"{counted(len(self.failed), 'file')} could not be counted:", first, *others[:_LISTED_FAILURES]]
            error = InputError("\n".join(lines + ["..."] * (len(others) > _LISTED_FAILURES)) if others else first)
            error.added = self
            raise error


@dataclass
class Gauge:
    """Tells `progress` how many bytes are done, and how many there are."""

    progress: Progress | None
    all_bytes: int = 0
    _done_bytes: int = 0
    _told_bytes: int = 0
    _source: Source | None = None

    def see(self, outcome: Counted) -> None:
        if self._source and self._source.real != outcome.source.real:
            self.end_file()
        self._source = outcome.source
        self._tell(outcome.bytes_read)

    def end_file(self, source: Source | None = None) -> None:
        """By default the last that was seen. Of small files that are counted together, only one is."""
        source, self._source = source or self._source, None
        self._done_bytes += source.stamp.size if source else 0
        self._tell(0)

    def _tell(self, more_bytes: int) -> None:
        self._told_bytes = max(self._told_bytes, self._done_bytes + more_bytes)
        if self.progress:
            self.progress(self._told_bytes, self.all_bytes)


@dataclass
class Ingestion:
    """One run. A commit falls between records, when `interval` seconds have passed."""

    writer: Writer
    added: Added = field(default_factory=Added)
    interval: float | None = math.inf
    progress: Progress | None = None
    stop: threading.Event | None = None
    keep: int | None = None  # periods

    def run(
        self,
        sources: Sequence[Source],
        *,
        again: bool = False,
        if_rewritten: str = "refuse",
        count: Count | None = None,
    ) -> Added:
        """`count` does the visits of one round; by default, in this process."""
        if if_rewritten not in IF_REWRITTEN:
            raise UsageError(f"if_rewritten must be one of {', '.join(IF_REWRITTEN)}, not {if_rewritten!r}")
        writer, added = self.writer, self.added
        check_keep(self.keep)
        has_periods = any(source.reading.period or source.reading.per for source in sources)
        if has_periods:
            require_periods(writer.connection.manifest())
        elif self.keep and sources:
            raise UsageError("--keep counts periods; put the records in some, with --per or --period")
        self._gauge = Gauge(self.progress)
        with writer.turn(resumable=count is None):
            self._set_due(0)
            understood = self._understood = writer.intake.understood
            most_files = max(_FEWEST_FILES, writer.budget.memory // 4 // PLANNED_BYTES, len(sources) // _MOST_ROUNDS)
            writer.intake.make_room_for(len(sources), min(len(sources), most_files))
            plan = partial(
                Planner, writer.bookmarks, writer.intake.settings, sources, most_files=most_files, save=writer.commit
            )
            for planned in plan(again=True).rounds() if again else []:  # first, so that any moment can be resumed from
                for failure in planned.failed:
                    self._note_failure(failure)
                writer.commit()
            for planned in plan(if_rewritten=if_rewritten, with_siblings=not again).rounds():
                self._report(planned)
                if planned.unchanged or any(visit.bookmark.position.end for visit in planned.visits):
                    understood.used.update(*{source.reading.must_be_used for source in sources})  # in an earlier run
                self._visit_all(planned.visits, count or self._count_here)
                if added.stopped:
                    break
                if len(writer.bookmarks.changes) >= most_files:
                    writer.commit()
            writer.commit()
            self._hold_the_window()
            added.ngrams, added.kinds = writer.ngrams, understood.kinds() if added.files else []
        if understood.foreign_keys and writer.connection.manifest().provenance & SPLIT_HERE:
            self._note(foreign_keys_note(understood.foreign_keys))
        for message in added.failed.values():
            log.info("failed: %r", message)
        added.raise_failures()
        return added

    def _hold_the_window(self) -> None:
        """Only while no file is under way, since a drop changes bookmarks."""
        if self.keep:
            self.added.dropped += keep_newest(self.writer, self.keep)

    def _report(self, planned: Round) -> None:
        for path, original in planned.copies.items():
            self.added.copies[path] = original
            log.warning("%r is a copy of %r, so only what is new in it counts; --again counts it whole", path, original)
        for path, waiting in planned.unchanged:
            self.added.already_counted.append(path)
            self._note_waiting(path, waiting)
        for path in planned.unfound:
            self._note(
                f"{path}: it was emptied or replaced, and what it held was not found, so any lines that were written "
                "there since the last run are not counted; add the folder that it went to"
            )
        for failure in planned.failed:
            self._note_failure(failure)

    def _note(self, message: str) -> None:
        self.added.notes.append(message)
        warn(message)

    def _note_waiting(self, path: str, cause: str) -> None:
        if cause:
            self.added.waiting[path] = cause
            log.warning("%r: %s; the rest waits for a later run", path, cause)

    def _note_failure(self, failure: Failed) -> None:
        if isinstance(failure.error, Changed):
            self._note_waiting(failure.source.path, "it changed while it was being read")
        else:
            self.added.failed[failure.source.path] = str(failure.error)

    def _visit_all(self, visits: list[Visit], count: Count) -> None:
        """An option that no file has a use for is a mistake, and must not count the files without it."""
        self._gauge.all_bytes += sum(visit.source.stamp.size for visit in visits)
        left = self._visit(visits, count)
        ready = [visit for visit in left if not (visit.source.pipe or self._understood.refusal(visit.source))]
        if ready and not self.added.stopped:
            self._visit(ready, count)
        for source in [] if self.added.stopped else (visit.source for visit in left):
            if error := self._understood.refusal(source):
                self._note_failure(Failed(source, error))
            elif source.pipe:
                self._note_failure(
                    Failed(source, InputError(f"{source.path}: an option has no use in it; add it alone"))
                )

    def _count_here(self, visits: list[Visit]) -> Generator[Outcome]:
        return self.writer.intake.count(self._events(visits))

    def _events(self, visits: list[Visit]) -> Iterator[Event]:
        intake = self.writer.intake
        for visit in visits:
            with closing(visit.events(intake.settings, intake.chunk_size, stop=self.stop)) as events:
                for event in events:
                    yield event
                    if visit.source.real in self._abandoned:
                        break
            if self.stop and self.stop.is_set():
                self.added.stopped = True
                return
            if visit.source.pipe:
                yield None

    def _visit(self, visits: list[Visit], count: Count) -> list[Visit]:
        """Return those that were left because an option has found no use yet."""
        self._abandoned: set[str] = set()
        self._ends_to_come, self._are_pipes = 0, all(visit.source.pipe for visit in visits)
        self._periods: set[str] = set()
        self._start_file()
        by_path, left = {visit.source.real: visit for visit in visits}, []
        with closing(count(visits)) as outcomes:
            for outcome in outcomes:
                if outcome and outcome.source.real not in self._abandoned:
                    visit = by_path[outcome.source.real]
                    if isinstance(outcome, Counted):
                        self._take(outcome, visit)
                    elif isinstance(outcome, Failed):
                        self._fail(outcome)
                    elif not self._has_unused_option(visit):
                        self._reach(outcome, visit)
                    elif outcome.bookmark.finished:
                        self._leave(visit.source)
                        left.append(visit)
                if self.writer.between_records and not self._ends_to_come and time.monotonic() >= self._due:
                    self._commit()
        self.writer.keep() if self.writer.between_records else self.writer.abandon()
        self._end_file()
        return left

    def _has_unused_option(self, visit: Visit) -> bool:
        return self._read_records and not visit.source.reading.must_be_used <= self._understood.used

    def _start_file(self) -> None:
        self._skipped, self._unmatched, self._read_records = 0, 0, False

    def _end_file(self) -> None:
        self.added.bad_records += self._skipped
        self.added.unmatched += self._unmatched
        self._start_file()

    def _take(self, outcome: Counted, visit: Visit) -> None:
        source = outcome.source
        self.writer.add(outcome.entries)
        self._skipped += outcome.skipped
        self._periods.update(outcome.periods, (entry.period for entry in outcome.entries if entry.period))
        self._unmatched += outcome.sample.unmatched
        for note in self._understood.see(outcome.sample):
            self._note(note)
        self._read_records, self._ends_to_come = True, outcome.companions + 1 if outcome.companions > 0 else 0
        if source.pipe and not self._has_unused_option(visit):  # it cannot be read again
            self.writer.keep()
        if outcome.error:
            self._fail(Failed(source, outcome.error))
        else:
            self._gauge.see(outcome)

    def _reach(self, reached: Reached, visit: Visit) -> None:
        source, bookmark = reached
        if not source.pipe:
            parts = bookmark.stretches
            if bookmark.position != visit.bookmark.position or self._periods:
                parts = stretches.extended(parts, visit.bookmark.position, source.reading.period, self._periods)
            self.writer.reach(bookmark._replace(stretches=parts) if parts else bookmark)
        is_new = bookmark.position != visit.bookmark.position or not bookmark.position.end
        if is_new:
            self.added.files[source.path] = bookmark.format
        if bookmark.finished:
            log.info("counted %r as %s, up to line %d", source.path, bookmark.format, bookmark.position.line)
            self.added.already_counted += [source.path] * (not is_new)
            self._note_waiting(source.path, bookmark.waiting)
            self.writer.keep()
            self._ends_to_come = max(self._ends_to_come - 1, 0)
            self._periods = self._periods if self._ends_to_come else set()
            self._end_file()
            self._gauge.end_file(source)
            if source.pipe:
                self._commit()

    def _fail(self, failure: Failed) -> None:
        self._leave(failure.source)
        if failure.source.pipe:
            self._commit()
            failure = failure._replace(error=InputError(f"{failure.error}. What came before it is counted"))
        self._note_failure(failure)

    def _leave(self, source: Source) -> None:
        self.writer.abandon()
        self._abandoned.add(source.real)
        self.added.files.pop(source.path, None)
        self._start_file()

    def _commit(self) -> None:
        started = time.monotonic()
        self.writer.commit()
        if self._are_pipes:
            self._hold_the_window()
        self._set_due(time.monotonic() - started)

    def _set_due(self, last_cost: float) -> None:
        """A large commit reads the labelled ledger, so by default commits grow further apart as that grows."""
        usual = max(DEFAULT_INTERVAL, _WORK_BETWEEN_COMMITS * last_cost)
        self._due = time.monotonic() + (usual if self.interval is None else self.interval)
