"""How each part of a file was counted, so that it can be taken back or counted again in the same way."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from keyratio.reading.formats import Dialect
from keyratio.reading.stream import Position


class Segment(NamedTuple):
    """From `start` to the next one's."""

    start: Position = Position()
    period: str = ""  # empty if there was none, or if each record had its own
    periods: tuple[str, ...] = ()  # at least those in which it still has counts
    dropped_periods: tuple[str, ...] = ()
    dropped_labels: tuple[str, ...] = ()
    options: Mapping[str, Any] | None = None  # with the dialect, if they are no longer the bookmark's
    dialect: Dialect | None = None

    @classmethod
    def decode(cls, value: list[Any]) -> Segment:
        return cls(Position(*value[0]), value[1], tuple(value[2]), tuple(value[3]), tuple(value[4]), *value[5:])

    @property
    def has_losses(self) -> bool:
        return bool(self.dropped_periods or self.dropped_labels)

    def covering(self, periods: Collection[str]) -> Segment:
        return self._replace(periods=tuple(sorted({*self.periods, *periods}.difference(self.dropped_periods))))

    def without(self, periods: Collection[str], labels: Sequence[str]) -> Segment:
        return self._replace(
            periods=tuple(name for name in self.periods if name not in periods),
            dropped_periods=(*self.dropped_periods, *(name for name in self.periods if name in periods)),
            dropped_labels=(*self.dropped_labels, *(name for name in labels if name not in self.dropped_labels)),
        )


def extended(segments: tuple[Segment, ...], start: Position, period: str, met: Collection[str]) -> tuple[Segment, ...]:
    """After counting from `start` on, into `period` or else into the periods `met`."""
    if not (segments or period or met):
        return ()
    *earlier, last = segments or (Segment(),)
    if last.period != period or last.has_losses or last.options is not None:
        if last.start[:2] < start[:2]:  # its last record may have been completed just now
            earlier.append(last if last.period or period else last.covering(met))
        last = Segment(start, period)
    return (*earlier, last.covering([period] if period else met))
