"""What fresh counts change in the table."""

from __future__ import annotations

import numpy as np

from keyratio.kernel.merging import members
from keyratio.kernel.rows import TOTAL, Rows, merge
from keyratio.storage.manifest import LABELLED, TABLE
from keyratio.storage.snapshot import Snapshot


def table_change(before: Snapshot, totals: Rows, labelled: Rows) -> tuple[Rows, int]:
    """The rows to add to the table, and the number of keys it gains."""
    floor = before.manifest.settings.floor
    keys, labelled_keys = totals.keys, labelled.distinct
    if len(strays := labelled_keys[~members(labelled_keys, keys)]):
        keys = np.sort(np.concatenate([keys, strays]))
    old = before.select(TABLE, keys)
    known = old.distinct
    update = merge([totals.among(known).as_label(TOTAL), labelled.among(known).without_text()])

    fresh = labelled.without(known)
    candidates = merge([before.select(LABELLED, fresh.distinct), fresh])
    promoted = before.with_totals(candidates.among(candidates.exceeding(floor)), totals)

    # Counts fall when they are taken back. Once a capped ledger has folded, the table holds the only copy of a
    # key's total, so the key stays.
    demoted, lost = Rows.allocate(0), 0
    if before.manifest.exact and (update.counts < 0).any():
        after = merge([old, update])
        demoted = after.without(after.exceeding(floor))
        lost = len(known) - len(after.distinct) + len(demoted.distinct)
    change = merge([update, demoted.without_text().negated(), promoted])
    return change, len(promoted.distinct) - lost
