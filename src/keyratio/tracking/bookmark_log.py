"""A store's bookmarks, as a log of changes in which the last word on each name holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import msgpack

from keyratio.storage.bookmark_blocks import BookmarkChanges
from keyratio.storage.connection import Connection
from keyratio.storage.manifest import FILES
from keyratio.storage.snapshot import Snapshot
from keyratio.system.scratch import Spool
from keyratio.tracking.bookmark import Bookmark

Change = Bookmark | str  # a name alone deletes its bookmark


packed: Callable[[Change], bytes] = msgpack.Packer(unicode_errors="surrogateescape").pack  # one call, under the GIL


def unpacked(record: bytes) -> Any:
    value = msgpack.unpackb(record, unicode_errors="surrogateescape")
    return value if isinstance(value, str) else Bookmark.decode(value)


def records_in(snapshot: Snapshot) -> Iterator[bytes]:
    """The committed changes, oldest first."""
    for name, note in snapshot.notes(FILES):
        from keyratio.tracking.upgrade import upgraded

        yield packed(upgraded(name, note, list(snapshot.manifest.periods)))
    yield from snapshot.bookmark_records()


class BookmarkLog:
    """With the changes that are not yet committed."""

    def __init__(self, connection: Connection | None) -> None:
        self._connection = connection
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._pending = Spool[bytes]()
        self._is_rewritten = False
        self.upcoming: Iterable[Bookmark] = ()  # of files that are about to be read, for a commit that comes first

    def put(self, bookmark: Bookmark) -> Bookmark:
        self._pending.append(packed(bookmark))
        return bookmark

    def delete(self, bookmark: Bookmark) -> None:
        self._pending.append(packed(bookmark.name))

    def replay(self, see: Callable[[Iterator[bytes]], None]) -> None:
        if self._connection and not self._is_rewritten:
            self._connection.read(lambda snapshot: see(records_in(snapshot)))
        see(iter(self._pending))

    @property
    def has_old_format(self) -> bool:
        return bool(self._connection and not self._is_rewritten and self._connection.manifest().note_sums[FILES])

    def rewrite(self, records: Iterable[bytes]) -> None:
        """Put these in place of all that it holds."""
        self._pending, self._is_rewritten = Spool(records), True

    def take_changes(self) -> BookmarkChanges | None:
        """For a commit."""
        if not (self._pending or self._is_rewritten or self.upcoming):
            return None
        changes = BookmarkChanges(chain(map(packed, self.upcoming), self._pending), are_all=self._is_rewritten)
        self._start_afresh()
        return changes
