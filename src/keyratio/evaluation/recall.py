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
from keyratio.jobs.building import sources_of
from keyratio.kernel.merging import members
from keyratio.kernel.rows import Keys, totalled
from keyratio.labels import Label, label_name
from keyratio.querying import ranking
from keyratio.querying.ranking import Filter, Scored
from keyratio.querying.view import Ask, Scores, View
from keyratio.reading.finding import Paths
from keyratio.reading.options import ReadOptions
from keyratio.reading.source import Source
from keyratio.reading.understanding import Understood
from keyratio.storage.snapshot import Snapshot
from keyratio.store import Store, read
from keyratio.writing.planning import distinct_spans
from keyratio.writing.shards import count_in_memory

DEFAULT_CUTOFF = 4000
MAX_CUTOFF = 10_000_000
THETAS = tuple(map(float, range(1, 10)))
LAMS = tuple(float(f"1e-{power}") for power in range(9, 0, -1))


@dataclass(frozen=True)
class Result:
    """`curve` is the recall at ranks 1 to the cut-off, and `auc` its mean. Unused parameters are None."""

    estimator: str
    theta: float | None
    lam: float | None
    auc: float
    recall: float
    precision: float
    curve: Scores = field(repr=False, compare=False)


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


def labelled_sources(files: Paths, label: Label, background: Paths, options: ReadOptions) -> list[Source]:
    """Files with no labels of their own carry `label`; background files carry none."""
    main, others = sources_of(files, None, background, options)
    for at, source in enumerate(main):
        if source.pipe:
            raise InputError(f"{source.path}: a pipe cannot be read twice; save it to a file")
        if source.peek().name in ("text", "counts") or source.reading.label_field == "":
            main[at] = source._replace(reading=replace(source.reading, labels=(label_name(label),)))
    return main + others


@dataclass
class HeldOut:
    """The distinct keys of a test set, and those that it has under the label."""

    keys: Keys
    correct: Keys

    @classmethod
    def read(cls, store: Store, label: Label, sources: Sequence[Source]) -> HeldOut:
        settings, budget = read(store, lambda view, _: (view.manifest.settings, view.budget))
        shard, [(remainders, labelled)], _ = count_in_memory(settings, budget, distinct_spans(sources, settings), 1)
        understood = Understood()
        for sample in shard.samples:
            understood.see(sample)
        understood.require_used(sources)
        keys = totalled(remainders, labelled.without_text()).distinct
        correct = labelled.keys[labelled.labels == shard.labels.get(label_name(label), -1)]
        names = ", ".join(source.path for source in sources[:3])
        if not len(correct):
            has = ", ".join(map(repr, sorted(shard.labels)[:25])) or "none"
            raise InputError(
                f"{names}: no n-gram has the label {label!r} (labels there: {has}); check --label-field and --contexts"
            )
        if len(correct) == len(keys):
            raise InputError(
                f"{names}: every n-gram has the label {label!r}, so any ranking is perfect; add a background"
            )
        return cls(keys, correct)


class Trial:
    """A store's counts for the keys of one test set, ready to be scored in many ways."""

    def __init__(self, store: Store, label: Label, against: Label, held_out: HeldOut) -> None:
        def take_counts(view: View, snapshot: Snapshot) -> None:
            manifest = view.manifest
            self.floor = manifest.settings.floor if manifest.frozen or not manifest.exact else 0
            ask = Ask(label, against, theta=self.floor)
            self._question = view.question(ask)
            parts = ranking.scan(view, snapshot, ask, Filter()).parts
            self._known = Scored.joined(
                [part.take(np.flatnonzero(members(part.keys, held_out.keys))) for part in parts]
            )

        read(store, take_counts)
        hits = members(self._known.keys, held_out.correct).astype(np.float64)
        # Every other test key scores 0.
        self._sizes = np.append(np.ones(len(hits)), len(held_out.keys) - len(hits))
        self._hits = np.append(hits, len(held_out.correct) - hits.sum())

    def can_answer(self, theta: float | None) -> bool:
        return (theta or 0) >= self.floor

    def run(self, estimator: str, theta: float | None, lam: float | None, cutoff: int) -> Result:
        question = replace(self._question, estimate=estimators.bind(estimator, theta or 0, lam or 0))
        scores = question.scores(self._known.f_nu, self._known.f_de, self._known.orders)
        curve = _curve(np.append(scores, 0), self._sizes, self._hits, cutoff)
        precision = curve[-1] * self._hits.sum() / min(cutoff, self._sizes.sum())
        return Result(estimator, theta, lam, float(curve.mean()), float(curve[-1]), float(precision), curve)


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
    **options: Unpack[ReadOptions],
) -> list[Result]:
    """A result for each of the five ratio estimators that the store can answer.

    With `dev`, θ and λ are those with the best AUC there; without, the store's θ and the default λ.
    """

    def trial(files: Paths, others: Paths) -> Trial:
        return Trial(store, label, against, HeldOut.read(store, label, labelled_sources(files, label, others, options)))

    store.top(label, 0, against=against)  # a wrong label is the store's error, not the test set's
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
    return results
