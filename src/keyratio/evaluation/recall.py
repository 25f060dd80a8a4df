"""The paper's evaluation: rank a test set's distinct n-grams, and see how soon the label's own come."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from keyratio import estimators
from keyratio.errors import InputError, UsageError
from keyratio.ingest.shards import Share
from keyratio.jobs.building import sources_of
from keyratio.kernel.counting.merging import members
from keyratio.kernel.counting.rows import TOTAL, Integers, Keys, totalled
from keyratio.labels import Label, label_name
from keyratio.periods import During
from keyratio.querying.query import Query, Scores
from keyratio.querying.ranking import Request, Scan
from keyratio.querying.scored import Scored
from keyratio.querying.view import View
from keyratio.reading.discovery import Paths
from keyratio.reading.options import ReadOptions
from keyratio.reading.source import Source
from keyratio.reading.understanding import Understood
from keyratio.storage.snapshot import Snapshot
from keyratio.store import Store, read
from keyratio.tracking.distinct import distinct_ranges

DEFAULT_CUTOFF = 4000
MAX_CUTOFF = 10_000_000
THETAS = tuple(map(float, range(1, 10)))
LAMS = tuple(float(f"1e-{power}") for power in range(9, 0, -1))


@dataclass(frozen=True)
class Result:
    """`curve` is the recall at ranks 1 to the cut-off, and `auc` its mean. Unused parameters are None.

    `average_precision` is over the test set's occurrences, and `chance` is the result of a random ranking.
    """

    estimator: str
    theta: float | None
    lam: float | None
    auc: float
    recall: float
    precision: float
    curve: Scores = field(repr=False, compare=False)
    average_precision: float = 0
    chance: Result | None = field(default=None, repr=False, compare=False)


def rank_recall(scores: ArrayLike, correct: ArrayLike, cutoff: int = DEFAULT_CUTOFF) -> Scores:
    """Recall at ranks 1 to `cutoff`. Keys that tie give their expected hits under a random order."""
    hits = np.asarray(correct, np.float64)
    return _curve(np.asarray(scores, np.float64), np.ones(len(hits)), hits, cutoff)


def _curve(scores: Scores, sizes: Scores, hits: Scores, cutoff: int) -> Scores:
    """Each score stands for `sizes` keys, of which `hits` are correct."""
    if not 1 <= cutoff <= MAX_CUTOFF:
        raise UsageError(f"the cut-off must be from 1 to {MAX_CUTOFF:,}, not {cutoff}")
    if not hits.any():
        raise UsageError("no key is correct, so recall has no meaning")
    groups = np.unique(-scores, return_inverse=True)[1]
    ranks, found = (np.cumsum(np.append(0, np.bincount(groups, column))) for column in (sizes, hits))
    curve: Scores = np.interp(np.arange(1, cutoff + 1), ranks, found) / hits.sum()
    return curve


def _average_precision(scores: Scores, sizes: Scores, hits: Scores) -> float:
    groups = np.unique(-scores, return_inverse=True)[1]
    seen, found = np.cumsum(np.bincount(groups, sizes)), np.bincount(groups, hits)
    return float((found * np.cumsum(found) / np.maximum(seen, 1)).sum() / hits.sum())


def labelled_sources(files: Paths, label: Label, background: Paths, options: ReadOptions) -> list[Source]:
    """Files with no labels of their own carry `label`; background files carry none."""
    main, others = map(list, sources_of(files, None, background, options))
    for at, source in enumerate(main):
        if source.pipe:
            raise InputError(f"{source.path}: a pipe cannot be read twice; save it to a file")
        if source.peek().name in ("text", "counts") or source.reading.label_field == "":
            main[at] = source._replace(reading=replace(source.reading, labels=(label_name(label),)))
    return main + others


@dataclass
class HeldOut:
    """The distinct keys of a test set, with their counts in all and under the label."""

    keys: Keys
    totals: Integers
    own: Integers

    @classmethod
    def read(cls, store: Store, label: Label, sources: Sequence[Source]) -> HeldOut:
        settings, budget = read(store, lambda view, _: (view.manifest.settings, view.budget))
        share = Share(settings, budget, distinct_ranges(sources, settings), 1)
        shard, (remainders, labelled) = share.shard, share.part(0)
        Understood.of(shard.samples).require_used(sources)
        rows = totalled(remainders, labelled.without_text())
        keys, own = rows.distinct, rows.under(shard.labels.get(label_name(label), -1))
        names = ", ".join(source.path for source in sources[:3])
        if not own.any():
            has = ", ".join(map(repr, sorted(shard.labels)[:25])) or "none"
            raise InputError(
                f"{names}: no n-gram has the label {label!r} (labels there: {has}); check --label-field and --contexts"
            )
        if own.all():
            raise InputError(
                f"{names}: every n-gram has the label {label!r}, so any ranking is perfect; add a background"
            )
        return cls(keys, rows.under(TOTAL), own)


class Trial:
    """A store's counts for the keys of one test set, ready to be scored in many ways."""

    def __init__(
        self, store: Store, label: Label, against: Label, held_out: HeldOut, during: During | None = None
    ) -> None:
        def take_counts(view: View, snapshot: Snapshot) -> None:
            manifest = view.manifest
            self.floor = manifest.settings.floor if manifest.frozen or not manifest.exact else 0
            query = Query(label, against, theta=self.floor)
            self._sides, parts = view.sides(query), Scan(view, snapshot, Request(query)).parts()
            self._known = Scored.joined(
                [part.take(np.flatnonzero(members(part.keys, held_out.keys))) for part in parts]
            )

        read(store, take_counts, during)
        places = np.searchsorted(held_out.keys, self._known.keys)

        def with_the_rest(column: Integers) -> Scores:
            """Every other test key scores 0."""
            return np.append(column[places], column.sum() - column[places].sum()).astype(np.float64)

        self._sizes, self._hits = with_the_rest(np.ones_like(held_out.own)), with_the_rest(np.minimum(held_out.own, 1))
        self._occurrences = with_the_rest(held_out.totals), with_the_rest(held_out.own)

    def can_answer(self, theta: float | None) -> bool:
        return (theta or 0) >= self.floor

    def run(self, estimator: str, theta: float | None, lam: float | None, cutoff: int) -> Result:
        sides = replace(self._sides, estimate=estimators.bind(estimator, theta or 0, lam or 0))
        scores = np.append(sides.scores(self._known.f_nu, self._known.f_de, self._known.orders), 0)
        return self._result(estimator, theta, lam, scores, cutoff)

    def chance(self, cutoff: int) -> Result:
        return self._result("chance", None, None, np.zeros(len(self._sizes)), cutoff)

    def _result(self, name: str, theta: float | None, lam: float | None, scores: Scores, cutoff: int) -> Result:
        curve = _curve(scores, self._sizes, self._hits, cutoff)
        precision = curve[-1] * self._hits.sum() / min(cutoff, self._sizes.sum())
        figures = float(curve.mean()), float(curve[-1]), float(precision)
        return Result(name, theta, lam, *figures, curve, _average_precision(scores, *self._occurrences))


def evaluate(
    store: Store,
    label: Label,
    test: Paths,
    *,
    dev: Paths = (),
    background: Paths = (),
    dev_background: Paths = (),
    cutoff: int = DEFAULT_CUTOFF,
    against: Label = "all",
    during: During | None = None,
    **options: Unpack[ReadOptions],
) -> list[Result]:
    """A result for each of the five ratio estimators that the store can answer.

    With `dev`, θ and λ are those with the best AUC there; without, the store's θ and the default λ.
    """

    def trial(files: Paths, others: Paths) -> Trial:
        return Trial(
            store, label, against, HeldOut.read(store, label, labelled_sources(files, label, others, options)), during
        )

    store.top(label, 0, against=against, during=during)  # a wrong label is the store's error, not the test set's
    on_test, on_dev = trial(test, background), trial(dev, dev_background) if dev else None
    results = []
    for name in estimators.RATIOS:
        thetas = (
            [None]
            if name not in estimators.USE_THETA
            else sorted({*THETAS, max(store.theta, 1)})
            if on_dev
            else [store.theta]
        )
        lams = [None] if name not in estimators.USE_LAM else LAMS if on_dev else [estimators.DEFAULT_LAM]
        choices = [choice for choice in product(thetas, lams) if on_test.can_answer(choice[0])]
        if on_dev and choices:
            choices = [choices[np.argmax([on_dev.run(name, theta, lam, cutoff).auc for theta, lam in choices])]]
        results += [on_test.run(name, theta, lam, cutoff) for theta, lam in choices]
    chance = on_test.chance(cutoff)
    return [replace(result, chance=chance) for result in results]
