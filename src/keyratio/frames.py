"""Rows on their way out, as columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any

import numpy as np

from keyratio.columns import Strings, decoded
from keyratio.json_objects import Members, json_value
from keyratio.kernel.counting.rows import SEPARATOR, Integers
from keyratio.kernel.text.strings import joined


class KeyStrings(Strings):
    """Each is a key's tokens, joined by SEPARATOR."""


class JsonStrings(Strings):
    """Each is a JSON value as it was written, or empty where there is none."""


@dataclass
class Frame:
    """A column is `Strings`, a list, or a NumPy or Arrow array.

    Rows whose fields differ from one to the next keep them in `objects`, which come before the columns.
    """

    size: int
    columns: dict[str, Any] = field(default_factory=dict)
    objects: JsonStrings | list[dict[str, Any]] | None = None

    @classmethod
    def of_rows(cls, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> Frame:
        return cls(len(rows), {name: [row[at] for row in rows] for at, name in enumerate(names)})

    @classmethod
    def of_dicts(cls, dicts: Iterable[dict[str, Any]]) -> Frame:
        return cls(len(objects := list(dicts)), objects=objects)

    @classmethod
    def of_columns(cls, size: int, names: Sequence[str], columns: Iterable[Any]) -> Frame:
        """A name that has been used gets a number, as in pandas."""
        every, repeats, given = {}, Counter[str](), set(names)
        for name, column in zip(names, columns, strict=True):
            own = name
            while own in every or (repeats[name] and own in given):
                repeats[name] += 1
                own = f"{name}.{repeats[name]}"
            every[own] = column
        return cls(size, every)

    @classmethod
    def joined(cls, frames: Sequence[Frame]) -> Frame:
        """A copy, which keeps none of their buffers alive. The columns that only some have become objects."""
        shared = [name for name in frames[0].columns if all(name in frame.columns for frame in frames)]
        columns = {name: _joined([frame.columns[name] for frame in frames]) for name in shared}
        rests = [
            replace(frame, columns={n: c for n, c in frame.columns.items() if n not in columns}) for frame in frames
        ]
        has_rest = any(rest.columns or rest.objects is not None for rest in rests)
        objects = [one for rest in rests for one in rest.dicts()] if has_rest else None
        return cls(sum(frame.size for frame in frames), columns, objects)

    def take(self, indices: Integers) -> Frame:
        columns = {name: _taken(column, indices) for name, column in self.columns.items()}
        return Frame(len(indices), columns, None if self.objects is None else _taken(self.objects, indices))

    @property
    def names(self) -> list[str]:
        if isinstance(self.objects, JsonStrings):
            return [*Members(self.objects).names, *self.columns]
        return [*dict.fromkeys(name for one in self.objects or () for name in one), *self.columns]

    def with_columns(self, columns: Mapping[str, Any]) -> Frame:
        """A row's own field keeps its name, and the new one gets a prefix."""
        taken, every = set(self.names), dict(self.columns)
        for name, column in columns.items():
            while name in taken:
                name = f"keyratio_{name}"
            every[name] = column
        return Frame(self.size, every, self.objects)

    def flat(self) -> dict[str, Any]:
        """With a column for each field of the objects too."""
        if isinstance(self.objects, JsonStrings):
            members = Members(self.objects)
            return {name: JsonStrings(*members.column(name)) for name in members.names} | self.columns
        objects = self.objects or []
        return {name: [one.get(name) for one in objects] for name in self.names if name not in self.columns} | (
            self.columns
        )

    def dicts(self) -> Iterator[dict[str, Any]]:
        objects = repeat({}, self.size) if self.objects is None else values_of(self.objects)
        for own, *cells in zip(objects, *map(values_of, self.columns.values()), strict=True):
            yield own | dict(zip(self.columns, cells, strict=True))


def _taken(column: Any, indices: Integers) -> Any:
    if isinstance(column, list):
        return [column[at] for at in indices.tolist()]
    if isinstance(column, Strings):
        return type(column)(column.data, column.starts[indices], column.stops[indices])
    return column[indices] if isinstance(column, np.ndarray) else column.take(as_arrow_numbers(indices))


def _joined(columns: list[Any]) -> Any:
    if all(isinstance(column, np.ndarray) for column in columns):
        return np.concatenate(columns)
    if all(hasattr(column, "type") and column.type == columns[0].type for column in columns):
        import pyarrow as pa

        return pa.concat_arrays(columns)
    return [value for column in columns for value in values_of(column)]


def values_of(column: Any) -> list[Any]:
    if isinstance(column, KeyStrings):
        return [tuple(map(decoded, key.split(SEPARATOR))) for key in column.each()]
    if isinstance(column, JsonStrings):
        present = np.flatnonzero(column.stops > column.starts)
        values = json_value(f"[{decoded(joined(column.take(present), b',')[:-1].tobytes())}]")  # quicker all at once
        found = dict(zip(present.tolist(), values, strict=True)) if len(present) < len(column.starts) else None
        return list(values if found is None else map(found.get, range(len(column.starts))))
    if isinstance(column, Strings):
        return list(map(decoded, column.each()))
    if isinstance(column, list | np.ndarray):
        return column if isinstance(column, list) else list(column.tolist())
    # Python has no nanoseconds, so such times become text.
    return list((column.cast("string") if getattr(column.type, "unit", "") == "ns" else column).to_pylist())


def as_arrow_numbers(numbers: Any) -> Any:
    """Arrow's own conversion would import pandas."""
    import pyarrow as pa

    data = pa.py_buffer(np.ascontiguousarray(numbers))
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, data])
