"""Following a field's path through the objects and lists of all the records at once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from keyratio.columns import Coded, Faults, bounds_of, owners
from keyratio.errors import BadRecord
from keyratio.kernel.counting.rows import Integers
from keyratio.labels import label_names
from keyratio.reading.fields import Path, paths_among
from keyratio.reading.options import plain
from keyratio.values import ABSENT, LIST, NULL, Flags, Values

Conditions = Sequence[tuple[Path, set[str]]]  # the values that a path may lead to


class Found(NamedTuple):
    """What a path leads to. Record i has the values from `bounds[i]` to the next bound."""

    values: Values
    bounds: Integers
    in_list: Flags  # for each record: whether the path led through a list
    ends_early: Flags  # or met a null
    name: str = ""  # of the path, if any record has a value there

    @property
    def counts(self) -> Integers:
        return np.diff(self.bounds)

    def any(self, flags: Flags) -> Flags:
        """The records that have a flagged value."""
        return np.diff(bounds_of(flags)[self.bounds]) > 0 if flags.any() else np.zeros_like(self.in_list)

    def only(self, flags: Flags) -> Found:
        if flags.all():
            return self
        return self._replace(values=self.values.take(np.flatnonzero(flags)), bounds=bounds_of(flags)[self.bounds])

    def of_records(self, flags: Flags) -> Found:
        """The others are left with no values."""
        return self.only(np.repeat(flags, self.counts))

    def items(self) -> Found:
        items, bounds = self.values.items()
        in_list = self.in_list | self.any(self.values.shapes == LIST)
        return self._replace(values=items, bounds=bounds[self.bounds], in_list=in_list)

    def coded(self) -> Coded:
        coded = self.values.coded()
        return coded._replace(bounds=coded.bounds[self.bounds])

    def pass_on(self, faults: Faults, to_records: Faults) -> None:
        """A record takes the first fault of its values."""
        places = sorted(faults)
        for place, record in zip(places, owners(self.bounds, np.array(places, np.int64)), strict=True):
            to_records.setdefault(record, faults[place])


def follow(values: Values, path: Path, conditions: Conditions = ()) -> Found:
    """A name reaches through lists, and `*` into one. The items that fail a condition are left behind."""
    nowhere = np.zeros(len(values.shapes), np.bool_)
    found = Found(values, np.arange(len(nowhere) + 1), nowhere, nowhere)
    for name in path:
        found = found._replace(ends_early=found.ends_early | found.any(found.values.shapes == NULL))
        found = found.only(found.values.shapes > NULL)
        while (found.values.shapes == LIST).any():
            is_item = np.repeat(found.values.shapes == LIST, np.diff(found.values.items()[1])) if conditions else None
            found = found.items()
            if is_item is not None:
                kept = [meets(follow(found.values, rest).coded(), allowed) for rest, allowed in conditions]
                found = found.only(np.all(kept, axis=0) | ~is_item)
            if name == "*":
                break
        if name != "*":
            found, conditions = found._replace(values=found.values.field(name)), _beneath(conditions, name)
    return found


def _beneath(conditions: Conditions, name: str) -> Conditions:
    return [(path[1:], allowed) for path, allowed in conditions if path[1:] and plain(path[0]) == plain(name)]


def meets(column: Coded, allowed: set[str]) -> Flags:
    """A record with several values does if any does. One with none has the empty value."""

    def passes(value: Any) -> bool:
        with suppress(BadRecord):
            return not allowed.isdisjoint(label_names(value) or [""])
        return False

    passing = np.array(list(map(passes, column.values)), np.bool_)[column.codes]
    return np.where(np.diff(column.bounds), np.diff(bounds_of(passing)[column.bounds]) > 0, "" in allowed)


class Fields:
    """Of a batch of records, each of which may have other names for them."""

    def __init__(self, records: Values, names: tuple[str, ...], conditions: dict[str, set[str]]) -> None:
        self._records, self._names, self.size = records, names, len(records.shapes)
        self._conditions = [
            ([part for part in name.split(".") if part != "*"], allowed)
            for name, allowed in conditions.items()
            if name not in names
        ]

    def have(self, wanted: Sequence[str]) -> Flags:
        present = [self._records.field(path[0]).shapes > ABSENT for path in paths_among(wanted, self._names)]
        return either(present, self.size)

    def find(self, wanted: Sequence[str], end: str = "", preferred: tuple[str, Flags] | None = None) -> Found | None:
        """Under the first name that each record has. `preferred` is a name that comes first for some records."""
        choices: list[tuple[Path, Any]] = [(path, True) for path in paths_among(wanted, self._names)]
        if preferred:
            choices[:0] = [(path, preferred[1]) for path in paths_among(preferred[:1], self._names)]
        parts, are_left = [], np.ones(self.size, np.bool_)
        for path, among in choices:
            values = self._records.field(path[0])
            if (are_its := (values.shapes > ABSENT) & are_left & among).any():
                values = values if are_its.all() else values.take(np.where(are_its, np.arange(self.size), -1))
                found = follow(values, [*path[1:], *end], _beneath(self._conditions, path[0]))
                found = found.only(found.values.shapes > ABSENT)
                parts.append(found._replace(name=".".join(path) * bool(found.bounds[-1] or not path[1:])))
                are_left &= ~are_its
        return _together(parts, self.size) if parts[1:] else next(iter(parts), None)

    def record(self, place: int) -> dict[str, Any]:
        """For a message."""
        return dict(self._records.value(place))


def either(flags: Iterable[Flags], size: int) -> Flags:
    return reduce(np.logical_or, flags, np.zeros(size, np.bool_))


def _together(parts: Sequence[Found], size: int) -> Found:
    records = np.concatenate([np.repeat(np.arange(size), part.counts) for part in parts])
    return Found(
        parts[0].values.followed_by([part.values for part in parts[1:]]).take(np.argsort(records, kind="stable")),
        np.sum([part.bounds for part in parts], axis=0),
        either((part.in_list for part in parts), size),
        either((part.ends_early for part in parts), size),
        next((part.name for part in parts if part.name), ""),
    )
