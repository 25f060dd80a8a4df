"""Telling which keys are fragments of one repeated phrase.

Fragments overlap, and occur about equally often on both sides. A common word joins many such keys by chance, so an
overlap counts only where few keys fit it.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import islice
from operator import neg

import numpy as np

from keyratio.frames import values_of
from keyratio.kernel.counting.rows import Mask
from keyratio.querying.scored import Scored

_OWN_SPREAD, _TOTAL_SPREAD = 1.25, 1.5
_MOST_FITTING = 3

_Edge = tuple[int, bool, tuple[str, ...]]  # a label's place, whether the tokens start a key or end it, and the tokens


class Phrases:
    """Of keys that have been seen more than once. `highest` is the highest order among them."""

    def __init__(self, scored: Scored, highest: int) -> None:
        self._waiting, self._highest = scored.take(np.argsort(-scored.f_nu, kind="stable")), highest
        self._places, self._own = self._waiting.places.tolist(), self._waiting.f_nu.tolist()
        self._total = (self._waiting.f_nu + self._waiting.f_de).tolist()
        self._keys: list[tuple[str, ...]] = []
        self._index: dict[tuple[int, tuple[str, ...]], int] = {}
        self._having: dict[_Edge, list[int]] = defaultdict(list)  # commonest first
        self._fitting = cache(self._fit)
        self._shown: set[int] = set()

    def _index_down_to(self, count: float) -> None:
        """Most keys are rare, and the best seldom are."""
        first = len(self._keys)
        if first < len(self._own) and self._own[first] >= count:
            stop = bisect_right(self._own, -count, key=neg)
            self._keys += values_of(self._waiting.strings.take(np.arange(first, stop)))
            for at in range(first, stop):
                place, key = self._places[at], self._keys[at]
                self._index[place, key] = at
                self._having[place, True, key[:-1]].append(at)
                self._having[place, False, key[1:]].append(at)

    def first_of_theirs(self, scored: Scored) -> Mask:
        """For keys in rank order: whether no earlier one, in this call or before, is of the same phrase."""
        firsts = []
        self._index_down_to(scored.f_nu.min(initial=2**62))
        for pair in zip(scored.places.tolist(), values_of(scored.strings), strict=True):
            firsts.append((at := self._index.get(pair)) not in self._shown)
            reached = [at] if at is not None and firsts[-1] else []
            while reached:
                self._shown.update(reached)
                reached = list({other for one in reached for other in self._joined_to(one)} - self._shown)
        return np.array(firsts, np.bool_)

    def _fit(self, edge: _Edge, own: int, total: int) -> list[int]:
        """The keys with this edge and about these counts; if those are many, with just these."""
        self._index_down_to(own / _OWN_SPREAD)
        having = self._having.get(edge, [])
        for own_spread, total_spread in ((_OWN_SPREAD, _TOTAL_SPREAD), (1, 1)):
            first = bisect_left(having, -own * own_spread, key=self._rarity)
            near = (having[at] for at in range(first, bisect_right(having, -own / own_spread, key=self._rarity)))
            alike = (at for at in near if total / total_spread <= self._total[at] <= total * total_spread)
            if len(found := list(islice(alike, _MOST_FITTING + 1))) <= _MOST_FITTING:
                return found
        return []

    def _rarity(self, at: int) -> int:
        return -int(self._own[at])

    def _joined_to(self, at: int) -> Iterator[int]:
        """Its parts and the keys that it is a part of. The highest order has no such keys, so overlaps stand in."""
        key, place = self._keys[at], self._places[at]
        for starts, tokens in ((True, key[1:]), (False, key[:-1])):
            yield from self._fitting((place, starts, key), self._own[at], self._total[at])
            part = self._index.get((place, tokens))
            if part is not None and self._fits(at, part, (place, not starts, tokens)):
                yield part
            if len(key) == self._highest:
                overlapping = self._fitting((place, starts, tokens), self._own[at], self._total[at])
                yield from (other for other in overlapping if self._fits(at, other, (place, not starts, tokens)))

    def _fits(self, at: int, other: int, edge: _Edge) -> bool:
        return at in self._fitting(edge, self._own[other], self._total[other])
