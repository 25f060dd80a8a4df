"""One key's counts under every label, and in every period."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from keyratio.kernel.counting.rows import SEPARATOR, TOTAL, Rows
from keyratio.labels import Label
from keyratio.periods import During
from keyratio.querying.query import Query
from keyratio.querying.view import View
from keyratio.storage.manifest import LABELLED, TABLE, no_occurrences
from keyratio.storage.snapshot import Snapshot


class LabelCounts(NamedTuple):
    label: str
    score: float
    f_nu: int
    n_nu: int
    f_de: int
    n_de: int


class PeriodCounts(NamedTuple):
    """`rate` is f_nu / n_nu: the key's share of the label's n-grams in that period."""

    period: str
    rate: float
    f_nu: int
    n_nu: int
    f_de: int
    n_de: int


def _counts(snapshot: Snapshot, hashed: Any, words: tuple[str, ...]) -> dict[int, int]:
    """By label, with the total."""
    rows: Rows = snapshot.select(TABLE, hashed)
    if not (len(rows) or snapshot.manifest.frozen):
        rows = snapshot.with_totals(snapshot.select(LABELLED, hashed), keys=hashed)
    is_a_stranger = len(rows.text) and rows.text.tobytes() != SEPARATOR.join(word.encode() for word in words)
    return {} if is_a_stranger else dict(zip(rows.labels.tolist(), rows.counts.tolist(), strict=True))


def profile(view: View, snapshot: Snapshot, key: Any, query: Query) -> list[LabelCounts]:
    probes, totals = view.probes(snapshot, [key]), view.manifest.totals
    counts, order = _counts(snapshot, probes.column("key").copy(), probes.words(0)), len(probes.words(0))
    labels = [label for label in counts if label != TOTAL]
    if not labels:
        return []
    sides = view.sides(query._replace(label=view.label_names[labels[0]]))
    f_nu, n_nu = np.array([(counts[label], totals[label][order]) for label in labels]).T
    f_de = sides.denominators(f_nu, np.full(len(labels), counts.get(sides.other, 0)))
    n_de = sides.denominators(n_nu, np.full(len(labels), totals[sides.other][order]))
    scores = sides.compare(f_nu, n_nu, f_de, n_de)
    columns = (column.tolist() for column in (scores, f_nu, n_nu, f_de, n_de))
    rows = map(LabelCounts._make, zip(map(view.label_names.get, labels), *columns, strict=True))
    return sorted(rows, key=lambda row: (-row.score, -row.f_nu, row.label))


def history(view: View, snapshot: Snapshot, key: Any, label: Label, during: During | None) -> list[PeriodCounts]:
    probes, own, rows = view.probes(snapshot, [key]), view.label_id(label), []
    hashed, words = probes.column("key").copy(), probes.words(0)
    for name in view.periods_in(during):
        period = snapshot.window([name])
        counts, totals = _counts(period, hashed, words), period.manifest.totals
        f_nu, n_nu = counts.get(own, 0), totals.get(own, no_occurrences())[len(words)]
        rows.append(PeriodCounts(name, f_nu / (n_nu or 1), f_nu, n_nu, counts.get(TOTAL, 0), totals[TOTAL][len(words)]))
    return rows
