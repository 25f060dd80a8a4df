"""Verifying a store. It runs in a child process, because damage to LMDB's own pages can crash a reader."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from keyratio.budget import MB, Budget
from keyratio.children import ChildCrashed, ChildFailed, run_in_child
from keyratio.errors import Error
from keyratio.kernel.counting.rows import TOTAL, Rows, merge, table_of, totalled
from keyratio.storage.capping import sketch_ranges
from keyratio.storage.connection import Connection
from keyratio.storage.manifest import CHECKPOINTS, FILES, KINDS, LABELLED, TABLE, UNLISTED
from keyratio.storage.overdrafts import overdrawn
from keyratio.storage.snapshot import Snapshot, ranges_for
from keyratio.threads import in_order


def check_in_child(path: Path) -> list[str]:
    try:
        return run_in_child(partial(check, path))
    except ChildCrashed as crash:
        return [f"{path} is damaged: reading it crashed ({crash}); restore a backup, or count again"]
    except ChildFailed as failure:
        raise Error(
            f"{path} could not be checked, since the checker failed ({failure}); fix that, and try again"
        ) from None


def check(path: Path) -> list[str]:
    """What is wrong with a store, in sentences."""
    try:
        with closing(Connection(path)) as connection:
            return [f"{path}: {problem}" for problem in sorted(connection.read(_all_problems))]
    except Error as error:
        return [str(error)]


def _all_problems(snapshot: Snapshot) -> set[str]:
    names = sorted(snapshot.manifest.periods)
    for kind in (CHECKPOINTS, FILES):
        deque(snapshot.notes(kind), 0)
    deque(snapshot.bookmark_records(), 0)
    problems = _problems(snapshot)
    problems |= {
        f"in the period {name!r}, {problem}" for name in names for problem in _problems(snapshot.window([name]))
    }
    periods = snapshot.window(names)
    for ends in ranges_for(periods.manifest.nbytes(*KINDS) + snapshot.manifest.nbytes(*KINDS), 4 * MB) if names else []:
        whole, part = (totalled(*book.ledger(*ends)) for book in (snapshot, periods))
        if overdrawn(merge([whole, part.negated()])).any():
            problems.add("its periods hold counts that its ledger lacks")
    return problems


def _problems(snapshot: Snapshot) -> set[str]:
    manifest = snapshot.manifest
    problems, promoted, stored = set(), 0, np.zeros(manifest.label_limit, np.int64)
    snapshot.folded(np.array([low for low, _ in sketch_ranges(manifest)], np.uint64))
    is_known = np.zeros(1 << 16, np.bool_)
    is_known[list(manifest.totals)] = True
    ranges = (
        (snapshot.loader(TABLE, *ends), snapshot.remainders(*ends), snapshot.loader(LABELLED, *ends))
        for ends in ranges_for(manifest.nbytes(*KINDS), 4 * MB)
    )

    def examine(parts: tuple[Callable[[], Rows], Rows, Callable[[], Rows]]) -> tuple[int, Rows]:
        """The number of keys in the table, and the rows to add up."""
        table, remainders, labelled = parts[0](), parts[1], parts[2]()
        if (table.by_key(np.maximum, table.counts) > table.under(TOTAL)).any():
            problems.add("a key's count under a label exceeds its total")
        if manifest.exact and not (manifest.frozen or manifest.is_window):
            expected = table_of(remainders, labelled, manifest.settings.floor)
            if len(merge([table, expected.negated()])) or table.text.tobytes() != expected.text.tobytes():
                problems.add("the table and the ledger disagree")
        return len(table.firsts), table if manifest.frozen else totalled(remainders, labelled)

    with closing(in_order(Budget.of(128 * MB, None), examine, ranges)) as examined:
        for keys, counted in examined:
            promoted += keys
            if manifest.exact and ((counted.counts < 0).any() or not is_known[counted.labels].all()):
                problems.add("a count is negative, or under an unknown label")
            elif manifest.exact:
                np.add.at(stored, counted.labels, counted.counts)
    if manifest.exact and promoted != manifest.promoted:
        problems.add(f"the table holds {promoted:,} keys, not {manifest.promoted:,}")
    for label, by_order in manifest.totals.items():
        listed = sum(by_order[1:]) - by_order[UNLISTED]
        if manifest.exact and (stored[label] > listed or (stored[label] < listed and not manifest.frozen)):
            problems.add("the counts do not add up to the totals")
    return problems
