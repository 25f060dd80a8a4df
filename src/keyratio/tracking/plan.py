"""Carrying decisions out: moving and making bookmarks, and listing what is to be read."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import count
from typing import Protocol

from keyratio.errors import Changed, InputError
from keyratio.kernel.text.fingerprint import fingerprint_of
from keyratio.reading import names
from keyratio.reading.source import Source
from keyratio.reading.source_list import SourceList
from keyratio.reading.stream import Position
from keyratio.remote import is_url
from keyratio.settings import Settings
from keyratio.system.scratch import Spool, sorted_on_disk
from keyratio.tracking.bookmark import Bookmark, Role, new_name
from keyratio.tracking.bookmark_log import BookmarkLog
from keyratio.tracking.catalog import Catalog
from keyratio.tracking.identity import (
    Action,
    Decision,
    Facts,
    Original,
    Policy,
    Suspected,
    Tie,
    are_disjoint,
    bytes_copied,
    decide,
    decide_for_copy,
    refusal,
)
from keyratio.tracking.rotation import log_of
from keyratio.tracking.siblings import add_siblings, holds_lines_of_its_log
from keyratio.tracking.survey import Survey
from keyratio.tracking.task import FileRange, ReadTask


class Listener(Protocol):
    """Hears of the files that are not read."""

    def skipped(self, source: Source, bookmark: Bookmark) -> None: ...
    def copied(self, source: Source, original: str) -> None: ...
    def failed(self, source: Source, error: InputError) -> None: ...


class Planner:
    """For one run. Its changes to the bookmarks commit with the first counts."""

    def __init__(
        self,
        log: BookmarkLog,
        sources: SourceList,
        settings: Settings,
        policy: Policy,
        listener: Listener,
        obstacle: Callable[[Facts], str] = lambda facts: "",
    ) -> None:
        """`obstacle` says why a rewritten file was not replaced."""
        self._log, self._sources, self._settings = log, sources, settings
        self._policy, self._listener = policy, listener
        self._run = self._again = new_name()
        self._names = (f"{self._run}{number:x}" for number in count())
        self._obstacle, self._overwritten, self._round = obstacle, "", 0
        self.resumes = False  # whether it goes on with any file that an earlier run began

    @property
    def has_more_rounds(self) -> bool:
        return bool(self._later)

    def new_bookmarks(self, tasks: Iterable[ReadTask]) -> Iterator[Bookmark]:
        """If the run is killed, they tell the next one that these files were met together."""
        return (task.bookmark for task in tasks if task.bookmark.name.startswith(self._run) and not task.source.pipe)

    def rounds(self) -> Iterator[Spool[ReadTask]]:
        """Each round's bookmarks must be in the log before the next is asked for. A copy comes after its original."""
        self._plan_round(self._sources)
        yield self._tasks
        while self._later:
            # The longest copy goes first, so that the others are found within it.
            self._plan_round(sorted_on_disk(self._later, lambda source: -source.stat.size))
            yield self._tasks

    def _plan_round(self, sources: Iterable[Source]) -> None:
        self._round += 1
        self._tasks, self._later = Spool[ReadTask](room=self._sources.room), Spool[Source]()
        catalog = Catalog(self._log)
        if self._round == 1 and not self._policy.again:
            add_siblings(self._sources, catalog)
        self._survey = Survey(catalog, self._sources, self._settings, self._policy, self._run)
        self._survey.sort(sources, self._skip)
        for bookmark in self._survey.matcher.carried:
            self._log.put(bookmark)
        self._plan_related()
        self._plan_strangers()
        del self._survey  # the counting needs its room

    def _plan_strangers(self) -> None:
        for source in self._survey.strangers:
            if overwrites := not source.pipe and self._survey.vanished.overwritten_by(source):
                facts = Facts(source, overwrites=overwrites)
                self._carry_out(facts, decide(facts, self._policy))
            else:
                self._tasks.append(ReadTask(source, self._new(source)))

    def _plan_related(self) -> None:
        """All the facts come first, since some decisions look beyond one file."""
        survey, every = self._survey, Spool[Facts]()
        for source in survey.related:
            try:
                facts = survey.facts(source)
            except InputError as error:
                self._fail_to_survey(source, error)
                continue
            every.append(facts)
            if facts.own and facts.own.owed and self._policy.again and facts.reads_alike:
                self._again = facts.own.again  # this run resumes that one
        copied_bytes = bytes_copied(every)
        held_logs = {log for facts in every if (log := self._log_being_copied(facts))}
        for facts in every:
            try:
                if facts.source.real in held_logs or log_of(facts.source.real) in survey.matcher.unsettled_logs:
                    raise Changed.file(facts.source.path)
                if self._is_asked_for(facts):
                    self._carry_out(facts, decide(facts, self._policy, copied_bytes))
                elif not facts.own and not facts.lost:
                    self._ignore(facts.source)
            except InputError as error:
                self._listener.failed(facts.source, error)

    def _fail_to_survey(self, source: Source, error: InputError) -> None:
        if isinstance(error, Changed):
            self._survey.matcher.unsettled_logs.add(log_of(source.real))
        if self._is_asked_for(Facts(source, next(iter(self._survey.held_by(source)), None))):
            self._listener.failed(source, error)
        elif not isinstance(error, Changed) and not self._survey.held_by(source):
            self._ignore(source)

    def _is_asked_for(self, facts: Facts) -> bool:
        return not facts.source.is_sibling or holds_lines_of_its_log(facts, self._survey)

    def _log_being_copied(self, facts: Facts) -> str:
        """Lines written between logrotate's copy and its truncation are in neither file, so they must not count."""
        original = facts.original
        if not (original and original.tie == Tie.ROTATED_NAME and original.contains and self._is_asked_for(facts)):
            return ""
        return original.path if decide(facts, self._policy).action == Action.SUSPECT else ""

    def _carry_out(self, facts: Facts, decision: Decision) -> None:
        source, own, action = facts.source, facts.own, decision.action
        if action == Action.REFUSE:
            self._listener.failed(source, refusal(facts, decision.reason, self._obstacle(facts)))
            return
        if action == Action.SUSPECT and not own and self._log_being_copied(facts) and not decision.has_original:
            # Nothing of that log is counted, so once it has been emptied this file is no copy.
            self._listener.failed(source, Suspected(source.path, decision))
            return
        if action == Action.WAIT:
            self._wait(facts)
            return
        if action == Action.NEW:
            bookmark = self._start(facts)
        elif own and own.role != Role.SUSPECT:
            bookmark = self._go_on(facts, own, action)
        else:
            bookmark = self._take_for_a_copy(facts, decision)
        self._give_way(facts, self._log.put(bookmark))

    def _wait(self, facts: Facts) -> None:
        assert facts.original is not None
        if self._round == 1:
            self._later.append(facts.source)
        else:
            cause = f"it is a copy of {facts.original.path}, which has to be counted first"
            self._skip(facts.source, self._new(facts.source)._replace(waiting=cause))

    def _skip(self, source: Source, bookmark: Bookmark) -> None:
        if not source.is_sibling:
            self._listener.skipped(source, bookmark)

    def _new(self, source: Source) -> Bookmark:
        bookmark = Bookmark.new(source, next(self._names))
        return bookmark._replace(again=self._again, owed=True) if self._policy.again else bookmark

    def _start(self, facts: Facts) -> Bookmark:
        bookmark = self._new(facts.source)._replace(rotated=facts.source.is_sibling)
        if not (facts.source.stat.size or self._policy.again) and _is_local_rotation(facts.source):
            self._skip(facts.source, bookmark)  # by now its log may have been copied into it
            return bookmark._replace(finished=True, rotated=False)
        self._tasks.append(ReadTask(facts.source, bookmark))
        return bookmark

    def _go_on(self, facts: Facts, own: Bookmark, action: Action) -> Bookmark:
        """Return the bookmark as it stands until the file is read."""
        source = facts.source
        if self._policy.again and not (own.again == self._again and facts.reads_alike):
            return self._count_again(source, own)
        bookmark = self._brought_up_to_date(facts, own)
        if self._policy.again and any(segment.has_losses for segment in own.segments):
            # Resuming would pass over what has been dropped since, so what is left of this counting goes first.
            fresh = self._new(source)._replace(name=own.name, family=own.family, earlier=own.earlier)
            self._tasks.append(ReadTask(source, fresh, FileRange.of(bookmark, source, own.start, -1)))
            return bookmark._replace(finished=False, owed=True)
        if facts.is_unchanged:
            self._skip(source, bookmark)
            return bookmark._replace(finished=True, owed=False)
        self.resumes |= not own.is_empty
        if action == Action.FOLLOW:
            return self._advance_copy(source, bookmark)
        self._tasks.append(ReadTask.resuming(source, bookmark, self._settings))
        return bookmark

    def _count_again(self, source: Source, own: Bookmark) -> Bookmark:
        bookmark = self._new(source)._replace(earlier=own.earlier, rotated=own.rotated)
        if own.role == Role.OWNER:
            done = [own._replace(name=new_name(), earlier=(), owed=False)] if own.has_counts else []
            bookmark = bookmark._replace(name=own.name, family=own.family, earlier=(*own.earlier, *done))
        else:
            self._log.delete(own)
        self._tasks.append(ReadTask(source, bookmark))
        return bookmark

    def _brought_up_to_date(self, facts: Facts, own: Bookmark) -> Bookmark:
        source = facts.source
        bookmark = own.at(source)._replace(rotated=own.rotated or self._survey.matcher.has_rotated(own))
        if own.is_empty and not facts.is_unchanged:
            bookmark = bookmark._replace(position=Position(), fingerprint=b"", dialect=None)
        elif not facts.reads_alike:
            return bookmark.with_options(source.reading.saved, source.peek().dialect)
        elif own.inherited and not own.fingerprint:  # format 1 kept none
            head = self._survey.matcher.content(source).head
            bookmark = bookmark._replace(fingerprint=fingerprint_of(head, own.position.end))
        return bookmark._replace(options=source.reading.saved)

    def _take_for_a_copy(self, facts: Facts, decision: Decision) -> Bookmark:
        """Its bookmark is made now, since by the next run its original may have grown or gone."""
        source, original = facts.source, facts.original
        bookmark = facts.own.at(source) if facts.own else self._new(source)
        counted = original.bookmark if original and decision.has_original else None
        if original and counted and original.is_continued:
            hole = self._survey.matcher.content(source).hole
            bookmark = bookmark.read_to(counted.dialect, counted.position, hole, counted.fingerprint, finished=False)
        elif not facts.own:
            bookmark = self._survey.originals.extent(source, bookmark)._replace(finished=False)
        if counted:
            bookmark = bookmark._replace(family=counted.family)
        if decision.action == Action.SUSPECT:
            self._listener.failed(source, Suspected(source.path, decision))
            return bookmark._replace(role=Role.SUSPECT, waiting=decision.reason)
        bookmark = bookmark._replace(role=Role.COPY, waiting="", options=source.reading.saved)
        self._listener.copied(source, original.path if original else self._original_of(bookmark))
        if decision.action == Action.COVER:
            return self._cover(source, self._survey.originals.extent(source, bookmark))
        self._later.append(source)
        return bookmark

    def _original_of(self, copy: Bookmark) -> str:
        owners = self._survey.catalog.owners_in(copy.family)
        return owners[0].path if owners else log_of(copy.path)

    def _cover(self, source: Source, extent: Bookmark) -> Bookmark:
        self._skip(source, extent)
        return extent

    def _advance_copy(self, source: Source, copy: Bookmark) -> Bookmark:
        """A copy adds what goes beyond its original, or what departs from it."""
        survey = self._survey
        if self._round == 1 or survey.catalog.is_busy(copy.family):
            self._later.append(source)
            return copy
        extent = survey.originals.extent(source, copy)
        owner = survey.originals.owner_of(source, copy, extent)
        action = (decision := decide_for_copy(copy, extent, owner, self._policy)).action
        if action == Action.COVER:
            return self._cover(source, extent)
        if action == Action.SUSPECT:
            self._listener.failed(source, Suspected(source.path, decision))
            return copy
        survey.catalog.set_busy(copy.family)
        if action == Action.TAKE_OVER:
            assert owner is not None
            bookmark = self._take_over(source, copy, owner)
        else:
            fork = survey.originals.fork_of(source, copy)
            fingerprint = fingerprint_of(survey.matcher.content(source).head, fork.end)
            bookmark = copy._replace(role=Role.OWNER, start=fork, position=fork, fingerprint=fingerprint, segments=())
        self._tasks.append(ReadTask.resuming(source, bookmark, self._settings))
        return bookmark

    def _take_over(self, source: Source, copy: Bookmark, original: Original) -> Bookmark:
        owner = original.bookmark
        assert owner is not None
        self._log.put(owner._replace(role=Role.FORMER_OWNER, earlier=owner.earlier if original.is_present else ()))
        earlier = copy.earlier if original.is_present else (*copy.earlier, *owner.earlier)
        hole = self._survey.matcher.content(source).hole
        bookmark = owner.at(source)._replace(name=copy.name, hole=hole, earlier=earlier, finished=False)
        if owner.options == source.reading.saved:
            return bookmark
        return bookmark.with_options(source.reading.saved, source.peek().dialect)

    def _ignore(self, source: Source) -> None:
        """So that it is not taken for a new rotation later. Its head is enough to know it by."""
        survey = self._survey
        if any(bookmark in survey.vanished for bookmark in survey.catalog.at(log_of(source.real))):
            return  # that is refused, and what the user says of it will hold for its siblings too
        bookmark = next(iter(survey.held_by(source)), None)
        if bookmark is None or bookmark.role != Role.IGNORED:
            bookmark = self._new(source)._replace(role=Role.IGNORED)
            with suppress(InputError):
                content = survey.matcher.content(source)
                position = Position(size := len(content.head), 1, size, content.digest(size))
                bookmark = bookmark._replace(position=position, hole=content.hole, fingerprint=content.fingerprint)
        elif bookmark == bookmark.at(source):
            return
        self._give_way(Facts(source), self._log.put(bookmark.at(source)))

    def _give_way(self, facts: Facts, current: Bookmark) -> None:
        """See to the other bookmarks of a file, and to those that were in its place."""
        source, survey = facts.source, self._survey
        if not survey.catalog:
            return
        for other in survey.catalog.held_by(source.real):
            if other.name != current.name and (not facts.own or other.name != facts.own.name):
                if other.has_counts or other.earlier or are_disjoint(other.options, current.options):
                    self._log.put(other.at(source))
                else:
                    self._log.delete(other)
        if facts.own and facts.own.role == Role.SUSPECT and facts.own.name != current.name:
            self._log.delete(facts.own)
        for other in survey.left_behind(source):
            if not survey.matcher.holder(other):
                self._give_up(other)
        if facts.overwrites and self._overwritten != (folder := os.path.dirname(source.real)):
            self._overwritten = folder
            for other in survey.vanished.around(folder, source.reading):
                self._give_up(other)

    def _give_up(self, bookmark: Bookmark) -> None:
        """One with counts stays, in case its file turns up."""
        if bookmark.has_counts or bookmark.earlier:
            self._log.put(bookmark._replace(displaced=True, owed=False))
        else:
            self._log.delete(bookmark)


def _is_local_rotation(source: Source) -> bool:
    return names.is_rotated(source.name) and not is_url(source.path)
