"""Finding input files, and opening each with its reader."""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from keyratio.errors import Changed, InputError
from keyratio.reading.formats import Dialect, Format
from keyratio.reading.options import Reading
from keyratio.reading.reader import Reader
from keyratio.reading.stream import HEAD_BYTES, STDIN, Position, Stream
from keyratio.settings import Settings
from keyratio.system import birth_time

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath]

_STAMP = struct.Struct("<Qqqqq")


class Stamp(bytes):
    """A file's inode, birth time, size, mtime and ctime. A file whose stamp is the same has not changed."""

    __slots__ = ()

    @classmethod
    def of(cls, inode: int = 0, birth: int = 0, size: int = 0, modified: int = 0, changed: int = 0) -> Stamp:
        return cls(_STAMP.pack(inode, birth, size, max(-(2**63), min(modified, 2**63 - 1)), changed))

    @property
    def identity(self) -> bytes:
        """The same after a rename or a remount. The birth time tells a new file from one whose inode it took."""
        return self[:16]

    inode = property(lambda self: _STAMP.unpack(self)[0])
    birth = property(lambda self: _STAMP.unpack(self)[1])
    size = property(lambda self: _STAMP.unpack(self)[2])
    modified = property(lambda self: _STAMP.unpack(self)[3])
    changed = property(lambda self: _STAMP.unpack(self)[4])

    @property
    def carried(self) -> bool:
        """Whether it was last written before it was made, as after mv, gzip or rsync."""
        return bool(self.modified < (self.birth or self.changed))


NO_STAMP = Stamp.of()


class Source(NamedTuple):
    """A file as it was found, and how to read it."""

    path: str
    reading: Reading
    real: str
    stamp: Stamp
    named: bool = True  # rather than found in a folder

    @classmethod
    def at(cls, path: str, reading: Reading) -> Source:
        if path == STDIN:
            return cls(path, reading, path, NO_STAMP)
        return cls(path, reading, os.path.realpath(path), _stamp(path, os.stat(path)))

    @property
    def pipe(self) -> bool:
        return self.stamp == NO_STAMP

    @property
    def name(self) -> str:
        return self.real.rpartition("/")[2]

    def _stamp_now(self) -> Stamp:
        with suppress(OSError):
            return _stamp(self.path, os.stat(self.path))
        return NO_STAMP

    def is_in_place(self) -> bool:
        """Whether its path still leads to it, and it has at most grown."""
        now = self._stamp_now()
        return bool(now.identity == self.stamp.identity and now.size >= self.stamp.size)

    def is_unchanged(self) -> bool:
        """A change of mode or links, which moves only the ctime, is none."""
        return self._stamp_now()[:-8] == self.stamp[:-8]

    def stream(self, size: int, end: int | None = None) -> Stream:
        """The file as it was when it was found, since that is what was judged. Later bytes are for a later run.

        A stamp with no inode is for another machine, which may number them in its own way.
        """
        limit = None if self.pipe or self.real.startswith(("/proc/", "/sys/")) else self.stamp.size  # they have no size
        try:
            stream = Stream(self.path, self.reading.encoding, size, end, limit)
        except OSError as error:
            gone = isinstance(error, FileNotFoundError) and self.stamp.inode
            raise Changed.file(self.path) if gone else unreadable(error) from None
        if self.stamp.inode not in (0, stream.status.st_ino):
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
        return Reader(stream, self.reading, settings, size, dialect, stop, whole_records, skimming, may_wait)

    def is_plain(self) -> bool:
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


def _stamp(path: str, status: os.stat_result) -> Stamp:
    if not stat.S_ISREG(status.st_mode):
        return NO_STAMP
    return Stamp.of(status.st_ino, birth_time(path, status), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def unreadable(error: OSError) -> InputError:
    return InputError(f"{error.filename}: {error.strerror}; check the path and its permissions")


def find_sources(paths: Paths, reading: Reading, failed: dict[str, str] | None = None) -> list[Source]:
    """Each file once, however many names it has. Folders are walked in order of name, without hidden files or
    stores. What cannot be found goes in `failed`, or is raised.
    """
    found: dict[int, Source] = {}
    problems = {} if failed is None else failed
    for path in [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]:
        if path == STDIN:
            found.setdefault(-1, Source.at(path, reading))
            continue
        empty = True
        for file, real, status in _walk(path, os.path.realpath(path)):
            empty = False
            if isinstance(status, OSError):
                problems[file] = str(unreadable(status))
            else:
                source = Source(file, reading, file if real == file else real, _stamp(file, status), file == path)
                found.setdefault(status.st_dev << 64 | status.st_ino, source)
        if empty:
            problems[path] = f"{path}: the folder holds no files; check the path"
    if failed is None and problems:
        raise InputError(next(iter(problems.values())))
    return list(found.values())


def require_any(paths: Sequence[str], reading: Reading) -> None:
    """Raise unless there is some file to read."""
    found = (status for path in paths for _, _, status in _walk(path, path))
    if STDIN not in paths and all(isinstance(status, OSError) for status in found):
        find_sources(paths, reading)


def _walk(path: str, real: str, *, named: bool = True) -> Iterator[tuple[str, str, os.stat_result | OSError]]:
    try:
        status = os.stat(path) if named else os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            real, status = os.path.realpath(path), os.stat(path)
            if stat.S_ISDIR(status.st_mode):
                return
        names = sorted(os.listdir(path)) if stat.S_ISDIR(status.st_mode) else None
    except OSError as error:
        if named or not isinstance(error, FileNotFoundError):  # files come and go in a folder of logs
            yield path, real, error
        return
    if names is None:
        if named or (stat.S_ISREG(status.st_mode) and not path.endswith(".kr")):
            yield path, real, status
    elif "data.mdb" not in names:
        folder, real_folder = os.path.join(path, ""), os.path.join(real, "")
        for name in names:
            if name[0] != ".":
                yield from _walk(folder + name, real_folder + name, named=False)
