"""What fresh counts change in the table."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keyratio.kernel.counting.rows import TOTAL, Keys, Rows, distinct, merge, totalled
from keyratio.storage.manifest import LABELLED, TABLE
from keyratio.storage.snapshot import Snapshot


class Sifted(NamedTuple):
    """What a promotion filter says of some fresh counts, none of which is negative."""

    known: Keys  # to the table
    hopeful: Keys  # the others that may have crossed theta
    add_promoted: Callable[[Keys], None]


def table_change(
    snapshot: Snapshot, remainders: Rows, labelled: Rows, low: int, high: int, sifted: Sifted | None = None
) -> tuple[Rows, int]:
    """The rows to add to the table for the fresh counts of a hash range, and the number of keys it gains."""
    floor = snapshot.manifest.settings.floor
    known = sifted.known if sifted else _in_table(snapshot, remainders, labelled, low, high)
    update = totalled(remainders.among(known), labelled.among(known).without_text())

    peaks = labelled.per_key(greatest=True)
    peaks = peaks.among(sifted.hopeful) if sifted else peaks.without(known)
    candidates = _candidates(snapshot, peaks.take(peaks.counts > 0), labelled)
    promoted = snapshot.with_totals(candidates.promoted(floor), remainders)
    if sifted:
        sifted.add_promoted(promoted.distinct)

    mended, lost = Rows.allocate(0), 0
    if len(fallen := distinct(update.keys[update.counts < 0])):  # counts were taken back
        after = merge([snapshot.select(TABLE, fallen, text=False), update.among(fallen)])
        if snapshot.manifest.exact:
            mended = after.without(after.promoted(floor).distinct).negated()
            lost = len(fallen) - len(after.distinct) + len(mended.distinct)
        else:  # the ledger has forgotten the key, so it stays, if need be with a total that is 1 too high
            mended = Rows(fallen, np.ones(len(fallen), np.int64)).without(after.distinct).as_label(TOTAL)
    return merge([update, mended, promoted]), len(promoted.distinct) - lost


def newly_promoted(snapshot: Snapshot, keys: Keys) -> Rows:
    """The table's rows for those of some keys, none of which it has yet, that are above theta in the ledger."""
    promoted = snapshot.select(LABELLED, keys).promoted(snapshot.manifest.settings.floor)
    return snapshot.with_totals(promoted) if len(promoted) else promoted


def _in_table(snapshot: Snapshot, remainders: Rows, labelled: Rows, low: int, high: int) -> Keys:
    """The table's keys: at least those that have fresh counts."""
    if sum(run.bytes_between(low, high) for run in snapshot.manifest.runs[TABLE]) < 256 * (
        len(remainders) + len(labelled)
    ):
        return snapshot.keys_under(TABLE, low, high, TOTAL).keys
    keys = distinct(np.sort(np.concatenate([remainders.keys, labelled.keys])))
    return snapshot.select(TABLE, keys, text=False).distinct


def _candidates(snapshot: Snapshot, peaks: Rows, fresh: Rows) -> Rows:
    """The rows of the keys that may have crossed theta. The sum of a key's greatest count in each run bounds them."""
    runs = [snapshot.select(LABELLED, peaks.keys, [run], text=False) for run in snapshot.manifest.runs[LABELLED]]
    bounds = merge([peaks, *(rows.per_key(greatest=True) for rows in runs)], labelled=False)
    hopeful = bounds.keys[bounds.counts > snapshot.manifest.settings.floor]
    return merge([rows.among(hopeful) for rows in (*runs, fresh)])
