"""A store's LMDB environment, safe across threads, growth, renaming and fork."""

from __future__ import annotations

import mmap
import operator
import os
import struct
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from io import FileIO
from pathlib import Path
from typing import Any, TypeVar

import lmdb

from keyratio.errors import DamagedError, LockedError, StoreError, UsageError
from keyratio.kernel.blocks.pages import tree_is_sound
from keyratio.storage.gate import Gate, holding
from keyratio.system import platform

Result = TypeVar("Result")

DATA_FILE = "data.mdb"
LOCK_TABLE = "lock.mdb"
WRITER_LOCK = "writer.lock"
TURNSTILE = "commit.lock"
MAX_READERS = 1024
LOCK_TABLE_BYTES = 128 + 64 * MAX_READERS
# Address space is free unless it is limited, and growing the map has to wait for every snapshot in the process.
FIRST_MAP_SIZE = (256 << 20) if platform.address_space_is_limited() else (16 << 30)

_HEADER_PAGE = struct.Struct("<46xH32xQ6xH32xQQQ")  # two trees' depth and root, the last page, the transaction


def open_lmdb(path: Path, *, writable: bool, map_size: int = 1, is_listed: bool = True) -> lmdb.Environment:
    """A folder is a live store. A file is frozen, so it needs no lock table. LMDB maps at least the data."""
    live = path.is_dir()
    return lmdb.open(
        str(path),
        subdir=live,
        lock=live and is_listed,
        readonly=not writable,
        create=False,
        mode=0o666,
        map_size=map_size,
        max_readers=MAX_READERS,
        lib_version=0,
    )


def data_file(path: Path) -> Path:
    return path / DATA_FILE if path.is_dir() else path


class Environment:
    """Get one from `registry.acquire`. It holds on to its files, whatever happens to their names."""

    def __init__(self, path: Path, place: int, data: int) -> None:
        self.users: set[object] = set()
        self.writer: object = None
        self.forked = False
        self.gate = Gate()
        self._path = path
        self._place = place  # of the store's path. Its shared lock tells compaction that the store is in use
        self._data = data
        self._writer_lock = self._last_written = -1
        self._lmdb: lmdb.Environment | None = None
        self._headers: tuple[struct.Struct, mmap.mmap] | None = None  # LMDB's first two pages, and how to read them
        self._writable = self._unlisted = False
        self._is_live = os.path.isdir(place)
        status = os.fstat(data)
        self.identity = status.st_dev, status.st_ino

    @property
    def path(self) -> Path:
        """Where the store is now."""
        return platform.path_of(self._place, self._path)

    @property
    def file_bytes(self) -> int:
        return os.fstat(self._data).st_size

    def open(self) -> None:
        """Open or reopen LMDB, with the gate held."""
        path = self.path
        if self.file_bytes == 0:
            raise DamagedError("its data file is empty")
        try:
            self._open(path, unlisted=path.is_dir() and platform.is_read_only_mount(path))
        except lmdb.LockError:  # its table of readers has room for each process id once
            if self._writable:
                raise LockedError(
                    f"a process in another container has it open under the same process id, {os.getpid()}; start the "
                    "writer before the readers, or give it another id, as with `docker run --init` or `--pid`"
                ) from None
            self._open(path, unlisted=True)

    def _open(self, path: Path, *, unlisted: bool) -> None:
        self._close_lmdb()
        self._unlisted, live = unlisted, path.is_dir()
        if live and not unlisted:
            platform.reserve_disk(path / LOCK_TABLE, LOCK_TABLE_BYTES)
        opened = partial(open_lmdb, path, writable=self._writable, is_listed=not unlisted)
        try:
            self._lmdb = opened(map_size=self._room() if live else 1)
        except lmdb.MemoryError:
            self._lmdb = opened()
        try:
            if not self.is_at(path):
                raise Replaced("it was replaced while it was being opened; open it again")
            if not any(self.read(self._check_pages) for _ in range(100)):
                raise DamagedError("its header pages disagree with its lock table")
            page, place = self._opened.stat()["psize"], _HEADER_PAGE.size - 8
            transactions = struct.Struct(f"<{place}xQ{page - 8}xQ")
            self._headers = transactions, mmap.mmap(self._data, transactions.size, prot=mmap.PROT_READ)
        except BaseException:
            self._close_lmdb()
            raise

    def _room(self) -> int:
        return -(-max(FIRST_MAP_SIZE, 2 * self.file_bytes) >> 16) << 16

    def _check_pages(self, transaction: Any) -> bool:
        """False if a writer has already reused this transaction's header page.

        A read past the file's end would kill the process. A sound file can be short of its last pages, though:
        LMDB never writes those that one transaction takes and frees.
        """
        size = self._opened.stat()["psize"]
        read_header = partial(os.pread, self._data, _HEADER_PAGE.size, transaction.id() % 2 * size)
        header = read_header()
        free_depth, free_root, depth, root, last_page, written_by = _HEADER_PAGE.unpack(header)
        if written_by > transaction.id() or header != read_header():
            return False
        present = min(last_page, self.file_bytes // size - 1)
        if not all(tree_is_sound(self._data, size, present, *top) for top in [(free_root, free_depth), (root, depth)]):
            raise DamagedError(
                "its data file is truncated" if present < last_page else "a page of its index is damaged"
            )
        return True

    def _close_lmdb(self) -> None:
        opened, self._lmdb, self._headers = self._lmdb, None, None
        if opened is not None:
            opened.close()

    @property
    def _opened(self) -> lmdb.Environment:
        if self._lmdb is None:
            raise UsageError(f"{self._path} is closed; open it again")
        return self._lmdb

    def _grow(self, size: int) -> None:
        with holding(self.gate.locks):
            try:
                self._opened.set_mapsize(max(size, self._room()))
            except lmdb.Error:
                self.open()  # a failed resize leaves no map
                if size:
                    raise

    def version(self) -> int:
        """The number of the last transaction, or -1 if it takes a real read to know.

        Every look-up asks, and beginning a transaction would take a third of its time.
        """
        headers = self._headers
        return max(headers[0].unpack_from(headers[1])) if headers else -1

    def read(self, action: Callable[[Any], Result]) -> Result:
        """Run `action` in a read transaction. Ctrl-C at any moment leaves nothing held."""
        while True:
            try:
                with self.gate.seat(), self._turn(shared=True), self._opened.begin(buffers=True) as transaction:
                    return action(transaction)
            except Superseded:
                continue
            except lmdb.MapResizedError:
                self._grow(0)  # another process has written past our map

    @contextmanager
    def transaction(self) -> Iterator[Any]:
        """A read transaction, for a job that holds several at once."""
        while True:
            with self.gate.seat(), self._turn(shared=True):
                try:
                    transaction = self._opened.begin(buffers=True)
                except lmdb.MapResizedError:
                    pass
                else:
                    with transaction:
                        yield transaction
                    return
            self._grow(0)

    def _turn(self, *, shared: bool) -> AbstractContextManager[object]:
        """A reader on a read-only mount, or with another's process id, cannot list itself in LMDB's lock table, so a
        writer would reuse its pages. The two take turns at the data file instead, and queue at a turnstile so that
        neither starves.
        """
        if shared and not self._unlisted:
            return nullcontext()
        data = self.open_inside(DATA_FILE)
        try:
            with suppress(FileNotFoundError), self.open_inside(TURNSTILE) as turnstile:  # a writer makes it
                platform.lock(turnstile.fileno())
                platform.lock(data.fileno(), shared=shared)
                return data
            platform.lock(data.fileno(), shared=shared)
            return data
        except BaseException:
            data.close()
            raise

    def open_inside(self, name: str) -> FileIO:
        return FileIO(name, opener=partial(os.open, dir_fd=self._place))

    def create_inside(self, name: str) -> FileIO:
        """As private as the data file, and there for good."""
        file = FileIO(name, "x+", opener=partial(os.open, mode=0o600, dir_fd=self._place))
        platform.copy_access(os.fstat(self._data), file.fileno())
        os.fsync(self._place)
        return file

    def remove_inside(self, prefix: str, kept: str = "") -> None:
        for name in os.listdir(self._place):
            if name.startswith(prefix) and name != kept:
                os.unlink(name, dir_fd=self._place)

    @property
    def last_version(self) -> int:
        """Unlike `version`, it needs no transaction of its own."""
        return int(self._opened.info()["last_txnid"])

    def write(self, change: Callable[[Any], None], then: Callable[[], object] = int) -> None:
        """Commit `change(transaction)` durably. It runs again if the map has to grow.

        If `then` is written in C, no signal handler can run between the commit and the call of `then`.
        """
        while True:
            with self.gate.seat(), suppress(lmdb.MapFullError, lmdb.MapResizedError):
                map_size = self._opened.info()["map_size"]
                self._opened.reader_check()  # a killed reader would pin its pages for ever
                with self._turn(shared=False), self._opened.begin(write=True) as transaction:
                    if transaction.id() > self._last_written + 1:
                        raise LockedError(f"another writer got in; leave its {WRITER_LOCK} alone, and open it again")
                    self._last_written = transaction.id()
                    change(transaction)
                    deque(map(operator.call, (transaction.commit, then)), 0)
                return
            self._grow(2 * map_size)

    def become_writer(self, user: object, path: Path, wait: float) -> None:
        """Take the writer's lock. LMDB's own would block, and ignore Ctrl-C."""
        deadline = time.monotonic() + wait
        with ExitStack() as on_failure:
            lock = os.open(path / WRITER_LOCK, os.O_RDWR | os.O_CREAT, 0o666)
            on_failure.callback(os.close, lock)
            while not platform.lock(lock, wait=False):
                if time.monotonic() >= deadline:
                    raise LockedError("another writer has it open; close that one, or wait for it with --wait")
                time.sleep(0.02)
            if self.writer is not None:
                raise LockedError(f"another writer has it open; leave its {WRITER_LOCK} alone")
            os.close(os.open(path / TURNSTILE, os.O_RDONLY | os.O_CREAT, 0o666))
            if not self._writable:
                self._reopen_to_write(path)
            self._last_written = self.read(lambda transaction: int(transaction.id()))
            self.writer, self._writer_lock = user, lock
            on_failure.pop_all()

    def _reopen_to_write(self, path: Path) -> None:
        with holding(self.gate.locks):
            if self._unlisted:  # the same folder, through a mount that can be written
                place = os.open(path, os.O_RDONLY)
                platform.lock(place, shared=True)
                os.close(self._place)
                self._place = place
            try:
                self._path, self._writable = path, True
                self.open()
            except BaseException:
                self._writable = False
                self.open()
                raise

    def leave(self, user: object) -> None:
        if self.writer is user:
            lock, self.writer, self._writer_lock = self._writer_lock, None, -1
            platform.unlock(lock)
            os.close(lock)
        self.users.discard(user)

    def close(self) -> None:
        self._close_lmdb()
        self._close_files()

    def _close_files(self) -> None:
        files, self._place, self._data, self._writer_lock = (self._place, self._data, self._writer_lock), -1, -1, -1
        for file in files:
            if file >= 0:
                os.close(file)

    def abandon(self) -> None:
        """In a forked child. Closing LMDB would change the parent's snapshots; dropping the reference does not."""
        self.forked, self._lmdb, self.writer, self.gate = True, None, None, Gate()
        self._headers = None
        with suppress(OSError):
            self._path = self.path
        if self._is_live:  # a frozen store stays open, since another may take its name before the child reads it
            self._close_files()

    @property
    def last_path(self) -> Path:
        return self._path if self._place < 0 else self.path

    def is_at(self, path: Path) -> bool:
        return os.path.samestat(data_file(path).stat(), os.fstat(self._data))


class Replaced(StoreError):
    """Another file took the store's name at the wrong moment."""


class Superseded(Exception):
    """A transaction's journal has been flushed and deleted, so the read has to start again."""
