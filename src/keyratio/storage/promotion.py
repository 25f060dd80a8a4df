"""What fresh counts change in the table."""

from __future__ import annotations

import numpy as np

from keyratio.kernel.counting.rows import TOTAL, Keys, Rows, distinct, merge, totalled
from keyratio.storage.manifest import LABELLED, TABLE
from keyratio.storage.snapshot import Snapshot


def table_change(snapshot: Snapshot, remainders: Rows, labelled: Rows, low: int, high: int) -> tuple[Rows, int]:
    """The rows to add to the table for the fresh counts of a hash range, and the number of keys it gains."""
    floor = snapshot.manifest.settings.floor
    known = _in_table(snapshot, remainders, labelled, low, high)
    update = totalled(remainders.among(known), labelled.among(known).without_text())

    peaks = labelled.per_key(greatest=True).without(known)
    hopeful = _hopeful(snapshot, peaks.take(peaks.counts > 0))
    candidates = merge([snapshot.select(LABELLED, hopeful), labelled.among(hopeful)])
    promoted = snapshot.with_totals(candidates.promoted(floor), remainders)

    mended, lost = Rows.allocate(0), 0
    if len(fallen := distinct(update.keys[update.counts < 0])):  # counts were taken back
        after = merge([snapshot.select(TABLE, fallen, text=False), update.among(fallen)])
        if snapshot.manifest.exact:
            mended = after.without(after.exceeding(floor)).negated()
            lost = len(fallen) - len(after.distinct) + len(mended.distinct)
        else:  # the ledger has forgotten the key, so it stays, if need be with a total that is 1 too high
            mended = Rows(fallen, np.ones(len(fallen), np.int64)).without(after.distinct).as_label(TOTAL)
    return merge([update, mended, promoted]), len(promoted.distinct) - lost


def _in_table(snapshot: Snapshot, remainders: Rows, labelled: Rows, low: int, high: int) -> Keys:
    """The table's keys: at least those that have fresh counts."""
    if sum(run.bytes_between(low, high) for run in snapshot.manifest.runs[TABLE]) < 256 * (
        len(remainders) + len(labelled)
    ):
        return snapshot.keys_under(TABLE, low, high, TOTAL).keys
    keys = distinct(np.sort(np.concatenate([remainders.keys, labelled.keys])))
    return snapshot.select(TABLE, keys, text=False).distinct


def _hopeful(snapshot: Snapshot, peaks: Rows) -> Keys:
    """The keys that may have crossed theta. The sum of a key's greatest count in each run bounds all its counts."""
    runs = (snapshot.select(LABELLED, peaks.keys, [run], text=False) for run in snapshot.manifest.runs[LABELLED])
    bounds = merge([peaks, *(rows.per_key(greatest=True) for rows in runs)], labelled=False)
    return bounds.keys[bounds.counts > snapshot.manifest.settings.floor]
