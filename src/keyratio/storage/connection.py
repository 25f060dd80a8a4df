"""One user's handle on a store. LMDB's errors become keyratio's here."""

from __future__ import annotations

import errno
import os
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import lmdb

from keyratio.errors import DamagedError, LockedError, OutOfMemory, StoreError, UsageError
from keyratio.storage.environment import DATA_FILE, WRITER_LOCK, Environment, Superseded, data_file
from keyratio.storage.journal import FILE_PREFIX, Journal, JournalName, Record, Unflushed
from keyratio.storage.manifest import MANIFEST_KEY, RUN_PREFIX, Manifest, block_key
from keyratio.storage.registry import acquire, release
from keyratio.storage.snapshot import Snapshot

StrPath = str | os.PathLike[str]
Result = TypeVar("Result")

LMDB_MAGIC = b"\xde\xc0\xef\xbe"

_DAMAGE = (
    lmdb.CorruptedError,
    lmdb.PageNotFoundError,
    lmdb.InvalidError,
    lmdb.VersionMismatchError,
    lmdb.IncompatibleError,
    lmdb.BadTxnError,
    lmdb.BadValsizeError,
    lmdb.CursorFullError,
    lmdb.PanicError,
)
_FAULTS = (StoreError, lmdb.Error, OSError)


def resolve(path: StrPath) -> Path:
    if re.match(r"[a-zA-Z][\w+.-]+:(?:/|:)", os.fspath(path)):
        raise UsageError(f"{path}: a store cannot live at a URL; give a path on a local disk")
    return Path(os.path.realpath(path))


def is_store(path: StrPath) -> bool:
    """By its first bytes. It may be damaged."""
    with suppress(OSError):
        if (data := data_file(Path(path))).is_file():
            with data.open("rb") as file:
                return file.read(20).endswith(LMDB_MAGIC)
    return False


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        _explain(path, error)


def _explain(path: Path, error: Exception) -> NoReturn:
    """Name the store, and the remedy, in whatever goes wrong with its files."""
    if isinstance(error, StoreError) and str(error).startswith(f"{path}"):
        raise error
    if isinstance(error, (DamagedError, *_DAMAGE)):
        raise DamagedError(f"{path} is damaged or not a store: {error}; restore a backup, or count again") from None
    if isinstance(error, StoreError):
        raise type(error)(f"{path}: {error}") from None
    if isinstance(error, lmdb.MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        raise OutOfMemory from error
    cause = getattr(error, "strerror", None) or str(error).removeprefix(f"{path}: ")
    raise StoreError(f"{path}: {cause}; {_remedy(path, cause)}") from error


def _remedy(path: Path, cause: str) -> str:
    if "denied" in cause or "Read-only" in cause:
        return "a live store needs a folder it can write to, so fix the permissions or use a frozen copy"
    status = os.statvfs(next(folder for folder in (path, *path.parents) if os.path.exists(folder)))
    free = status.f_bavail * status.f_frsize >> 20
    return f"nothing committed was lost; check the path and the disk ({free:,} MB free), and try again"


class Connection:
    """Thread-safe for reading. In a forked child it reconnects, as a reader."""

    def __init__(self, path: Path) -> None:
        if not os.path.exists(path):
            raise StoreError(f"{path}: no such store; create one with `keyratio add`, or open it with 'c'")
        if not os.path.isfile(path) and not os.path.isfile(path / DATA_FILE):
            raise StoreError(f"{path} is not a keyratio store, and was left alone; choose another path")
        self.path, self.name = path, str(path)
        self.closed = False
        self._wrote = False
        self.garbage: set[int] | None = None  # the runs that the last commit left unnamed; None if that is unknown
        self._user = object()
        self._connect(path)
        try:
            if self.manifest().frozen == path.is_dir():
                raise StoreError(f"{path} is a part of a store, or holds one; give the store's own path")
        except BaseException:
            self.close()
            raise

    def _connect(self, path: Path) -> None:
        with explained(self.path):
            self._environment = acquire(path, self._user)
        self._cached: tuple[bytes, Manifest] | None = None
        self._journal: Journal | None = None
        self._own_journals = weakref.WeakSet[Journal]()
        self._finalizer = weakref.finalize(self, release, self._environment, self._user)
        self._finalizer.atexit = False
        self.version = self._environment.version

    def is_replaced(self) -> bool:
        """Whether another file has taken its path."""
        with explained(self.path):
            return not self._connected().is_at(self.path)

    def _connected(self) -> Environment:
        if self.closed:
            raise UsageError(f"{self.path} is closed; open it again")
        if self._environment.forked:
            self._connect(self._environment.last_path)
        return self._environment

    @property
    def location(self) -> Path:
        """Where the store is now, which differs from `path` if it has been renamed."""
        with explained(self.path):
            return self.path if self.closed else self._environment.last_path

    @property
    def writable(self) -> bool:
        return self._environment.writer is self._user and not self.closed

    def become_writer(self, wait: float) -> None:
        if self.manifest().frozen:
            raise UsageError(f"{self.path} is frozen and cannot change; add to the live store, and freeze again")
        with explained(self.path):
            self._environment.become_writer(self._user, self.path, wait)
            if (unflushed := self.manifest().unflushed) and not unflushed.journal.recover():
                raise LockedError(f"another writer has it open; leave its {WRITER_LOCK} alone")

    def require_writer(self) -> None:
        if self._environment.writer is not self._user or self.closed:
            self._connected()
            raise UsageError(f"{self.path} is open for reading in this process; open it with 'c' to write")

    def read(self, action: Callable[[Snapshot], Result], manifest: Manifest | None = None) -> Result:
        """Run `action` on the last commit, or on a writer's draft of the next. Call no user code in it."""
        environment = self._connected()
        try:
            return environment.read(
                lambda transaction: action(Snapshot(transaction, manifest or self._last(transaction)))
            )
        except _FAULTS as error:
            _explain(self.path, error)

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        """The last commit, for a long job on the whole store."""
        environment = self._connected()
        with explained(self.path):
            while True:
                with environment.transaction() as transaction:
                    try:
                        manifest = self._last(transaction)
                    except Superseded:
                        continue
                    yield Snapshot(transaction, manifest)
                    return

    def _last(self, transaction: Any) -> Manifest:
        record, cached = bytes(transaction.get(MANIFEST_KEY, b"")), self._cached
        if cached and cached[0] == record:
            manifest = cached[1]
        else:
            manifest = Manifest.decode(record, lambda key: bytes(transaction.get(key, b"")), cached and cached[1])
        if manifest.journal:
            journal = (
                manifest.unflushed.journal if manifest.unflushed else self._open_journal(manifest.journal, transaction)
            )
            journal.read_on()
            if not manifest.unflushed or manifest.unflushed.stop < len(journal):
                manifest = manifest.after(Unflushed(journal, len(journal)))
        self._cached = record, manifest
        return manifest

    def _open_journal(self, name: JournalName, transaction: Any) -> Journal:
        if (journal := self._journal) is not None and journal.name == name:
            return journal
        try:
            file = self._environment.open_inside(name.file_name)
        except FileNotFoundError:
            if self._environment.last_version > transaction.id():
                raise Superseded from None
            raise DamagedError(f"its journal, {name.file_name}, is missing") from None
        self._journal = journal = Journal.opened(name, file)
        return journal

    def new_journal(self, name: JournalName) -> Journal:
        """No manifest names it yet."""
        self.require_writer()
        with explained(self.path):
            self._journal = journal = Journal.created(name, self._environment.create_inside(name.file_name))
        self._own_journals.add(journal)
        return journal

    def remove_journals(self, kept: JournalName | None) -> None:
        with suppress(OSError):  # the next writer tries again
            self._environment.remove_inside(FILE_PREFIX, kept.file_name if kept else "")

    def append(self, journal: Journal, record: Record, changes: bytes, then: Callable[[], object]) -> None:
        """One durable commit."""
        self.require_writer()
        try:
            journal.append(record, changes, then)
        except OSError as error:
            _explain(self.path, error)

    def remember(self, record: bytes, manifest: Manifest) -> None:
        """Save decoding what was just published."""
        self._cached = record, manifest

    def manifest(self) -> Manifest:
        """The same object for as long as the store is unchanged. Copy it to change it."""
        return self.read(lambda snapshot: snapshot.manifest)

    def write(
        self,
        puts: Sequence[tuple[bytes, bytes]],
        drops: Sequence[tuple[int, int]] = (),
        removals: Sequence[bytes] = (),
        then: Callable[[], object] = int,
    ) -> None:
        """One durable transaction. A drop deletes a run's blocks up to a key."""

        def change(transaction: Any) -> None:
            cursor = transaction.cursor()
            for run, high in drops:
                last = block_key(RUN_PREFIX, run, high)
                cursor.set_range(block_key(RUN_PREFIX, run, 0))
                while b"" < cursor.key() <= last:
                    cursor.delete()
            for key in removals:
                transaction.delete(key)
            cursor.putmulti(puts)

        self.require_writer()
        self._wrote = True
        with explained(self.path):
            self._environment.write(change, then)

    def is_being_read(self) -> bool:
        """By this thread, as when a signal handler has interrupted a question."""
        return bool(self._environment.gate.seat()._is_owned())

    def file_bytes(self) -> int:
        return self._connected().file_bytes

    def close(self) -> None:
        """No other thread may be writing."""
        try:
            if self._wrote and self.writable:
                # LMDB falls back on the previous transaction if its newest header is damaged. Make them alike.
                with suppress(StoreError):
                    self.write([(MANIFEST_KEY, self.read(lambda snapshot: snapshot.record(MANIFEST_KEY)))])
        finally:
            self.closed, self.version = True, _no_version
            for journal in self._own_journals:
                journal.close()
            release(self._environment, self._user)
            self._finalizer.detach()  # a Ctrl-C that fell in a finalizer would be lost


def _no_version() -> int:
    return -1
