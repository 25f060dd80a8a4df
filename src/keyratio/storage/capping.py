"""Folding a ledger that has outgrown its cap.

Totals only ever go up here and labelled counts only down, so no ratio rises above the exact one.
"""

from __future__ import annotations

import numpy as np

from keyratio.kernel.blocks.sketching import fold_block
from keyratio.kernel.counting.rows import Rows, hash_ranges, merge
from keyratio.storage.manifest import BLOCK_BYTES, LABELLED, LEDGER, REMAINDERS, SKETCH, TABLE, Manifest, Run
from keyratio.storage.snapshot import Snapshot
from keyratio.storage.staging import Blocks, RunWriter, Stage

# Shares of the cap after a fold. The rest is room for fresh counts, which keeps folds rare.
SKETCH_SHARE = 0.5
CANDIDATE_SHARE = 0.25
RECENT_SHARE = 0.05
ROW_BYTES = 12  # of a labelled row in a block, without its text


def sketch_ranges(manifest: Manifest) -> list[tuple[int, int]]:
    """The keys that each block of the sketch covers."""
    return hash_ranges(int((manifest.settings.max_ledger or 0) * SKETCH_SHARE) // BLOCK_BYTES[SKETCH])


def fold(stage: Stage, manifest: Manifest, cap: int) -> None:
    """Fold the oldest unpromoted totals into a new sketch and drop the weakest candidates, in place."""
    old_totals = list(manifest.runs[REMAINDERS])
    recent: list[Run] = []
    while old_totals and sum(run.nbytes for run in [old_totals[-1], *recent]) <= cap * RECENT_SHARE:
        recent.insert(0, old_totals.pop())
    sketch, candidates, debts = (RunWriter(stage, kind) for kind in (SKETCH, LABELLED, REMAINDERS))
    block_ranges = sketch_ranges(manifest)
    per_step = max(1, len(block_ranges) * stage.budget.step // (2 * manifest.nbytes(*LEDGER)))

    def fold_step(snapshot: Snapshot, first: int) -> tuple[Blocks, Blocks, Blocks]:
        ranges = block_ranges[first : first + per_step]
        low, high = ranges[0][0], ranges[-1][1]
        remainders = _unpromoted(snapshot, snapshot.read(REMAINDERS, low, high, old_totals))
        labelled = _unpromoted(snapshot, snapshot.read(LABELLED, low, high))
        room = cap * CANDIDATE_SHARE * len(ranges) / len(block_ranges)
        kept = _strongest(labelled, room, snapshot.manifest)
        totals = merge([remainders, labelled.without(kept.distinct).per_key()], labelled=False)
        owed = totals.take(totals.counts < 0).among(kept.distinct)  # as when an occurrence has two labels
        old = next((run.id for run in snapshot.manifest.runs[SKETCH]), None)
        cells = []
        for start, end in ranges:
            block = None if old is None else snapshot.fetch(old, start)
            cells.append((end, fold_block(block, old or 0, sketch.id, start, end, totals.between(start, end))))
        return cells, candidates.encode(kept, low, high), debts.encode(owed, low, high)

    for cells, kept, owed in stage.map(manifest, fold_step, range(0, len(block_ranges), per_step)):
        sketch.extend(cells)
        candidates.extend(kept)
        debts.extend(owed)
        stage.flush_if_full()
    manifest.runs |= {REMAINDERS: recent + debts.runs(), LABELLED: candidates.runs(), SKETCH: sketch.runs()}
    manifest.exact = False


def _unpromoted(snapshot: Snapshot, rows: Rows) -> Rows:
    return rows.without(snapshot.select(TABLE, rows.distinct, text=False).distinct)


def _strongest(rows: Rows, room: float, manifest: Manifest) -> Rows:
    """The keys with the highest counts that fit. Ties fall differently at each fold, so no key is doomed."""
    strength = rows.by_key(np.maximum, rows.counts)
    sizes = rows.by_key(np.add, np.diff(rows.offsets) + ROW_BYTES)
    shuffled = rows.distinct * np.uint64((sum(manifest.totals[0]) * 0x9E3779B97F4A7C15 | 1) % 2**64)
    order = np.lexsort((shuffled, -strength))
    kept = order[(np.cumsum(sizes[order]) <= room) & (strength[order] > 0)]
    return rows.among(rows.distinct[np.sort(kept)])
