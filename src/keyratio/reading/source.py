"""A file as it was found, and opening it with its reader."""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from keyratio import remote
from keyratio.errors import BadRecord, Changed, InputError
from keyratio.kernel.text.small_files import read_starts
from keyratio.reading import decoding
from keyratio.reading.formats import Dialect, Format
from keyratio.reading.options import Reading
from keyratio.reading.reader import Reader
from keyratio.reading.stream import HEAD_BYTES, STDIN, Position, Stream, is_plain
from keyratio.settings import Settings
from keyratio.system.platform import file_status

_STAT = struct.Struct("<Qqqqq")
_URL_BIRTH = 1


class FileStat(bytes):
    """A file's inode, birth time, size, mtime and ctime. A file whose stat is the same has not changed."""

    __slots__ = ()

    @classmethod
    def of(cls, inode: int = 0, birth: int = 0, size: int = 0, modified: int = 0, changed: int = 0) -> FileStat:
        if not -(2**63) <= modified < 2**63:
            modified = 2**63 - 1 if modified > 0 else -(2**63)
        return cls(_STAT.pack(inode, birth, size, modified, changed))

    @classmethod
    def of_file(cls, path: str) -> FileStat:
        mode, _, *fields = file_status(path)
        return cls.of(*fields) if stat.S_ISREG(mode) else NO_STAT

    @classmethod
    def of_url(cls, url: str, size: int, version: str) -> FileStat:
        """Its address stands for the inode, and its version for the ctime. A size of -1 is unknown."""
        inode, changed = (xxh3_64_intdigest(text.encode()) >> 1 for text in (url, version))
        return cls.of(inode, _URL_BIRTH, size, 1, changed)

    @property
    def identity(self) -> bytes:
        """The same after a rename or a remount. The birth time tells a new file from one whose inode it took."""
        return self[:16]

    inode = property(lambda self: _STAT.unpack(self)[0])
    birth = property(lambda self: _STAT.unpack(self)[1])
    size = property(lambda self: _STAT.unpack(self)[2])
    modified = property(lambda self: _STAT.unpack(self)[3])
    changed = property(lambda self: _STAT.unpack(self)[4])


NO_STAT = FileStat.of()


class Source(NamedTuple):
    """A file as it was found, and how to read it."""

    path: str
    reading: Reading
    real: str
    stat: FileStat
    named: bool = True  # rather than found in a folder
    link: str = ""  # its absolute path, if that leads through a symbolic link
    is_sibling: bool = False  # it was not asked for, but lines may have been rotated into it

    @classmethod
    def at(cls, path: str, reading: Reading) -> Source:
        if path == STDIN:
            return cls(path, reading, path, NO_STAT)
        if remote.is_url(path):
            return cls(
                path, reading, real := remote.without_secrets(path), FileStat.of_url(real, *remote.describe(path))
            )
        return cls(path, reading, os.path.realpath(path), FileStat.of_file(path))

    @property
    def pipe(self) -> bool:
        return self.stat == NO_STAT

    @property
    def name(self) -> str:
        return self.real.rpartition("/")[2]

    @property
    def name_shown(self) -> str:
        return "<stdin>" if self.path == STDIN else self.real if remote.is_url(self.path) else self.path

    def _stat_now(self) -> FileStat:
        with suppress(OSError):
            return Source.at(self.path, self.reading).stat if remote.is_url(self.path) else FileStat.of_file(self.path)
        return NO_STAT

    def is_in_place(self) -> bool:
        """Whether its path still leads to it, and it has at most grown."""
        now = self._stat_now()
        return bool(now.identity == self.stat.identity and now.size >= self.stat.size)

    def is_unchanged(self) -> bool:
        """A change of mode or links, which moves only the ctime, is none."""
        return self._stat_now()[:-8] == self.stat[:-8]

    def stream(self, size: int, end: int | None = None) -> Stream:
        """The file as it was when it was found, since that is what was judged. Later bytes are for a later run.

        A stat with no inode is for another machine, which may number them in its own way.
        """
        has_size = not (self.pipe or self.stat.size < 0 or self.real.startswith(("/proc/", "/sys/")))
        try:
            stream = Stream(self.path, self.reading, size, end, self.stat.size if has_size else None)
        except OSError as error:
            gone = isinstance(error, FileNotFoundError) and self.stat.inode
            raise Changed.file(self.path) if gone else unreadable(error) from None
        is_known = stream.inode and self.stat.inode and not self.pipe  # a new file may have taken its inode
        if is_known and (self.stat.inode != stream.inode or self._stat_now().identity != self.stat.identity):
            stream.close()
            raise Changed.file(self.path)
        return stream

    def open(
        self,
        settings: Settings,
        size: int,
        *,
        dialect: Dialect | None = None,
        stop: Position | None = None,
        whole_records: bool = False,
        skimming: bool = False,
        may_wait: bool = False,
    ) -> Reader:
        """Read in chunks of about `size` bytes, as if the file ended at `stop`."""
        stream = self.stream(max(size, HEAD_BYTES), stop.end if stop else None)
        return Reader(
            stream,
            self.reading,
            settings,
            size,
            dialect,
            stop,
            whole_records or bool(self.reading.mask),
            skimming,
            may_wait,
        )

    def is_seekable(self) -> bool:
        """Whether offsets in its text are offsets in the file."""
        with closing(self.stream(HEAD_BYTES)) as stream:
            stream.fill(1)
            return stream.seekable

    def peek(self) -> Format:
        """How the file would be read."""
        with self.open(Settings(), HEAD_BYTES) as reader:
            reader.stream.fill(HEAD_BYTES)
            format = reader.settle_dialect()
            assert format is not None
            return format


def plain_starts(sources: Iterable[Source], most: int) -> list[tuple[bytes, bytes] | None]:
    """Each one's first bytes and their fingerprint, if they are its text as they stand. A stream costs much more."""
    requests = []
    for source in sources:
        inode, birth, size, modified, _ = _STAT.unpack(source.stat)
        if size > 0 and birth != _URL_BIRTH and source.reading.encoding == "utf-8" and not source.reading.sheet:
            requests.append((os.fsencode(source.path), inode, modified, min(size, most)))
        else:
            requests.append((b"", 0, 0, 0))  # which no file answers to
    return [start if start and is_plain(start[0]) else None for start in read_starts(requests)]


def unreadable(error: OSError) -> InputError:
    return InputError(f"{error.filename}: {error.strerror}; check the path and its permissions")


def _row_of_sheet(source: Source, line: int) -> int:
    """A cell may hold several lines."""
    import csv

    with open(source.path, "rb") as file:
        blocks = decoding.sheet_as_csv(iter([file.read()]), source.reading.sheet)
        rows = csv.reader(line for block in blocks for line in map(bytes.decode, block.splitlines(keepends=True)))
        return next((number for number, _ in enumerate(rows, 1) if rows.line_num >= line), line)


def located(source: Source, line: int, fault: BadRecord) -> InputError:
    if decoding.WORKBOOK_NAME.search(source.path):
        with suppress(Exception):  # it may be remote, or be gone by now
            line = _row_of_sheet(source, line)
    cause = str(fault).replace("not valid UTF-8", f"not valid {source.reading.encoding.upper()}")
    return InputError(f"{source.name_shown}:{line}: {cause}" if source.path else f"document {line}: {cause}")
