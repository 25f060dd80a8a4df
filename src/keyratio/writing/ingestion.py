"""Adding files to a store, with commits on the way."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from keyratio.budget import Budget
from keyratio.errors import InputError
from keyratio.reading.source import Source
from keyratio.storage.connection import Connection
from keyratio.storage.draft import Draft
from keyratio.storage.manifest import FILES
from keyratio.writing.intake import Counted, Intake, Work
from keyratio.writing.resuming import Note, Visit

Progress = Callable[[int, int], None]


@dataclass
class Added:
    """What `add_files` did."""

    ngrams: int = 0
    files: dict[str, str] = field(default_factory=dict)  # the format of each file that was read
    already_counted: list[str] = field(default_factory=list)
    bad_records: int = 0
    stopped: bool = False


def plan_visits(connection: Connection, sources: Sequence[Source], again: bool, added: Added) -> list[Visit]:
    """A visit for each source that may hold something new."""
    with connection.snapshot() as snapshot:
        notes = {} if again else snapshot.notes(FILES)
    visits = [Visit(source, notes.get(Visit.name_of(source.path))) for source in sources]
    added.already_counted = [visit.source.path for visit in visits if visit.unchanged]
    return [visit for visit in visits if not visit.unchanged]


def missing_label_field(source: Source) -> InputError:
    return InputError(f"{source.path}: no record has a label in {source.reading.label_field!r}; check --label-field")


@dataclass
class Ingestion:
    """A commit falls between records, when the tally is full or `interval` seconds have passed."""

    connection: Connection
    budget: Budget
    interval: float = math.inf
    progress: Progress | None = None
    stop: threading.Event | None = None

    def run(self, sources: Sequence[Source], *, again: bool) -> Added:
        self._added = Added()
        self._visits = {visit.source.path: visit for visit in plan_visits(self.connection, sources, again, self._added)}
        self._draft = Draft(self.connection, self.budget)
        self._intake = Intake(self._draft.manifest.settings, self.budget, self._draft.manifest.labels)
        self._notes: dict[str, Note] = {}
        self._visit: Visit | None = None
        self._between_records = True
        self._changed = False
        self._finished_bytes = 0
        self._all_bytes = sum(visit.size for visit in self._visits.values())
        self._due = time.monotonic() + self.interval
        before = self.connection.manifest().occurrences
        self._count_all()
        self._added.ngrams = self.connection.manifest().occurrences - before
        return self._added

    def _work(self) -> Iterator[Work | None]:
        """Stops early if asked to, but never drops what it has taken from a pipe."""
        for visit in self._visits.values():
            for work in visit.work(self._intake.settings, self._intake.chunk_size):
                yield work
                if self.stop and self.stop.is_set() and self._may_stop(visit, work):
                    self._added.stopped = True
                    return
            if visit.pipe:
                yield None

    @staticmethod
    def _may_stop(visit: Visit, work: Work | None) -> bool:
        if visit.pipe and visit.opened and not visit.last:
            return visit.opened.stream.wind_down() and work is None
        return True

    def _count_all(self) -> None:
        failure: list[InputError] = []

        def until_failure() -> Iterator[Work | None]:
            try:
                yield from self._work()
            except InputError as error:  # the chunks before it are still on their way
                failure.append(error)

        with closing(self._intake.count(until_failure())) as results:
            for counted in results:
                if counted:
                    self._accept(counted)
                if counted and counted.error:
                    failure.insert(0, counted.error)
                    break
                pipe_ended = self._visit is not None and self._visit.pipe and self._visit.last is not None
                if self._can_commit() and (self._intake.full or pipe_ended or time.monotonic() >= self._due):
                    self._commit()
                elif self._intake.full:
                    self._draft.absorb(self._intake.tally.drain())
        if failure:
            if self._visit and self._visit.pipe and self._changed and self._can_commit():
                self._commit()  # a pipe cannot be read again
                raise InputError(f"{failure[0]}. What came before it is counted")
            raise failure[0]
        if self._visit and not self._added.stopped and self._lacks_labels():
            raise missing_label_field(self._visit.source)
        if self._can_commit():
            self._commit()

    def _accept(self, counted: Counted) -> None:
        visit = self._visit = self._visits[counted.source.path]
        self._intake.accept(counted)
        self._changed |= bool(self._intake.tally)
        self._added.bad_records += counted.skipped
        self._between_records = counted.position is not None and not counted.error
        self._added.files[visit.source.path] = visit.format
        if counted.position and not visit.pipe and not counted.error:
            self._notes[Visit.name_of(visit.source.path)] = visit.note_at(counted.position)
        finished = counted.position is not None and counted.position is visit.last
        if finished and visit.last == visit.start:
            self._added.already_counted.append(visit.source.path)
            del self._added.files[visit.source.path]
        self._finished_bytes += visit.size if finished else 0
        if self.progress:
            partly = 0 if finished or not visit.opened else visit.opened.stream.bytes_read()
            self.progress(self._finished_bytes + partly, self._all_bytes)

    def _lacks_labels(self) -> bool:
        """A label field that no record has is a typing mistake, and must not count the files unlabelled."""
        named = self._visit is not None and bool(self._visit.source.reading.label_field)
        return named and self._changed and not self._intake.label_ids

    def _can_commit(self) -> bool:
        return self._visit is not None and (self._between_records or self._visit.pipe) and not self._lacks_labels()

    def _commit(self) -> None:
        if self._intake.tally:
            self._draft.absorb(self._intake.tally.drain())
        if self._changed or self._notes:
            self._draft.publish({FILES: self._notes})
            self._draft = Draft(self.connection, self.budget)
        self._notes, self._changed = {}, False
        self._due = time.monotonic() + self.interval
