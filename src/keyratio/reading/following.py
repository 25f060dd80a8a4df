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
    first_list: int = 0  # how many names of the whole path lead to the first list on it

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
    for depth, name in enumerate(path):
        found = found._replace(ends_early=found.ends_early | found.any(found.values.shapes == NULL))
        found = found.only(found.values.shapes > NULL)
        while (found.values.shapes == LIST).any():
            is_item = np.repeat(found.values.shapes == LIST, np.diff(found.values.items()[1])) if conditions else None
            found = found.items()._replace(first_list=found.first_list or depth + 1)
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

    def find(self, wanted: Sequence[str], end: str = "", preferred: Flags | None = None) -> list[Found]:
        """What is found under each name. A record goes by the first that it has, or by the last if that is
        `preferred`. One that is empty gives way, since a table has every name for every record.
        """
        paths, are_left = paths_among(wanted, self._names), np.ones(self.size, np.bool_)
        columns = [self._records.field(path[0]) for path in paths]
        choices = list(enumerate([np.ones(self.size, np.bool_)] * len(paths)))
        if preferred is not None:
            choices[:0] = [(paths.index(path), preferred) for path in paths_among(wanted[-1:], self._names)]
        filled = [(at, among & _is_filled(columns[at], paths[at])) for at, among in choices] if paths[1:] else []
        chosen = np.zeros((len(paths), self.size), np.bool_)
        for at, among in filled + choices:
            chosen[at] |= among & are_left & (columns[at].shapes > ABSENT)
            are_left &= ~chosen[at]
        return [self._follow(*one, end) for one in zip(columns, paths, chosen, strict=True) if one[2].any()]

    def _follow(self, values: Values, path: Path, among: Flags, end: str) -> Found:
        values = values if among.all() else values.take(np.where(among, np.arange(self.size), -1))
        found = follow(values, [*path[1:], *end], _beneath(self._conditions, path[0]))
        found = found.only(found.values.shapes > ABSENT)
        return found._replace(name=".".join(path) * bool(found.bounds[-1] or not path[1:]))

    def record(self, place: int) -> dict[str, Any]:
        """For a message. It is empty if Python cannot hold it, as with an integer of thousands of digits."""
        return record if isinstance(record := self._records.value(place), dict) else {}


def used_as(option: str, found: Sequence[Found]) -> dict[str, str]:
    """For `Records.used`."""
    return next(({option: one.name} for one in found if one.name), {})


def either(flags: Iterable[Flags], size: int) -> Flags:
    return reduce(np.logical_or, flags, np.zeros(size, np.bool_))


def _is_filled(values: Values, path: Path) -> Flags:
    """Beside a text, `tokens` is often their number."""
    return values.are_filled() & (values.shapes >= LIST) if plain(path[0]) == "tokens" else values.are_filled()
