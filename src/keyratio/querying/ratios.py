"""The ratios of a whole list or column of keys, in which one odd row must not stop the others."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from keyratio.columns import Coded, Texts, bounds_of, ranges
from keyratio.errors import UsageError
from keyratio.kernel.counting.merging import gather_text, pick
from keyratio.kernel.counting.rows import TOTAL, Integers
from keyratio.kernel.lookup.probing import Probes
from keyratio.kernel.lookup.score_table import ScoreTable
from keyratio.labels import label_names
from keyratio.querying.query import Query, Scores, Sides
from keyratio.querying.view import View
from keyratio.settings import MAX_ORDER
from keyratio.storage.snapshot import Snapshot
from keyratio.threads import in_order

Keys = list[Any] | Texts

_BYTES_A_KEY = 256  # of the table, that can be scanned in the time of a look-up
_LEAST_FOR_A_THREAD = 1 << 15


def ratios(view: View, snapshot: Snapshot, keys: Keys, query: Query, labels: Coded | None) -> Scores:
    """A key that is missing or of another order gives 0, and so does a label of its own that is missing or unknown."""
    count = len(keys) if isinstance(keys, list) else keys.size
    has_strings = isinstance(keys, list) or len(keys.kinds) == count  # and not lists of tokens
    if labels is None and has_strings and (table := _score_table(view, snapshot, view.sides(query), query, count)):
        scores = _from_table(view, table, keys, count)
        if (scores > 0).any():  # else all may have the wrong order, which is an error
            if len(left := np.flatnonzero(np.isnan(scores))):
                probes = view.probes_of_any_order(snapshot, _taken(keys, left))
                scores[left] = np.where(view.has_its_orders(probes), view.ratios(snapshot, probes, query), 0.0)
            return scores
    probes = view.probes_of_any_order(snapshot, keys)
    is_counted = view.has_its_orders(probes)
    if not is_counted.any() and len(present := np.flatnonzero(probes.column("order"))):
        words = probes.words(present[0])
        raise UsageError(view.manifest.settings.wrong_order(" ".join(words), words))
    if labels is None:
        return np.where(is_counted, view.ratios(snapshot, probes, query), 0.0)
    return np.where(is_counted, _under_own_labels(view, snapshot, probes, query, labels), 0.0)


def _score_table(view: View, snapshot: Snapshot, sides: Sides, query: Query, count: int) -> ScoreTable | None:
    """Many keys are worth a scan for all the label's scores, if those fit in the cache. The view keeps the last."""
    settings, name = view.manifest.settings, (sides.own, sides.other, sides.minus_own, *query[2:])
    if (kept := view.last_scores) and kept[0] == name:
        return kept[1]
    is_worth_it = count * _BYTES_A_KEY > max(snapshot.scanned_bytes(sides.floor), 1 << 18)
    if not is_worth_it or sides.use_ledger or settings.tokenizer == "chars":
        return None
    view.last_scores, table = (name, None), ScoreTable(settings.lowercase)
    for _, rows in snapshot.scan(sides.floor, view.budget.step, (sides.own, sides.other)):
        at, f_nu, others, orders = pick(rows, sides.own, sides.other, sides.floor)
        offsets, text = gather_text(rows.offsets, rows.text, at)
        table.add(text, offsets, sides.scores(f_nu, sides.denominators(f_nu, others), orders))
        if table.nbytes > view.budget.cache:
            return None
    table.finish()
    view.last_scores = name, table
    return table


def _from_table(view: View, table: ScoreTable, keys: Keys, count: int) -> Scores:
    scores = np.empty(count)
    if isinstance(keys, list):
        table.score_list(keys, scores, *view.key_buffers())
        return scores
    step = max(count // view.budget.threads + 1, _LEAST_FOR_A_THREAD)

    def fill(start: int) -> None:
        table.score_column(keys, start, scores[start : start + step], *view.key_buffers())

    deque(in_order(view.budget, fill, range(0, count, step)), 0)
    return scores


def _taken(keys: Keys, places: Integers) -> Keys:
    if isinstance(keys, list):
        return [keys[at] for at in places.tolist()]
    sizes = keys.bounds[places + 1] - keys.bounds[places]
    strings = ranges(keys.bounds[places], sizes)
    return Texts(keys.strings.take(strings), keys.kinds[strings], bounds_of(sizes))


def _under_own_labels(view: View, snapshot: Snapshot, probes: Probes, query: Query, labels: Coded) -> Scores:
    if len(labels.bounds) - 1 != probes.count or len(labels.codes) != probes.count:
        raise UsageError("keys and labels differ in length; give one label, or None, for each key")
    names, known, totals = [label_names(value) for value in labels.values], view.manifest.labels, view.manifest.totals
    if any(len(some) > 1 for some in names):
        raise UsageError("a key has several labels; give one label, or None, for each key")
    ids = [known.get(some[0], TOTAL) if some else TOTAL for some in names]
    first = next((some[0] for some, label in zip(names, ids, strict=True) if label != TOTAL), None)
    if first is None:
        return np.zeros(probes.count)
    sides = view.sides(query._replace(label=first))
    own, orders = np.array(ids, np.int64)[labels.codes], np.minimum(probes.column("order"), MAX_ORDER)
    found = view.lookup.find(snapshot, probes, own, sides.other, use_ledger=sides.use_ledger)
    n_nu = np.array([totals[label] for label in ids])[labels.codes, orders]
    f_de = sides.denominators(found.own, found.other)
    n_de = sides.denominators(n_nu, np.array(totals[sides.other])[orders])
    return np.where(own == TOTAL, 0.0, sides.compare(found.own, n_nu, f_de, n_de))
