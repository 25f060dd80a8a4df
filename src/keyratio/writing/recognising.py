"""Knowing a file by what it holds: which bookmark, if any, it carries on from."""

from __future__ import annotations

import os
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice, product
from operator import attrgetter

import numpy as np

from keyratio.errors import InputError
from keyratio.reading import names
from keyratio.reading.source import Source, Stamp
from keyratio.remote import is_url
from keyratio.writing.bookmarks import MARK_BYTES, OWNER, SURE_BYTES, Bookmark, Bookmarks, Content

_STAMP_OF = attrgetter("stamp")  # which starts with the identity
_SURE_MARK = 7  # the place of the mark of the first SURE_BYTES
_MOST_COMPARISONS = 4  # with longer files that start alike, which may share no more than a header


class Catalogue:
    """Finds bookmarks by clues. It keeps only the clues' hashes, since a store may know millions of files."""

    def __init__(self, bookmarks: Bookmarks) -> None:
        self._bookmarks = bookmarks
        self._names, self._name_ends = bytearray(), array("q", [0])
        self.unmarked_ends: set[int] = set()  # of long bookmarks from format 1, which have no marks to look up
        hashes, places = array("q"), array("i")

        def enter(bookmark: Bookmark) -> None:
            for clue in self._clues(bookmark):
                hashes.append(hash(clue))
                places.append(len(self._name_ends))
            self._names += os.fsencode(bookmark.name)
            self._name_ends.append(len(self._names))

        bookmarks.scan(enter)
        found = np.asarray(hashes)
        seen = np.zeros(1 << 20, np.bool_)  # most clues lead nowhere, and this says so with no search
        seen[found % len(seen)] = True
        self._seen, self._places = seen.data, np.asarray(places)[np.argsort(found)].data
        found.sort()
        self._hashes = found.data

    def _clues(self, bookmark: Bookmark) -> Iterator[Hashable]:
        marks, (_, _, end, digest) = bookmark.head.marks, bookmark.position
        yield from [("file", bookmark.stamp.identity), ("path", bookmark.path), ("family", bookmark.family)]
        if end < SURE_BYTES:
            hints = [*_kin_names(bookmark.basename), bookmark.stamp.modified]
            yield from [(marks[-MARK_BYTES:], hint) for hint in hints] if end else []
        elif marks:
            yield from [marks[-MARK_BYTES:], ("start", bookmark.head.each_mark()[_SURE_MARK])]
        else:
            self.unmarked_ends.add(end)
            yield end, digest

    def find(self, *clues: Hashable) -> Iterator[Bookmark]:
        places: set[int] = set()
        for wanted in [found for found in map(hash, clues) if self._seen[found & (1 << 20) - 1]]:
            places.update(self._places[bisect_left(self._hashes, wanted) : bisect_right(self._hashes, wanted)])
        names = (self._names[self._name_ends[place - 1] : self._name_ends[place]] for place in sorted(places))
        return filter(None, (self._bookmarks.get(os.fsdecode(bytes(name))) for name in names))

    def __bool__(self) -> bool:
        return bool(self._names)


def _kin_names(name: str) -> set[str]:
    return {name, names.uncompressed(name), names.live_name(name)}


class Recogniser:
    """Answers questions about the files of one run. It changes nothing."""

    def __init__(self, bookmarks: Bookmarks, inputs: Sequence[Source]) -> None:
        self.catalogue = Catalogue(bookmarks)
        self._by_path = {source.real: source for source in inputs}
        self._contents: dict[tuple[str, str], Content] = {}

    @cached_property
    def _by_identity(self) -> list[Source]:
        """Sorted, which takes a tenth of a dict's memory."""
        return sorted(self._by_path.values(), key=_STAMP_OF)

    def _having(self, identity: bytes) -> Source | None:
        at = bisect_left(self._by_identity, identity, key=_STAMP_OF)
        return next((source for source in self._by_identity[at : at + 1] if source.stamp.identity == identity), None)

    def content(self, source: Source) -> Content:
        if len(self._contents) > 64:
            self._contents.clear()
        key = source.real, source.reading.encoding
        return self._contents.get(key) or self._contents.setdefault(key, Content(source))

    def rotated_among(self, logs: set[str]) -> set[str]:
        """The logs whose files have been renamed, made, deleted or truncated since the inputs were listed."""
        if not logs:
            return set()
        members = [source for source in self._by_path.values() if live_path(source) in logs]
        live = [source._replace(named=True) for source in members if source.real in logs]
        newcomers = [sibling for sibling in siblings_of(live) if not self._having(sibling.stamp.identity)]
        moved = [source for source in members if not source.is_in_place()]
        return logs.intersection(map(live_path, newcomers + moved))

    def at_place_of(self, source: Source) -> list[Bookmark]:
        """The bookmarks of what was last seen in this file, or at its path."""
        found = self.catalogue.find(("file", source.stamp.identity), ("path", source.real))
        return [
            bookmark
            for bookmark in found
            if (bookmark.path == source.real or self._is_same_file(source, bookmark))
            and (bookmark.stamp.identity == source.stamp.identity or not bookmark.displaced)
        ]

    def _is_same_file(self, source: Source, bookmark: Bookmark) -> bool:
        stamp, twin = bookmark.stamp, self._by_path.get(bookmark.path)
        if bookmark.path == source.real:
            return stamp.identity == source.stamp.identity or not stamp.inode or stamp.modified == source.stamp.modified
        if twin and twin.stamp.identity == stamp.identity:  # a cloned disk repeats identities
            return False
        if not stamp.birth and bookmark.position.end < SURE_BYTES:  # the inode may have been used again
            return stamp.identity == source.stamp.identity and self._looks_moved(source, bookmark, stamp.modified)
        return stamp.identity == source.stamp.identity

    def own(self, source: Source, nearby: Sequence[Bookmark]) -> Bookmark | None:
        """The bookmark of this very file, if it still holds what was counted."""
        same = [bookmark for bookmark in nearby if self._is_same_file(source, bookmark)]
        in_place = [bookmark for bookmark in same if not bookmark.displaced] or same
        for bookmark in sorted(in_place, key=lambda bookmark: (bookmark.path != source.real, -bookmark.position.end)):
            content = self.content(source)
            if not bookmark.position.end or (content.head.hole == bookmark.head.hole and content.continues(bookmark)):
                return bookmark
        return None

    def continued(self, source: Source) -> list[Bookmark]:
        """The bookmarks that cover a start of this file and may be its kin, the longest first."""
        if not self.catalogue:
            return []
        content = self.content(source)
        marks = content.head.each_mark()
        hints = {*_kin_names(source.name), *names.originals(source.name), source.stamp.modified}
        clues: list[Hashable] = [*marks[_SURE_MARK:], *product([b"", *marks[:_SURE_MARK]], hints)]
        if len(marks) > _SURE_MARK and self.catalogue.unmarked_ends:
            clues += content.digests(self.catalogue.unmarked_ends).items()
        found = [
            bookmark for bookmark in self.catalogue.find(*clues) if content.head.marks.startswith(bookmark.head.marks)
        ]
        content.digests(bookmark.position.end for bookmark in found)
        return sorted(filter(content.continues, found), key=lambda bookmark: bookmark.reach, reverse=True)

    def is_stranger(self, source: Source) -> bool:
        """Whether it is plain that the store has met nothing like it. One look spares most new files all the rest."""
        return not self.catalogue or not (self.continued(source) or any(self._alike(source)))

    def _alike(self, source: Source) -> Iterator[Bookmark]:
        """Bookmarks that may cover more than this file holds."""
        sure = self.content(source).head.marks[MARK_BYTES * _SURE_MARK :][:MARK_BYTES]
        paths = [("path", source.real.removesuffix(source.name) + name) for name in names.originals(source.name)]
        return chain(self.catalogue.find(*paths), islice(self.catalogue.find(("start", sure)), _MOST_COMPARISONS))

    def holder(self, bookmark: Bookmark, *, besides: Source) -> Source | None:
        """The file that still holds a bookmark's content."""
        candidates = [self._having(bookmark.stamp.identity)]
        with suppress(OSError):
            at_path = self._by_path.get(bookmark.path) or Source.at(bookmark.path, besides.reading)
            # Under a rotated name, this file has the better claim than a newcomer at the old path.
            if not bookmark.displaced and (self._is_same_file(at_path, bookmark) or not names.is_rotated(besides.name)):
                candidates.append(at_path)
        for source in filter(None, candidates):
            with suppress(InputError):
                is_other = source.real != besides.real and not source.pipe
                content = self.content(bookmark.read_from(source))
                if is_other and (source.stamp == bookmark.stamp or content.continues(bookmark)):
                    return source
        return None

    def has_moved(self, source: Source, bookmark: Bookmark) -> bool:
        """Whether a file that continues a bookmark is its successor, rather than a repeat of a deleted file."""
        if self.holder(bookmark, besides=source):
            return False
        if bookmark.position.end >= SURE_BYTES:
            return True
        if bookmark.path == source.real:
            size = self.content(source).size
            stamp = source.stamp  # a file that is written where another was deleted tends to get its inode
            is_reborn = stamp.inode == bookmark.stamp.inode and stamp.changed == stamp.modified
            return not bookmark.displaced and (not is_reborn or size != bookmark.position.end)
        stamp = bookmark.stamp
        if not stamp.inode and source.name == bookmark.basename and 0 < source.stamp.birth <= stamp.modified:
            return True  # format 1 kept no inode, but this file was there at the time
        is_telling = stamp.modified % 10**9 and (source.stamp.carried or not stamp.inode)  # archives keep whole seconds
        return self._looks_moved(source, bookmark, stamp.modified if is_telling else None)

    @staticmethod
    def _looks_moved(source: Source, bookmark: Bookmark, telling_time: int | None) -> bool:
        name, old = source.name, bookmark.basename
        if source.stamp.modified == telling_time or (name == old and source.stamp.carried):
            return True
        if name != old and not {names.uncompressed(name), *names.originals(name)}.isdisjoint(
            {old, names.uncompressed(old)}
        ):
            return True
        live = names.live_name(old)
        is_log = "." in live or os.path.exists(os.path.join(os.path.dirname(source.real), live))
        shifted = not names.is_dated(old) and ((is_log and old.startswith(live)) or os.path.exists(bookmark.path))
        rotated_on = live == old or shifted
        return name != old and names.is_rotated(name) and names.live_name(name) == live and rotated_on

    def is_old_version(self, source: Source, bookmark: Bookmark) -> bool:
        """Whether this file keeps what was counted while the file at the bookmark's path has been edited."""
        if bookmark.path == source.real or bookmark.displaced or not os.path.exists(bookmark.path):
            return False
        if names.is_backup(source.name):
            return True
        if names.live_name(source.name) != source.name or source.stamp.identity == bookmark.stamp.identity:
            return False
        with suppress(OSError, InputError):
            return self.content(Source.at(bookmark.path, source.reading)).resembles(bookmark)
        return False

    def original(self, source: Source, bookmark: Bookmark) -> Source | None:
        """The file of which this one is a copy, given that the two start alike."""
        holder = self.holder(bookmark, besides=source)
        if holder is None or is_named_after(source, holder):
            return holder
        is_sure = bookmark.role == OWNER and min(bookmark.position.end, self._length(source)) >= SURE_BYTES
        return holder if is_sure and holder.real not in self._by_path else None

    def _length(self, source: Source) -> int:
        content = self.content(source)
        return SURE_BYTES if content.head and content.size is None else content.size or 0

    def containing(self, source: Source) -> Iterator[tuple[Bookmark, Source]]:
        """The bookmarks that cover all of this file, which is an older copy, each with its original."""
        content = self.content(source)
        for bookmark in self._alike(source) if content.head and content.size != 0 else []:
            if bookmark.head.marks.startswith(content.head.marks) or not bookmark.head.marks:
                holder = self.original(source, bookmark)
                if holder and self.is_within(source, bookmark, holder):
                    yield bookmark, holder

    def is_within(self, source: Source, bookmark: Bookmark, holder: Source) -> bool:
        return self.content(source).is_start_of(self.content(bookmark.read_from(holder)), bookmark.position.end)

    def family(self, bookmark: Bookmark) -> list[Bookmark]:
        """Its copies and originals, the longest first."""
        others = (other for other in self.catalogue.find(("family", bookmark.family)) if other.name != bookmark.name)
        return sorted(others, key=lambda other: other.reach, reverse=True)


def live_path(source: Source) -> str:
    """The log that a file was rotated from, or else the file itself."""
    name = source.name
    return source.real.removesuffix(name) + names.live_name(name)


def is_named_after(source: Source, original: Source) -> bool:
    """Whether its name says that it is a copy of the other, and nothing else says that it cannot be."""
    if original.name not in names.originals(source.name):
        return source.name == names.uncompressed(original.name) != original.name
    nearer = os.path.join(os.path.dirname(source.real), original.name)
    if nearer != original.real and os.path.exists(nearer):
        return False
    # A log that was last written before the other was made is its forerunner.
    return not (
        names.is_rotated(source.name) and source.stamp.modified < original.stamp.birth <= original.stamp.modified
    )


def beside(source: Source, stamp: Stamp) -> list[Source]:
    """The file with this stamp's identity, if it is still in the source's folder under whatever name."""
    with suppress(OSError), os.scandir(os.path.dirname(source.real)) as entries:
        found = [Source.at(entry.path, source.reading) for entry in entries if entry.inode() == stamp.inode]
        return [other for other in found if other.stamp.identity == stamp.identity][:1]
    return []


def siblings_of(sources: Sequence[Source]) -> list[Source]:
    """The files beside those that were named, into which these may have been rotated."""
    folders: dict[str, dict[str, Source]] = defaultdict(dict)
    for source in sources:
        if source.named and not (source.pipe or is_url(source.path)):
            folders[os.path.dirname(source.real)][source.name] = source
    found, known = [], {source.stamp.identity for source in sources} if folders else set()
    for folder, named in folders.items():
        # A link such as `current` may have led to any file there.
        link = next((source for source in named.values() if os.path.islink(source.path)), None)
        with suppress(OSError):
            for name in sorted(set(os.listdir(folder)) - named.keys()):
                live = next(filter(None, map(named.get, [names.live_name(name), *names.originals(name)])), link)
                if live and not names.is_backup(name) and live.reading.wants(os.path.join(folder, name)):
                    with suppress(OSError):
                        sibling = Source.at(os.path.join(os.path.dirname(live.real), name), live.reading)
                        if not sibling.pipe and sibling.stamp.identity not in known:
                            shown = os.path.join(os.path.dirname(live.path), name)
                            found.append(sibling._replace(path=shown) if os.path.exists(shown) else sibling)
    return found
