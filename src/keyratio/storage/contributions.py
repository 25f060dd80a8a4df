"""Fresh counts, as a draft takes them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from keyratio.kernel.counting.rows import Rows


class Step(NamedTuple):
    """A hash range, and a thread-safe function that gives its remainders and labelled rows."""

    low: int
    high: int
    load: Callable[[], tuple[Rows, Rows]]


class Contribution(NamedTuple):
    """Fresh counts. `steps` cover the key space in order."""

    labels: Mapping[str, int]
    totals: Mapping[int, list[int]]
    steps: Iterable[Step]
    withdrawn: frozenset[int] = frozenset()  # the labels, TOTAL among them, under which counts were taken back
    provenance: int = 0
    periods: Iterable[tuple[str, Contribution]] = ()  # the parts of these counts that are in periods
    withdraws_outside: bool = False  # of any period
    nbytes: int = 0  # about, as rows; 0 if that is unknown
