"""The store: what `keyratio.open` returns."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

import numpy as np

from keyratio.budget import DEFAULT_MEMORY, Budget
from keyratio.columns import Text, cells, whole_column
from keyratio.errors import BadRecord, UsageError
from keyratio.estimators import DEFAULT_LAM
from keyratio.labels import Label, Labels
from keyratio.querying import ranking
from keyratio.querying.info import Info, describe
from keyratio.querying.ranking import RankOptions, Row
from keyratio.querying.view import Ask, AskOptions, Counts, Scores, View, ask_of
from keyratio.remote import local_or_uploaded
from keyratio.replacing import sweep
from keyratio.settings import Orders, Settings, non_negative, parse_size, take
from keyratio.storage.connection import Connection, StrPath, resolve
from keyratio.storage.creation import create
from keyratio.storage.snapshot import Snapshot

# Start-up is most of a look-up's time, so what only some methods need is imported by them.
if TYPE_CHECKING:
    from keyratio.batch import Batch, Checkpoint
    from keyratio.querying.scoring import Evidence
    from keyratio.reading.finding import Paths
    from keyratio.reading.options import ReadOptions
    from keyratio.writing.bookmarks import CountedFile
    from keyratio.writing.ingestion import Added, Progress
    from keyratio.writing.removal import Removed
    from keyratio.writing.writer import Writer

Result = TypeVar("Result")


def open(
    path: StrPath,
    flag: str = "r",
    *,
    theta: float | None = None,
    ngrams: Orders | None = None,
    tokenizer: str | None = None,
    lowercase: bool | None = None,
    normalize: bool | None = None,
    max_ledger: int | str | None = None,
    memory: int | str = DEFAULT_MEMORY,
    threads: int | None = None,
    wait: bool | float = False,
) -> Store:
    """Open a store to read ("r"), or to write ("c"), creating it if need be.

    The settings from `theta` to `max_ledger` are saved with a new store, and must match if given
    again. `wait` is how many seconds to wait for another writer, or True for as long as it takes.
    """
    if flag not in ("r", "c"):
        raise UsageError(f"the flag must be 'r' to read or 'c' to write, not {flag!r}")
    budget = Budget.of(parse_size(memory), threads)
    choices = {
        "theta": theta,
        "ngrams": ngrams,
        "tokenizer": tokenizer,
        "lowercase": lowercase,
        "normalize": normalize,
        "max_ledger": max_ledger,
    }
    location = resolve(path)
    if flag == "c":
        create(location, Settings.new(**choices))
    connection = Connection(location)
    try:
        if flag == "c":
            connection.become_writer(math.inf if wait is True else non_negative(wait, "wait"))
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


class Store:
    """Thread-safe. Each answer comes from the last commit. A pickled or forked copy is a reader."""

    def __init__(self, connection: Connection, budget: Budget) -> None:
        self._connection = connection
        self._budget = budget
        self._view = View(str(connection.path), connection.manifest(), budget)
        self._writer: Writer | None = None
        if connection.writable:
            from keyratio.writing import writer

            self._writer = writer.Writer(connection, budget)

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

    def files(self) -> list[CountedFile]:
        """The files that the store has counted, in order of path."""
        from keyratio.writing.bookmarks import counted_files

        return self._connection.read(counted_files)

    def info(self) -> Info:
        return describe(self._connection)

    # Writing

    def batch(self) -> AbstractContextManager[Batch]:
        """A batch that commits when the block ends. An exception discards it whole."""
        from keyratio.batch import batch_of

        return batch_of(writer_of(self))

    def add_files(
        self,
        paths: Paths,
        label: Labels = None,
        *,
        again: bool = False,
        if_rewritten: str = "refuse",
        dry_run: bool = False,
        interval: float | None = None,
        progress: Progress | None = None,
        stop: threading.Event | None = None,
        **options: Unpack[ReadOptions],
    ) -> Added:
        """Count what is new in files, folders or "-", committing every `interval` seconds.

        By default that is 5, or ten times what the last commit took if that is longer.
        `again` counts them from the start. `if_rewritten="new"` counts a file that was edited as a new one.
        `dry_run` reads them and changes nothing. `progress` gets the bytes done and the bytes in all. Setting
        `stop` ends the run at a commit. If a file fails, the others are counted before InputError is raised.
        """
        from keyratio.reading.finding import find_sources
        from keyratio.reading.options import Reading
        from keyratio.writing.ingestion import Added, Ingestion
        from keyratio.writing.writer import Writer

        writer, added = Writer(self._connection, self._budget, dry=True) if dry_run else writer_of(self), Added()
        sources = find_sources(paths, Reading.of(label, options), added.failed)
        ingestion = Ingestion(writer, added, interval and non_negative(interval, "interval"), progress, stop)
        return ingestion.run(sources, again=again, if_rewritten=if_rewritten)

    def remove_files(self, paths: Paths, *, encoding: str = "utf-8") -> Removed:
        """Take back what files added, with the options that they were counted with, in one commit.

        `encoding` is needed only for a file that 0.1.0 counted, which did not save it.
        """
        from keyratio.reading.finding import find_sources
        from keyratio.reading.options import Reading
        from keyratio.writing.removal import remove_files

        return remove_files(writer_of(self), find_sources(paths, Reading.of(None, {"encoding": encoding})))

    def set_theta(self, theta: float) -> None:
        """Change the threshold, up or down. The table is rebuilt from the ledger, with no recount."""
        writer_of(self).set_theta(non_negative(theta))

    def freeze(self, out: StrPath) -> None:
        """Write the table alone as one read-only file. It atomically replaces a frozen store at `out`."""
        from keyratio.storage import copying

        with local_or_uploaded(out, replaces=copying.LMDB_MAGIC) as local:
            copying.freeze(self._connection, resolve(local), self._budget)

    def backup(self, out: StrPath) -> None:
        """Write a compact, consistent copy of the last commit. A writer may carry on meanwhile."""
        from keyratio.storage import copying

        copying.backup(self._connection, resolve(out), self._budget)

    def check(self) -> list[str]:
        """Verify checksums, totals, and that table and ledger agree. A sound store gives []."""
        from keyratio.storage.checking import check_in_child

        return check_in_child(self._connection.location)

    # Reading

    def _ask(self, action: Callable[[View, Snapshot], Result]) -> Result:
        def with_view(snapshot: Snapshot) -> Result:
            view = self._view
            if view.manifest is not snapshot.manifest:
                view = self._view = View(view.name, snapshot.manifest, self._budget)
            view.version = snapshot.version
            return action(view, snapshot)

        try:
            return self._connection.read(with_view)
        except BadRecord as error:
            raise UsageError(str(error)) from None

    def ratio(
        self,
        key: Text,
        label: Label,
        *,
        estimator: str = "l1",
        theta: float | None = None,
        lam: float = DEFAULT_LAM,
        against: Label = "all",
    ) -> float:
        """How much likelier `key` is under `label` than in `against`: "all", "rest" or another label."""
        view = self._view
        try:
            question = view.questions[label, against, estimator, theta, lam]
            found = view.lookup.index.one(key, question.own, question.other, question.use_ledger)
        except (KeyError, TypeError, BadRecord):
            found = None
        if found and self._connection.version() == view.version:
            order, f_nu, other = found
            if n_nu := question.n_nu[order]:  # an order that is not counted has no total
                f_de = other - f_nu if question.minus_own else other
                return float(question.estimate(float(f_nu), float(n_nu), float(f_de), float(question.n_de[order])))
        return float(self.ratios([key], label, estimator=estimator, theta=theta, lam=lam, against=against)[0])

    def ratios(
        self,
        keys: Iterable[Text],
        label: Label,
        *,
        estimator: str = "l1",
        theta: float | None = None,
        lam: float = DEFAULT_LAM,
        against: Label = "all",
    ) -> Scores:
        """`ratio` for many keys, from one snapshot."""
        listed = keys if type(keys) is list else keys.tolist() if isinstance(keys, np.ndarray) else whole_column(keys)
        ask = Ask(label, against, estimator, theta, lam)
        return self._ask(lambda view, snapshot: view.ratios(snapshot, view.probes(snapshot, listed), ask))

    def counts(self, key: Text, label: Label, *, against: Label = "all") -> Counts | None:
        """The four counts behind a ratio; None if a frozen store did not keep the key."""
        return self._ask(lambda view, snapshot: view.counts(snapshot, view.probes(snapshot, [key]), label, against)[0])

    def lookup(
        self, keys: Iterable[Text], label: Label, **query: Unpack[AskOptions]
    ) -> list[tuple[tuple[str, ...], float, Counts | None]]:
        """Each key as stored, with its ratio and its counts, all from one snapshot."""
        listed, ask = list(cells(keys)), ask_of(label, query)

        def look_up(view: View, snapshot: Snapshot) -> list[tuple[tuple[str, ...], float, Counts | None]]:
            probes = view.probes(snapshot, listed)
            scores, counts = view.ratios(snapshot, probes, ask), view.counts(snapshot, probes, label, ask.against)
            return list(zip(map(probes.words, range(probes.count)), scores.tolist(), counts, strict=True))

        return self._ask(look_up)

    def top(self, label: Label, k: int | None = 20, **query: Unpack[RankOptions]) -> list[Row]:
        """The `k` best keys, or all for None. Ties rank by f_nu, then by key."""
        if k is not None and (not isinstance(k, int | np.integer) or k < 0):
            raise UsageError(f"k must be a whole number of at least 0, or None, not {k!r}")
        asked = ranking.parse(label, query)
        return self._ask(lambda view, snapshot: ranking.top(ranking.scan(view, snapshot, *asked), k))

    def ranked(self, label: Label, **query: Unpack[RankOptions]) -> Iterator[Row]:
        """Every key in `top`'s order, streamed within the memory budget."""
        asked = ranking.parse(label, query)
        return self._ask(lambda view, last: ranking.ranked(ranking.scan(view, last, *asked), self._budget.tally))

    def export(self, label: Label, out: StrPath, *, format: str | None = None, **query: Unpack[RankOptions]) -> int:
        """Write `ranked` as TSV, CSV, JSON Lines or Parquet, by `out`'s suffix. Return the number of rows."""
        from keyratio.querying.exporting import export

        with local_or_uploaded(out) as local:
            return export(lambda: self.ranked(label, **query), local, format)

    def score(self, documents: Iterable[Text | None], label: Label, **query: Unpack[AskOptions]) -> Scores:
        """Each document's mean ratio over its n-grams. Always finite; 0 for one with none."""
        from keyratio.querying import scoring

        return scoring.score_texts(self._ask, documents, ask_of(label, query))

    def score_file(
        self, paths: Paths, label: Label, *, on_bad: Callable[[], None] | None = None, **options: Any
    ) -> Iterator[dict[str, Any]]:
        """Each record's fields with its `score`, `matches` and `ngrams`. Takes query and reading options."""
        from keyratio.querying import scoring
        from keyratio.reading.finding import find_sources
        from keyratio.reading.options import Reading

        ask = ask_of(label, take(options, AskOptions))
        unlabelled: Any = {"label_field": "", "contexts": "none"} | options
        return scoring.score_sources(self._ask, find_sources(paths, Reading.of(None, unlabelled)), ask, on_bad)

    def explain(self, document: Text, label: Label, **query: Unpack[AskOptions]) -> list[Evidence]:
        """The keys behind a document's score, largest share first."""
        from keyratio.querying import scoring

        return scoring.explain(self._ask, document, ask_of(label, query))


# For the package's other modules.


def writer_of(store: Store) -> Writer:
    store._connection.require_writer()
    assert store._writer is not None
    return store._writer


def connection_of(store: Store) -> Connection:
    return store._connection


def read(store: Store, action: Callable[[View, Snapshot], Result]) -> Result:
    return store._ask(action)


def _reopen(path: Path, budget: Budget) -> Store:
    return Store(Connection(path), budget)
