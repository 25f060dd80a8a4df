"""Finding the file of which a new one may be a copy."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from keyratio.errors import Changed, InputError
from keyratio.reading import names
from keyratio.reading.source import Source
from keyratio.reading.stream import Position
from keyratio.remote import is_url
from keyratio.settings import Settings
from keyratio.tracking.bookmark import Bookmark, Role
from keyratio.tracking.identity import SURE_BYTES, Original, Tie, are_disjoint, tie_between
from keyratio.tracking.matcher import Matcher
from keyratio.tracking.rotation import beside, is_rotation_of
from keyratio.tracking.task import ReadTask

_MOST_COMPARISONS = 4  # with longer files that start alike, which may share no more than a header


class Originals:
    """Bookmarks whose names start with `run` were made by this run."""

    def __init__(self, matcher: Matcher, settings: Settings, run: str) -> None:
        self._matcher, self._catalog, self._settings, self._run = matcher, matcher.catalog, settings, run

    def of(self, source: Source, *, was_seen: bool = False) -> Original | None:
        """`was_seen` says that the file was there already when its log was first met."""
        for search in (self._named_in(source, was_seen), self._once_at_path_of(source), self._continued_by(source)):
            for original in search:
                return original
        return next(self._containing(source), None)

    def extent(self, source: Source, bookmark: Bookmark | None = None) -> Bookmark:
        """The bookmark that counting all of a file would leave."""
        return ReadTask(source, bookmark or Bookmark.new(source)).skim(self._settings)

    def owner_of(self, source: Source, copy: Bookmark, extent: Bookmark) -> Original | None:
        """Of a copy's family, the owner that it is still alike, or may be as far as can be told."""
        content, unproven = self._matcher.content(source), None
        for owner in self._catalog.owners_in(copy.family):
            holder = self._matcher.holder(owner)
            original = Original(owner.path, owner, Tie.NONE, is_present=bool(holder))
            if owner.reach >= copy.reach and content.starts_with(owner):
                return original._replace(is_continued=True)
            if extent.position.end < owner.position.end and content.may_share_a_start_with(owner.fingerprint):
                if holder and self._starts_with(holder, extent):
                    return original._replace(contains=True)
                if not holder:
                    unproven = original
        return unproven

    def fork_of(self, source: Source, copy: Bookmark) -> Position:
        """The end of the last record that a copy has in common with what its family has counted."""
        content, settled, end = self._matcher.content(source), copy.position.settled, copy.position.end
        shared = end
        for owner in self._catalog.owners_in(copy.family):
            if holder := self._matcher.holder(owner):
                shared = max(shared, content.shared_start(self._matcher.content(holder), owner.position.end))
            elif settled < end < owner.position.end:
                shared = max(shared, end + len(b"\r\n"))  # so that a last record gets its end, if that is all it lacks
        fork, stop = copy.position, Position(end=shared)
        with source.open(
            self._settings, 1 << 20, dialect=copy.dialect, stop=stop, skimming=True, may_wait=True
        ) as reader:
            for chunk in reader.chunks():
                fork = chunk.position if chunk and chunk.position else fork
        return Position(fork.settled, fork.line, fork.settled, content.digest(fork.settled))

    def _named_in(self, source: Source, was_seen: bool) -> Iterator[Original]:
        """The files beside it whose names its own is made from."""
        for name in names.originals(source.name):
            path = beside(source.real, name)
            listed = self._matcher.sources.at(path)
            known = [bookmark for bookmark in self._catalog.at(path) if not bookmark.displaced]
            for bookmark in known:
                self._matcher.holder(bookmark)
            lost = [bookmark for bookmark in known if not self._catalog.holder_of(bookmark)]
            counted = [
                bookmark
                for bookmark in (*self._catalog.held_by(path), *lost)
                if self._can_be_original(bookmark, source) and bookmark.role not in (Role.SUSPECT, Role.IGNORED)
            ]
            tie = Tie.ROTATED_NAME if is_rotation_of(source.name, name) else Tie.DERIVED_NAME
            is_first_met = was_seen or all(self._is_of_this_run(bookmark, listed) for bookmark in known)
            if counted:
                if tie_between(source, counted[0], is_whole=False, is_gone=False) == Tie.APART:
                    continue
                original = self._compared(source, counted[0], tie)
            elif listed and not listed.is_sibling and listed.reading.labels == source.reading.labels:
                original = self._compared_with_uncounted(source, listed, tie)
            else:
                continue
            if original.contains or original.is_continued or names.is_backup(source.name):
                yield original._replace(is_first_met=is_first_met)

    def _is_of_this_run(self, bookmark: Bookmark, file: Source | None) -> bool:
        """Or of one that was stopped before it read the file."""
        return bookmark.name.startswith(self._run) or bool(file and bookmark.is_empty and bookmark.stat == file.stat)

    def _once_at_path_of(self, source: Source) -> Iterator[Original]:
        for bookmark in self._catalog.in_place_of(source):
            if bookmark.has_counts and not bookmark.displaced and self._can_be_original(bookmark, source):
                holder = self._matcher.holder(bookmark)
                if holder and not self._matcher.has_rotated(bookmark):
                    tie = Tie.DERIVED_NAME if names.is_backup(holder.name) else Tie.PATH
                    if self._matcher.content(source).starts_with(bookmark):
                        yield self._compared(source, bookmark, tie)

    def _continued_by(self, source: Source) -> Iterator[Original]:
        content = self._matcher.content(source)
        for size, digest in self._matcher.starts_of(source):
            is_sure = size >= SURE_BYTES
            found = (
                self._catalog.with_content(size, digest)
                if is_sure
                else self._catalog.named_like(source.name, size, digest)
            )
            for bookmark in found:
                if self._is_earlier_counting(bookmark, source):
                    holder = self._matcher.holder(bookmark)
                    there = bookmark._replace(path=holder.real) if holder else bookmark
                    tie = tie_between(source, there, is_whole=content.has_size(size), is_gone=holder is None)
                    if tie == Tie.ROTATED_NAME:  # two rotations of one log are two logs
                        tie = Tie.NONE
                    if tie != Tie.APART and (is_sure or tie != Tie.NONE):
                        is_rewritten = not (holder or bookmark.displaced)
                        facts = {"is_present": bool(holder), "is_continued": True, "was_rewritten": is_rewritten}
                        yield Original(there.path, bookmark, tie, shared_bytes=size, **facts)

    def _containing(self, source: Source) -> Iterator[Original]:
        """An older copy of a file that has grown since."""
        content = self._matcher.content(source)
        if len(content.head) < SURE_BYTES:
            return
        for bookmark in self._catalog.starting_with(content.fingerprint, _MOST_COMPARISONS):
            is_apart = tie_between(source, bookmark, is_whole=False, is_gone=False) == Tie.APART
            if is_apart or not self._is_earlier_counting(bookmark, source):
                continue
            is_longer = content.digest(bookmark.position.end) is None
            if is_longer and (original := self._compared(source, bookmark, Tie.NONE)).contains:
                yield original

    def _can_be_original(self, bookmark: Bookmark, source: Source) -> bool:
        return not bookmark.is_empty and not are_disjoint(bookmark.options, source.reading.saved)

    def _is_earlier_counting(self, bookmark: Bookmark, source: Source) -> bool:
        is_counted = bookmark.role in (Role.OWNER, Role.FORMER_OWNER) and not bookmark.name.startswith(self._run)
        return is_counted and self._can_be_original(bookmark, source)

    def _compared(self, source: Source, bookmark: Bookmark, tie: Tie) -> Original:
        content, holder = self._matcher.content(source), self._matcher.holder(bookmark)
        original = Original(holder.real if holder else bookmark.path, bookmark, tie, is_present=bool(holder))
        if not content.may_share_a_start_with(bookmark.fingerprint) or (extent := self.extent(source)).is_empty:
            return original
        size, is_continued = extent.position.end, content.starts_with(bookmark)
        contains = (is_continued and size == bookmark.position.end) or bool(
            holder and self._starts_with(holder, extent)
        )
        may_be_its_copy = is_continued and tie == Tie.ROTATED_NAME and not is_url(source.path)
        if holder and may_be_its_copy and not self._matcher.still_holds(holder, bookmark):
            raise Changed.file(source.path)  # the log was emptied while the two were compared
        is_untouched = False
        if holder:
            has_grown_before = is_continued and size > bookmark.position.end
            is_untouched = holder.stat == bookmark.stat or (
                has_grown_before and holder.stat.modified <= source.stat.birth
            )
        return original._replace(
            is_continued=is_continued,
            contains=contains,
            shared_bytes=size if contains else bookmark.position.end,
            is_untouched=is_untouched,
            was_rewritten=holder is None,
        )

    def _compared_with_uncounted(self, source: Source, other: Source, tie: Tie) -> Original:
        original = Original(other.real, None, tie)
        content = self._matcher.content(source)
        if not self._may_share_a_start(source, other) or (extent := self.extent(source)).is_empty:
            return original
        if self._starts_with(other, extent):
            return original._replace(contains=True, shared_bytes=extent.position.end)
        with _unless_unreadable():
            if not (whole := self.extent(other)).is_empty and content.starts_with(whole):
                return original._replace(is_continued=True, shared_bytes=whole.position.end)
        return original

    def _may_share_a_start(self, source: Source, other: Source) -> bool:
        content = self._matcher.content(source)
        with _unless_unreadable():
            return content.may_share_a_start_with(self._matcher.content(other).fingerprint)
        return False

    def _starts_with(self, source: Source, bookmark: Bookmark) -> bool:
        with _unless_unreadable():
            return self._matcher.content(source).starts_with(bookmark)
        return False


@contextmanager
def _unless_unreadable() -> Iterator[None]:
    """Another file's fault is reported for that file. If it is in the middle of a rotation, this one has to wait."""
    try:
        yield
    except Changed:
        raise
    except InputError:
        pass
