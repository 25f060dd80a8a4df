"""Deciding what is new in each file of a run. docs/files.md gives the rules."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from keyratio.errors import Changed, InputError
from keyratio.reading import names
from keyratio.reading.source import NO_STAMP, Source, Stamp
from keyratio.reading.stream import Position
from keyratio.settings import Settings
from keyratio.writing.bookmarks import COPY, FORMER_OWNER, OWNER, SURE_BYTES, Bookmark, Bookmarks
from keyratio.writing.recognising import Recogniser, beside, is_named_after, live_path, siblings_of
from keyratio.writing.visits import Failed, Span, Visit

IF_REWRITTEN = ("refuse", "new")
_MOST_SEARCHES = 100  # of a folder, for a named log that was renamed to who knows what
_LOG_FORMATS = ("text", "jsonl", "csv", "tsv", "conll", "pattern", "fasttext")  # which are appended to and rotated


@dataclass
class Round:
    """Files that can be counted side by side. A copy waits for a later round than its original."""

    visits: list[Visit] = field(default_factory=list)
    unchanged: list[tuple[str, str]] = field(default_factory=list)  # paths, each with why its end waits, if it does
    copies: dict[str, str] = field(default_factory=dict)  # the original of each
    unfound: list[str] = field(default_factory=list)  # paths whose last log has gone out of sight
    failed: list[Failed] = field(default_factory=list)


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
        self._bookmarks, self._settings, self._if_rewritten = bookmarks, settings, if_rewritten
        self._with_siblings = with_siblings and not again
        siblings = siblings_of(sources) if self._with_siblings else []
        self._inputs = [*sources, *siblings]
        self._optional = {sibling.real for sibling in siblings}  # counted only if they hold a named file's lines
        self._since: dict[str, int] = {}  # by path: rotated logs that were written after this time count
        self._written_over: set[str] = set()  # with the same bytes
        self._again = os.urandom(8).hex() if again else ""
        self._later = list(self._inputs)

    def rounds(self) -> Iterator[Round]:
        """Each round's bookmarks must be in `bookmarks` before the next is asked for."""
        while self._later:
            self._round = Round()
            sources, self._later = self._without_unchanged(self._later), []
            sources, waiting_their_turn = self._first_of(sources)
            skipped, before = list(self._round.unchanged), dict(self._bookmarks.changes)
            rotating: list[Failed] = []
            while sources and (logs := self._plan(sources)):
                # What was seen of a log in the middle of its rotation is no basis for a decision.
                self._bookmarks.changes = dict(before)
                waiting = (source for source in sources if live_path(source) in logs)
                rotating += [Failed(one, Changed.file(one.path)) for one in waiting if one.real not in self._optional]
                sources = [source for source in sources if live_path(source) not in logs]
                self._round, self._later = Round(unchanged=list(skipped), failed=list(rotating)), []
            self._later += waiting_their_turn
            yield self._round

    def _first_of(self, sources: list[Source]) -> tuple[list[Source], list[Source]]:
        """The files of this round, and the rest. A log's rotated files and copies stay with it."""
        if len(sources) <= self._most_files:
            return sources, []
        first = {live_path(source) for source in sources[: self._most_files]}
        return [s for s in sources if live_path(s) in first], [s for s in sources if live_path(s) not in first]

    def _without_unchanged(self, sources: list[Source]) -> list[Source]:
        """Stamps alone decide, so that a rerun reads none of the files that it skips."""
        left = {source.real: source for source in sources}
        by_stamp: dict[bytes, Source] = {source.stamp: source for source in sources if not source.pipe}
        moved: list[tuple[str, Source]] = []
        renamed_away: list[tuple[Source, Stamp]] = []

        def see(bookmark: Bookmark) -> None:
            source = left.get(bookmark.path) or by_stamp.get(bookmark.stamp)
            if source and source.named and not bookmark.displaced and source.stamp.identity != bookmark.stamp.identity:
                renamed_away.extend(
                    [(source, bookmark.stamp)] * (len(renamed_away) < _MOST_SEARCHES and self._with_siblings)
                )
            if source and bookmark.since and not bookmark.displaced:
                self._since[bookmark.path] = bookmark.since
            if source and self._again and bookmark.owed and bookmark.options == source.reading.saved:
                self._again = bookmark.again  # this run resumes that one
            if source and bookmark.finished and not (bookmark.displaced or self._again) and source.real in left:
                same_stamp = source.stamp == bookmark.stamp or (
                    not bookmark.stamp.inode and source.stamp[16:] == bookmark.stamp[16:]
                )
                renamed = bookmark.path != source.real
                if (
                    same_stamp
                    and bookmark.options == source.reading.saved
                    and not (renamed and os.path.exists(bookmark.path))
                ):
                    self._skip(left.pop(source.real), bookmark)
                    if renamed or not bookmark.stamp.inode:
                        moved.append((bookmark.name, source))

        self._bookmarks.scan(see)
        known = {source.real for source in self._inputs} if renamed_away else set()
        for other in (
            other for source, stamp in renamed_away for other in beside(source, stamp) if other.real not in known
        ):
            self._inputs.append(left.setdefault(other.real, other))
            self._optional.add(other.real)
        for name, source in moved:
            self._bookmarks.put(self._bookmarks[name]._replace(path=source.real, stamp=source.stamp))
            if len(self._bookmarks.changes) >= self._most_files:
                self._save()
        return list(left.values())

    def _skip(self, source: Source, bookmark: Bookmark) -> None:
        if source.real not in self._optional:
            self._round.unchanged.append((source.path, bookmark.waiting))

    def _plan(self, sources: list[Source]) -> set[str]:
        """Return the logs that were rotated meanwhile.

        The strongest evidence goes first, for all files, so that a weaker claim cannot take a bookmark.
        """
        self._busy: set[str] = set()  # families
        self._under_way: dict[str, Source] = {}  # by path, and by name
        self._rotated_since: dict[str, int] = {}  # by path: when the log that has left it was last seen to change
        self._files = Recogniser(self._bookmarks, self._inputs)
        self._nearby: dict[str, list[str]] = {}
        self._found: dict[Source, Bookmark] = {}
        order = {source.real: place for place, source in enumerate(sources)}
        self._strangers: set[str] = set()
        left = self._each(self._continue_own, sources)
        left = self._each(self._continue_moved, sorted(left, key=lambda source: not names.is_rotated(source.name)))
        self._each(self._advance_found, sorted(self._found, key=lambda source: self._found[source].role != OWNER))
        self._rotated = {live_path(source) for source in left if _is_newer(source, self._rotated_since)}
        left = self._each(self._continue_copy, [source for source in left if self._is_wanted(source)])
        self._each(self._start, sorted(left, key=lambda source: len(source.name)))
        self._round.visits.sort(key=lambda visit: order[visit.source.real])
        logs = {live_path(source) for source in sources if source.real in self._nearby or names.is_rotated(source.name)}
        rotated = self._files.rotated_among(logs) if self._files.catalogue and self._with_siblings else set()
        del self._files, self._nearby, self._found
        return rotated

    def _each(self, decide: Callable[[Source], bool], sources: list[Source]) -> list[Source]:
        """The sources that are still undecided."""
        left = []
        for source in sources:
            try:
                if not decide(source):
                    left.append(source)
            except InputError as error:
                if source.real not in self._optional:
                    self._round.failed.append(Failed(source, error))
        return left

    # Finding a file's bookmark

    def _continue_own(self, source: Source) -> bool:
        if source.pipe:
            self._round.visits.append(Visit(source, Bookmark.new(source)))
            return True
        if not (nearby := self._files.catalogue and self._files.at_place_of(source)):
            return False
        own = self._files.own(source, nearby)
        self._nearby[source.real] = [bookmark.name for bookmark in nearby]
        for bookmark in nearby:
            may_be_rotated = own is None or (own is bookmark and not own.position.end)
            if may_be_rotated and bookmark.path == source.real and bookmark.stamp != NO_STAMP:
                self._rotated_since[source.real] = bookmark.stamp.modified
                self._since.setdefault(source.real, bookmark.stamp.modified)
        if own and own.stamp.size == source.stamp.size and own.stamp.modified != source.stamp.modified:
            self._written_over.add(source.real)
        if own and not (own.position.end or own.again):  # nothing was counted, so it is as good as unknown
            self._optional.discard(source.real)
            self._bookmarks.delete(own)
            return False
        return own is not None and self._follow(source, own)

    def _continue_moved(self, source: Source) -> bool:
        if self._files.is_stranger(source):
            self._strangers.add(source.real)
            return False
        found = self._files.continued(source)
        for bookmark in sorted(found, key=lambda bookmark: bookmark.stamp.modified != source.stamp.modified):
            fits = self._again or bookmark.path == source.real or _alike(bookmark.options, source.reading.saved)
            if fits and self._files.has_moved(source, bookmark):
                return self._follow(source, bookmark)
        return False

    def _is_wanted(self, source: Source) -> bool:
        """A sibling that the store has not met counts if it holds lines that were written to the named log."""
        if source.real in self._optional and names.is_rotated(source.name):
            with suppress(InputError):
                live = live_path(source)
                continued = (bookmark.path for bookmark in self._files.continued(source))
                if (_is_newer(source, self._since) and self._is_usual_name(source)) or (
                    live in self._nearby and live in continued
                ):
                    self._optional.remove(source.real)
        return source.real not in self._optional

    def _is_usual_name(self, source: Source) -> bool:
        """Beside w.log.1, w.2.log is another worker's log."""
        live = names.live_name(source.name)
        others = (other.name for other in self._inputs if live_path(other) == live_path(source))
        return source.name.startswith(live) or not any(name != live and name.startswith(live) for name in others)

    def _put_off(self, source: Source) -> bool:
        self._later.append(source)
        self._under_way[source.real] = self._under_way[source.name] = source
        return True

    def _continue_copy(self, source: Source) -> bool:
        if source.real in self._strangers:
            return False
        # A small log may have been truncated since, and have begun with the same few lines again.
        is_small_log = names.is_rotated(source.name) and source.stamp.size < SURE_BYTES
        if self._again or (is_small_log and live_path(source) in self._written_over):
            return False
        for bookmark in self._files.continued(source):
            original = _alike(bookmark.options, source.reading.saved) and self._files.original(source, bookmark)
            is_doubtful = names.is_rotated(source.name) and bookmark.position.end < SURE_BYTES
            if original and is_doubtful and bookmark.family in self._busy:
                return self._put_off(source)  # until it can be held against all of the log
            if original:
                self._round.copies[source.path] = original.path
                return self._advance(source, self._copy_of(bookmark, source))
        for bookmark, original in self._files.containing(source):
            if _alike(bookmark.options, source.reading.saved):
                self._round.copies[source.path] = original.path
                return self._cover(source, Bookmark.new(source, family=bookmark.family, role=COPY))
        return False

    @staticmethod
    def _copy_of(bookmark: Bookmark, source: Source) -> Bookmark:
        shared = {name: getattr(bookmark, name) for name in ("family", "dialect", "position", "head")}
        return Bookmark.new(source, role=COPY, **shared)

    def _start(self, source: Source) -> bool:
        """The file is new, unless it is a rewriting of one that was counted."""
        for bookmark in [] if self._again or source.real not in self._nearby else self._replaced_by(source):
            if not bookmark.position.end or self._hand_to_a_copy(source, bookmark):
                continue
            if bookmark.options.get("encoding") != source.reading.saved.get("encoding"):
                self._refuse_options(source, bookmark)
            holder = self._files.holder(bookmark, besides=source)
            if holder and not self._files.is_old_version(
                holder, bookmark
            ):  # it has moved, and a later round will follow it
                continue
            if not self._was_edited(source, bookmark):
                self._round.unfound += [source.path] * (holder is None)
            elif self._if_rewritten == "refuse":
                raise InputError(
                    f"{source.path}: it has been rewritten since it was counted; put it back as it was, or count it "
                    "as a new file, on top of its earlier counts, with --if-rewritten new (or --again)"
                )
        for name in [] if self._again else names.originals(source.name):
            original = self._under_way.get(source.real.removesuffix(source.name) + name, self._under_way.get(name))
            if original and is_named_after(source, original):
                return self._put_off(source)
        bookmark = Bookmark.new(
            source, again=self._again, owed=bool(self._again), since=self._since.get(source.real, 0)
        )
        if self._again or source.real in self._nearby:
            self._displace_others(source, self._bookmarks.put(bookmark))
        self._visit(source, bookmark)
        return True

    def _hand_to_a_copy(self, source: Source, bookmark: Bookmark) -> bool:
        """An earlier run may have met a log's rotated copy before the log was truncated."""
        for copy in self._files.family(bookmark) if bookmark.role == OWNER else []:
            holder = (
                copy.role != OWNER and copy.position == bookmark.position and self._files.holder(copy, besides=source)
            )
            if holder and not self._files.is_old_version(holder, bookmark):
                self._bookmarks.put(
                    copy._replace(
                        role=OWNER, start=bookmark.start, earlier=bookmark.earlier, stretches=bookmark.stretches
                    )
                )
                self._bookmarks.delete(bookmark)
                return True
        return False

    def _replaced_by(self, source: Source) -> list[Bookmark]:
        """The bookmarks that were at this file's place, and that no other file has claimed."""
        found = filter(None, map(self._bookmarks.get, self._nearby.get(source.real, ())))
        return [
            bookmark
            for bookmark in found
            if not bookmark.displaced
            and (bookmark.path == source.real or bookmark.stamp.identity == source.stamp.identity)
        ]

    def _was_edited(self, source: Source, bookmark: Bookmark) -> bool:
        """Or else it was rotated, to somewhere out of sight."""
        content = self._files.content(source)
        if not source.stamp.size or (content.head.hole != bookmark.head.hole and bookmark.stamp.inode):
            return False
        was_rotated = bookmark.role != OWNER and any(
            names.is_rotated(other.basename) for other in self._files.family(bookmark)
        )
        was_rotated |= names.is_rotated(source.name) or source.real in self._rotated
        if bookmark.stamp.identity == source.stamp.identity and not was_rotated:
            return True
        repeats = content.continues(bookmark)  # another small file of the same bytes
        return not repeats and (bookmark.format not in _LOG_FORMATS or content.resembles(bookmark))

    # Going on from it

    def _follow(self, source: Source, bookmark: Bookmark) -> bool:
        if self._again and bookmark.again != self._again:
            earlier = (*bookmark.earlier, *[bookmark._replace(earlier=())] * bookmark.has_counts)
            self._bookmarks.delete(bookmark)
            return self._bind(source, Bookmark.new(source, again=self._again, owed=True, earlier=earlier))
        if (bookmark.position.end or bookmark.owed) and not self._reads_alike(source, bookmark):
            self._refuse_options(source, bookmark)
        if self._files.is_old_version(source, bookmark):  # the bookmark stays, to show up the edit
            self._round.copies[source.path] = bookmark.path
            return self._bind(source, self._copy_of(bookmark, source))
        return self._bind(source, bookmark.at(source)._replace(options=source.reading.saved))

    def _bind(self, source: Source, bookmark: Bookmark) -> bool:
        self._found[source] = self._bookmarks.put(bookmark)
        return True

    def _advance_found(self, source: Source) -> bool:
        """Only once every file has its bookmark is it known which originals are gone."""
        return self._advance(source, self._bookmarks.get(self._found[source].name) or self._found[source])

    @staticmethod
    def _reads_alike(source: Source, bookmark: Bookmark) -> bool:
        options = source.reading.saved
        same_format = options.get("format") == bookmark.options.get("format")
        return _alike(bookmark.options, options) and (
            same_format or not bookmark.format or source.peek().name == bookmark.format
        )

    @staticmethod
    def _refuse_options(source: Source, bookmark: Bookmark) -> None:
        before = _spelled(bookmark.options) + f" (as {bookmark.format})"
        raise InputError(
            f"{source.path}: it was counted with {before}, and now with {_spelled(source.reading.saved)}; give the "
            "same options, or take it back first with `keyratio remove`; --again adds it on top of its earlier counts"
        )

    def _advance(self, source: Source, bookmark: Bookmark) -> bool:
        self._displace_others(source, self._bookmarks.put(bookmark))
        self._under_way[source.real] = self._under_way[source.name] = source
        if bookmark.family in self._busy:
            self._put_off(source)
        elif bookmark.finished:
            self._skip(source, bookmark)
        elif bookmark.role != OWNER:
            self._advance_copy(source, bookmark)
        elif (
            bookmark.format not in ("parquet", "arrow")
            and 0 < bookmark.position.end == self._files.content(source).size
        ):
            self._skip(source, self._bookmarks.put(bookmark._replace(finished=True, owed=False, waiting="")))
        else:
            self._visit(source, bookmark)
        return True

    def _advance_copy(self, source: Source, copy: Bookmark) -> bool:
        """A copy adds what goes beyond its original, or what departs from it."""
        content = self._files.content(source)
        owners = [other for other in self._files.family(copy) if other.role == OWNER and other.reach >= copy.reach]
        if owner := next(filter(content.continues, owners), None):
            caught_up = copy._replace(position=owner.position, head=owner.head._replace(hole=content.head.hole))
            last = Visit(source, caught_up).skim(self._settings)
            is_gone = not self._files.holder(owner, besides=source) and not self._files.is_old_version(source, owner)
            if last.reach <= owner.reach and not is_gone:
                self._skip(source, self._bookmarks.put(caught_up._replace(finished=True, waiting=last.waiting)))
                return True
            self._bookmarks.delete(owner) if is_gone else self._bookmarks.put(owner._replace(role=FORMER_OWNER))
            taken_over = caught_up._replace(
                role=OWNER, start=owner.start, earlier=owner.earlier * is_gone, stretches=owner.stretches
            )
            self._advance(source, taken_over)
            self._busy.add(copy.family)
            return True
        holders = [(owner, self._files.holder(owner, besides=source)) for owner in owners]
        content.digests([copy.position.end])
        if content.size == copy.position.end or any(h and self._files.is_within(source, o, h) for o, h in holders):
            return self._cover(source, copy)
        settled, line = copy.position[:2]
        fork = Position(settled, line, settled, content.digests([settled])[settled] or 0)
        head = copy.head if settled == copy.position.end else copy.head._replace(marks=b"")
        self._visit(
            source, self._bookmarks.put(copy._replace(role=OWNER, start=fork, position=fork, head=head, stretches=()))
        )
        return True

    def _cover(self, source: Source, copy: Bookmark) -> bool:
        """All that the copy holds has been counted from its original."""
        self._skip(source, self._bookmarks.put(Visit(source, copy).skim(self._settings)))
        self._displace_others(source, copy)
        return True

    def _visit(self, source: Source, bookmark: Bookmark) -> None:
        self._round.visits.append(Visit(source, bookmark).with_last_record_in_place(self._settings))
        self._busy.add(bookmark.family)
        self._under_way[source.real] = self._under_way[source.name] = source

    def _displace_others(self, source: Source, current: Bookmark) -> None:
        for bookmark in self._replaced_by(source):
            if bookmark.name != current.name and bookmark.family != current.family:
                self._bookmarks.put(bookmark._replace(displaced=True))
                if not (bookmark.position.end or bookmark.earlier):
                    self._bookmarks.delete(bookmark)


def _is_newer(source: Source, times: Mapping[str, int]) -> bool:
    """Whether it has a rotated name, and was written after the time that is given for its log."""
    return names.is_rotated(source.name) and source.stamp.modified > times.get(live_path(source), math.inf)


def _alike(options: Mapping[str, Any], others: Mapping[str, Any]) -> bool:
    """The format is judged by its outcome, and the encoding by the text as decoded."""
    differing = {name for name in options.keys() | others.keys() if options.get(name) != others.get(name)}
    return differing <= {"format", "encoding"}


def _spelled(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items()) or "no options"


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
