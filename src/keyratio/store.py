"""The store: what `keyratio.open` returns."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeVar, Unpack
from weakref import WeakSet

from keyratio.budget import DEFAULT_MEMORY, Budget
from keyratio.errors import UsageError
from keyratio.labels import Label, Labels
from keyratio.periods import During, Period, period_name
from keyratio.querying.asking import Asking, State
from keyratio.querying.info import Info, describe
from keyratio.querying.view import View
from keyratio.remote import local_or_uploaded
from keyratio.replacing import sweep
from keyratio.settings import SettingOptions, Settings, non_negative, parse_size
from keyratio.storage.connection import LMDB_MAGIC, Connection, StrPath, resolve
from keyratio.storage.creation import create, is_vacant
from keyratio.storage.snapshot import Snapshot

# Start-up is most of a look-up's time, so what only some methods need is imported by them.
if TYPE_CHECKING:
    from keyratio.batch import Batch
    from keyratio.checkpoints import Checkpoint
    from keyratio.ingest.report import Progress
    from keyratio.ingest.results import Added, Removed
    from keyratio.ingest.writer import Writer
    from keyratio.reading.discovery import Paths
    from keyratio.reading.options import AddOptions
    from keyratio.tracking.inventory import CountedFile

Result = TypeVar("Result")

_writers: WeakSet[Store] = WeakSet()


def open(
    path: StrPath,
    flag: str = "r",
    *,
    max_ledger: int | str | None = None,
    memory: int | str = DEFAULT_MEMORY,
    threads: int | None = None,
    wait: bool | float = False,
    **settings: Unpack[SettingOptions],
) -> Store:
    """Open a store to read ("r"); to write ("c"), creating it if need be; or to write afresh ("n").

    `theta`, `ngrams`, `tokenizer`, `lowercase`, `normalize`, `count` and `max_ledger` are saved with a new store, and
    must match if given again. `wait` is how many seconds to wait for another writer, or True for as long as it takes.
    """
    if flag not in ("r", "c", "n"):
        raise UsageError(f"the flag must be 'r' to read, 'c' to write or 'n' to start afresh, not {flag!r}")
    budget = Budget.of(parse_size(memory), threads)
    choices: dict[str, Any] = {**settings, "max_ledger": max_ledger}
    location = resolve(path)
    patience = math.inf if wait is True else non_negative(wait, "wait")
    if flag == "n" and not is_vacant(location):
        from keyratio.storage.emptying import empty

        fresh = Settings.new(**choices)
        for other in [store for store in _writers if store.path == location]:  # as when a notebook's cell runs again
            other.close()
        empty(location, fresh, budget, patience)
    if flag != "r":
        create(location, Settings.new(**choices))
    connection = Connection(location)
    try:
        if flag != "r":
            connection.become_writer(patience)
            sweep(location)  # what a killed `compact` left
        saved = connection.manifest().settings
        if difference := saved.difference(saved.given(**choices)):
            change = (
                "change it with `keyratio theta` or set_theta"
                if difference[0].startswith("theta")
                else "use a new store"
            )
            raise UsageError(f"{location} has {difference[0]}, not {difference[1]}; leave the setting out, or {change}")
    except BaseException:
        connection.close()
        raise
    return Store(connection, budget)


class Store(Asking):
    """Thread-safe. Each answer comes from the last commit. A pickled or forked copy is a reader."""

    def __init__(self, connection: Connection, budget: Budget) -> None:
        self._state, self._budget = State.of(connection, budget), budget
        self._writer: Writer | None = None
        if connection.writable:
            from keyratio.ingest import writer

            self._writer = writer.Writer(connection, budget)
            _writers.add(self)

    @property
    def _connection(self) -> Connection:
        return self._state.connection

    def __enter__(self) -> Store:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._connection.location, self._budget)

    def __repr__(self) -> str:
        if self._connection.closed:
            return f"<keyratio.Store {str(self.path)!r} closed>"
        info, settings = self.info(), self._connection.manifest().settings
        state = "frozen" if info.frozen else "writable" if self._connection.writable else "read-only"
        return (
            f"<keyratio.Store {info.path!r} {state}{'' if info.exact else ', bounds'}, {settings.spell('theta')}, "
            f"{settings.spell('ngrams')}, total={sum(info.totals.values())}, labels={len(info.labels)}, "
            f"promoted={info.promoted}>"
        )

    def close(self) -> None:
        """Waits for a commit that another thread has begun. A batch that is still open there will raise."""
        (self._writer if self._writer and self._connection.writable else self._connection).close()

    @property
    def path(self) -> Path:
        return self._connection.path

    @property
    def theta(self) -> float:
        return self._connection.manifest().settings.theta

    @property
    def labels(self) -> list[str]:
        return sorted(self._connection.manifest().labels)

    @property
    def checkpoints(self) -> Mapping[str, Checkpoint]:
        """As last committed. Change them through a batch."""
        return MappingProxyType(self._connection.read(Snapshot.checkpoints))

    @property
    def periods(self) -> list[str]:
        return sorted(self._connection.manifest().periods)

    def refresh(self) -> bool:
        """Move to the newest frozen store at this path, and say whether there was one. A live store needs none."""
        if not (self._connection.manifest().frozen and self._connection.is_replaced()):
            return False
        self._state = State.of(Connection(self.path), self._budget)  # the old file closes with its last question
        return True

    def files(self) -> list[CountedFile]:
        """The files that the store has counted, in order of path."""
        from keyratio.tracking.inventory import counted_files

        return list(counted_files(self._connection))

    def info(self) -> Info:
        return describe(self._connection)

    # Writing

    def batch(self, period: Period | None = None) -> AbstractContextManager[Batch]:
        """A batch that commits when the block ends. An exception discards it whole."""
        return _batch_of()(writer_of(self), "" if period is None else period_name(period))

    def add_files(
        self,
        paths: Paths,
        label: Labels = None,
        *,
        again: bool = False,
        if_rewritten: str = "refuse",
        if_copy: str = "refuse",
        change_options: bool = False,
        dry_run: bool = False,
        interval: float | None = None,
        progress: Progress | None = None,
        stop: threading.Event | None = None,
        keep: int | None = None,
        **options: Unpack[AddOptions],
    ) -> Added:
        """Count what is new in files, folders or "-", committing every `interval` seconds.

        By default that is 5, or ten times what the last commit took if that is longer.
        `again` counts them from the start. A file that was rewritten, may be a copy, or was counted with other
        options is refused, unless `if_rewritten`, `if_copy` or `change_options` says what to do; see docs/files.md.
        `dry_run` reads them and changes nothing. `progress` gets the bytes done and the bytes in all. Setting
        `stop` ends the run at a commit. If a file fails, the others are counted before InputError is raised.
        `keep` drops all but that many of the newest periods.
        """
        from keyratio.ingest.ingestion import Ingestion
        from keyratio.ingest.writer import Writer
        from keyratio.reading.options import AddOptions, Reading
        from keyratio.tracking.identity import Policy

        writer = Writer(self._connection, self._budget, dry=True) if dry_run else writer_of(self)
        policy = Policy(again, if_rewritten, if_copy, change_options)
        ingestion = Ingestion(writer, policy, interval and non_negative(interval, "interval"), progress, stop, keep)
        return ingestion.add(paths, Reading.of(label, options, AddOptions))

    def remove_files(self, paths: Paths, *, encoding: str = "utf-8") -> Removed:
        """Take back what files added, with the options that they were counted with, in one commit.

        `encoding` is needed only for a file that 0.1.0 counted, which did not save it.
        """
        from keyratio.ingest.retention import remove_files
        from keyratio.reading.discovery import find_sources
        from keyratio.reading.options import Reading

        return remove_files(writer_of(self), find_sources(paths, Reading.of(None, {"encoding": encoding})))

    def drop(
        self, *, period: Period | None = None, before: Period | None = None, label: Label | None = None
    ) -> list[str]:
        """Forget a period, all those before a name, or a label, in one commit. Return the periods that went."""
        from keyratio.ingest.retention import forget, require_exact

        if [period, before, label].count(None) != 2:
            raise UsageError("say what to drop with one of period, before and label")
        with (writer := writer_of(self)).turn():
            require_exact(self._connection.manifest())
            labels = [] if label is None else [self._ask(lambda view, _: view.label_names[view.label_id(label)])]
            names = [] if before is None else [name for name in self.periods if name < period_name(before)]
            if period is not None:
                names = [name for name in self.periods if name == period_name(period)]
            forget(writer, names, labels)
        return names

    def set_theta(self, theta: float) -> None:
        """Change the threshold, up or down. The table is rebuilt from the ledger, with no recount."""
        writer_of(self).set_theta(non_negative(theta))

    def freeze(self, out: StrPath, *, during: During | None = None) -> None:
        """Write the table alone as one read-only file. It atomically replaces a frozen store at `out`."""
        from keyratio.storage import copying

        with local_or_uploaded(out, replaces=LMDB_MAGIC) as local:
            narrow = None if during is None else lambda whole: self._state.at(whole, during)[1]
            copying.freeze(self._connection, resolve(local), self._budget, narrow=narrow)

    def backup(self, out: StrPath) -> None:
        """Write a compact, consistent copy of the last commit. A writer may carry on meanwhile."""
        from keyratio.storage import copying

        copying.backup(self._connection, resolve(out), self._budget)

    def check(self) -> list[str]:
        """Verify checksums, totals, and that table and ledger agree. A sound store gives []."""
        from keyratio.storage.checking import check_in_child

        return check_in_child(self._connection.location)


# For the package's other modules.


def writer_of(store: Store) -> Writer:
    store._connection.require_writer()
    assert store._writer is not None
    return store._writer


def connection_of(store: Store) -> Connection:
    return store._connection


def read(store: Store, action: Callable[[View, Snapshot], Result], during: During | None = None) -> Result:
    return store._ask(action, during)


@cache
def _batch_of() -> Callable[[Writer, str], AbstractContextManager[Batch]]:
    from keyratio.batch import batch_of

    return batch_of


def _reopen(path: Path, budget: Budget) -> Store:
    return Store(Connection(path), budget)
