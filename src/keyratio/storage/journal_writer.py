"""Small commits. Each appends its changes to the journal, and does a bounded share of the upkeep first."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from keyratio.budget import Budget
from keyratio.kernel.counting.rows import TOTAL
from keyratio.kernel.journal.changes import Changes
from keyratio.kernel.journal.memtable import MOST_RECORDS
from keyratio.periods import NO_PERIOD
from keyratio.settings import MAX_COUNT
from keyratio.storage.connection import Connection
from keyratio.storage.journal import Journal, Record, Unflushed
from keyratio.storage.manifest import LEDGER
from keyratio.storage.promoter import Promoter
from keyratio.storage.promotion import newly_promoted
from keyratio.storage.tiering import MERGED_FOR_EACH_BYTE
from keyratio.storage.upkeep import merge_some, start_journal

Commit = Callable[[Callable[[], object]], None]  # it calls its argument at the very moment of the commit

_MOST_RECORDS = 4096  # a reader that starts has to replay them
_MOST_PERIODS = 8  # a flush writes runs for each


class JournalWriter:
    """It must be given up after any error, and after any commit of a draft."""

    def __init__(self, connection: Connection, budget: Budget, promoter: Promoter) -> None:
        self._connection, self._budget, self._promoter = connection, budget, promoter
        self._journal: Journal | None = None
        self._manifest = manifest = connection.manifest()
        self._promoted, self._provenance = manifest.promoted, manifest.provenance
        self._occurrences, self._cap = manifest.occurrences, manifest.settings.max_ledger
        self._known_labels = {TOTAL}
        self._books_to_merge: set[str] = set()  # all time and periods, where they have gained runs
        self._merge_credit = 0

    def takes(self, changes: Changes) -> bool:
        """A draft has to fold a ledger that outgrows its cap, and to refuse a total past the limit."""
        if self._cap and self._manifest.nbytes(*LEDGER) + changes.nbytes > self._cap:
            return False
        return 4 * changes.nbytes <= 3 * self._budget.journal and self._occurrences + changes.occurrences <= MAX_COUNT

    def prepare(
        self,
        changes: Changes,
        period: str,
        names: Mapping[int, str],
        provenance: int,
        checkpoints: Mapping[str, Any],
    ) -> Commit:
        """Do all that comes before the commit, so that an error always means that nothing was committed."""
        period, labels = period if changes.occurrences else NO_PERIOD, changes.labels
        journal = self._journal_with_room(changes.nbytes, period)
        number = len(journal)
        hopeful = self._promoter.hopeful(changes, self._manifest)
        journal.memtables.add(number, period, data := changes.take_bytes())
        promoted = hopeful is not None and self._connection.read(partial(newly_promoted, keys=hopeful), self._manifest)
        if promoted:
            self._promoter.add_promoted(keys := promoted.distinct)
            self._promoted += len(keys)
            changes.add_table_rows(promoted)
            journal.memtables.add(number, period, more := changes.take_bytes())
            data += more
        new_labels = {}
        if not self._known_labels.issuperset(labels):
            new_labels = {names[label]: label for label in labels if label not in self._known_labels}
            self._known_labels.update(labels)
        self._occurrences += changes.occurrences
        self._provenance |= provenance
        record = Record(time.time(), self._promoted, self._provenance, period, new_labels, checkpoints)
        return partial(self._connection.append, journal, record, data)

    def _journal_with_room(self, nbytes: int, period: str) -> Journal:
        """A commit flushes or merges, and does both only if it is so large that the next may flush again."""
        journal, has_time = self._journal, True
        if journal is None or self._is_full(journal, nbytes, period):
            flushed = [NO_PERIOD] if journal is None else journal.memtables.books
            self._books_to_merge.update(flushed)
            journal = self._journal = start_journal(self._connection, self._budget)
            self._see_new_runs(journal)
            self._merge_credit += self._budget.upkeep * len(flushed)
            has_time = 4 * nbytes > self._budget.journal
        if self._books_to_merge:
            self._merge_credit += MERGED_FOR_EACH_BYTE * nbytes
            if has_time and self._merge_credit >= self._budget.upkeep:
                self._merge(min(self._merge_credit, max(self._budget.upkeep, 2 * MERGED_FOR_EACH_BYTE * nbytes)))
                self._see_new_runs(journal)
        return journal

    def _merge(self, allowance: int) -> None:
        self._books_to_merge = merge_some(self._connection, self._budget, self._books_to_merge, allowance)
        self._merge_credit = self._merge_credit - allowance if self._books_to_merge else 0

    def _is_full(self, journal: Journal, nbytes: int, period: str) -> bool:
        books = journal.memtables.books
        if len(books) > _MOST_PERIODS and period not in books:
            return True
        return len(journal) >= _MOST_RECORDS or journal.nbytes + nbytes > journal.name.nbytes

    def _see_new_runs(self, journal: Journal) -> None:
        self._manifest = self._connection.manifest().copy()
        self._manifest.unflushed = Unflushed(journal, MOST_RECORDS)  # with the record that is on its way
        self._promoter.see_growth(self._manifest)
