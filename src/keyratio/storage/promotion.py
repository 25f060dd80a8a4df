"""What fresh counts change in the table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from keyratio.kernel.rows import TOTAL, Keys, Rows, distinct, merge, totalled
from keyratio.storage.manifest import LABELLED, TABLE, TOTALS, Run
from keyratio.storage.snapshot import Snapshot


class Fresh(NamedTuple):
    """The counts of a hash range that the table has yet to see: rows in memory, and runs in the ledger."""

    low: int
    high: int
    remainders: Rows
    labelled: Rows
    runs: Mapping[str, list[Run]]


def table_change(snapshot: Snapshot, fresh: Fresh) -> tuple[Rows, int]:
    """The rows to add to the table, and the number of keys it gains."""
    floor = snapshot.manifest.settings.floor
    on_disk = (snapshot.read(LABELLED, fresh.low, fresh.high, [run], text=False) for run in fresh.runs[LABELLED])
    peaks = merge([rows.per_key(greatest=True) for rows in (fresh.labelled, *on_disk)], labelled=False)
    known = _in_table(snapshot, fresh)
    update = totalled(
        merge([snapshot.select(TOTALS, known, fresh.runs[TOTALS]), fresh.remainders.among(known)], labelled=False),
        merge([snapshot.select(LABELLED, known, fresh.runs[LABELLED], text=False), fresh.labelled.among(known)]),
    ).without_text()

    hopeful = _hopeful(snapshot, peaks.without(known), fresh.runs[LABELLED])
    candidates = merge([snapshot.select(LABELLED, hopeful), fresh.labelled.among(hopeful)])
    promoted = snapshot.with_totals(candidates.among(candidates.exceeding(floor)), fresh.remainders)

    mended, lost = Rows.allocate(0), 0
    if len(fallen := distinct(update.keys[update.counts < 0])):  # counts were taken back
        after = merge([snapshot.select(TABLE, fallen, text=False), update.among(fallen)])
        if snapshot.manifest.exact:
            mended = after.without(after.exceeding(floor)).negated()
            lost = len(fallen) - len(after.distinct) + len(mended.distinct)
        else:  # the ledger has forgotten the key, so it stays, if need be with a total that is 1 too high
            mended = Rows(fallen, np.ones(len(fallen), np.int64)).without(after.distinct).as_label(TOTAL)
    return merge([update, mended, promoted]), len(promoted.distinct) - lost


def _in_table(snapshot: Snapshot, fresh: Fresh) -> Keys:
    """The table's keys: at least those that have fresh counts."""
    table_bytes = sum(run.bytes_between(fresh.low, fresh.high) for run in snapshot.manifest.runs[TABLE])
    if any(fresh.runs.values()) or table_bytes < 256 * (len(fresh.remainders) + len(fresh.labelled)):
        return snapshot.read(TABLE, fresh.low, fresh.high, text=False, labels=(TOTAL, TOTAL)).keys
    keys = distinct(np.sort(np.concatenate([fresh.remainders.keys, fresh.labelled.keys])))
    return snapshot.select(TABLE, keys, text=False).distinct


def _hopeful(snapshot: Snapshot, peaks: Rows, fresh_runs: list[Run]) -> Keys:
    """The keys that may have crossed theta. The sum of a key's greatest count in each run bounds all its counts."""
    old_runs = [run for run in snapshot.manifest.runs[LABELLED] if run not in fresh_runs]
    old = (snapshot.select(LABELLED, peaks.keys, [run], text=False).per_key(greatest=True) for run in old_runs)
    bounds = merge([peaks, *old], labelled=False)
    return bounds.keys[bounds.counts > snapshot.manifest.settings.floor]
