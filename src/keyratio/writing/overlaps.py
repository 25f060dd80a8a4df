"""Joining the bookmarks of several stores, none of which may have counted what another has."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Hashable, Iterable
from contextlib import suppress
from pathlib import Path

from keyratio.errors import InputError, UsageError
from keyratio.reading import names
from keyratio.reading.options import Reading
from keyratio.reading.source import Source
from keyratio.writing.bookmarks import SURE_BYTES, Bookmark, Content


class JointBookmarks(dict[str, Bookmark]):
    def __init__(self) -> None:
        super().__init__()
        self._countings: list[tuple[Path, Bookmark]] = []
        self._by_clue: dict[Hashable, list[tuple[Path, Bookmark]]] = defaultdict(list)

    def add_store(self, store: Path, bookmarks: Iterable[Bookmark]) -> None:
        clued = []
        for bookmark in bookmarks:
            if bookmark.name in self:  # format 1 names a bookmark by its path
                bookmark = bookmark._replace(**dict.fromkeys(["name", "family"], os.urandom(8).hex()))  # type: ignore[arg-type]
            self[bookmark.name] = bookmark
            for counting in (*bookmark.earlier, bookmark):
                if counting.has_counts:
                    self._require_apart(store, counting)
                    self._countings.append((store, counting))
                    clued += [(clue, counting) for clue in _clues(counting, "is", "extends")]
        for clue, counting in clued:
            self._by_clue[clue].append((store, counting))

    def require_none_moved(self) -> None:
        """Format 1 kept no inode and no marks, so a file that has moved since is sought among the others' files."""
        lost: dict[tuple[int, int | None], list[tuple[Path, Bookmark]]] = defaultdict(list)
        for store, bookmark in self._countings:
            if not bookmark.stamp.inode and not os.path.exists(bookmark.path):
                lost[bookmark.position[2:]].append((store, bookmark))
        for store, bookmark in self._countings if lost else []:
            with suppress(OSError, InputError):
                source = Source.at(bookmark.path, Reading.restored(bookmark.options))
                digests = Content(source).digests(end for end, _ in lost if end <= bookmark.position.end)
                for other_store, other in (pair for found in digests.items() for pair in lost.get(found, [])):
                    is_sure = other.position.end >= SURE_BYTES or other.basename == bookmark.basename
                    if other_store != store and (is_sure or 0 < source.stamp.birth <= other.stamp.modified):
                        raise _overlap(bookmark, store, other, other_store)

    def _require_apart(self, store: Path, bookmark: Bookmark) -> None:
        for clue in _clues(bookmark, "extends", "is"):
            for other_store, other in self._by_clue.get(clue, ()):
                if _may_be_one_file(bookmark, other) and _start_alike(
                    *sorted([bookmark, other], key=lambda b: b.reach)
                ):
                    raise _overlap(bookmark, store, other, other_store)


def _overlap(bookmark: Bookmark, store: Path, other: Bookmark, other_store: Path) -> UsageError:
    alias = "" if other.path == bookmark.path else f" (as {other.path})"
    return UsageError(
        f"{bookmark.path} was counted into {store} and into {other_store}{alias}, so it would count twice; take it "
        "out of one with `keyratio remove`, or leave that store out"
    )


def _clues(bookmark: Bookmark, own: str, original: str) -> list[Hashable]:
    """With the two words swapped, they find a name's originals and its extensions."""
    name = bookmark.basename
    clues: list[Hashable] = [bookmark.path, (own, name), *((original, start) for start in names.originals(name))]
    clues += [bookmark.stamp.identity] * bool(bookmark.stamp.inode)
    return clues + [(name, bookmark.head.marks[:32])] * (bookmark.position.end >= SURE_BYTES)


def _may_be_one_file(a: Bookmark, b: Bookmark) -> bool:
    if a.path == b.path or (a.stamp.identity == b.stamp.identity and a.stamp.inode):
        return True
    is_twin = a.basename == b.basename and os.path.exists(a.path) and os.path.exists(b.path)
    return a.options.get("labels") == b.options.get("labels") and not is_twin


def _start_alike(short: Bookmark, long: Bookmark) -> bool:
    """Exact while the file is there to read. Without it, the marks vouch for at least half of the shorter."""
    if short.position.end == long.position.end:
        return short.position.digest == long.position.digest
    if long.head.marks and not long.head.marks.startswith(short.head.marks):
        return False
    for path in (long.path, short.path):
        with suppress(OSError, InputError):
            source = Source.at(path, Reading.restored(long.options))
            if not source.pipe and (content := Content(source)).continues(long):
                return content.continues(short)
    return bool(short.head.marks and long.head.marks) or (
        short.stamp.inode > 0 and short.stamp.identity == long.stamp.identity
    )
