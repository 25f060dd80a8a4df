"""What one committed state of a store can answer, and how."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from keyratio import estimators, periods
from keyratio.budget import Budget
from keyratio.columns import Coded, Texts
from keyratio.errors import UnknownLabelError, UsageError
from keyratio.kernel.probing import Probes, of_column, of_keys
from keyratio.kernel.rows import TOTAL, Integers
from keyratio.kernel.tokens import GIVEN, SPLIT_HERE
from keyratio.labels import Label, label_name, label_names
from keyratio.periods import During
from keyratio.querying.lookup import Lookup
from keyratio.settings import floor_of, non_negative
from keyratio.storage.manifest import Manifest
from keyratio.storage.snapshot import Snapshot

Scores = NDArray[np.float64]


class Counts(NamedTuple):
    """A key's counts, and the totals of its order."""

    f_nu: int
    n_nu: int
    f_de: int
    n_de: int

    @property
    def exact(self) -> bool:
        return not isinstance(self, Bounds)


class Bounds(Counts):
    """Counts from a capped store that has folded: the true f_nu is no lower, and the true f_de no higher."""

    __slots__ = ()


class Ask(NamedTuple):
    """A query as the user put it."""

    label: Label | None
    against: Label = "all"
    estimator: str = "l1"
    theta: float | None = None
    lam: float = estimators.DEFAULT_LAM


class AskOptions(TypedDict, total=False):
    estimator: str
    theta: float | None
    lam: float
    against: Label
    during: During | None


def ask_of(label: Label | None, options: Mapping[str, Any]) -> Ask:
    if unknown := options.keys() - AskOptions.__annotations__.keys():
        raise UsageError(f"unknown option {min(unknown)!r}")
    return Ask(label, **{name: value for name, value in options.items() if name != "during"})


@dataclass(frozen=True, slots=True)
class Question:
    """A query, resolved against one state of a store."""

    own: int
    other: int
    minus_own: bool  # against the rest
    n_nu: list[int]  # by order
    n_de: list[int]
    only_order: int | None
    floor: int  # no key at or below it scores; -1 if even a key outside the label does
    use_ledger: bool
    estimate: estimators.Estimator

    def denominators(self, own: Any, other: Any) -> Any:
        return other - own if self.minus_own else other

    def scores(self, f_nu: Integers, f_de: NDArray[Any], orders: NDArray[Any]) -> Scores:
        by_order = self.only_order or orders
        n_nu, n_de = (np.array(totals, np.float64)[by_order] for totals in (self.n_nu, self.n_de))
        scores: Scores = self.estimate(f_nu.astype(np.float64), n_nu, f_de.astype(np.float64), n_de)
        return scores


class View:
    """Lives as long as the store is unchanged, and keeps its cache that long."""

    def __init__(self, name: str, manifest: Manifest, budget: Budget, older: View | None = None) -> None:
        self.name = name
        self.manifest = manifest
        self.version = -2
        self.budget = budget
        self.lookup: Lookup = Lookup(manifest, budget, older.lookup if older else None)
        self.questions: dict[tuple[Any, ...], Question] = {}
        self._windows: dict[tuple[str, str], View] = {}

    @cached_property
    def label_names(self) -> dict[int, str]:
        return {label: name for name, label in self.manifest.labels.flat().items()}

    @property
    def no_periods(self) -> str:
        if self.manifest.frozen:
            return f"{self.name} is frozen, and has no periods; ask the live store, or freeze it with --during"
        return f"{self.name} has no periods; count into some with --per, --period or batch(period=...)"

    def periods_in(self, during: During | None) -> list[str]:
        first, last = ("", "") if during is None else periods.ends_of(during)
        if not (names := periods.between(self.manifest.periods, first, last)):
            every, asked = sorted(self.manifest.periods), first if first == last else f"{first}..{last}"
            raise UsageError(
                f"{self.name} has no period in {asked!r}; its periods go from {every[0]!r} to {every[-1]!r}"
                if every
                else self.no_periods
            )
        return names

    def during(self, snapshot: Snapshot, during: During) -> tuple[View, Snapshot]:
        """Some periods, as a store of their own. The last two that were asked for keep their caches."""
        ends, windows = periods.ends_of(during), self._windows
        if (view := windows.get(ends)) is None:
            name = f"{self.name} during {ends[0] if ends[0] == ends[1] else '..'.join(ends)}"
            view = View(name, snapshot.during(self.periods_in(during)).manifest, self.budget)
            self._windows = dict([*list(windows.items())[-1:], (ends, view)])
        return view, snapshot.of(view.manifest)

    def label_id(self, label: Label | None) -> int:
        labels = self.manifest.labels
        if (name := label_name(label)) not in labels:
            names = sorted(labels)
            has = ", ".join(map(repr, names[:25])) + (f" and {len(names) - 25:,} more" if len(names) > 25 else "")
            raise UnknownLabelError(
                f"{self.name} has no label {name!r}; "
                + (f"it has {has}" if names else "it has none yet, so add text with a label")
            )
        return labels[name]

    def question(self, ask: Ask, min_count: int = 0) -> Question:
        """Resolve a query, or refuse it if the store cannot answer it rightly."""
        manifest, stored = self.manifest, self.manifest.settings
        theta = stored.theta if ask.theta is None else non_negative(ask.theta)
        estimate = estimators.bind(ask.estimator, theta, ask.lam)
        floor = 0 if ask.estimator in estimators.RATIOS else -1
        floor = max(floor_of(theta) if ask.estimator in estimators.USE_THETA else floor, min_count - 1)
        if floor < stored.floor and (manifest.frozen or not manifest.exact):
            wanted = f"theta={theta:g}" if ask.estimator in estimators.USE_THETA else ask.estimator
            state, remedy = (
                ("is frozen", "the live store")
                if manifest.frozen
                else ("has a capped ledger that has folded", "an uncapped store")
            )
            raise UsageError(
                f"{self.name} {state}, and lacks the counts at or below theta={stored.theta:g} that "
                f"{wanted} needs; ask {remedy}"
            )
        own, other = self.label_id(ask.label), TOTAL
        if ask.against not in ("all", "rest"):
            other = self.label_id(ask.against)
            if not manifest.exact:
                raise UsageError(
                    f"{self.name} has a capped ledger that has folded, so a label's counts may be too low, and "
                    "as a denominator they would overstate the ratio; use against='all' or 'rest'"
                )
        n_nu, n_de = manifest.totals[own], manifest.totals[other]
        if minus_own := ask.against == "rest":
            n_de = [total - count for total, count in zip(n_de, n_nu, strict=True)]
        question = Question(
            own,
            other,
            minus_own,
            n_nu,
            n_de,
            stored.orders[0] if len(stored.orders) == 1 else None,
            floor,
            floor < stored.floor,
            estimate,
        )
        if not min_count and len(self.questions) < 4096 and type(ask.label) is type(ask.against) is str:
            self.questions[ask] = question
        return question

    def probes(self, snapshot: Snapshot, keys: list[Any] | Texts) -> Probes:
        """A string is split at its spaces. If the store has no such key, it is split as the store's text was."""
        settings, provenance = self.manifest.settings, self.manifest.provenance
        tokens, spare = settings.new_tokens(), settings.new_tokens() if provenance & SPLIT_HERE else None
        resplit: dict[int, tuple[str, ...]] = {}
        probes = (
            of_column(tokens, keys, spare, resplit)
            if isinstance(keys, Texts)
            else of_keys(tokens, keys, spare, resplit)
        )
        if resplit:
            spelled = of_keys(tokens, [probes.words(at) for at in resplit])
            known = self.lookup.find(snapshot, spelled, TOTAL, TOTAL, use_ledger=not self.manifest.frozen).own
            for (at, words), count in zip(resplit.items(), known.tolist(), strict=True):
                if not count and (len(words) in settings.orders or not provenance & GIVEN):
                    probes.replace(at, tokens, words)
        orders = probes.column("order")
        for at in np.flatnonzero((orders < settings.ngrams[0]) | (orders > settings.ngrams[1]))[:1].tolist():
            words = probes.words(at)
            raise UsageError(settings.wrong_order(" ".join(words) if isinstance(keys, Texts) else keys[at], words))
        return probes

    def find(self, snapshot: Snapshot, probes: Probes, question: Question) -> tuple[Integers, Integers]:
        """f_nu and f_de, as far as the question needs them."""
        found = self.lookup.find(snapshot, probes, question.own, question.other, use_ledger=question.use_ledger)
        return found.own, question.denominators(found.own, found.other)

    def ratios(self, snapshot: Snapshot, probes: Probes, ask: Ask) -> Scores:
        question = self.question(ask)
        return question.scores(*self.find(snapshot, probes, question), probes.column("order"))

    def ratios_by_label(self, snapshot: Snapshot, probes: Probes, labels: Coded, ask: Ask) -> Scores:
        """Each key under its own label; 0 where that is missing."""
        if len(labels.bounds) - 1 != probes.count or len(labels.codes) != probes.count:
            raise UsageError("keys and labels differ in length; give one label, or None, for each key")
        names = [label_names(value) for value in labels.values]
        if any(len(some) > 1 for some in names):
            raise UsageError("a key has several labels; give one label, or None, for each key")
        if not any(names):
            return np.zeros(probes.count)
        question, totals = self.question(ask._replace(label=next(filter(None, names))[0])), self.manifest.totals
        ids = [self.label_id(some[0]) if some else TOTAL for some in names]
        own, orders = np.array(ids, np.int64)[labels.codes], probes.column("order")
        found = self.lookup.find(snapshot, probes, own, question.other, use_ledger=question.use_ledger)
        n_nu = np.array([totals[label] for label in ids])[labels.codes, orders]
        return np.where(own == TOTAL, 0.0, self.scores_by_label(question, found.own, n_nu, found.other, orders))

    def scores_by_label(
        self, question: Question, f_nu: Integers, n_nu: Integers, others: Integers, orders: Any
    ) -> Scores:
        n_de = question.denominators(n_nu, np.array(self.manifest.totals[question.other])[orders])
        columns = (f_nu, n_nu, question.denominators(f_nu, others), n_de)
        scores: Scores = question.estimate(*(column.astype(np.float64) for column in columns))
        return scores

    def counts(self, snapshot: Snapshot, probes: Probes, label: Label, against: Label) -> list[Counts | None]:
        question, frozen = self.question(Ask(label, against)), self.manifest.frozen
        found = self.lookup.find(snapshot, probes, question.own, question.other, use_ledger=not frozen)
        columns = found.own, question.denominators(found.own, found.other), probes.column("order"), found.promoted
        kind = Counts if self.manifest.exact else Bounds
        return [
            kind(f_nu, question.n_nu[order], f_de, question.n_de[order]) if promoted or not frozen else None
            for f_nu, f_de, order, promoted in zip(*(column.tolist() for column in columns), strict=True)
        ]
