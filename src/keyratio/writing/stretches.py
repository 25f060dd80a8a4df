"""Which periods each part of a file went into, so that it can be taken back from those that remain."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from keyratio.reading.stream import Position


class Stretch(NamedTuple):
    """From `start` to the next one's. `period` is empty if there was none, or if each record had its own."""

    start: Position = Position()
    period: str = ""
    first: str = ""  # of the periods that it has counts in
    last: str = ""
    dropped_periods: tuple[str, ...] = ()
    dropped_labels: tuple[str, ...] = ()

    @classmethod
    def decode(cls, value: list[Any]) -> Stretch:
        return cls(Position(*value[0]), value[1], value[2], value[3], tuple(value[4]), tuple(value[5]))

    def covering(self, periods: Collection[str]) -> Stretch:
        names = [name for name in (self.first, self.last, *periods) if name]
        return self._replace(first=min(names, default=""), last=max(names, default=""))

    def without(self, periods: Sequence[str], labels: Sequence[str]) -> Stretch:
        gone = [name for name in periods if self.first <= name <= self.last and name not in self.dropped_periods]
        lost = [name for name in labels if name not in self.dropped_labels]
        return self._replace(
            dropped_periods=(*self.dropped_periods, *gone), dropped_labels=(*self.dropped_labels, *lost)
        )


def extended(stretches: tuple[Stretch, ...], start: Position, period: str, met: Collection[str]) -> tuple[Stretch, ...]:
    """After counting from `start` on, into the periods `met`."""
    if not (stretches or period or met):
        return ()
    *earlier, last = stretches or (Stretch(),)
    if last.period != period or last.dropped_periods or last.dropped_labels:
        # Its last record may have been completed just now.
        earlier += [last.covering([last.period] if last.period or period else met)] * (last.start[:2] < start[:2])
        last = Stretch(start, period)
    return (*earlier, last.covering(met))
