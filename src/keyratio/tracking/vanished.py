"""Counted files that are no longer among a run's, and the partitions of a data lake that they were in."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import chain

from keyratio.reading import names
from keyratio.reading.options import Reading
from keyratio.reading.source import Source
from keyratio.tracking.bookmark import Bookmark
from keyratio.tracking.identity import are_disjoint
from keyratio.tracking.matcher import Matcher
from keyratio.tracking.rotation import is_in_a_lake, log_of


class Vanished:
    """Ask it once the files are matched, but for `may_have_lost_a_neighbour`."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher, self._catalog, self._sources = matcher, matcher.catalog, matcher.sources
        self._first_from = lru_cache(64)(lambda folder, reading: next(self.around(folder, reading), None))
        self._has_unlisted = lru_cache(64)(self._has_unlisted_file)

    def __contains__(self, bookmark: Bookmark) -> bool:
        """An old log that has been deleted is not missed."""
        if bookmark.displaced or not bookmark.has_counts:
            return False
        if names.is_rotated(bookmark.basename) and (bookmark.rotated or self._catalog.at(log_of(bookmark.path))):
            return False
        return self._matcher.holder(bookmark) is None or self.is_set_aside(bookmark)

    def is_set_aside(self, bookmark: Bookmark) -> bool:
        """Whether its content lies outside the run's files, while its path or its link leads to other content."""
        holder = self._matcher.holder(bookmark)
        if holder is None or bookmark.rotated or self._matcher.has_rotated(bookmark):
            return False
        if (listed := self._sources.at(holder.real)) and not listed.is_sibling:
            return False
        now = self._matcher.file_at(os.path.realpath(bookmark.link or bookmark.path), holder.reading)
        return not (now and self._matcher.holds(now, bookmark))

    def may_have_lost_a_neighbour(self, source: Source) -> bool:
        return is_in_a_lake(source.real) and self._has_unlisted(os.path.dirname(source.real))

    def _has_unlisted_file(self, folder: str) -> bool:
        counted = (one for one in self._catalog.in_folder(folder) if one.has_counts and not one.displaced)
        return any(self._sources.at(bookmark.path) is None for bookmark in counted)

    def overwritten_by(self, source: Source) -> str:
        """The path of a counted file that has vanished from a new file's partition."""
        first = self._first_beside(source)
        return first.path if first else ""

    def outlived_by(self, source: Source, own: Bookmark) -> str:
        """The same for a counted file, unless one run met both. A compaction writes before it deletes."""
        first = self._first_beside(source)
        return first.path if first and first.run != own.run else ""

    def _first_beside(self, source: Source) -> Bookmark | None:
        if not (self._catalog and is_in_a_lake(source.real)):
            return None
        return self._first_from(os.path.dirname(source.real), source.reading)

    def around(self, folder: str, reading: Reading) -> Iterator[Bookmark]:
        """From a partition, from those that it is divided into, or from those that it is a part of."""
        for place in self._places_of(folder):
            nearby = [self._catalog.under(place) if "=" in place else self._catalog.in_folder(place)]
            while "=" in (place := os.path.dirname(place)):
                nearby.append(self._catalog.in_folder(place))
            for bookmark in chain(*nearby):
                is_read = is_in_a_lake(bookmark.path) and not are_disjoint(bookmark.options, reading.saved)
                if is_read and bookmark in self:
                    yield bookmark

    def under(self, folder: str) -> Iterator[Bookmark]:
        return (one for place in self._places_of(folder) for one in self._catalog.under(place) if one in self)

    def _places_of(self, folder: str) -> list[str]:
        """Where it is, and where it was."""
        return [
            folder,
            *(old + folder[len(new) :] for old, new in self._turned_links if f"{folder}/".startswith(f"{new}/")),
        ]

    @cached_property
    def _turned_links(self) -> set[tuple[str, str]]:
        """The earlier and the present target of each link to a folder."""
        turned = set[tuple[str, str]]()
        for link, real in self._sources.linked_folders:
            behind = (one for one in self._catalog.behind(link) if one.has_counts and not one.displaced)
            targets = {bookmark.path.removesuffix(bookmark.link[len(link) :]) for bookmark in behind}
            turned.update((old, real) for old in targets if old != real)
        return turned
