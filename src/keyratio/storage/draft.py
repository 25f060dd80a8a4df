"""The next state of a store. It takes any amount of counts, and one transaction publishes it."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from keyratio.budget import Budget
from keyratio.errors import UsageError
from keyratio.kernel.counting.rows import LAST_KEY, TOTAL, Rows
from keyratio.kernel.memory import release_freed_memory
from keyratio.periods import NO_PERIOD
from keyratio.settings import MAX_COUNT, Settings
from keyratio.storage.bookmark_blocks import BookmarkChanges, write_bookmarks
from keyratio.storage.capping import fold
from keyratio.storage.connection import Connection
from keyratio.storage.contributions import Contribution, Step
from keyratio.storage.manifest import (
    FORMAT,
    LABELLED,
    LEDGER,
    PERIOD_KINDS,
    REMAINDERS,
    SUMS,
    TABLE,
    Manifest,
    add_totals,
)
from keyratio.storage.overdrafts import require_no_overdraft
from keyratio.storage.promotion import Sifted, table_change
from keyratio.storage.snapshot import ranges_for
from keyratio.storage.staging import Blocks, Notes, RunWriter, Stage, size_of
from keyratio.storage.tiering import MERGED_FOR_EACH_BYTE, first_outweighed, merge_spills
from keyratio.storage.upkeep import abandoned_runs, flush_journal, merge_runs
from keyratio.threads import in_order


class Draft:
    """Dropping a draft discards it; the next one reclaims its runs. All upkeep comes before `publish`,
    so an error always means that nothing was committed.
    """

    def __init__(self, connection: Connection, budget: Budget) -> None:
        connection.require_writer()
        self.manifest = connection.manifest().copy()
        self.stage = Stage(connection, budget)
        self._published: set[int] | None = None
        self._is_table_behind = False
        self._withdrawn: set[int] = set()
        self._to_verify: dict[str, set[int]] = {}  # periods, or NO_PERIOD, with runs that are known to be sound
        self._periods: set[str] = set()  # that have changed
        self._garbage, connection.garbage = connection.garbage, None
        self._met = self.manifest.run_ids(of_periods=False)

    def tidy(self, allowance: float = math.inf) -> None:
        """Reclaim abandoned runs, flush the journal, merge up to `allowance` bytes, and make the rest readable."""
        self._reclaim()
        if self._published is None:
            self._migrate()
            if self.manifest.journal:
                flush_journal(self.stage, self.manifest)
            self._met -= self.manifest.run_ids(of_periods=False)  # a merge deletes its own inputs
            merge_runs(self.stage, self.manifest, allowance)
            self.stage.flush()
            self._published = self.manifest.run_ids(of_periods=False)
            self._met |= self._published
            self.stage.begun.clear()
        else:
            merge_spills(self.stage, self.manifest, self._published)

    def _reclaim(self) -> None:
        self.stage.flush()
        if self._garbage is None:
            self._garbage = abandoned_runs(self.stage.connection)
        if self.stage.begun:
            self._garbage |= self.stage.begun - self._named()
        self.stage.drop(self._garbage)
        self.stage.begun -= self._garbage
        self._garbage = set()

    def _named(self) -> set[int]:
        """Of the runs that this draft has had to do with, those that it keeps."""
        return self.manifest.run_ids(of_periods=False) | self.manifest.window(list(self._periods)).run_ids()

    def _migrate(self) -> None:
        """Format 1 has whole totals where later ones have remainders. One transaction swaps the runs."""
        if self.manifest.format == 1:
            ranges = ranges_for(self.manifest.nbytes(REMAINDERS, LABELLED), self.stage.budget.step)
            self.write_run(
                REMAINDERS, self.stage.map(self.manifest, lambda old, ends: (*ends, old.remainders(*ends)), ranges)
            )
        if self.manifest.format < FORMAT:
            self.manifest.format = FORMAT
            self.stage.flush(self.manifest)

    def absorb(
        self, fresh: Contribution, *, is_last: bool = True, keep_ledger: bool = True, sifted: Sifted | None = None
    ) -> int:
        """Add counts to the ledger, and return the number of labelled rows among them.

        Promotion reads much of the ledger. So once labelled counts have spilled, the table is left behind, and is
        rebuilt in one pass before the commit. Without `keep_ledger`, no commit may follow this one.
        """
        is_small = is_last and fresh.nbytes
        self.tidy(max(self.stage.budget.upkeep, MERGED_FOR_EACH_BYTE * fresh.nbytes) if is_small else math.inf)
        self.add_totals(fresh)
        if (
            not self.manifest.exact
            and not self._withdrawn
            and fresh.nbytes > (cap := self.manifest.settings.max_ledger or 0)
        ):
            fold(self.stage, self.manifest, cap, fresh.steps)
            return 0
        occurrences = sum(fresh.totals.get(TOTAL, []))
        labelled = sum(map(sum, fresh.totals.values())) - occurrences
        is_costly = 4 * labelled > occurrences or self.manifest.nbytes(TABLE) > self.stage.budget.tally
        self._is_table_behind |= is_costly and not is_last and self.manifest.settings.max_ledger is None
        kinds = (
            [REMAINDERS, LABELLED]
            if self._is_table_behind
            else [REMAINDERS, LABELLED, TABLE]
            if keep_ledger
            else [TABLE]
        )
        sizes = self._write(self.manifest, fresh.steps, kinds, sifted)
        for name, part in fresh.periods:
            self._add_to_period(name, part)
        if fresh.withdraws_outside:
            self._to_verify[NO_PERIOD] = self._published or set()
        if not (self._withdrawn and self.manifest.exact):  # what was taken back has to be verified first
            self._fold_if_due()
        return sum(sizes)

    def _add_to_period(self, name: str, fresh: Contribution) -> None:
        require_periods(self.manifest.settings)
        book = self.manifest.window([name])
        if fresh.withdrawn:
            self._to_verify.setdefault(name, book.run_ids())
        for kind in PERIOD_KINDS:
            if (first := first_outweighed([run.nbytes for run in book.runs[kind]])) is not None:
                self._rewrite(book, kind, first)
        sums = Rows.of_totals(fresh.totals)
        self._write(book, fresh.steps, [REMAINDERS, LABELLED])
        book.runs[SUMS] += self.stage.new_run(SUMS, [(0, LAST_KEY, sums)])
        self.put_period(name, book)

    def put_period(self, name: str, book: Manifest | None) -> None:
        self._met |= self.manifest.window([name]).run_ids() - self.stage.begun
        self._periods.add(name)
        self.manifest.set_period(name, book)

    def window(self, names: Sequence[str]) -> Manifest:
        self.stage.flush()
        return self.stage.connection.read(lambda draft: draft.window(names).manifest, self.manifest)

    def _write(
        self, book: Manifest, steps: Iterable[Step], kinds: list[str], sifted: Sifted | None = None
    ) -> list[int]:
        """A new run of each of the kinds."""
        writers = {kind: RunWriter(self.stage, kind) for kind in kinds}
        before, sizes = book.copy(), []

        def encode(step: Step) -> tuple[dict[str, Blocks], int]:
            fresh = step.load()
            sizes.append(len(fresh[1]))
            rows, gained = {REMAINDERS: fresh[0], LABELLED: fresh[1]}, 0
            if TABLE in writers:
                rows[TABLE], gained = self.stage.connection.read(
                    lambda old: table_change(old, *fresh, step.low, step.high, sifted), before
                )
            return {kind: run.encode(rows[kind], step.low, step.high) for kind, run in writers.items()}, gained

        for encoded, gained in in_order(
            self.stage.budget, encode, steps, lambda step: sum(map(size_of, step[0].values()))
        ):
            for kind, blocks in encoded.items():
                writers[kind].extend(blocks)
            self.manifest.promoted += gained
            self.stage.flush_if_full()
        for kind, writer in writers.items():
            book.runs[kind] += writer.runs()
        return sizes

    def _rebuild_table(self) -> None:
        floor = self.manifest.settings.floor
        self.stage.flush()
        release_freed_memory()
        ranges = ranges_for(self.manifest.nbytes(LABELLED), self.stage.budget.step)
        self.write_run(
            TABLE, self.stage.map(self.manifest, lambda old, ends: (*ends, old.from_ledger(*ends, floor)), ranges)
        )

    def _fold_if_due(self) -> None:
        cap = self.manifest.settings.max_ledger
        if cap is not None and self.manifest.nbytes(*LEDGER) > cap:
            self.stage.flush()
            fold(self.stage, self.manifest, cap)

    def add_totals(self, fresh: Contribution) -> None:
        manifest = self.manifest
        manifest.origins = manifest.origins or [os.urandom(16)]
        manifest.labels.update(fresh.labels)
        manifest.label_limit = max(manifest.label_limit, max(fresh.labels.values(), default=0) + 1)
        manifest.provenance |= fresh.provenance
        for label, counts in fresh.totals.items():
            add_totals(manifest.totals, label, counts)
        if manifest.occurrences > MAX_COUNT:
            raise UsageError(f"the total would pass the limit of {MAX_COUNT:,}; check the counts")
        self._withdrawn |= fresh.withdrawn

    def _settle_withdrawals(self) -> None:
        manifest = self.manifest
        if manifest.exact:
            self.stage.flush()
            require_no_overdraft(self.stage, manifest, self._published or set())
        for name, sound in self._to_verify.items():
            if name:
                require_no_overdraft(self.stage, book := self.window([name]), sound)
                self.put_period(name, book if book.occurrences else None)
            elif manifest.periods:
                require_no_overdraft(self.stage, manifest, sound, [self.window(list(manifest.periods))])
        self.drop_empty_labels(self._withdrawn)
        if manifest.exact and manifest.nbytes(*LEDGER) > (manifest.settings.max_ledger or math.inf):
            for kind in (REMAINDERS, LABELLED):  # rows that cancel must not be what pushes the ledger over its cap
                self._rewrite(manifest, kind)
            self._fold_if_due()

    def drop_empty_labels(self, among: Iterable[int]) -> None:
        manifest = self.manifest
        if empty := {label for label in among if label != TOTAL and not any(manifest.totals.get(label, [1]))}:
            for name, label in manifest.labels.flat().items():
                if label in empty:
                    del manifest.labels[name], manifest.totals[label]
            manifest.label_limit = max(manifest.totals) + 1

    def _rewrite(self, book: Manifest, kind: str, first: int = 0) -> None:
        """Replace the runs of a kind, from one on, with their sum."""
        self.stage.flush()
        runs = book.runs[kind][first:]
        ranges = ranges_for(sum(run.nbytes for run in runs), self.stage.budget.step)
        parts = self.stage.map(book, lambda old, ends: (*ends, old.read(kind, *ends, runs)), ranges)
        book.runs[kind][first:] = self.stage.new_run(kind, parts)

    def write_run(self, kind: str, parts: Iterable[tuple[int, int, Rows]]) -> None:
        """Replace every run of a kind."""

        def counting_keys() -> Iterator[tuple[int, int, Rows]]:
            self.manifest.promoted = 0
            for part in parts:
                self.manifest.promoted += len(part[2].firsts)
                yield part

        self.manifest.runs[kind] = self.stage.new_run(kind, counting_keys() if kind == TABLE else parts)

    def set_theta(self, theta: float) -> None:
        self.tidy()
        old, new = self.manifest.settings, replace(self.manifest.settings, theta=theta)
        if not self.manifest.exact and theta < old.theta:
            raise UsageError(
                f"theta cannot go below {old.theta:g}: the capped ledger has dropped candidates that a lower "
                "one would promote; count again with that theta"
            )
        self.manifest.settings = new
        if self.manifest.exact and new.floor != old.floor:
            self._rebuild_table()

    def publish(
        self, notes: Notes | None = None, bookmarks: BookmarkChanges | None = None, *, is_copy: bool = False
    ) -> None:
        """A copy keeps the number and time of its original's commit."""
        self.prepare(notes or {}, bookmarks)
        self.stage.flush(self.manifest) if is_copy else self.commit()

    def prepare(self, notes: Notes, bookmarks: BookmarkChanges | None = None) -> None:
        """Do all that comes before the last transaction."""
        if self._published is None and (self.manifest.format < FORMAT or self.manifest.journal):
            self.tidy(0)
        if self._is_table_behind:
            self._rebuild_table()
        if self._withdrawn:
            self._settle_withdrawals()
        if bookmarks:
            write_bookmarks(self.stage, self.manifest, bookmarks)
        self.stage.put_notes(self.manifest, notes)

    def commit(self, then: Callable[[], object] = int) -> None:
        manifest = self.manifest
        manifest.commit, manifest.time = manifest.commit + 1, time.time()
        manifest.epoch = manifest.commit
        self.stage.flush(manifest, then)
        if self._garbage is not None:
            self.stage.connection.garbage = self._garbage | (self._met | self.stage.begun) - self._named()


def require_periods(settings: Settings) -> None:
    if settings.max_ledger is not None:
        raise UsageError(
            "a capped store cannot have periods: dropping one takes back exact counts, which a capped ledger "
            "forgets; use an uncapped store, and bound its size with --keep"
        )
