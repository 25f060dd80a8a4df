"""Finding which file holds each bookmark's content now."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from keyratio.errors import Changed, InputError
from keyratio.reading import names
from keyratio.reading.options import Reading
from keyratio.reading.source import Source
from keyratio.reading.source_list import SourceList
from keyratio.system.scratch import Spool
from keyratio.tracking.bookmark import Bookmark, Role
from keyratio.tracking.bookmark_log import packed
from keyratio.tracking.catalog import Catalog
from keyratio.tracking.content import Content
from keyratio.tracking.identity import SURE_BYTES, Tie, are_disjoint, has_another_period, tie_between
from keyratio.tracking.rotation import is_rotation_of, log_of

_CACHED_CONTENTS = 16
_MOST_MOVES = 64


class Matcher:
    """The strongest evidence goes first, for all the files, so that a weaker claim cannot take a bookmark."""

    def __init__(self, catalog: Catalog, sources: SourceList, *, rewriting_is_rotation: bool = False) -> None:
        self.catalog, self.sources = catalog, sources
        self._rewriting_is_rotation = rewriting_is_rotation
        self._contents: dict[tuple[str, str, str | None], Content] = {}
        self.carried = Spool[Bookmark]()  # to the new place of their folder
        self.unsettled_logs: set[str] = set()  # whose files moved or shrank while they were looked at

    def match(self, sources: Iterable[Source]) -> None:
        """The sources are gone through several times."""
        self._has_released = False
        for claim in (self._claim_by_inode, self._claim_by_path, self._claim_by_name):
            self._try_each(claim, sources)
        if self._has_released:
            self._try_each(self._claim_by_name, sources)
        self._carry_along(sources)

    def _carry_along(self, sources: Iterable[Source]) -> None:
        """When a folder has moved, so have the places of its files that were rewritten or deleted meanwhile."""
        moves: dict[str, str] = {}
        for source in sources:
            for bookmark in self.catalog.held_by(source.real):
                is_known = any(bookmark.path.startswith(f"{old}/") for old in moves)
                if not is_known and len(moves) < _MOST_MOVES and (move := _moved_folder(bookmark.path, source.real)):
                    moves[move[0]] = move[1]
        for old, new in moves.items():
            for bookmark in self.catalog.unheld_under(old):
                self.carried.append(bookmark._replace(path=new + bookmark.path[len(old) :]))
        if self.carried:
            self.catalog.add(map(packed, self.carried))
            self._try_each(self._claim_by_path, sources)

    def _try_each(self, claim: Callable[[Source], None], sources: Iterable[Source]) -> None:
        for source in sources:
            try:
                claim(source)
            except Changed:
                self.unsettled_logs.add(log_of(source.real))
            except InputError:
                pass  # it is reported when the file is decided on

    def _claim_by_inode(self, source: Source) -> None:
        for bookmark in _best_first(self.catalog.of_inode(source)):
            if bookmark.path != source.real:
                twin = self.sources.at(bookmark.path)
                if twin and twin.stat.identity == source.stat.identity:  # a cloned disk repeats identities
                    continue
                if names.is_backup(source.name) and not self._has_left(bookmark):
                    continue
                is_told = source.stat.birth or source.stat.modified == bookmark.stat.modified
                if not is_told and bookmark.position.end < SURE_BYTES:  # the inode may have been used again
                    continue
            self._claim(source, bookmark)

    def _claim_by_path(self, source: Source) -> None:
        for bookmark in _best_first(self.catalog.in_place_of(source)):
            if bookmark.displaced:
                continue
            if bookmark.path == source.real or (bookmark.has_counts and not self.holder(bookmark)):
                self._claim(source, bookmark)

    def _claim_by_name(self, source: Source) -> None:
        """A copy may have a bookmark already, and yet be all that is left of its original."""
        held = [own for own in self.catalog.held_by(source.real) if not are_disjoint(own.options, source.reading.saved)]
        if any(_is_settled(own, source) for own in held):
            return
        by_path = next((own for own in held if own.has_counts), None)
        families = {own.family for own in held if own.role in (Role.COPY, Role.FORMER_OWNER)}
        for bookmark in self._unheld_starts(source, held):
            if by_path and bookmark.reach <= by_path.reach:
                return
            is_its_original = bookmark.family in families and self._has_left(bookmark)
            if (is_its_original or self._may_have_become(bookmark, source)) and not self.holder(bookmark):
                self.catalog.set_holder(bookmark, source.real)
                if by_path:  # the log that was at this path had only the start that they all have
                    self.catalog.set_holder(by_path, None)
                    self._has_released = True
                return

    def _unheld_starts(self, source: Source, held: list[Bookmark]) -> Iterator[Bookmark]:
        """Of the owners that it starts with, those that it may have taken the place of. The longest come first."""
        known = next((own for own in held if own.stat == source.stat and own.finished), None)
        if known and known.role != Role.IGNORED and known.position.digest is not None:
            starts = [(known.position.end, known.position.digest)]  # so that a rerun need not read it
        else:
            starts = self.starts_of(source)
        owners = [owner for own in held for owner in self.catalog.owners_in(own.family)]
        for size, digest in starts:
            yield from (owner for owner in owners if owner.position[2:] == (size, digest))
            for bookmark in self.catalog.named_like(source.name, size, digest, only_unheld=True):
                can_move = bookmark.has_counts or (bookmark.role != Role.OWNER and not held)
                if can_move and not are_disjoint(bookmark.options, source.reading.saved):
                    yield bookmark

    def _may_have_become(self, bookmark: Bookmark, source: Source) -> bool:
        is_whole = self.content(source).has_size(bookmark.position.end) if bookmark.stat != source.stat else True
        if bookmark.displaced and not is_whole and bookmark.position.end < SURE_BYTES:
            return False
        tie = tie_between(source, bookmark, is_whole=is_whole, is_gone=True)
        if tie == Tie.ROTATED_NAME and names.is_rotated(bookmark.basename):  # else msg.2 would follow msg.1
            return os.path.exists(bookmark.path) or os.path.exists(log_of(source.real))
        if tie == Tie.SAME_NAME and is_whole and has_another_period(source, bookmark):  # it may be another day's
            return False
        return tie == Tie.ROTATED_NAME or (tie in (Tie.DERIVED_NAME, Tie.SAME_NAME) and self._has_left(bookmark))

    def _has_left(self, bookmark: Bookmark) -> bool:
        """If another version is at its path, a file that holds the old one does not show that it moved."""
        if bookmark.displaced or self._rewriting_is_rotation or names.is_rotated(bookmark.basename):
            return True
        return self.file_at(bookmark.path, Reading()) is None

    def _claim(self, source: Source, bookmark: Bookmark) -> None:
        """A file has one bookmark for each part of it that is read."""
        if self.catalog.holder_of(bookmark):
            return
        others = self.catalog.held_by(source.real)
        if all(are_disjoint(bookmark.options, other.options) for other in others) and self.holds(source, bookmark):
            self.catalog.set_holder(bookmark, source.real)

    def holds(self, source: Source, bookmark: Bookmark) -> bool:
        if source.stat == bookmark.stat or (not bookmark.stat.inode and source.stat[16:] == bookmark.stat[16:]):
            return True
        if bookmark.role == Role.IGNORED and not bookmark.position.end:  # it is empty or unreadable
            return source.stat[:24] == bookmark.stat[:24]
        if bookmark.is_empty:
            return True
        for decoded in (bookmark.read_from(source), source):
            try:
                content = self.content(decoded)
                if content.hole == bookmark.hole and content.starts_with(bookmark):
                    return True
            except Changed:
                raise
            except InputError:
                if decoded is source:
                    raise
        return False

    def still_holds(self, source: Source, bookmark: Bookmark) -> bool:
        """As the file is now, and not as it was listed."""
        try:
            now = Source.at(source.path, source.reading)
            return now.stat == source.stat or Content(bookmark.read_from(now)).starts_with(bookmark)
        except (InputError, OSError):
            return False

    def holder(self, bookmark: Bookmark) -> Source | None:
        """The file that holds a bookmark's content, among this run's or not."""
        path = self.catalog.holder_of(bookmark)
        if path or bookmark.displaced:
            return self.file_at(path, Reading.restored(bookmark.options)) if path else None
        with suppress(InputError):
            source = self.file_at(bookmark.path, Reading.restored(bookmark.options))
            if source and not self._has_another(source, bookmark) and self.holds(source, bookmark):
                self.catalog.set_holder(bookmark, source.real)
                return source
        return None

    def _has_another(self, source: Source, bookmark: Bookmark) -> bool:
        """As when a log of the same bytes has been rotated onto this one's path."""
        return any(not are_disjoint(bookmark.options, other.options) for other in self.catalog.held_by(source.real))

    def file_at(self, path: str, reading: Reading) -> Source | None:
        if listed := self.sources.at(path):
            return listed._replace(reading=reading)
        try:
            found = Source.at(path, reading)
        except OSError:
            return None
        return None if found.pipe else found._replace(real=path)

    def content(self, source: Source) -> Content:
        key = source.real, source.reading.encoding, source.reading.sheet
        if key not in self._contents:
            if len(self._contents) >= _CACHED_CONTENTS:
                del self._contents[next(iter(self._contents))]
            self._contents[key] = Content(source)
        return self._contents[key]

    def starts_of(self, source: Source) -> list[tuple[int, int]]:
        """Its sizes and digests wherever a bookmark that begins like it ends. The longest come first."""
        content = self.content(source)
        sizes = sorted(set(self.catalog.sizes_within(content.fingerprint)), reverse=True)
        digests = content.digests(sizes)
        return [(size, digest) for size in sizes if (digest := digests[size]) is not None]

    def has_rotated(self, bookmark: Bookmark) -> bool:
        """Whether it has gone from its path to the next name of a log."""
        return is_rotation_of(os.path.basename(self.catalog.holder_of(bookmark)), bookmark.basename)


def _moved_folder(old: str, new: str) -> tuple[str, str] | None:
    """The outermost folder of a file that is gone, though all the names inside it are as they were."""
    move = None
    while old != new and old.startswith("/") and os.path.basename(old) == os.path.basename(new):
        old, new = os.path.dirname(old), os.path.dirname(new)
        if os.path.exists(old):
            break
        move = old, new
    return move


def _best_first(bookmarks: list[Bookmark]) -> list[Bookmark]:
    return sorted(bookmarks, key=lambda bookmark: (bookmark.displaced, -bookmark.position.end))


def _is_settled(own: Bookmark, source: Source) -> bool:
    """Whether no name can make a better claim. The path of a rotated log is handed on, so it says little."""
    if own.role == Role.OWNER and own.stat.identity == source.stat.identity:
        was_live = own.rotated or not names.is_rotated(own.basename)  # else it was met before it was filled
        return own.has_counts or (own.path != source.real and was_live)
    return own.has_counts and not names.is_rotated(source.name)
