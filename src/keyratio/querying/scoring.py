"""Scoring and classifying documents, from Python and from files."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from keyratio.columns import Strings
from keyratio.errors import UsageError
from keyratio.formatting.listing import Listing
from keyratio.frames import Frame
from keyratio.kernel.counting.rows import Integers
from keyratio.kernel.lookup.probing import of_ngrams
from keyratio.labels import Label
from keyratio.querying.documents import Documents, Walk, unlabelled_sources
from keyratio.querying.query import Query, Scores
from keyratio.querying.ranking import check_k
from keyratio.querying.view import View
from keyratio.querying.weighing import SHORTNESS, Classifier, Scorer, rows_in
from keyratio.reading.discovery import Paths
from keyratio.storage.snapshot import Snapshot

Opener = Callable[[Callable[[View, Snapshot], Any]], Any]  # runs a function on the last commit


class Evidence(NamedTuple):
    """A key behind a document's score."""

    key: tuple[str, ...]
    score: float
    f_nu: int
    f_de: int
    occurrences: int
    share: float


class _Judge:
    """Each batch of documents is judged by the last commit."""

    def __init__(self, opener: Opener, prepare: Callable[[View], Any]) -> None:
        self._opener, self._prepare, self._last = opener, prepare, (None, None)
        view = opener(lambda view, _: self._ready(view) and view)
        self._settings, self._budget = view.manifest.settings, view.budget

    def _ready(self, view: Any) -> Any:
        if (last := self._last)[0] is not view:
            last = self._last = view, self._prepare(view)
        return last[1]

    def _ask(self, action: Callable[[Any, Snapshot], Any]) -> Any:
        return self._opener(lambda view, snapshot: action(self._ready(view), snapshot))

    def _listing(self, paths: Paths, on_bad: Any, options: dict[str, Any], judge: Any, select: Any = iter) -> Listing:
        sources = unlabelled_sources(paths, options)

        def work(documents: Documents) -> Frame:
            columns, is_wanted = judge(documents)
            is_wanted = np.broadcast_to(is_wanted, len(documents.places))
            results = Frame(len(is_wanted), columns).take(np.flatnonzero(is_wanted))
            return documents.records.own_fields(documents.source.name_shown, documents.places[is_wanted]).with_columns(
                results.columns
            )

        frames = Walk(self._settings, self._budget, on_bad).over_files(sources, work)
        return Listing(select(frames), Frame(0, self._no_results), self._budget)

    _no_results: dict[str, Any]


class Scoring(_Judge):
    def __init__(self, opener: Opener, label: Label, options: Mapping[str, Any]) -> None:
        query, is_mean = Query.of(label, options), options.get("estimator") is not None
        if "lam" in options and not is_mean:
            raise UsageError("lam belongs to the estimators l2 and elastic; name one, or leave lam out")
        super().__init__(opener, lambda view: Scorer(view, query, is_mean))
        self._no_results = {"score": np.empty(0), "matches": np.empty(0, np.int64), "ngrams": np.empty(0, np.int64)}

    def _columns(self, documents: Documents) -> dict[str, Any]:
        return dict(self._ask(lambda scorer, snapshot: scorer.score(snapshot, documents.tokens)))

    def of_texts(self, texts: Iterable[Any]) -> Scores:
        parts = Walk(self._settings, self._budget).over_texts(texts, lambda some: self._columns(some)["score"])
        return np.concatenate([np.empty(0), *parts])

    def of_files(self, paths: Paths, top: int | None, min_score: float | None, on_bad: Any, options: Any) -> Listing:
        check_k(top, "top")
        if min_score is not None and (not isinstance(min_score, int | float | np.number) or math.isnan(min_score)):
            raise UsageError(f"min_score must be a number, not {min_score!r}")
        best, least = _Best(sys.maxsize if top is None else top), -math.inf if min_score is None else min_score

        def judge(documents: Documents) -> tuple[dict[str, Any], Any]:
            scores = (columns := self._columns(documents))["score"]
            return columns, (scores >= least) & (scores > best.bar)

        return self._listing(paths, on_bad, options, judge, iter if top is None else best.among)

    def explain(self, text: Any) -> list[Evidence]:
        def work(documents: Documents) -> list[Evidence]:
            return list(self._opener(lambda view, last: _evidence(self._ready(view), view, last, documents)))

        [evidence] = Walk(self._settings, self._budget, keep_text=True).over_texts([text], work)
        return sorted(evidence, key=lambda item: (-item.share, -item.f_nu, item.key))


def _evidence(scorer: Scorer, view: View, snapshot: Snapshot, documents: Documents) -> list[Evidence]:
    probes = of_ngrams(documents.tokens, *view.manifest.settings.ngrams)
    keys, firsts, repeats = np.unique(probes.column("key"), return_index=True, return_counts=True)
    rows, orders = rows_in(view, snapshot, documents.tokens, scorer.sides.floor)
    (values, f_nu, f_de), at = scorer.weigh(rows, orders), np.searchsorted(keys, rows.distinct)
    scores = values if scorer.is_mean else np.exp(values)
    shares = values * repeats[at] / probes.count if scorer.is_mean else values / (len(keys) + SHORTNESS)
    columns = (column[values != 0].tolist() for column in (firsts[at], scores, f_nu, f_de, repeats[at], shares))
    return [Evidence(probes.words(first), *rest) for first, *rest in zip(*columns, strict=True)]


class _Best:
    """The records with the highest scores; of equal ones, the earliest. One must be above the `bar` to get in."""

    def __init__(self, count: int) -> None:
        self._count, self.bar = count, -math.inf if count else math.inf

    def among(self, frames: Iterator[Frame | None]) -> Iterator[Frame]:
        held: list[Frame] = []
        scores: list[Scores] = []
        size = 0
        for frame in filter(None, frames):
            if frame.size or not held:  # one with no rows still names the columns
                own = list(frame.columns.values())[-3]
                best = self._order([own])
                held.append(Frame.joined([frame.take(best)]))
                scores.append(own[best])
                size += len(best)
            if size >= 2 * self._count > 0:
                best, size = self._order(scores), self._count
                held, scores = [Frame.joined(held).take(best)], [np.concatenate(scores)[best]]
                self.bar = scores[0][-1]
        yield from [Frame.joined(held).take(self._order(scores))] if held else []

    def _order(self, scores: list[Scores]) -> Integers:
        return np.argsort(-np.concatenate(scores), kind="stable")[: self._count]


class Classifying(_Judge):
    def __init__(self, opener: Opener) -> None:
        super().__init__(opener, Classifier)
        self._no_results = {"predicted": Strings.of([]), "margin": np.empty(0)}

    def _best(self, documents: Documents) -> tuple[list[str], Any, Scores]:
        return self._ask(lambda one, snapshot: (one.labels, *one.classify(snapshot, documents.tokens)))  # type: ignore[no-any-return]

    def of_texts(self, texts: Iterable[Any]) -> list[str]:
        parts = Walk(self._settings, self._budget).over_texts(texts, self._best)
        return [labels[place] for labels, places, _ in parts for place in places.tolist()]

    def weights(self, texts: Iterable[Any]) -> Scores:
        """A row for each document, and a column for each label in order of name."""

        def weigh(documents: Documents, classifier: Classifier, snapshot: Snapshot) -> Scores:
            every = np.empty((len(documents.places), len(classifier.labels)))
            classifier.classify(snapshot, documents.tokens, every)
            return every

        none = self._ask(lambda classifier, _: np.empty((0, len(classifier.labels))))
        walk = Walk(self._settings, self._budget)
        return np.concatenate([none, *walk.over_texts(texts, lambda some: self._ask(partial(weigh, some)))])

    def of_files(self, paths: Paths, on_bad: Any, options: dict[str, Any]) -> Listing:
        def judge(documents: Documents) -> tuple[dict[str, Any], Any]:
            labels, places, leads = self._best(documents)
            distinct, codes = np.unique(places, return_inverse=True)
            return {
                "predicted": Strings.of([labels[at] for at in distinct.tolist()]).take(codes),
                "margin": leads,
            }, True

        return self._listing(paths, on_bad, options, judge)
