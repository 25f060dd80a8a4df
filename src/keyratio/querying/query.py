"""A query as the user puts it, and the two sides that it comes to in one state of a store."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from keyratio import estimators
from keyratio.errors import UnknownLabelError, UsageError
from keyratio.kernel.counting.rows import TOTAL, Integers
from keyratio.labels import Label, label_name
from keyratio.periods import During
from keyratio.settings import MAX_COUNT, floor_of, non_negative
from keyratio.storage.manifest import Manifest

Scores = NDArray[np.float64]


class QueryOptions(TypedDict, total=False):
    """A Query as keyword arguments, with the periods that it is about."""

    estimator: str
    theta: float | None
    lam: float
    against: Label | None
    during: During | None


class Query(NamedTuple):
    label: Label | None
    against: Label | None = None  # by default, what suits the estimator
    estimator: str = "l1"
    theta: float | None = None
    lam: float = estimators.DEFAULT_LAM

    @classmethod
    def of(cls, label: Label | None, options: Mapping[str, Any]) -> Query:
        if unknown := options.keys() - QueryOptions.__annotations__.keys():
            raise UsageError(f"unknown option {min(unknown)!r}")
        return cls(label, **{name: value for name, value in options.items() if name != "during" and value is not None})


@dataclass(frozen=True, slots=True)
class Sides:
    """A query's numerator and denominator: their labels' numbers, their totals by order, and how to compare them."""

    own: int
    other: int
    minus_own: bool  # against the rest
    n_nu: list[int]
    n_de: list[int]
    floor: int  # no key at or below it scores; -1 if even a key outside the label does
    use_ledger: bool
    estimate: estimators.Estimator

    def denominators(self, own: Any, other: Any) -> Any:
        return other - own if self.minus_own else other

    def scores(self, f_nu: Integers, f_de: NDArray[Any], orders: NDArray[Any]) -> Scores:
        is_one_order = len(orders) > 64 and orders.min() == orders.max()
        n_nu, n_de = (np.array(totals)[orders[0] if is_one_order else orders] for totals in (self.n_nu, self.n_de))
        return self.compare(f_nu, n_nu, f_de, n_de)

    def compare(self, *counts: Any) -> Scores:
        scores: Scores = self.estimate(*(np.asarray(column, np.float64) for column in counts))
        return scores


def label_id(manifest: Manifest, name: str, label: Label | None) -> int:
    """`name` is the store's, for the message."""
    if (wanted := label_name(label)) not in manifest.labels:
        names = sorted(manifest.labels)
        has = ", ".join(map(repr, names[:25])) + (f" and {len(names) - 25:,} more" if len(names) > 25 else "")
        raise UnknownLabelError(
            f"{name} has no label {wanted!r}; "
            + (f"it has {has}" if names else "it has none yet, so add text with a label")
        )
    return manifest.labels[wanted]


def resolve(manifest: Manifest, name: str, query: Query, min_count: int = 0) -> Sides:
    """Or refuse a query that the store cannot answer rightly."""
    stored, is_ratio = manifest.settings, query.estimator in estimators.RATIOS
    theta = stored.theta if query.theta is None else non_negative(query.theta)
    estimate = estimators.bind(query.estimator, theta, query.lam)
    against = ("all" if is_ratio else "rest") if query.against is None else query.against
    if against == "all" and not is_ratio:
        raise UsageError(
            f"{query.estimator} compares two separate samples, and 'all' includes the label itself; "
            "leave out `against`, or name 'rest' or another label"
        )
    floor = max(
        floor_of(theta) if query.estimator in estimators.USE_THETA else is_ratio - 1, min(min_count, MAX_COUNT) - 1
    )
    if floor < stored.floor and (manifest.frozen or not manifest.exact):
        wanted = f"theta={theta:g}" if query.estimator in estimators.USE_THETA else query.estimator
        state, remedy = (
            ("is frozen", "the live store")
            if manifest.frozen
            else ("has a capped ledger that has folded", "an uncapped store")
        )
        raise UsageError(
            f"{name} {state}, and lacks the counts at or below theta={stored.theta:g} that {wanted} needs; ask {remedy}"
        )
    own, other = label_id(manifest, name, query.label), TOTAL
    if against not in ("all", "rest"):
        other = label_id(manifest, name, against)
        if not manifest.exact:
            raise UsageError(
                f"{name} has a capped ledger that has folded, so a label's counts may be too low, and "
                "as a denominator they would overstate the ratio; use against='all' or 'rest'"
            )
    n_nu, n_de = manifest.totals[own], manifest.totals[other]
    if minus_own := against == "rest":
        n_de = [total - count for total, count in zip(n_de, n_nu, strict=True)]
    return Sides(own, other, minus_own, n_nu, n_de, floor, floor < stored.floor, estimate)


def empty_denominator(name: str, label: object, order: int | None = None) -> UsageError:
    what, remedy = (
        ("n-grams", "") if order is None else (f"n-grams of order {order}", ", or choose another with --order")
    )
    return UsageError(
        f"{name} has no {what} to compare {label!r} with, so the denominator is empty; "
        f"add text that has another label or none{remedy}"
    )
