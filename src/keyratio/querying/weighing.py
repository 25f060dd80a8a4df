"""What each key weighs in a document's score, and in the choice of its label."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from keyratio import estimators
from keyratio.columns import bounds_of
from keyratio.errors import UsageError
from keyratio.kernel.counting.merging import pick
from keyratio.kernel.counting.rows import TOTAL, Integers, Rows
from keyratio.kernel.lookup.probing import of_ngrams
from keyratio.kernel.lookup.weighing import Weights
from keyratio.kernel.text.tokens import Tokens
from keyratio.querying.query import Query, Scores, Sides
from keyratio.querying.view import View
from keyratio.storage.snapshot import Snapshot

SHORTNESS = 30  # n-grams that weigh nothing, added to every document so that a fragment cannot win
UNSEEN = 0.5  # stands for an f_de of 0, so that one key cannot make a document's mean infinite
CLASS_SMOOTHING = 0.25  # half a score's, which chooses the right label more often
_BYTES_AN_NGRAM = 64  # of the table, that can be read in the time that it takes to look one n-gram up in it

Weigh = Callable[[Rows, Integers | None], list[Any]]  # from table rows, and each key's order if they have no text


def rows_in(view: View, snapshot: Snapshot, tokens: Tokens, floor: int) -> tuple[Rows, Integers]:
    """The table rows of a buffer's n-grams, with no text, and each key's order."""
    probes = of_ngrams(tokens, *view.manifest.settings.ngrams)
    keys, firsts = np.unique(probes.column("key"), return_index=True)
    rows = _promoted(snapshot.rows_of(keys, floor), floor)
    return rows, probes.column("order")[firsts[np.searchsorted(keys, rows.distinct)]].astype(np.int64)


def _promoted(rows: Rows, floor: int) -> Rows:
    return rows.promoted(floor) if floor >= 0 else rows


def _weights(view: View, snapshot: Snapshot, tokens: Tokens, floor: int, name: object, weigh: Weigh) -> Weights:
    """Of the buffer's keys. Once that has cost as much as weighing the whole table would, of that, if it fits."""
    held, nbytes = view.weights, snapshot.scanned_bytes(floor)
    with held.lock:
        if held.name != name:
            held.name, held.ngrams, held.whole = name, 0, None
        held.ngrams += tokens.count * len(view.manifest.settings.orders)
        if held.whole is None and floor >= 0 and nbytes <= min(held.ngrams * _BYTES_AN_NGRAM, view.budget.cache):
            parts = [weigh(_promoted(rows, floor), None) for _, rows in snapshot.scan(floor, view.budget.step)]
            held.whole = _joined(list(map(np.concatenate, zip(*parts, strict=True))))
        if held.whole is not None:
            return held.whole
    return _joined(weigh(*rows_in(view, snapshot, tokens, floor)))


def _joined(columns: list[Any]) -> Weights:
    keys, values, *extras = columns
    return Weights(keys, values, bounds_of(extras[0]), *extras[1:]) if extras else Weights(keys, values)


class Scorer:
    """A document's score under a label: by the weight of its keys, or with `is_mean` the mean of an estimator."""

    def __init__(self, view: View, query: Query, is_mean: bool) -> None:
        self._view, self._query, self.is_mean = view, query, is_mean
        if is_mean:
            self.sides: Sides = view.sides(query)
        else:
            sides = view.sides(query._replace(against="rest" if query.against is None else query.against))
            self.sides = replace(sides, estimate=estimators.weight)

    def weigh(self, rows: Rows, orders: Integers | None) -> tuple[Scores, Integers, Integers]:
        """For each key: its weight or ratio, f_nu and f_de."""
        _, f_nu, others, by_text = pick(rows, self.sides.own, self.sides.other, -1)
        f_de = self.sides.denominators(f_nu, others)
        is_floored = self.is_mean and self._query.estimator in estimators.RATIOS
        floored = np.maximum(f_de, UNSEEN) if is_floored else f_de
        return self.sides.scores(f_nu, floored, by_text if orders is None else orders), f_nu, f_de

    def score(self, snapshot: Snapshot, tokens: Tokens) -> dict[str, Any]:
        def weigh(rows: Rows, orders: Integers | None) -> list[Any]:
            return [rows.distinct, self.weigh(rows, orders)[0]]

        weights = _weights(self._view, snapshot, tokens, self.sides.floor, (self._query, self.is_mean), weigh)
        sums, matches, ngrams = weights.sums(tokens, *self._view.manifest.settings.ngrams, not self.is_mean)
        scores = sums / np.maximum(ngrams, 1) if self.is_mean else np.exp(sums / (ngrams + SHORTNESS)) * (ngrams > 0)
        return {"score": scores, "matches": matches, "ngrams": ngrams}


class Classifier:
    """Each label against the rest. Those that a key lacks follow from its total, so a key costs only its own rows."""

    def __init__(self, view: View) -> None:
        manifest, self._view = view.manifest, view
        self.labels = sorted(manifest.labels)
        if not self.labels:
            raise UsageError(f"{view.name} has no labels to choose from; add text with labels")
        ids = [manifest.labels[name] for name in self.labels]
        self._places = np.zeros(manifest.label_limit, np.uint16)
        self._places[ids] = np.arange(len(ids))
        self._n_nu = np.array([manifest.totals[label] for label in ids], np.float64).T.copy()
        self._n_de = np.array(manifest.totals[TOTAL], np.float64)[:, None] - self._n_nu
        self._priors = np.log(np.maximum(self._n_nu[1:].sum(0), 0.5) / np.maximum(self._n_de[1:].sum(0), 0.5))
        has_own, has_rest = self._n_nu[1:].any(0), self._n_de[1:].any(0)
        if (has_own & has_rest).any():  # then a label that everything carries tells nothing
            self._priors[~has_rest] = -np.inf
        self._weight = partial(estimators.weight, smoothing=CLASS_SMOOTHING)
        self._slopes = np.expm1(-self._weight(0, self._n_nu, 1, self._n_de))

    def _weigh(self, rows: Rows, orders: Integers | None) -> list[Any]:
        _, totals, _, by_text = pick(rows, TOTAL, TOTAL, -1)
        sizes, is_own = np.diff(rows.firsts, append=len(rows)) - 1, rows.labels != TOTAL
        places, f_nu, total = self._places[rows.labels[is_own]], rows.counts[is_own], np.repeat(totals, sizes)
        cells = np.repeat(by_text if orders is None else orders, sizes) * len(self.labels) + places
        weights = self._weight(f_nu, self._n_nu.take(cells), total - f_nu, self._n_de.take(cells))
        extras = weights + np.log1p(total * self._slopes.take(cells))
        return [rows.distinct, totals.astype(np.float64), sizes, places, extras.astype(np.float32)]

    def classify(self, snapshot: Snapshot, tokens: Tokens, every: Scores | None = None) -> tuple[Integers, Scores]:
        """Each document's best label, as its place, and its lead. `every` gets the weight under each label."""
        settings = self._view.manifest.settings
        weights = _weights(self._view, snapshot, tokens, settings.floor, "classes", self._weigh)
        return weights.by_label(tokens, *settings.ngrams, self._slopes, self._priors, every)
