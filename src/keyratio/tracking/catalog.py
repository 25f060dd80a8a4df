"""Looking bookmarks up by whatever may lead to one, and noting which file holds each now."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from keyratio.reading import names
from keyratio.reading.source import Source
from keyratio.system.scratch import Database
from keyratio.tracking.bookmark import Bookmark, Role
from keyratio.tracking.bookmark_log import BookmarkLog, unpacked
from keyratio.tracking.content import PREFIX_BYTES, prefixes
from keyratio.tracking.rotation import log_of

_SCHEMA = """
    create table bookmarks(
        name unique, record, family, role, path, folder, place, link, identity, stem, fingerprint, size, digest, holder
    );
    create table rotating_logs(path primary key) without rowid;
    create table sizes(fingerprint, size, primary key (fingerprint, size)) without rowid;
    create table busy_families(family primary key) without rowid;
    create table outdated(name primary key) without rowid
"""
_SPARE_RECORDS = 256  # beyond one for each bookmark, before the log is worth rewriting
_CLUE_CELLS = 1 << 20
_MOST_NAMESAKES = 256
_AFTER_ALL = b"\xff" * 64

encoded = os.fsencode


class Catalog:
    """As they were when it was made. An index is built when it is first needed."""

    def __init__(self, log: BookmarkLog | None = None) -> None:
        self._database = Database(_SCHEMA)
        self._indexes: set[str] = set()
        self._records = 0
        self._clues = bytearray(_CLUE_CELLS)  # most files lead nowhere, and this says so with no search
        self.label_sets: set[tuple[str, ...]] = set()
        self.has_unfingerprinted = False
        if log:
            log.replay(self.add)
            if log.has_old_format or self._records > 2 * len(self) + _SPARE_RECORDS:
                log.rewrite(self.records())

    def add(self, records: Iterable[bytes]) -> None:
        changes = ((unpacked(record), record) for record in records)
        for are_deleted, some in groupby(changes, lambda change: isinstance(change[0], str)):
            if are_deleted:
                self._records += self._database.run_many("delete from bookmarks where name = ?", (c[:1] for c in some))
            else:
                statement = f"insert or replace into bookmarks values ({'?, ' * 13} null)"
                self._records += self._database.run_many(statement, (self._row(*change) for change in some))

    def _row(self, bookmark: Bookmark, record: bytes) -> tuple[Any, ...]:
        name, (_, _, size, digest) = bookmark.basename, bookmark.position
        self.label_sets.add(tuple(bookmark.options.get("labels", ())))
        self.has_unfingerprinted |= bookmark.inherited and not bookmark.fingerprint
        if bookmark.rotated:
            self._database.run("insert or ignore into rotating_logs values (?)", encoded(log_of(bookmark.path)))
        stem = names.stem(name)
        for clue in (bookmark.stat.identity, bookmark.path, bookmark.link, stem):
            self._clues[hash(clue) % _CLUE_CELLS] = True
        path, place = encoded(bookmark.path), encoded(names.without_backup_suffix(bookmark.path))
        where = (
            path,
            path.rpartition(b"/")[0],
            place,
            encoded(bookmark.link),
            bookmark.stat.identity,
            encoded(stem),
        )
        what = bookmark.fingerprint, size, _signed(digest or 0)
        return bookmark.name, record, encoded(bookmark.family), int(bookmark.role), *where, *what

    def __len__(self) -> int:
        return int(self._database.run("select count(*) from bookmarks")[0][0])

    def __bool__(self) -> bool:
        return bool(self._records)

    def __iter__(self) -> Iterator[Bookmark]:
        return map(unpacked, self.records())

    def records(self) -> Iterator[bytes]:
        return (row[0] for row in self._database.select("record", "bookmarks"))

    def _index(self, *indexes: str) -> None:
        for columns in indexes:
            if columns not in self._indexes:
                self._indexes.add(columns)
                self._database.run(f"create index i{len(self._indexes)} on bookmarks({columns})")

    def _find(self, index: str, condition: str, *values: object) -> Iterator[Bookmark]:
        self._index(index)
        return (unpacked(row[0]) for row in self._database.select("record", "bookmarks", condition, *values))

    def _find_all(self, index: str, condition: str, *values: object) -> list[Bookmark]:
        self._index(index)
        return [
            unpacked(row[0]) for row in self._database.run(f"select record from bookmarks where {condition}", *values)
        ]

    # By where they were

    def at(self, path: str) -> list[Bookmark]:
        if not self._clues[hash(path) % _CLUE_CELLS]:
            return []
        return self._find_all("path", "path = ?", encoded(path))

    def in_place_of(self, source: Source) -> list[Bookmark]:
        """Those that were last seen at its path, under the name of its backup, or behind its link."""
        self._index("path", "link")
        path, link = encoded(source.real), encoded(source.link or source.real)
        return self._find_all("place", "path = ?1 or place = ?1 or link = ?2", path, link)

    def of_inode(self, source: Source) -> list[Bookmark]:
        return self._find_all("identity", "identity = ?", source.stat.identity)

    def in_folder(self, folder: str) -> Iterator[Bookmark]:
        return self._find("folder", "folder = ?", encoded(folder))

    def under(self, folder: str) -> Iterator[Bookmark]:
        """At any depth."""
        self._index("path")
        after, last = (encoded(folder + "/"), 0), encoded(folder + "0")
        query = """
            select path, rowid, record from bookmarks where (path, rowid) > (?, ?) and path < ?
            order by path, rowid limit 256
        """
        while rows := self._database.run(query, *after, last):
            yield from (unpacked(row[2]) for row in rows)
            after = rows[-1][:2]

    def unheld_under(self, folder: str) -> Iterator[Bookmark]:
        return self._scan_under("holder is null and +path", folder)

    def behind(self, link: str) -> Iterator[Bookmark]:
        """Those that were reached through a link to a folder."""
        return self._scan_under("+link", link)

    def _scan_under(self, column: str, folder: str) -> Iterator[Bookmark]:
        """A plus keeps SQLite from an index, with which it would sort all the rows again for each page."""
        ends = encoded(folder + "/"), encoded(folder + "0")
        return (
            unpacked(row[0]) for row in self._database.select("record", "bookmarks", f"{column} between ? and ?", *ends)
        )

    def knows_of(self, source: Source) -> bool:
        """Whether its inode, its path or its name leads to any bookmark."""
        link, stem = source.link or source.real, names.stem(source.name)
        for clue in (source.stat.identity, source.real, link, stem):
            if self._clues[hash(clue) % _CLUE_CELLS]:
                break
        else:
            return False
        self._index("identity", "path", "link", "stem, fingerprint")
        query = "select 1 from bookmarks where identity = ? or path = ? or link = ? or stem = ? limit 1"
        return bool(self._database.run(query, source.stat.identity, *map(encoded, (source.real, link, stem))))

    def options_of_namesakes(self, name: str) -> list[Mapping[str, Any]]:
        """The different options of the first few bookmarks whose files had the same stem as this name."""
        found = self._find_all("stem, fingerprint", "stem = ? limit ?", encoded(names.stem(name)), _MOST_NAMESAKES)
        return list({repr(bookmark.options): bookmark.options for bookmark in found}.values())

    def has_seen_rotate(self, log: str) -> bool:
        return bool(self._database.run("select 1 from rotating_logs where path = ?", encoded(log)))

    # By what they cover

    def sizes_within(self, fingerprint: bytes) -> list[int]:
        """The sizes of the contents with which a file of this fingerprint may start."""
        if "sizes" not in self._indexes:
            self._indexes.add("sizes")
            self._database.run("insert or ignore into sizes select fingerprint, size from bookmarks where size > 0")
        starts = prefixes(fingerprint)
        query = f"select size from sizes where fingerprint in ({', '.join('?' * len(starts))})"
        return [size for (size,) in self._database.run(query, *starts)]

    def with_content(self, size: int, digest: int) -> Iterator[Bookmark]:
        return self._find("digest", "digest = ? and size = ?", _signed(digest), size)

    def named_like(self, name: str, size: int, digest: int, *, only_unheld: bool = False) -> Iterator[Bookmark]:
        """Those of this content whose files had the same stem as this name."""
        values = _signed(digest), encoded(names.stem(name)), size
        if only_unheld:
            return self._find(
                "digest, stem, holder", "digest = ? and stem = ? and holder is null and size = ?", *values
            )
        return self._find("digest, stem", "digest = ? and stem = ? and size = ?", *values)

    def starting_with(self, fingerprint: bytes, most: int) -> list[Bookmark]:
        condition = "fingerprint between ? and ? limit ?"
        return self._find_all("fingerprint", condition, fingerprint, fingerprint + _AFTER_ALL, most)

    def starting_like(self, bookmark: Bookmark) -> list[Bookmark]:
        """Those with the same stem that may be a start of its content, or start with it."""
        stem, starts = encoded(names.stem(bookmark.basename)), prefixes(bookmark.fingerprint[:-PREFIX_BYTES])
        among = f"stem = ? and fingerprint in ({', '.join('?' * len(starts))})"
        longer = "stem = ? and fingerprint between ? and ?"
        found = self._find_all("stem, fingerprint", among, stem, *starts)
        return found + self._find_all(
            "stem, fingerprint", longer, stem, bookmark.fingerprint, bookmark.fingerprint + _AFTER_ALL
        )

    def family_of(self, bookmark: Bookmark) -> Iterator[Bookmark]:
        return self._find("family", "family = ? and name != ?", encoded(bookmark.family), bookmark.name)

    def owners_in(self, family: str) -> list[Bookmark]:
        """The longest first. There are several if copies have parted ways."""
        found = self._find_all("family, role", "family = ? and role = ?", encoded(family), int(Role.OWNER))
        return sorted(found, key=lambda owner: owner.reach, reverse=True)

    # Notes for one plan

    def set_holder(self, bookmark: Bookmark, path: str | None) -> None:
        self._database.run("update bookmarks set holder = ? where name = ?", path and encoded(path), bookmark.name)

    def holder_of(self, bookmark: Bookmark) -> str:
        [(path,)] = self._database.run("select holder from bookmarks where name = ?", bookmark.name)
        return os.fsdecode(path or b"")

    def held_by(self, path: str) -> list[Bookmark]:
        return self._find_all("holder", "holder = ?", encoded(path))

    def is_busy(self, family: str) -> bool:
        return bool(self._database.run("select 1 from busy_families where family = ?", encoded(family)))

    def set_busy(self, family: str) -> None:
        self._database.run("insert or ignore into busy_families values (?)", encoded(family))

    def mark_outdated(self, bookmark: Bookmark) -> bool:
        """Return whether that is news."""
        return self._database.insert("insert or ignore into outdated values (?)", bookmark.name)

    def is_outdated(self, bookmark: Bookmark) -> bool:
        return bool(self._database.run("select 1 from outdated where name = ?", bookmark.name))


def _signed(digest: int) -> int:
    """SQLite's integers are."""
    return digest - (1 << 63)
