"""Taking back what files added, as they were read at the time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from keyratio.errors import InputError, UsageError
from keyratio.reading.options import Reading
from keyratio.reading.source import Source
from keyratio.storage.manifest import Manifest
from keyratio.wording import warn
from keyratio.writing.bookmarks import FORMER_OWNER, OWNER, Bookmark, Bookmarks
from keyratio.writing.intake import log
from keyratio.writing.recognising import Recogniser
from keyratio.writing.visits import Span
from keyratio.writing.writer import Writer


@dataclass
class Removed:
    """What `remove_files` did."""

    ngrams: int = 0
    files: list[str] = field(default_factory=list)
    copies: dict[str, str] = field(default_factory=dict)  # files whose counts stay, each with the file that has them


def require_exact(manifest: Manifest) -> None:
    if not manifest.exact:
        raise UsageError(
            "counts cannot be taken back once a capped ledger has folded, since it no longer knows them; "
            "count the rest again, into a new store"
        )


def remove_files(writer: Writer, sources: Sequence[Source]) -> Removed:
    """All in one commit, or none."""
    with writer.turn():
        require_exact(writer.connection.manifest())
        removal = _Removal(writer.bookmarks, sources)
        writer.intake.make_room_for(len(sources))
        writer.intake.read(removal.spans())
        removed = removal.removed
        del removal  # the commit needs its room
        writer.commit()
        removed.ngrams = -writer.ngrams
    for path in removed.files:
        log.info("took back %r", path)
    return removed


def _require_plain_text(counting: Bookmark, source: Source) -> None:
    if counting.format != "text":
        raise InputError(
            f"{source.path}: keyratio 0.1.0 counted it, and read some {counting.format} records otherwise, so it "
            "cannot be taken back exactly; count the other files again, into a new store"
        )
    warn(f"{source.path}: keyratio 0.1.0 counted it, and kept no record of --again; one counting is taken back")


class _Removal:
    def __init__(self, bookmarks: Bookmarks, sources: Sequence[Source]) -> None:
        self._bookmarks, self._files = bookmarks, Recogniser(bookmarks, sources)
        encodings = {source.reading.encoding for source in sources[:1]}
        bookmarks.scan(lambda bookmark: encodings.add(bookmark.options.get("encoding", "utf-8")))
        self._readings = {encoding: Reading(encoding=encoding) for encoding in sorted(encodings)}
        self._chosen: dict[str, Source] = {}  # by the bookmark's name; the bookmarks would not fit in memory
        for source in sources:
            self._chosen.update(self._find(source))
        if not self._chosen:
            raise InputError("the store has counted none of these files; `keyratio info --files` lists those it has")
        self.removed = Removed(files=list(dict.fromkeys(source.path for source in self._chosen.values())))

    def _find(self, source: Source) -> dict[str, Source]:
        """The names of its bookmarks, each with the file in the encoding that fits."""
        nearby = self._files.at_place_of(source)
        for encoding in [] if source.pipe else self._readings:
            decoded = source._replace(reading=self._readings[encoding])
            with suppress(InputError):
                if found := self._with_orphans(decoded, nearby):
                    return {bookmark.name: source if decoded == source else decoded for bookmark in found}
        if any(bookmark.has_counts and not bookmark.displaced for bookmark in nearby):
            raise InputError(
                f"{source.path}: it no longer holds what was counted, so that cannot be taken back; put it back as "
                "it was, or name the file that it was rotated to"
            )
        if source.named:
            raise InputError(f"{source.path}: the store has not counted it; `keyratio info --files` lists what it has")
        return {}

    def _with_orphans(self, source: Source, nearby: list[Bookmark]) -> list[Bookmark]:
        """A file's bookmark, and its original's if this copy is all that is left of that."""
        own = self._files.own(source, nearby)
        own = own or next((old for old in self._files.continued(source) if self._files.has_moved(source, old)), None)
        if own is None or own.role == OWNER:
            return [own] if own else []
        covered = filter(self._files.content(source).continues, self._files.family(own))
        return [own, *(other for other in covered if not self._files.holder(other, besides=source))]

    def spans(self) -> Iterator[Span]:
        for name, source in self._chosen.items():
            bookmark = self._bookmarks[name]
            bookmark = bookmark._replace(options={**bookmark.options, "encoding": source.reading.encoding})
            for counting in (*bookmark.earlier, bookmark):
                kin = [other for other in self._files.family(counting) if other.name not in self._chosen]
                if counting.has_counts and counting.inherited:
                    _require_plain_text(counting, source)
                if counting.has_counts:
                    yield from Span.of(counting, source, counting.start, -1)
                    yield from self._bequeath(counting, source, kin)
                elif owner := next((other for other in kin if other.has_counts), None):
                    self.removed.copies[source.path] = owner.path
            self._bookmarks.delete(bookmark)

    def _bequeath(self, owner: Bookmark, source: Source, kin: list[Bookmark]) -> Iterator[Span]:
        """The file that a longer copy took over from gets its counts back. Other copies will count when next added."""
        for fork in kin:
            if fork.has_counts and fork.start.settled > owner.start.settled:
                raise InputError(f"{source.path}: {fork.path} began as a copy of it; remove the two together")
        content, heir = self._files.content(owner.read_from(source)), None
        for other in kin:
            if other.role != OWNER and other.position.end > owner.start.settled and heir is None:
                if (
                    other.role == FORMER_OWNER
                    and content.continues(other)
                    and self._files.holder(other, besides=source)
                ):
                    heir = self._bookmarks.put(other._replace(role=OWNER, start=owner.start))
                    yield from Span.of(heir, source, owner.start, 1)
                else:
                    self._bookmarks.delete(other)
