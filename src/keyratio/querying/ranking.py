"""Ranking a label's keys, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from keyratio.errors import UsageError
from keyratio.formatting.listing import Listing
from keyratio.kernel.counting.merging import gather_text, pick
from keyratio.kernel.counting.rows import TOTAL, Integers, Rows
from keyratio.labels import Label, label_name
from keyratio.periods import During
from keyratio.querying.filters import FilterOptions, Filters
from keyratio.querying.query import Query, QueryOptions, empty_denominator
from keyratio.querying.results import Ranking, RowShape
from keyratio.querying.scored import Scored, in_rank_order
from keyratio.querying.view import View
from keyratio.settings import take
from keyratio.storage.manifest import LABELLED
from keyratio.storage.snapshot import Snapshot


class RankOptions(QueryOptions, FilterOptions, total=False):
    stats: bool


class Request(NamedTuple):
    query: Query
    filters: Filters = Filters()
    stats: bool = False

    @classmethod
    def of(cls, label: Label | None, options: Mapping[str, Any]) -> Request:
        rest = dict(options)
        filters, stats = Filters.of(take(rest, FilterOptions)), bool(rest.pop("stats", False))
        return cls(Query.of(label, rest), filters, stats)


def check_k(k: object, name: str = "k") -> None:
    if k is not None and (not isinstance(k, int | np.integer) or k < 0):
        raise UsageError(f"{name} must be a whole number of at least 0, or None, not {k!r}")


class Scan:
    """The keys that can score under one label or each. With a `baseline`, the denominator is the same label there."""

    def __init__(self, view: View, snapshot: Snapshot, request: Request, baseline: Snapshot | None = None) -> None:
        self._view, self._snapshot, self._baseline, self._filters = view, snapshot, baseline, request.filters
        query, settings, totals = request.query, view.manifest.settings, view.manifest.totals
        self._is_one = query.label is not None
        labels = [query.label] if self._is_one else sorted(view.manifest.labels)
        if self._filters.order not in (None, *settings.orders):
            raise UsageError(
                f"{view.name} has no keys of order {self._filters.order}; it counts {settings.spell('ngrams')}"
            )
        if self._filters.collapse and settings.ngrams[1] == 1:
            raise UsageError(f"{view.name} has keys of one token, which cannot overlap; leave out --collapse")
        self._sift = self._filters.sifter(settings)
        self.sides = sides = (
            view.resolve(query._replace(label=labels[0]), max(self._filters.min_count, 1)) if labels else None
        )
        ids = [view.label_id(label) for label in labels]
        self._places = np.zeros(max(ids, default=0) + 1, np.int64)
        self._places[ids] = np.arange(len(ids))
        self._n_nu = self._n_de = np.array([totals[label] for label in ids], np.int64)
        includes_own = False
        if sides:
            others = baseline.manifest.totals[sides.own] if baseline else totals[sides.other]
            self._n_de = sides.denominators(self._n_nu, np.broadcast_to(others, self._n_nu.shape))
            includes_own = sides.other == TOTAL and not sides.minus_own
            self._require_denominators(labels, self._n_de - self._n_nu * (includes_own and request.stats))
        names = None if self._is_one else list(map(str, labels))
        self.shape = RowShape(names, (self._n_nu, self._n_de, includes_own) if request.stats else None)

    def _require_denominators(self, labels: list[Any], n_de: Integers) -> None:
        is_empty = (n_de == 0) & (self._n_nu > 0)
        is_empty[
            :, [order for order in range(is_empty.shape[1]) if not order or self._filters.order not in (None, order)]
        ] = False
        for place, order in np.argwhere(is_empty)[:1].tolist():
            if self._baseline:
                raise UsageError(f"no other period has n-grams of {labels[place]!r} to compare with; narrow --during")
            raise empty_denominator(self._view.name, labels[place], order if n_de[place, 1:].any() else None)

    def parts(self) -> Iterator[Scored]:
        """A hash range at a time, before the filters on text."""
        if sides := self.sides:
            step, labels = self._view.budget.step, (sides.own, sides.other) if self._is_one else None
            for _, rows in self._snapshot.scan(sides.floor, step if labels else step // 4, labels):
                yield self._scored(rows)

    def _scored(self, rows: Rows) -> Scored:
        sides = self.sides
        assert sides
        picked = pick(rows, sides.own, sides.other, sides.floor) if self._is_one else self._pick_all(rows)
        if self._filters.order is not None:
            picked = picked[:, picked[3] == self._filters.order]
        at, f_nu, others, orders, *own = np.ascontiguousarray(picked)
        keys, places = rows.keys[at], self._places[own[0]] if own else np.zeros_like(at)
        if self._baseline:
            others = self._baseline.select(LABELLED, keys, text=False).under(sides.own)
        f_de = sides.denominators(f_nu, others)
        scores = sides.compare(f_nu, self._n_nu[places, orders], f_de, self._n_de[places, orders])
        return Scored(keys, f_nu, f_de, orders, scores, places, *gather_text(rows.offsets, rows.text, at))

    def _pick_all(self, rows: Rows) -> Integers:
        """As `pick` does, for every label, which is a fifth row."""
        assert self.sides
        other = self.sides.other
        each_key = pick(rows, TOTAL, other, -1)
        chosen = np.flatnonzero((rows.counts > self.sides.floor) & (rows.labels != TOTAL) & (rows.labels != other))
        first, _, others, orders = each_key[:, np.searchsorted(each_key[0], chosen, "right") - 1]
        return np.array([first, rows.counts[chosen], others, orders, rows.labels[chosen]], np.int64)

    def top(self, k: int | None) -> Ranking:
        if self._filters.collapse:
            return self.shape.ranking(self._best_phrases(k))
        held: list[Scored] = []
        for part in self.parts():
            held.append(self._sift(part) if k is None else self._contenders(part, k))
            if k is not None and sum(map(len, held)) > 2 * k * len(self._n_nu):
                held = [(whole := Scored.joined(held)).take(whole.order(k))]
        return self.shape.ranking((whole := Scored.joined(held)).take(whole.order(k)))

    def _contenders(self, part: Scored, k: int) -> Scored:
        """Filters on text are slow, so they see no more of the best keys than it takes."""
        wanted = k if self._is_one else len(part)
        while len(kept := self._sift(best := part.contenders(wanted))) < k and len(best) < len(part):
            wanted = 8 * len(best)
        return kept

    def listing(self) -> Listing:
        """The store is read now, and the rows come in order."""
        budget, shape = self._view.budget, self.shape
        parts = (
            self._collapsed() if self._filters.collapse else in_rank_order(map(self._sift, self.parts()), budget.tally)
        )
        return Listing(parts, shape.frame(Scored.joined([])), budget, shape.rows, shape.frame)

    def _collapsed(self) -> Iterator[Scored]:
        """A fragment that a filter hides still joins the others."""
        from keyratio.querying.collapsing import Phrases

        whole, settings = Scored.joined(list(self.parts())), self._view.manifest.settings
        repeated = whole.take(np.flatnonzero(whole.f_nu > max(min(settings.floor, 2), 1)))
        phrases = Phrases(repeated, self._filters.order or settings.ngrams[1])
        parts = map(self._sift, whole.in_order(64))
        return (part.take(np.flatnonzero(phrases.first_of_theirs(part))) for part in parts)

    def _best_phrases(self, k: int | None) -> Scored:
        held = []
        for part in self._collapsed():
            held.append(part)
            if self._is_one and k is not None and sum(map(len, held)) >= k:
                break
        return (whole := Scored.joined(held)).take(whole.order(k))


def trending(request: Request, k: int | None, during: During | None, view: View, whole: Snapshot) -> Ranking:
    view.label_id(request.query.label)
    window, part = view.during(whole, view.newest_period() if during is None else during)
    if label_name(request.query.label) not in window.manifest.labels:
        none = np.empty(0, np.int64)
        return RowShape(None, (none, none, False) if request.stats else None).ranking(Scored.joined([]))
    return Scan(window, part, request, whole).top(k)
