"""Folding a ledger that has outgrown its cap.

Totals only ever go up here and labelled counts only down, so no ratio rises above the exact one.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from keyratio.kernel.blocks.sketching import fold_block
from keyratio.kernel.counting.rows import TOTAL, Rows, distinct, hash_ranges, merge
from keyratio.storage.contributions import Step
from keyratio.storage.manifest import BLOCK_BYTES, LABELLED, LEDGER, REMAINDERS, SKETCH, TABLE, Manifest, Run
from keyratio.storage.promotion import table_change
from keyratio.storage.snapshot import Snapshot, ranges_for
from keyratio.storage.staging import Blocks, RunWriter, Stage

# Shares of the cap after a fold. The rest is room for fresh counts, which keeps folds rare.
SKETCH_SHARE = 0.5
CANDIDATE_SHARE = 0.25
RECENT_SHARE = 0.05
ROW_BYTES = 11  # of a labelled row in a block, without its text


def sketch_ranges(manifest: Manifest) -> list[tuple[int, int]]:
    """The keys that each block of the sketch covers."""
    return hash_ranges(int((manifest.settings.max_ledger or 0) * SKETCH_SHARE) // BLOCK_BYTES[SKETCH])


class _Folded(NamedTuple):
    """One hash range: what goes into the sketch, the blocks that it goes into, and the rows that stay."""

    totals: Rows
    blocks: list[tuple[int, int, bytes | None]]
    high: int
    staying: dict[str, Blocks]
    gained: int


def fold(stage: Stage, manifest: Manifest, cap: int, fresh: Iterable[Step] | None = None) -> None:
    """Fold the oldest unpromoted totals into a new sketch and drop the weakest candidates, in place.

    `fresh` counts are promoted and folded on the way, so they are never written whole.
    """
    older = list(manifest.runs[REMAINDERS])
    recent: list[Run] = []
    while older and sum(run.nbytes for run in [older[-1], *recent]) <= cap * RECENT_SHARE:
        recent.insert(0, older.pop())
    runs = {kind: RunWriter(stage, kind) for kind in (SKETCH, LABELLED, REMAINDERS, TABLE)}
    block_ranges, old = sketch_ranges(manifest), next((run.id for run in manifest.runs[SKETCH]), 0)

    def fold_step(snapshot: Snapshot, step: Step) -> _Folded:
        (low, high), (remainders, labelled) = step[:2], step.load()
        change, gained = table_change(snapshot, remainders, labelled, low, high)
        promoted = distinct(np.sort(np.append(snapshot.keys_under(TABLE, low, high, TOTAL).keys, change.keys)))
        remainders = merge([snapshot.read(REMAINDERS, low, high, older), remainders], labelled=False).without(promoted)
        labelled = merge([snapshot.read(LABELLED, low, high), labelled]).without(promoted)
        kept = _strongest(labelled, cap * CANDIDATE_SHARE * (high - low + 1) / 2**64, snapshot.manifest)
        totals = merge([remainders, labelled.without(kept.distinct).per_key()], labelled=False)
        owed = totals.take(totals.counts < 0).among(kept.distinct)  # as when an occurrence has two labels
        overlapping = block_ranges[
            bisect_left(block_ranges, low, key=itemgetter(1)) : bisect_left(block_ranges, (high + 1,))
        ]
        blocks = [(*ends, bytes(snapshot.fetch(old, ends[0])) if old else None) for ends in overlapping]
        staying = {LABELLED: kept, REMAINDERS: owed, TABLE: change}
        return _Folded(
            totals, blocks, high, {kind: runs[kind].encode(rows, low, high) for kind, rows in staying.items()}, gained
        )

    def nothing() -> tuple[Rows, Rows]:
        return Rows.allocate(0, labelled=False), Rows.allocate(0)

    steps = fresh or (Step(*ends, nothing) for ends in ranges_for(manifest.nbytes(*LEDGER, TABLE), stage.budget.step))
    sketch, begun = runs[SKETCH], None  # a block that goes on into the next range
    for folded in stage.map(manifest, fold_step, steps):
        for low, high, block in folded.blocks:
            totals = folded.totals.between(low, high)
            begun = fold_block(begun or block, sketch.id if begun else old, sketch.id, low, high, totals)
            if high <= folded.high:
                sketch.extend([(high, begun)])
                begun = None
        for kind, blocks in folded.staying.items():
            runs[kind].extend(blocks)
        manifest.promoted += folded.gained
        stage.flush_if_full()
    before = {REMAINDERS: recent, TABLE: manifest.runs[TABLE]}
    manifest.runs |= {kind: before.get(kind, []) + writer.runs() for kind, writer in runs.items()}
    manifest.exact = False


def _strongest(rows: Rows, room: float, manifest: Manifest) -> Rows:
    """The keys with the highest counts that fit. Ties fall differently at each fold, so no key is doomed."""
    strength = rows.by_key(np.maximum, rows.counts)
    sizes = rows.by_key(np.add, np.diff(rows.offsets) + ROW_BYTES)
    shuffled = rows.distinct * np.uint64((sum(manifest.totals[0]) * 0x9E3779B97F4A7C15 | 1) % 2**64)
    order = np.lexsort((shuffled, -strength))
    kept = order[(np.cumsum(sizes[order]) <= room) & (strength[order] > 0)]
    return rows.among(rows.distinct[np.sort(kept)])
