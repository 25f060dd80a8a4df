"""Going on from a file's bookmark: whether to visit it, skip it, or wait for its original."""

from __future__ import annotations

from dataclasses import dataclass, field

from keyratio.reading.source import Source
from keyratio.reading.stream import Position
from keyratio.settings import Settings
from keyratio.writing.bookmarks import FORMER_OWNER, OWNER, Bookmark, Bookmarks
from keyratio.writing.recognising import Recogniser
from keyratio.writing.visits import Failed, Visit


@dataclass
class Round:
    """Files that can be counted side by side. A copy waits for a later round than its original."""

    visits: list[Visit] = field(default_factory=list)
    unchanged: list[tuple[str, str]] = field(default_factory=list)  # paths, each with why its end waits, if it does
    copies: dict[str, str] = field(default_factory=dict)  # the original of each
    unfound: list[str] = field(default_factory=list)  # paths whose last log has gone out of sight
    failed: list[Failed] = field(default_factory=list)


@dataclass
class Plan:
    """What has been decided about the files of one call, over all its rounds."""

    bookmarks: Bookmarks
    settings: Settings
    if_rewritten: str
    with_siblings: bool
    inputs: list[Source]
    optional: set[str]  # paths that are counted only if they hold a named file's lines
    again: str  # the id of a call that counts files again
    later: list[Source]
    since: dict[str, int] = field(default_factory=dict)  # by path: rotated logs written after this time count
    written_over: set[str] = field(default_factory=set)  # with the same bytes
    round: Round = field(default_factory=Round)

    def skip(self, source: Source, bookmark: Bookmark) -> None:
        if source.real not in self.optional:
            self.round.unchanged.append((source.path, bookmark.waiting))


class Advancer:
    """For one round."""

    def __init__(self, plan: Plan, files: Recogniser) -> None:
        self._plan, self._bookmarks, self._files = plan, plan.bookmarks, files
        self.busy: set[str] = set()  # families
        self.under_way: dict[str, Source] = {}  # by path, and by name
        self.nearby: dict[str, list[str]] = {}  # by path: the names of the bookmarks at that place

    def advance(self, source: Source, bookmark: Bookmark) -> bool:
        self.displace_others(source, self._bookmarks.put(bookmark))
        self.under_way[source.real] = self.under_way[source.name] = source
        if bookmark.family in self.busy:
            self.put_off(source)
        elif bookmark.finished:
            self._plan.skip(source, bookmark)
        elif bookmark.role != OWNER:
            self._advance_copy(source, bookmark)
        elif (
            bookmark.format not in ("parquet", "arrow")
            and 0 < bookmark.position.end == self._files.content(source).size
        ):
            self._plan.skip(source, self._bookmarks.put(bookmark._replace(finished=True, owed=False, waiting="")))
        else:
            self.visit(source, bookmark)
        return True

    def _advance_copy(self, source: Source, copy: Bookmark) -> bool:
        """A copy adds what goes beyond its original, or what departs from it."""
        content = self._files.content(source)
        owners = [other for other in self._files.family(copy) if other.role == OWNER and other.reach >= copy.reach]
        if owner := next(filter(content.continues, owners), None):
            caught_up = copy._replace(position=owner.position, head=owner.head._replace(hole=content.head.hole))
            last = Visit(source, caught_up).skim(self._plan.settings)
            is_gone = not self._files.holder(owner, besides=source) and not self._files.is_old_version(source, owner)
            if last.reach <= owner.reach and not is_gone:
                self._plan.skip(source, self._bookmarks.put(caught_up._replace(finished=True, waiting=last.waiting)))
                return True
            self._bookmarks.delete(owner) if is_gone else self._bookmarks.put(owner._replace(role=FORMER_OWNER))
            self.advance(source, caught_up.in_place_of(owner, earlier=owner.earlier * is_gone))
            self.busy.add(copy.family)
            return True
        holders = [(owner, self._files.holder(owner, besides=source)) for owner in owners]
        content.digests([copy.position.end])
        if content.size == copy.position.end or any(h and self._files.is_within(source, o, h) for o, h in holders):
            return self.cover(source, copy)
        settled, line = copy.position[:2]
        fork = Position(settled, line, settled, content.digests([settled])[settled] or 0)
        head = copy.head if settled == copy.position.end else copy.head._replace(marks=b"")
        self.visit(
            source, self._bookmarks.put(copy._replace(role=OWNER, start=fork, position=fork, head=head, stretches=()))
        )
        return True

    def cover(self, source: Source, copy: Bookmark) -> bool:
        """All that the copy holds has been counted from its original."""
        self._plan.skip(source, self._bookmarks.put(Visit(source, copy).skim(self._plan.settings)))
        self.displace_others(source, copy)
        return True

    def visit(self, source: Source, bookmark: Bookmark) -> None:
        self._plan.round.visits.append(Visit(source, bookmark).with_last_record_in_place(self._plan.settings))
        self.busy.add(bookmark.family)
        self.under_way[source.real] = self.under_way[source.name] = source

    def displace_others(self, source: Source, current: Bookmark) -> None:
        for bookmark in self.replaced_by(source):
            if bookmark.name != current.name and bookmark.family != current.family:
                self._bookmarks.put(bookmark._replace(displaced=True))
                if not (bookmark.position.end or bookmark.earlier):
                    self._bookmarks.delete(bookmark)

    def replaced_by(self, source: Source) -> list[Bookmark]:
        """The bookmarks that were at this file's place, and that no other file has claimed."""
        found = filter(None, map(self._bookmarks.get, self.nearby.get(source.real, ())))
        return [
            bookmark
            for bookmark in found
            if not bookmark.displaced
            and (bookmark.path == source.real or bookmark.stamp.identity == source.stamp.identity)
        ]

    def put_off(self, source: Source) -> bool:
        self._plan.later.append(source)
        self.under_way[source.real] = self.under_way[source.name] = source
        return True
