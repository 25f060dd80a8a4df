"""What to take back so that a store is as if it had never had some files."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from keyratio.errors import InputError
from keyratio.reading.options import Reading
from keyratio.reading.source import Source
from keyratio.reading.source_list import SourceList
from keyratio.system.scratch import Spool
from keyratio.tracking.bookmark import Bookmark, Role
from keyratio.tracking.bookmark_log import BookmarkLog
from keyratio.tracking.catalog import Catalog
from keyratio.tracking.matcher import Matcher
from keyratio.tracking.task import FileRange
from keyratio.wording import warn


class Removal:
    """Each file is read as it was at the time."""

    def __init__(self, log: BookmarkLog, sources: SourceList) -> None:
        self._log, self._catalog = log, Catalog(log)
        self._matcher = Matcher(self._catalog, sources)
        self._matcher.match(Spool(self._as_they_may_have_been_read(sources)))
        self.chosen = Spool[Source]()
        for source in sources:
            if bookmarks := self._bookmarks_of(source):
                self.chosen.append(source)
                for bookmark in bookmarks:
                    self._catalog.mark_outdated(bookmark)
            elif any(bookmark.has_counts and not bookmark.displaced for bookmark in self._catalog.at(source.real)):
                raise InputError(
                    f"{source.path}: it no longer holds what was counted, so that cannot be taken back; put it back "
                    "as it was, or name the file that it was rotated to"
                )
            elif source.named:
                raise InputError(
                    f"{source.path}: the store has not counted it; `keyratio info --files` lists what it has"
                )
        if not self.chosen:
            raise InputError("the store has counted none of these files; `keyratio info --files` lists those it has")

    def _as_they_may_have_been_read(self, sources: SourceList) -> Iterator[Source]:
        """A file that has neither its inode nor its path is sought by its bytes, under the options of its namesakes."""
        for source in sources:
            if not source.pipe:
                yield source
                if not (self._catalog.of_inode(source) or self._catalog.at(source.real)):
                    for options in self._catalog.options_of_namesakes(source.name):
                        yield source._replace(reading=Reading.restored(options))

    def _bookmarks_of(self, source: Source) -> list[Bookmark]:
        held = [] if source.pipe else self._catalog.held_by(source.real)
        return [bookmark for bookmark in held if bookmark.role != Role.IGNORED]

    def ranges(self, on_copy: Callable[[Source, str], None]) -> Iterator[FileRange]:
        """`on_copy` hears of each file whose counts stay, and of the file that has them."""
        for source in self.chosen:
            for bookmark in self._bookmarks_of(source):
                kin = [other for other in self._catalog.family_of(bookmark) if not self._catalog.is_outdated(other)]
                for counting in bookmark.countings():
                    if counting.inherited:
                        _require_plain_text(counting, source)
                        counting = counting._replace(options={"encoding": source.reading.encoding, **counting.options})
                    yield from FileRange.of(counting, source, counting.start, -1)
                if bookmark.role == Role.OWNER:
                    yield from self._bequeath(bookmark, source, kin)
                elif owner := next((other for other in kin if other.has_counts), None):
                    on_copy(source, owner.path)
                self._log.delete(bookmark)

    def _bequeath(self, owner: Bookmark, source: Source, kin: list[Bookmark]) -> Iterator[FileRange]:
        """The file that a longer copy took over from gets its counts back. Other copies will count when next added."""
        for fork in kin:
            if fork.has_counts and fork.start.settled > owner.start.settled:
                raise InputError(f"{source.path}: {fork.path} began as a copy of it; remove the two together")
        heir = None
        for other in sorted(kin, key=lambda other: other.reach, reverse=True):
            if other.role == Role.OWNER or (owner.start.settled and other.position.end <= owner.start.settled):
                continue
            if heir is None and other.role == Role.FORMER_OWNER and self._can_inherit(other, source):
                heir = self._log.put(other._replace(role=Role.OWNER, start=owner.start))
                yield from FileRange.of(heir, source, owner.start, 1)
            elif heir is None and other.earlier:  # it stays known for the countings that are its own
                self._log.put(other._replace(family=other.name, role=Role.COPY))
            elif heir is None:
                self._log.delete(other)

    def _can_inherit(self, other: Bookmark, source: Source) -> bool:
        return self._matcher.content(other.read_from(source)).starts_with(other) and bool(self._matcher.holder(other))


def _require_plain_text(counting: Bookmark, source: Source) -> None:
    if counting.format != "text":
        raise InputError(
            f"{source.path}: keyratio 0.1.0 counted it, and read some {counting.format} records otherwise, so it "
            "cannot be taken back exactly; count the other files again, into a new store"
        )
    warn(f"{source.path}: keyratio 0.1.0 counted it, and kept no record of --again; one counting is taken back")
