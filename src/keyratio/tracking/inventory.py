"""The files that a store knows, as `files()` shows them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from keyratio.remote import is_url
from keyratio.storage.connection import Connection
from keyratio.system.scratch import sorted_on_disk
from keyratio.tracking.bookmark import Bookmark, Role
from keyratio.tracking.bookmark_log import BookmarkLog
from keyratio.tracking.catalog import Catalog


class CountedFile(NamedTuple):
    """A file as a store last saw it. `bytes` and `lines` are of its text; `times` it was counted is 0 for a copy."""

    path: str
    state: str
    bytes: int
    lines: int
    times: int
    format: str
    options: Mapping[str, Any]


def counted_files(connection: Connection) -> Iterator[CountedFile]:
    """In order of path."""
    bookmarks = filter(_is_shown, Catalog(BookmarkLog(connection)))
    return sorted_on_disk(map(_described, bookmarks), lambda file: file[:6])


def _is_shown(bookmark: Bookmark) -> bool:
    is_unread = bookmark.role == Role.OWNER and not (bookmark.finished or bookmark.position.end or bookmark.earlier)
    return bookmark.role != Role.IGNORED and not is_unread


def _described(bookmark: Bookmark) -> CountedFile:
    settled, line, end, _ = bookmark.position
    times = len(bookmark.earlier) + (bookmark.role in (Role.OWNER, Role.FORMER_OWNER))
    lines = line - 1 if settled == end else line
    return CountedFile(bookmark.path, _state(bookmark), end, lines, times, bookmark.format, bookmark.options)


def _state(bookmark: Bookmark) -> str:
    if not (is_url(bookmark.path) or os.path.exists(bookmark.path)):
        return "gone"
    if bookmark.displaced:
        return "replaced"
    if bookmark.role == Role.SUSPECT:
        return "refused"
    if bookmark.role == Role.COPY:
        return "copy"
    if not bookmark.finished:
        return "unfinished"
    return "waiting" if bookmark.waiting else "counted"
