"""Which periods have to be counted anew for the store to follow files that were rewritten or deleted."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace

from keyratio.errors import InputError
from keyratio.reading.options import Reading
from keyratio.reading.source import Source
from keyratio.reading.source_list import SourceList
from keyratio.settings import Settings
from keyratio.system.scratch import Spool
from keyratio.tracking.bookmark import Bookmark, Role, new_name
from keyratio.tracking.bookmark_log import BookmarkLog
from keyratio.tracking.catalog import Catalog
from keyratio.tracking.identity import Facts, Policy, are_disjoint
from keyratio.tracking.segment import Segment
from keyratio.tracking.siblings import add_siblings
from keyratio.tracking.survey import Survey
from keyratio.tracking.task import FileRange, ReadTask

_NO_PERIOD = (
    "the earlier counts cannot be replaced, since they are in no period; put it back and take it out with `keyratio "
    "remove`, or count into a new store with --period or --per"
)


class Replacement:
    """`periods` says of each of the store's whether all its counts came from files."""

    def __init__(
        self, log: BookmarkLog, sources: SourceList, settings: Settings, periods: Mapping[str, bool], policy: Policy
    ) -> None:
        self._catalog = Catalog(log)
        add_siblings(sources, self._catalog)
        self._survey = Survey(self._catalog, sources, settings, policy, new_name())
        self._survey.sort(sources, lambda source, bookmark: None)
        self._sources, self._known_periods = sources, periods
        self._obstacles = {
            name: "counts that came from no file, or from keyratio 0.2.0" for name in periods if not periods[name]
        }
        self._outdated = Spool[Bookmark]()
        self._other_parts: dict[str, Source] = {}
        for bookmark in self._rewritten_or_vanished():
            if self._catalog.mark_outdated(bookmark):
                self._outdated.append(bookmark)
        self._find_obstacles()
        self._periods = {name for bookmark in self._replaced() for name in self._periods_of(bookmark)}

    def __bool__(self) -> bool:
        return any(self._replaced())

    def _rewritten_or_vanished(self) -> Iterator[Bookmark]:
        survey, folders = self._survey, set[tuple[str, object]]()
        for source in survey.related:
            try:
                facts = survey.facts(source)
                yield from facts.lost
                yield from self._set_aside_for(source)
            except InputError:
                continue  # the plan reports it
            if facts.lost:
                yield from self._other_parts_of(source)
            if facts.overwrites:
                yield from self._vanished_around(source, folders)
        for source in survey.strangers:
            if survey.vanished.overwritten_by(source):
                yield from self._vanished_around(source, folders)
        for folder in self._sources.whole_folders:
            yield from filter(self._periods_of, survey.vanished.under(folder))

    def _vanished_around(self, source: Source, seen: set[tuple[str, object]]) -> Iterator[Bookmark]:
        if (place := (source.real.rpartition("/")[0], source.reading)) not in seen:
            seen.add(place)
            yield from self._survey.vanished.around(*place)

    def _set_aside_for(self, source: Source) -> Iterator[Bookmark]:
        """As when the last export is kept under another name, or a link has been turned to the next."""
        for bookmark in () if source.is_sibling else self._catalog.in_place_of(source):
            if self._periods_of(bookmark) and not bookmark.displaced and self._survey.vanished.is_set_aside(bookmark):
                yield bookmark

    def _other_parts_of(self, source: Source) -> Iterator[Bookmark]:
        """Of a rewritten file: what other commands read from it, which this one then reads for them."""
        for bookmark in self._catalog.at(source.real):
            is_apart = are_disjoint(bookmark.options, source.reading.saved) and not bookmark.displaced
            is_plain = len(bookmark.segments) == 1 and bookmark.segments[0].options is None and not bookmark.earlier
            if is_apart and is_plain and not self._survey.matcher.holder(bookmark):
                reading = replace(Reading.restored(bookmark.options), period=bookmark.segments[0].period)
                self._other_parts[bookmark.name] = source._replace(reading=reading)
                yield bookmark

    def _periods_of(self, bookmark: Bookmark) -> set[str]:
        return bookmark.periods & self._known_periods.keys()

    def _find_obstacles(self) -> None:
        """A period can be counted anew if every file with counts in it is either replaced or still there."""
        wanted = {name for bookmark in self._outdated for name in self._periods_of(bookmark)}
        for bookmark in self._catalog if wanted else ():
            periods = bookmark.periods & wanted
            if periods and not self._catalog.is_outdated(bookmark) and not self._survey.matcher.holder(bookmark):
                remedy = "if it was rewritten too, give both in one command"
                self._block(periods, f"counts from {bookmark.path}, which is gone or has changed ({remedy})")
        blocked = -1
        while blocked < (blocked := len(self._obstacles)):  # a file that stays blocks all its periods
            for bookmark in self._outdated:
                if self._obstacle_for(bookmark):
                    self._block(self._periods_of(bookmark), f"counts from {bookmark.path}, which cannot be replaced")

    def _block(self, periods: set[str], cause: str) -> None:
        for name in periods:
            self._obstacles.setdefault(name, cause)

    def _obstacle_for(self, bookmark: Bookmark) -> str:
        if any(_has_no_period(counting) for counting in bookmark.countings()):
            return _NO_PERIOD
        for name in sorted(bookmark.periods & self._obstacles.keys()):
            return (
                f"the period {name!r} cannot be counted anew, since it holds {self._obstacles[name]}; take its files "
                "that are unchanged out with `keyratio remove`, give up the rest with "
                f"`keyratio drop --period {shlex.quote(name)}`, and add them again"
            )
        return ""

    def obstacle(self, facts: Facts) -> str:
        """Why what a file took the place of is still counted."""
        lost = facts.lost or self._catalog.at(facts.overwrites)
        return next(filter(None, map(self._obstacle_for, lost)), "")

    def left_in_place(self) -> Iterator[tuple[str, str]]:
        """The path of each file that is gone but stays counted, with a message."""
        for bookmark in self._outdated:
            obstacle = self._obstacle_for(bookmark)
            if obstacle and self._periods_of(bookmark) and not self._sources.at(bookmark.path):
                yield bookmark.path, f"{bookmark.path}: it is gone, and {obstacle}"

    def _replaced(self) -> Iterator[Bookmark]:
        return (bookmark for bookmark in self._outdated if not self._obstacle_for(bookmark))

    def forget_files(self, log: BookmarkLog) -> None:
        """Their copies too, which had no counts of their own, and are judged afresh."""
        for bookmark in self._replaced():
            log.delete(bookmark)
            for copy in self._catalog.family_of(bookmark) if bookmark.has_counts else ():
                if copy.role != Role.OWNER and not copy.earlier:
                    log.delete(copy)

    def periods(self) -> list[str]:
        return sorted(self._periods)

    def concerns(self, source: Source) -> bool:
        """Whether a file takes the place of one that is replaced, or may have records of the same periods."""
        if source.reading.time_name or source.reading.period in self._periods:
            return True
        return bool(self._survey.vanished.overwritten_by(source)) or any(
            map(self._catalog.is_outdated, self._catalog.at(source.real))
        )

    def recounts(self) -> Iterator[ReadTask]:
        """Of the other files, as far as they were counted, and in those periods alone."""
        for bookmark in self._catalog if self._periods else ():
            if (own := bookmark.periods & self._periods) and not self._catalog.is_outdated(bookmark):
                source = self._survey.matcher.holder(bookmark)
                assert source is not None
                yield ReadTask(source, bookmark, _ranges_in(bookmark, source, own), reads_on=False)
        for bookmark in self._replaced() if self._other_parts else ():
            if part := self._other_parts.get(bookmark.name):
                yield ReadTask(part, Bookmark.new(part))


def _ranges_in(bookmark: Bookmark, source: Source, periods: set[str]) -> list[FileRange]:
    ranges = []
    for counting in bookmark.countings():
        for part in FileRange.of(counting, source, counting.start, 1):
            reading = part.source.reading
            if reading.time_name:
                ranges.append(
                    part._replace(source=source._replace(reading=replace(reading, only_periods=tuple(sorted(periods)))))
                )
            elif reading.period in periods:
                ranges.append(part)
    return ranges


def _has_no_period(counting: Bookmark) -> bool:
    for segment in counting.segments or (Segment(),):
        if not segment.period and "per" not in (counting.options if segment.options is None else segment.options):
            return True
    return False
