"""The files of one job, however many."""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from keyratio.reading.options import Reading
from keyratio.reading.source import FileStat, Source
from keyratio.system.platform import file_status
from keyratio.system.scratch import HELD_ITEMS, Database, Spool

identity_of = struct.Struct(">QQ").pack  # a device and an inode

_SCHEMA = """
    create table identities(identity primary key) without rowid;
    create table paths(path primary key, number) without rowid
"""


class SourceList:
    """Each file once, under the first of its names, in the order that they were found.

    Up to `room` of them stay in memory, here and in each list that is made from this one.
    """

    def __init__(self, room: int = HELD_ITEMS) -> None:
        self.room = room
        self._sources = Spool[Source](room=room)
        self._database = Database(_SCHEMA)
        self._has_paths = False
        self.readings: set[Reading] = set()
        self.pipes = 0
        self.has_own_paths = False  # whether any file may have siblings that the walk of a folder did not find
        self.whole_folders: list[str] = []  # of which no file was left out
        self.linked_folders: list[tuple[str, str]] = []  # that were named, each with its real path

    @classmethod
    def of(cls, sources: Iterable[Source]) -> SourceList:
        listed = cls()
        for source in sources:
            listed.add(source, os.fsencode(source.real))
        return listed

    def __len__(self) -> int:
        return len(self._sources)

    def __iter__(self) -> Iterator[Source]:
        return iter(self._sources)

    def add(self, source: Source, identity: bytes) -> None:
        """`identity` is the same under all its names."""
        if not self._database.insert("insert or ignore into identities values (?)", identity):
            return
        if self._has_paths:
            self._database.insert("insert or ignore into paths values (?, ?)", os.fsencode(source.real), len(self))
        self._sources.append(source)
        self.readings.add(source.reading)
        if source.named or source.link or source.reading.include:
            self.has_own_paths = True
            self.pipes += source.pipe

    def add_sibling(self, path: str, log: Source) -> None:
        """Unless it is listed already, or is no file to read."""
        with suppress(OSError):
            mode, device, *fields = file_status(path)
            if stat.S_ISREG(mode) and replace(log.reading, include=()).wants(path):
                shown = os.path.join(os.path.dirname(log.path), os.path.basename(path))
                real = os.path.realpath(path)
                shown = shown if os.path.realpath(shown) == real else path
                sibling = Source(shown, log.reading, real, FileStat.of(*fields), named=False, is_sibling=True)
                self.add(sibling, identity_of(device, fields[0]))

    def at(self, real: str) -> Source | None:
        if not self._has_paths:  # many jobs never ask
            self._has_paths = True
            rows = ((os.fsencode(source.real), number) for number, source in enumerate(self))
            self._database.run_many("insert or ignore into paths values (?, ?)", rows)
        found = self._database.run("select number from paths where path = ?", os.fsencode(real))
        return self._sources[found[0][0]] if found else None
