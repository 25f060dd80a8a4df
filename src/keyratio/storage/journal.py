"""The journal: a file of small commits, each of which costs one sync where a transaction of LMDB costs two."""

from __future__ import annotations

import mmap
import operator
import os
import struct
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from io import FileIO
from typing import Any, NamedTuple
from weakref import WeakSet, finalize

import msgpack
from xxhash import xxh3_64_intdigest

from keyratio.errors import DamagedError
from keyratio.kernel.journal.memtable import Memtable, Memtables
from keyratio.periods import NO_PERIOD
from keyratio.system import platform

FILE_PREFIX = "journal-"

_FRAME = struct.Struct("<8sQQ")  # the mark, the checksum and the size of a record
_NO_MARK, _NO_FRAME = bytes(8), bytes(_FRAME.size)
_SECONDS_BETWEEN_CHECKS = 0.001  # on the writer of a record that has no mark yet
_READ_BYTES = 4096
_FILLED_AHEAD = 64 << 10
_pack = msgpack.Packer(unicode_errors="surrogateescape").pack  # one call, under the GIL

_being_written: WeakSet[Journal] = WeakSet()


class JournalName(NamedTuple):
    """What the manifest says of it."""

    id: int
    commit: int  # the last before its first record
    nbytes: int  # that its file has at least

    @property
    def file_name(self) -> str:
        return f"{FILE_PREFIX}{self.id:016x}"


class Record(NamedTuple):
    """One commit, but for its changes to the counts. `promoted` and `provenance` are as it leaves them."""

    time: float
    promoted: int
    provenance: int
    period: str
    labels: Mapping[str, int]  # that are new
    checkpoints: Mapping[str, Any]  # None deletes one


class Journal:
    """As far as it has been read or written. It only grows, so threads may share it."""

    def __init__(self, name: JournalName, file: FileIO) -> None:
        self.name, self._file, self._mark = name, file, name.id.to_bytes(8, "little")
        finalize(self, file.close)
        self.memtables = Memtables()
        self.records: list[Record] = []
        self._ends = [0]  # of each record. One is whole once its end is here
        self._may_grow = False  # by another's writing
        self._writer_lives_until = 0.0  # as far as a look-up need care
        self._filled = 0
        self._map: mmap.mmap | bytes = b""
        self._lock = threading.RLock()
        self._checkpoints: tuple[int, dict[str, Any]] = 0, {}

    def __len__(self) -> int:
        return len(self._ends) - 1

    @property
    def nbytes(self) -> int:
        return self._ends[-1]

    @classmethod
    def created(cls, name: JournalName, file: FileIO) -> Journal:
        """In a new file. Its lock tells others that its writer is alive."""
        journal = cls(name, file)
        _being_written.add(journal)
        platform.lock(file.fileno())
        file.truncate(name.nbytes)  # a write that leaves the size as it is syncs faster
        os.pwrite(file.fileno(), _NO_FRAME, 0)
        os.fsync(file.fileno())
        return journal

    @classmethod
    def opened(cls, name: JournalName, file: FileIO) -> Journal:
        if os.fstat(file.fileno()).st_size < name.nbytes:
            raise DamagedError("its journal is truncated")
        journal = cls(name, file)
        journal._may_grow, journal._map = True, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        journal.recover()
        return journal

    def recover(self) -> bool:
        """Return whether its writer is gone. If so, take the records that it had yet to mark: after a power cut they
        may have been acknowledged.
        """
        descriptor = self._file.fileno()
        if self._may_grow and platform.lock(descriptor, shared=True, wait=False):
            self._read_all(unmarked_too=True)
            if self._mark in os.pread(descriptor, os.fstat(descriptor).st_size - self.nbytes, self.nbytes):
                raise DamagedError("a record of its journal is missing")
            self._may_grow = False
        return not self._may_grow

    def ends_after(self, records: int) -> bool:
        """Every look-up asks, so it makes no system call."""
        if self._may_grow:
            end = self._ends[records]
            frame = self._map[end : end + _FRAME.size]
            if frame != _NO_FRAME and not (frame.startswith(_NO_MARK) and time.monotonic() < self._writer_lives_until):
                return False
        return len(self._ends) == records + 1

    def read_on(self) -> None:
        if self._may_grow and self._read_all(unmarked_too=False) != _NO_FRAME and not self.recover():
            self._writer_lives_until = time.monotonic() + _SECONDS_BETWEEN_CHECKS

    def _read_all(self, *, unmarked_too: bool) -> bytes:
        """Return the frame at which it stops."""
        with self._lock:
            while True:
                number = len(self)  # a signal handler that reads too may take this record first
                data = os.pread(self._file.fileno(), _READ_BYTES, self._ends[number])
                if not self._take(number, data, unmarked_too):
                    return data[: _FRAME.size]

    def _take(self, number: int, data: bytes, unmarked_too: bool) -> bool:
        start, descriptor = self._ends[number], self._file.fileno()
        is_marked = data.startswith(self._mark)
        if not (is_marked or unmarked_too):
            return False
        _, checksum, size = _FRAME.unpack_from(data.ljust(_FRAME.size))
        if _FRAME.size + size > len(data) and start + size < os.fstat(descriptor).st_size:
            data = os.pread(descriptor, _FRAME.size + size, start)
        body = data[_FRAME.size : _FRAME.size + size]
        if checksum != xxh3_64_intdigest(body, self.name.id + number):
            if is_marked:
                raise DamagedError("a record of its journal fails its checksum")
            return False
        fields, changes = msgpack.unpackb(body, unicode_errors="surrogateescape")
        record = Record._make(fields)
        if self.memtables.records == number:  # else Ctrl-C fell just after this
            self.memtables.add(number, record.period, changes)
        self.records[number : number + 1] = [record]
        self._ends[number + 1 : number + 2] = [start + _FRAME.size + size]
        return True

    def append(self, record: Record, changes: bytes, then: Callable[[], object]) -> None:
        """Commit a record whose changes are in the memtables. Readers wait for the mark, which follows the sync.

        If `then` is written in C, no signal handler can run between the commit and the call of `then`.
        """
        number, start, descriptor = len(self), self.nbytes, self._file.fileno()
        body = _pack((tuple(record), changes))
        data = _FRAME.pack(_NO_MARK, xxh3_64_intdigest(body, self.name.id + number), len(body)) + body
        end = start + len(data)
        if end + _FRAME.size > self._filled:
            # Readers map the next frame, which must be no hole. And a small write to blocks that exist syncs faster.
            zeros = _FILLED_AHEAD if len(data) < _FILLED_AHEAD // 16 else _FRAME.size
            data, self._filled = data + bytes(zeros), end + zeros
        self.records.append(record)
        try:
            written = 0
            while written < len(data):
                written += os.pwrite(descriptor, data[written:], start + written)
            platform.sync_data(descriptor)
            mark = partial(os.pwrite, descriptor, self._mark, start)
            steps: list[Any] = [mark, partial(self._ends.append, end), then]
            deque(map(operator.call, steps), 0)
        except BaseException:
            if len(self) == number:
                with suppress(OSError):  # or it would be recovered
                    os.pwrite(descriptor, _NO_FRAME, start)
                    platform.sync_data(descriptor)
            raise

    def close(self) -> None:
        """For its writer. What is in memory stays readable."""
        self._file.close()

    def checkpoints(self, stop: int) -> dict[str, Any]:
        """The changes that the records before `stop` make."""
        first, changes = self._checkpoints
        first, changes = (first, dict(changes)) if first <= stop else (0, {})
        for record in self.records[first:stop]:
            changes.update(record.checkpoints)
        self._checkpoints = stop, changes
        return changes


class Unflushed(NamedTuple):
    """The first `stop` records of a journal, as one more run of each kind."""

    journal: Journal
    stop: int
    periods: Sequence[str] = (NO_PERIOD,)

    def memtables(self, kind: str) -> list[Memtable]:
        books = self.journal.memtables.books
        found = [getattr(books[name], kind, None) for name in self.periods if name in books]
        return [memtable for memtable in found if memtable is not None and memtable.nbytes]


def _let_go_in_child() -> None:
    """Or the lock would outlive the writer."""
    for journal in list(_being_written):
        journal.close()


os.register_at_fork(after_in_child=_let_go_in_child)
