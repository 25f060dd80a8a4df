"""What one committed state of a store can answer, and how."""

from __future__ import annotations

import threading
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keyratio import periods
from keyratio.budget import Budget
from keyratio.columns import Texts
from keyratio.errors import UsageError
from keyratio.kernel.counting.rows import TOTAL, Integers, Mask
from keyratio.kernel.lookup.probing import Probes, of_column, of_keys
from keyratio.kernel.text.tokens import GIVEN, SPLIT_HERE, Tokens
from keyratio.labels import Label
from keyratio.periods import During
from keyratio.querying.lookup import Lookup
from keyratio.querying.query import Query, Scores, Sides, empty_denominator, label_id, resolve
from keyratio.settings import MAX_ORDER
from keyratio.storage.manifest import Manifest
from keyratio.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from keyratio.kernel.lookup.score_table import ScoreTable
    from keyratio.kernel.lookup.weighing import Weights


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


class HeldWeights:
    """Of the whole table, for the query that documents were last scored by; and how many n-grams it has scored."""

    def __init__(self) -> None:
        self.lock, self.ngrams = threading.Lock(), 0
        self.name: object = None
        self.whole: Weights | None = None


class View:
    """Lives as long as the store is unchanged, and keeps its cache that long."""

    def __init__(self, name: str, manifest: Manifest, budget: Budget, older: View | None = None) -> None:
        self.name = name
        self.manifest = manifest
        self.version = -2
        self.budget = budget
        self.lookup: Lookup = Lookup(manifest, budget, older.lookup if older else None)
        # Within an epoch counts only grow, so these hold in all but their totals.
        self.resolved: dict[tuple[Any, ...], Sides] = {}
        if older and older.manifest.epoch == manifest.epoch > 0 and older.manifest.commit <= manifest.commit:
            self.resolved = older.resolved
        self.last_scores: tuple[object, ScoreTable | None] | None = None  # and the query that they are of
        self._windows: dict[tuple[str, str], View] = {}

    @cached_property
    def label_names(self) -> dict[int, str]:
        return {label: name for name, label in self.manifest.labels.flat().items()}

    @cached_property
    def weights(self) -> HeldWeights:
        return HeldWeights()

    @property
    def no_periods(self) -> str:
        if self.manifest.frozen:
            return f"{self.name} is frozen, and has no periods; ask the live store, or freeze it with --during"
        return f"{self.name} has no periods; count into some with --per, --period or batch(period=...)"

    def newest_period(self) -> str:
        if not (names := periods.begun(self.periods_in(None))):
            raise UsageError(
                f"every period of {self.name} lies in the future; check the clock, or name one with --during"
            )
        return names[-1]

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
        return label_id(self.manifest, self.name, label)

    def resolve(self, query: Query, min_count: int = 0) -> Sides:
        return resolve(self.manifest, self.name, query, min_count)

    def sides(self, query: Query) -> Sides:
        """Of a query that has something to divide by. They are remembered, for quick look-ups."""
        sides = self.resolve(query)
        if any(sides.n_nu[1:]) and not any(sides.n_de[1:]):
            raise empty_denominator(self.name, query.label)
        if len(self.resolved) < 4096 and type(query.label) is str and type(query.against) in (str, type(None)):
            self.resolved[query] = sides
        return sides

    def probes(self, snapshot: Snapshot, keys: list[Any]) -> Probes:
        probes = self.probes_of_any_order(snapshot, keys)
        for at in np.flatnonzero(~self.has_its_orders(probes))[:1].tolist():
            raise UsageError(self.manifest.settings.wrong_order(keys[at], probes.words(at)))
        return probes

    def has_its_orders(self, probes: Probes) -> Mask:
        orders, (low, high) = probes.column("order"), self.manifest.settings.ngrams
        return (orders >= low) & (orders <= high)

    def key_buffers(self) -> tuple[Tokens, Tokens | None]:
        """One for a key as it is spelled; and one for it as raw text, if the store's text was split otherwise."""
        settings = self.manifest.settings
        may_differ = self.manifest.provenance & SPLIT_HERE and settings.splits_words
        return settings.new_tokens(), settings.new_tokens() if may_differ else None

    def probes_of_any_order(self, snapshot: Snapshot, keys: list[Any] | Texts) -> Probes:
        """A string is split at its spaces. If the store has no such key, it is split as the store's text was."""
        (tokens, spare), resplit = self.key_buffers(), dict[int, tuple[str, ...]]()
        if isinstance(keys, Texts):
            probes = of_column(tokens, keys, spare, resplit)
        else:
            probes = of_keys(tokens, keys, spare, resplit)
        if resplit:
            orders, has_given_tokens = self.manifest.settings.orders, self.manifest.provenance & GIVEN
            known = self._totals(snapshot, of_keys(tokens, [probes.words(at) for at in resplit]))
            phrases = self._phrases(snapshot, resplit) if has_given_tokens else set()
            for (at, words), count in zip(resplit.items(), known.tolist(), strict=True):
                if not count and (len(words) in orders or not has_given_tokens or at in phrases):
                    probes.replace(at, tokens, words)
        return probes

    def _totals(self, snapshot: Snapshot, probes: Probes) -> Integers:
        return self.lookup.find(snapshot, probes, TOTAL, TOTAL, use_ledger=not self.manifest.frozen).own

    def _phrases(self, snapshot: Snapshot, keys: dict[int, tuple[str, ...]]) -> set[int]:
        """Those that are too long, and may have stood in the text. If a part never did, 0 is their true count."""
        order = self.manifest.settings.ngrams[1]
        parts = [(at, key[start : start + order]) for at, key in keys.items() for start in range(len(key) - order + 1)]
        counts = self._totals(snapshot, of_keys(self.manifest.settings.new_tokens(), [part for _, part in parts]))
        return {at for at, _ in parts} - {parts[place][0] for place in np.flatnonzero(counts == 0).tolist()}

    def ratios(self, snapshot: Snapshot, probes: Probes, query: Query) -> Scores:
        sides = self.sides(query)
        found = self.lookup.find(snapshot, probes, sides.own, sides.other, use_ledger=sides.use_ledger)
        orders = np.minimum(probes.column("order"), MAX_ORDER)
        return sides.scores(found.own, sides.denominators(found.own, found.other), orders)

    def counts(self, snapshot: Snapshot, probes: Probes, sides: Sides) -> list[Counts | None]:
        frozen = self.manifest.frozen
        found = self.lookup.find(snapshot, probes, sides.own, sides.other, use_ledger=not frozen)
        columns = found.own, sides.denominators(found.own, found.other), probes.column("order"), found.promoted
        kind = Counts if self.manifest.exact else Bounds
        return [
            kind(f_nu, sides.n_nu[order], f_de, sides.n_de[order]) if promoted or not frozen else None
            for f_nu, f_de, order, promoted in zip(*(column.tolist() for column in columns), strict=True)
        ]
