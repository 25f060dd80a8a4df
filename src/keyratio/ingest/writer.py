"""The one owner of a store's writing: its lock, the tally, the draft, the commit, and closing."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from keyratio import interrupts
from keyratio.budget import Budget
from keyratio.checkpoints import Checkpoints
from keyratio.errors import OutOfMemory, StoreError, UsageError
from keyratio.ingest.pipeline import Pipeline, log
from keyratio.ingest.tally import Entry
from keyratio.kernel.counting.rows import TOTAL
from keyratio.kernel.counting.sieving import Sieve
from keyratio.labels import LabelIds
from keyratio.storage.bookmark_blocks import BookmarkChanges
from keyratio.storage.connection import Connection
from keyratio.storage.contributions import Contribution
from keyratio.storage.draft import Draft
from keyratio.storage.journal_writer import Commit, JournalWriter
from keyratio.storage.manifest import CHECKPOINTS
from keyratio.storage.promoter import Promoter
from keyratio.storage.promotion import Sifted
from keyratio.storage.snapshot import Snapshot
from keyratio.storage.upkeep import end_journal
from keyratio.tracking.bookmark import Bookmark
from keyratio.tracking.bookmark_log import BookmarkLog


class Writer:
    """Threads write in turns. Within a turn, counts are *open* until `keep`, and `abandon` drops the open ones.

    A full tally spills to the draft, where nothing shows before `commit`. A *resumable* turn then keeps the counts
    up to its last bookmark.
    """

    pipeline: Pipeline
    bookmarks: BookmarkLog
    ngrams: int  # that this turn has committed
    labelled_rows: int  # that it has written

    def __init__(self, connection: Connection, budget: Budget, *, dry: bool = False) -> None:
        """A dry writer does all but write, so it needs no lock."""
        self.connection, self.budget, self.is_dry = connection, budget, dry
        self._turn_lock = threading.Lock()
        self._turn_holder: int | None = None
        self._storage_lock = threading.RLock()
        self._storing = self._closing = False
        self._draft: Draft | None = None
        self._checkpoints: Checkpoints | None = None
        self._promoter: Promoter | None = None
        self._journal: JournalWriter | None = None
        self._last_was_modest = self._is_pipeline_warm = False

    def close(self) -> None:
        """Wait for a commit that is under way. A turn that has not reached its commit will raise."""
        self._closing = True
        with self._storage_lock:
            if not self._storing:  # else this is a signal handler, and the write that it interrupted will close
                self._close()
        interrupts.deliver()

    def _close(self) -> None:
        """The journal is flushed, so that readers need not replay it. If that fails, it holds good as it is."""
        journal, self._journal, self._promoter = self._journal, None, None
        self._storing = True
        try:
            if journal and self.connection.writable and not self.connection.is_being_read():
                with suppress(StoreError):
                    end_journal(self.connection, self.budget)
        finally:
            self._storing = False
            self.connection.close()

    @contextmanager
    def turn(
        self,
        sieve: Sieve | None = None,
        orders: tuple[int, int] | None = None,
        labels: Mapping[str, int] | None = None,
        *,
        resumable: bool = False,
    ) -> Iterator[None]:
        """What is not committed when the block ends is dropped."""
        with self.turn_lock():
            try:
                self.begin_turn(sieve, orders, labels, resumable=resumable)
                yield
            except MemoryError as error:
                raise OutOfMemory from error
            finally:
                self.end_turn()

    def turn_lock(self) -> threading.Lock:
        interrupts.deliver()
        if not self.is_dry:
            self.connection.require_writer()
        if self._turn_holder == threading.get_ident():
            raise UsageError("a batch is already open on this store; add to it, or end it first")
        return self._turn_lock

    def begin_turn(
        self,
        sieve: Sieve | None = None,
        orders: tuple[int, int] | None = None,
        labels: Mapping[str, int] | None = None,
        *,
        resumable: bool = False,
        is_batch: bool = False,
    ) -> None:
        """A batch takes over the pipeline of one that has just committed to the journal."""
        is_warm, self._is_pipeline_warm = is_batch and self._is_pipeline_warm, False
        self._turn_holder, self._resumable, self._is_batch = threading.get_ident(), resumable, is_batch
        if not is_warm:
            manifest = self.connection.manifest()
            ids = LabelIds(labels) if labels else LabelIds(manifest.labels, manifest.label_limit)
            self.pipeline = Pipeline(manifest.settings, self.budget, ids, self._make_room, sieve, orders)
            self.bookmarks, self.ngrams, self.labelled_rows = BookmarkLog(self.connection), 0, 0
            self._periods_without_files: set[str] = set()
            self._start_draft()
            self._open_from_here()

    def end_turn(self) -> None:
        self._turn_holder = self._draft = None
        if not self._is_pipeline_warm and hasattr(self, "pipeline"):
            self.pipeline.discard()

    def _start_draft(self) -> None:
        self._draft, self._draft_ngrams, self._draft_is_open = None, 0, False

    def _open_from_here(self) -> None:
        self._kept_entries, self._draft_is_open = len(self.pipeline.tally), False
        self._reached: Bookmark | None = None
        self.between_records = True

    @property
    def draft(self) -> Draft:
        self._promoter = self._journal = None
        self._draft = self._draft or Draft(self.connection, self.budget)
        return self._draft

    def _store(self, action: Callable[..., None], *arguments: Any) -> None:
        """Everything that writes to the file goes through here, so that `close` can wait for it."""
        with self._storage_lock:
            nested = self._storing
            try:
                self._storing = True
                if not self.is_dry:
                    action(*arguments)
            finally:
                self._storing = nested
                if self._closing and not nested:
                    self._close()

    # Counts

    def add(self, entries: Sequence[Entry], *, has_bookmark: bool = False) -> None:
        self.pipeline.add(entries)
        if self.pipeline.tally.nbytes > self.budget.tally // 8 + (64 << 10):
            self._promoter, self._journal, self._last_was_modest = None, None, False  # the tally needs their room
        for entry in () if has_bookmark else entries:
            if entry.period and entry.period not in self._periods_without_files and entry.counts.totals.any():
                self._periods_without_files.add(entry.period)
        self.between_records = False

    def absorb(self, fresh: Contribution, **how: Any) -> None:
        """Write counts to the draft, as `Draft.absorb` does."""

        def write() -> None:
            self.labelled_rows += self.draft.absorb(fresh, **how)

        self._draft_ngrams += sum(fresh.totals.get(TOTAL, [])[1:])
        self._store(write)

    def spill(self, **how: Any) -> None:
        if self.pipeline.tally:
            self.absorb(self.pipeline.tally.drain(), **how)
        self._kept_entries = 0

    def _make_room(self) -> None:
        if self._resumable and self.between_records:
            self.keep()
        elif self._resumable and not self._draft_is_open:  # so that the draft can be dropped with the open counts
            entries, reached = self.pipeline.tally.cut(self._kept_entries), self._reached
            self._reached = None
            self.commit()
            self.pipeline.tally.extend(entries)
            self._reached, self.between_records = reached, False
        self._draft_is_open = not self.between_records
        self.spill(is_last=False)
        if self._draft and not self._draft.manifest.exact:
            self.pipeline.limit = self.budget.tally

    # Progress

    def reach(self, bookmark: Bookmark) -> None:
        """The counts so far bring a file to this bookmark."""
        self._reached, self.between_records = bookmark, True

    def keep(self) -> None:
        if self._reached:
            self.bookmarks.put(self._reached)
        self._open_from_here()

    def abandon(self) -> bool:
        """Return whether the kept counts are intact. Unless the turn is resumable, a spill mixes them with the rest."""
        are_intact = self._resumable or not self._draft_is_open
        self.pipeline.tally.cut(self._kept_entries)
        if self._draft_is_open:
            self._start_draft()
        self._open_from_here()
        return are_intact

    # The commit

    def commit(
        self,
        checkpoints: Mapping[str, Any] | None = None,
        last_step: Callable[[Commit], None] = lambda commit: commit(int),
    ) -> None:
        """`last_step` calls what shows everything at once."""

        self.keep()
        self.spill() if self.is_dry else self._store(self._publish, checkpoints, last_step)
        self.ngrams += self._draft_ngrams
        self._start_draft()

    def _publish(self, checkpoints: Mapping[str, Any] | None, last_step: Callable[[Commit], None]) -> None:
        bookmarks = self.bookmarks.take_changes()
        if not (checkpoints is not None or self._draft or self.pipeline.tally or bookmarks):
            return
        checkpoints = checkpoints or {}
        known, self._checkpoints = self._checkpoints, None  # an interruption leaves them unknown
        is_modest = not self._draft and self.pipeline.tally.is_modest
        # A filter and a journal pay only from the second commit on, and the first one migrates and tidies the store.
        follows_a_modest_one, self._last_was_modest = self._last_was_modest, False
        if is_modest and follows_a_modest_one:
            self._publish_modest(checkpoints, bookmarks, last_step)
        else:
            last_step(self._prepare_draft(checkpoints, bookmarks))
        if known is not None:
            known.settle(checkpoints)
        self._checkpoints, self._last_was_modest = known, is_modest
        log.debug("committed %d n-grams to %r", self._draft_ngrams, self.connection.name)

    def _publish_modest(
        self, checkpoints: Mapping[str, Any], bookmarks: BookmarkChanges | None, last_step: Callable[[Commit], None]
    ) -> None:
        """Through the promotion filter, and to the journal if that can take it. An error spoils both."""
        promoter = self._promoter or Promoter(self.connection, self.budget)
        journal = self._journal or JournalWriter(self.connection, self.budget, promoter)
        self._promoter = self._journal = None
        changes, provenance, period = self.pipeline.tally.changes()
        if period is not None and not bookmarks and journal.takes(changes):
            self.pipeline.tally.clear()
            self.pipeline.arena.release()
            self._draft_ngrams, self._kept_entries = changes.occurrences, 0
            last_step(journal.prepare(changes, period, self.pipeline.label_ids.names, provenance, checkpoints))
            self._promoter, self._journal, self._is_pipeline_warm = promoter, journal, self._is_batch
            return
        sifted = None if self.pipeline.settings.max_ledger else promoter.sifted(changes)  # a fold promotes by itself
        del changes, journal
        last_step(self._prepare_draft(checkpoints, bookmarks, sifted))
        self._promoter = promoter if sifted else None

    def _prepare_draft(
        self, checkpoints: Mapping[str, Any], bookmarks: BookmarkChanges | None, sifted: Sifted | None = None
    ) -> Commit:
        self.spill(sifted=sifted)
        self.pipeline.arena.release()  # promotion needs the room
        self.draft.prepare({CHECKPOINTS: checkpoints}, bookmarks)
        for name in self._periods_without_files:
            if name in self.draft.manifest.periods:
                self.draft.manifest.set_from_files(name, False)
        return self.draft.commit

    def change(self, action: Callable[[Draft], None]) -> None:
        self._store(lambda: action(self.draft))

    def checkpoints(self) -> Checkpoints:
        """As last committed. Only this writer changes them, so they are read once."""
        if self._checkpoints is None:
            self._checkpoints = Checkpoints(self.connection.read(Snapshot.checkpoints))
        self._checkpoints.settle({})
        return self._checkpoints

    def set_theta(self, theta: float) -> None:
        with self.turn():
            self.change(lambda draft: draft.set_theta(theta))
            self.commit()
