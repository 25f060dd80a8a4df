"""Hashing ready-made counts."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from keyratio.columns import Strings, bounds_of
from keyratio.errors import BadRecord
from keyratio.kernel.counting.rows import TOTAL, Integers, Keys, Rows, merge
from keyratio.kernel.lookup.probing import of_keys
from keyratio.kernel.text.strings import joined
from keyratio.reading.records import Frequencies
from keyratio.settings import MAX_COUNT, MAX_ORDER, Settings
from keyratio.wording import counted


class Tabulator:
    """Hashes (key, count) pairs."""

    def __init__(self, settings: Settings, labels: tuple[str, ...]) -> None:
        self._settings, self._labels = settings, labels
        self._foreign = self._rows = 0
        self._first_keys: list[list[str]] = []
        self._parts: list[Rows] = []
        self._pending = [0] * (MAX_ORDER + 1)
        self._listed = [0] * (MAX_ORDER + 1)

    def add(self, keys: list[Any], counts: list[Any]) -> None:
        """All of them, or none."""
        settings, tokens = self._settings, self._settings.new_tokens()
        if not all(type(count) is int and count >= 0 for count in counts):
            counts = [_whole(count, f"the count of {key!r:.60}") for key, count in zip(keys, counts, strict=True)]
        if self.listed + sum(counts) > MAX_COUNT:
            raise BadRecord(f"the counts add up to more than the limit of {MAX_COUNT:,}; check them")
        resplit: dict[int, tuple[str, ...]] = {}
        probes = of_keys(tokens, keys, settings.new_tokens() if settings.splits_words else None, resplit)
        orders, numbers = probes.column("order"), np.array(counts, np.int64)
        for at in np.flatnonzero((orders < settings.ngrams[0]) | (orders > settings.ngrams[1]))[:1].tolist():
            if not orders[at]:
                raise BadRecord("a count has no key; add it, or remove the row")
            raise BadRecord(
                f"the key {keys[at]!r:.80} has {counted(int(orders[at]), 'token')}, but the store counts "
                f"{settings.spell('ngrams')}; use a store with --ngrams {orders[at]}"
            )
        for at, words in resplit.items():
            if len(words) == orders[at]:  # only normalising sets them apart
                probes.replace(at, tokens, words)
            else:
                self._foreign += 1
        starts = probes.column("offset").astype(np.int64)
        texts = Strings(probes.text_bytes(), starts, starts + probes.column("size") * bool(self._labels))
        self._parts.append(_summed(probes.column("key"), numbers, texts))
        self._first_keys += [list(probes.words(at)) for at in range(min(len(keys), 3 - len(self._first_keys)))]
        self._rows += len(keys)
        for order in settings.orders:
            self._pending[order] += (count := int(numbers[orders == order].sum()))
            self._listed[order] += count

    @property
    def listed(self) -> int:
        return sum(self._listed)

    def is_sum(self, count: int) -> bool:
        return self._rows > 1 and count == self.listed

    def state_total(self, total: int | Mapping[int, int] | None) -> None:
        """Add the occurrences that `total` has beyond the listed ones."""
        if total is None:
            return
        if not isinstance(total, Mapping):
            orders = [order for order, count in enumerate(self._listed) if count] or self._settings.orders
            if len(orders) > 1:
                raise BadRecord("one total cannot serve keys of several orders; give each order its own")
            total = {orders[0]: total}
        for order, stated in total.items():
            if order not in self._settings.orders:
                raise BadRecord(
                    f"a total is given for order {order}, but the store counts {self._settings.spell('ngrams')}"
                )
            unlisted = _whole(stated, "the total") - self._listed[order]
            if unlisted < 0:
                raise BadRecord(
                    f"the total, {stated:,}, is below the sum of the counts, {self._listed[order]:,}; check it"
                )
            self._pending[order] += unlisted
            self._pending[0] += unlisted

    def frequencies(self) -> Frequencies:
        """What was added since the last call."""
        listed = Frequencies(self._labels, merge(self._parts), self._pending, self._first_keys, self._foreign)
        self._parts, self._pending, self._foreign = [], [0] * (MAX_ORDER + 1), 0
        return listed


def _summed(keys: Keys, counts: Integers, texts: Strings) -> Rows:
    """As labelled rows, all under TOTAL."""
    unique, firsts, places = np.unique(keys, True, True)
    sums, kept = np.zeros(len(unique), np.int64), texts.take(firsts)
    np.add.at(sums, places, counts)
    labels = np.full(len(unique), TOTAL, np.uint16)
    return Rows(unique, sums, labels, bounds_of(kept.stops - kept.starts), joined(kept, b"")).take(sums != 0)


def _whole(count: Any, what: str) -> int:
    if not isinstance(count, Real) or not 0 <= count <= MAX_COUNT or count % 1:  # type: ignore[operator]
        raise BadRecord(f"{what} must be a whole number from 0 to {MAX_COUNT:,}, not {count!r:.40}")
    return int(count)  # type: ignore[call-overload, no-any-return]
