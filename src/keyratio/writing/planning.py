"""Sorting the files of a call into rounds, and passing over those that have not changed."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence

from keyratio.errors import Changed
from keyratio.kernel.memory import release_freed_memory
from keyratio.reading import names
from keyratio.reading.source import Source, Stamp
from keyratio.settings import Settings
from keyratio.writing.advancing import Plan, Round
from keyratio.writing.bookmarks import OWNER, Bookmark, Bookmarks
from keyratio.writing.matching import Matcher
from keyratio.writing.recognising import beside, live_path, siblings_of
from keyratio.writing.visits import Failed, Span

IF_REWRITTEN = ("refuse", "new")
_MOST_SEARCHES = 100  # of a folder, for a named log that was renamed to who knows what


class Planner:
    """Moves and makes bookmarks for the files as they are now. The changes commit with the first counts."""

    def __init__(
        self,
        bookmarks: Bookmarks,
        settings: Settings,
        sources: Sequence[Source],
        *,
        again: bool = False,
        if_rewritten: str = "refuse",
        with_siblings: bool = True,
        most_files: int = sys.maxsize,
        save: Callable[[], object] = int,
    ) -> None:
        """With `again`, it only puts the files back at their start.

        A round takes about `most_files`, and `save` commits the bookmarks, so that memory stays bounded.
        """
        self._most_files, self._save = most_files, save
        self._bookmarks, with_siblings = bookmarks, with_siblings and not again
        siblings = siblings_of(sources) if with_siblings else []
        inputs, optional = [*sources, *siblings], {sibling.real for sibling in siblings}
        call = os.urandom(8).hex() if again else ""
        self._plan = Plan(bookmarks, settings, if_rewritten, with_siblings, inputs, optional, call, list(inputs))

    def rounds(self) -> Iterator[Round]:
        """Each round's bookmarks must be in `bookmarks` before the next is asked for."""
        waiting_their_turn: list[Source] = []
        while self._plan.later or waiting_their_turn:
            self._plan.round = Round()
            sources, self._plan.later = self._without_unchanged(self._plan.later), []
            sources, waiting_their_turn = self._first_of(sources + waiting_their_turn)
            skipped, before = list(self._plan.round.unchanged), dict(self._bookmarks.changes)
            rotating: list[Failed] = []
            while sources and (logs := Matcher(self._plan).match(sources)):
                # What was seen of a log in the middle of its rotation is no basis for a decision.
                self._bookmarks.changes = dict(before)
                waiting = (source for source in sources if live_path(source) in logs)
                rotating += [
                    Failed(one, Changed.file(one.path)) for one in waiting if one.real not in self._plan.optional
                ]
                sources = [source for source in sources if live_path(source) not in logs]
                self._plan.round, self._plan.later = Round(unchanged=list(skipped), failed=list(rotating)), []
            if waiting_their_turn:
                release_freed_memory()  # the tables of so many files leave holes
            yield self._plan.round
            self._plan.round.visits.clear()  # or the caller would hold them while the next round is planned

    def _first_of(self, sources: list[Source]) -> tuple[list[Source], list[Source]]:
        """The files of this round, and the rest. A log's rotated files and copies stay with it."""
        if len(sources) <= self._most_files:
            return sources, []
        first = {live_path(source) for source in sources[: self._most_files]}
        now: list[Source] = []
        later: list[Source] = []
        for source in sources:
            (now if live_path(source) in first else later).append(source)
        return now, later

    def _without_unchanged(self, sources: list[Source]) -> list[Source]:
        """Stamps alone decide, so that a rerun reads none of the files that it skips."""
        if not sources:
            return []
        left = {source.real: source for source in sources}
        by_stamp: dict[bytes, Source] = {source.stamp: source for source in sources if not source.pipe}
        moved: list[tuple[str, Source]] = []
        renamed_away: list[tuple[Source, Stamp]] = []

        def see(bookmark: Bookmark) -> None:
            source = left.get(bookmark.path) or by_stamp.get(bookmark.stamp)
            if source and source.named and not bookmark.displaced and source.stamp.identity != bookmark.stamp.identity:
                renamed_away.extend(
                    [(source, bookmark.stamp)] * (len(renamed_away) < _MOST_SEARCHES and self._plan.with_siblings)
                )
            if source and bookmark.since and not bookmark.displaced:
                self._plan.since[bookmark.path] = bookmark.since
            if source and self._plan.again and bookmark.owed and bookmark.options == source.reading.saved:
                self._plan.again = bookmark.again  # this run resumes that one
            if source and bookmark.finished and not (bookmark.displaced or self._plan.again) and source.real in left:
                same_stamp = source.stamp == bookmark.stamp or (
                    not bookmark.stamp.inode and source.stamp[16:] == bookmark.stamp[16:]
                )
                renamed = bookmark.path != source.real
                if (
                    same_stamp
                    and bookmark.options == source.reading.saved
                    and not (renamed and os.path.exists(bookmark.path))
                ):
                    self._plan.skip(left.pop(source.real), bookmark)
                    if renamed or not bookmark.stamp.inode:
                        moved.append((bookmark.name, source))

        self._bookmarks.scan(see)
        known = {source.real for source in self._plan.inputs} if renamed_away else set()
        for other in (
            other for source, stamp in renamed_away for other in beside(source, stamp) if other.real not in known
        ):
            self._plan.inputs.append(left.setdefault(other.real, other))
            self._plan.optional.add(other.real)
        for name, source in moved:
            self._bookmarks.put(self._bookmarks[name]._replace(path=source.real, stamp=source.stamp))
            if len(self._bookmarks.changes) >= self._most_files:
                self._save()
        return list(left.values())


def distinct_spans(sources: Sequence[Source], settings: Settings) -> list[Span]:
    """What adding the files to a new store would count: each whole, but for the copies among them."""
    listed = {source.name for source in sources}
    copies = {source.name: found for source in sources if (found := listed.intersection(names.originals(source.name)))}
    involved = set(copies).union(*copies.values())
    kin = {
        source.real: source._replace(named=False) for source in sources if source.name in involved and not source.pipe
    }
    bookmarks = Bookmarks(None)
    for planned in Planner(bookmarks, settings, list(kin.values())).rounds():
        for failure in planned.failed:
            raise failure.error
        for visit in planned.visits:
            bookmarks.put(visit.skim(settings))
    owners = {bookmark.path: bookmark for bookmark in bookmarks.changes.values() if bookmark and bookmark.role == OWNER}
    return [
        Span(source, owners[source.real].dialect, owners[source.real].start) if source.real in kin else Span(source)
        for source in sources
        if source.real in owners or source.real not in kin
    ]
