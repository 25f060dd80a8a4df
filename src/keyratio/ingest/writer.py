"""The one owner of a store's writing: its lock, the tally, the draft, the commit, and closing."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from keyratio import interrupts
from keyratio.budget import Budget
from keyratio.checkpoints import Checkpoints
from keyratio.errors import UsageError
from keyratio.ingest.pipeline import Pipeline, log
from keyratio.ingest.tally import Entry
from keyratio.kernel.counting.rows import TOTAL
from keyratio.kernel.counting.sieving import Sieve
from keyratio.labels import LabelIds
from keyratio.storage.connection import Connection
from keyratio.storage.contributions import Contribution
from keyratio.storage.draft import Draft
from keyratio.storage.manifest import CHECKPOINTS
from keyratio.storage.snapshot import Snapshot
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

    def close(self) -> None:
        """Wait for a commit that is under way. A turn that has not reached its commit will raise."""
        self._closing = True
        with self._storage_lock:
            if not self._storing:  # else this is a signal handler, and the write that it interrupted will close
                self.connection.close()
        interrupts.deliver()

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
        interrupts.deliver()
        if not self.is_dry:
            self.connection.require_writer()
        if self._turn_holder == threading.get_ident():
            raise UsageError("a batch is already open on this store; add to it, or end it first")
        with self._turn_lock:
            manifest = self.connection.manifest()
            ids = LabelIds(labels) if labels else LabelIds(manifest.labels, manifest.label_limit)
            self.pipeline = Pipeline(manifest.settings, self.budget, ids, self._make_room, sieve, orders)
            try:
                self._turn_holder, self._resumable = threading.get_ident(), resumable
                self.bookmarks, self.ngrams, self.labelled_rows = BookmarkLog(self.connection), 0, 0
                self._periods_without_files: set[str] = set()
                self._start_draft()
                self._open_from_here()
                yield
            finally:
                self._turn_holder = self._draft = None
                self.pipeline.discard()

    def _start_draft(self) -> None:
        self._draft, self._draft_ngrams, self._draft_is_open = None, 0, False

    def _open_from_here(self) -> None:
        self._kept_entries, self._draft_is_open = len(self.pipeline.tally), False
        self._reached: Bookmark | None = None
        self.between_records = True

    @property
    def draft(self) -> Draft:
        self._draft = self._draft or Draft(self.connection, self.budget)
        return self._draft

    def _store(self, action: Callable[[], None]) -> None:
        """Everything that writes to the file goes through here, so that `close` can wait for it."""
        with self._storage_lock:
            nested = self._storing
            try:
                self._storing = True
                if not self.is_dry:
                    action()
            finally:
                self._storing = nested
                if self._closing and not nested:
                    self.connection.close()

    # Counts

    def add(self, entries: Sequence[Entry], *, has_bookmark: bool = False) -> None:
        self.pipeline.add(entries)
        if not has_bookmark:
            self._periods_without_files.update(entry.period for entry in entries if entry.period and entry.totals.any())
        self.between_records = False

    def absorb(self, fresh: Contribution, *, is_last: bool = True, keep_ledger: bool = True) -> None:
        """Write counts to the draft."""

        def write() -> None:
            self.labelled_rows += self.draft.absorb(fresh, is_last=is_last, keep_ledger=keep_ledger)

        self._draft_ngrams += sum(fresh.totals.get(TOTAL, [])[1:])
        self._store(write)

    def spill(self, *, is_last: bool = True, keep_ledger: bool = True) -> None:
        if self.pipeline.tally:
            self.absorb(self.pipeline.tally.drain(), is_last=is_last, keep_ledger=keep_ledger)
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
        self, checkpoints: Mapping[str, Any] | None = None, last_step: Callable[[Draft], None] = Draft.commit
    ) -> None:
        """`last_step` makes the one transaction that shows everything."""

        def publish() -> None:
            self.spill()
            self.pipeline.arena.release()  # promotion needs the room
            bookmarks = self.bookmarks.take_changes()
            if self._draft or bookmarks or checkpoints is not None:
                self.draft.prepare({CHECKPOINTS: checkpoints or {}}, bookmarks)
                for name in self._periods_without_files:
                    if name in self.draft.manifest.periods:
                        self.draft.manifest.set_from_files(name, False)
                known, self._checkpoints = self._checkpoints, None  # an interruption leaves them unknown
                last_step(self.draft)
                if known is not None:
                    known.settle(checkpoints or {})
                self._checkpoints = known
                log.debug("committed %d n-grams to %r", self._draft_ngrams, str(self.connection.path))

        self.keep()
        self.spill() if self.is_dry else self._store(publish)
        self.ngrams += self._draft_ngrams
        self._start_draft()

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
