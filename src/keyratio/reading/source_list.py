"""The files of one job, however many."""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from keyratio.reading.options import Reading
from keyratio.reading.source import FileStat, Source
from keyratio.system.platform import file_status
from keyratio.system.scratch import Database

identity_of = struct.Struct(">QQ").pack  # a device and an inode

_SCHEMA = """
    create table sources(identity unique, real, others, stat, reading, named, is_sibling);
    create index by_path on sources(real)
"""
_COLUMNS = "others, stat, reading, named, is_sibling"


class SourceList:
    """Each file once, under the first of its names, in the order that they were found."""

    def __init__(self) -> None:
        self._database = Database(_SCHEMA)
        self.readings: list[Reading] = []
        self._numbers: dict[Reading, int] = {}
        self._count = self.pipes = 0
        self.has_own_paths = False  # whether any file was named or linked to
        self.whole_folders: list[str] = []  # of which no file was left out

    @classmethod
    def of(cls, sources: Iterable[Source]) -> SourceList:
        (listed := cls()).extend((os.fsencode(source.real), source) for source in sources)
        return listed

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Source]:
        return map(self._source, self._database.select(_COLUMNS, "sources"))

    def extend(self, found: Iterable[tuple[bytes, Source]]) -> None:
        """Each comes after what all its names have in common."""
        rows = (self._row(identity, source) for identity, source in found)
        self._count += self._database.run_many("insert or ignore into sources values (?, ?, ?, ?, ?, ?, ?)", rows)

    def add_sibling(self, path: str, log: Source) -> None:
        """Unless it is listed already, or is no file to read."""
        with suppress(OSError):
            mode, device, *fields = file_status(path)
            if stat.S_ISREG(mode) and log.reading.wants(path):
                shown = os.path.join(os.path.dirname(log.path), os.path.basename(path))
                real = os.path.realpath(path)
                shown = shown if os.path.realpath(shown) == real else path
                sibling = Source(shown, log.reading, real, FileStat.of(*fields), named=False, is_sibling=True)
                self.extend([(identity_of(device, fields[0]), sibling)])

    def at(self, real: str) -> Source | None:
        rows = self._database.run(f"select {_COLUMNS} from sources where real = ?", os.fsencode(real))
        return self._source(rows[0]) if rows else None

    def _row(self, identity: bytes, source: Source) -> tuple[object, ...]:
        path, reading, real, found, named, link, is_sibling = source
        if (number := self._numbers.get(reading)) is None:
            number = self._numbers[reading] = len(self.readings)
            self.readings.append(reading)
        self.pipes += source.pipe
        self.has_own_paths |= named or bool(link)
        return identity, os.fsencode(real), os.fsencode(f"{path}\0{real}\0{link}"), found, number, named, is_sibling

    def _source(self, row: Any) -> Source:
        path, real, link = os.fsdecode(row[0]).split("\0")
        return Source(path, self.readings[row[2]], real, FileStat(row[1]), bool(row[3]), link, bool(row[4]))
