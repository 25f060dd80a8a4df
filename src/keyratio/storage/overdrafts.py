"""Refusing a draft that takes back more than was added."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from keyratio.errors import UsageError
from keyratio.kernel.counting.rows import SEPARATOR, TOTAL, Keys, Mask, Rows, merge, totalled
from keyratio.storage.manifest import LABELLED, REMAINDERS, Manifest, add_totals
from keyratio.storage.snapshot import Snapshot, ranges_for
from keyratio.storage.staging import Stage


def require_no_overdraft(stage: Stage, book: Manifest, published: set[int], apart: Sequence[Manifest] = ()) -> None:
    """Of the counts in `book` that are not in those `apart`.

    Only the draft's final sums matter, so neither the order of a batch's calls nor its spills do.
    """
    fresh = {kind: [run for run in book.runs[kind] if run.id not in published] for kind in (REMAINDERS, LABELLED)}

    def check(snapshot: Snapshot, bounds: tuple[int, int]) -> None:
        changes = totalled(*(snapshot.read(kind, *bounds, runs, text=False) for kind, runs in fresh.items()))
        keys = changes.distinct if apart else changes.distinct[overdrawn(changes)]
        rows = merge([_counts(snapshot, keys), *(_counts(snapshot.of(other), keys).negated() for other in apart)])
        for text in rows.texts(rows.firsts[overdrawn(rows)][:1]):
            raise _refusal(repr(text.replace(SEPARATOR, b" ").decode()) if text else "an n-gram")

    size = sum(run.nbytes for runs in fresh.values() for run in runs)
    for _ in stage.map(book, check, ranges_for(size, stage.budget.step)):
        pass
    totals = book.totals.flat()
    for other in apart:
        for label, counts in other.totals.flat().items():
            add_totals(totals, label, counts, -1)
    for counts in totals.values():
        if not all(0 <= count <= total for count, total in zip(counts, totals[TOTAL], strict=True)):
            raise _refusal("a total")


def _counts(snapshot: Snapshot, keys: Keys) -> Rows:
    return snapshot.with_totals(snapshot.select(LABELLED, keys), keys=keys)


def overdrawn(rows: Rows) -> Mask:
    """For each key, whether it has a negative count, or more under one label than in all."""
    return (rows.by_key(np.minimum, rows.counts) < 0) | (rows.by_key(np.maximum, rows.counts) > rows.under(TOTAL))


def _refusal(what: str) -> UsageError:
    return UsageError(
        f"this takes back more of {what} than was added, so nothing was changed; "
        "remove only what was added, under the same labels and in the same period"
    )
