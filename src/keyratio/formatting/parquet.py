"""Frames as Arrow tables, and as a Parquet file."""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from keyratio.columns import Strings, as_arrow_strings, bounds_of
from keyratio.formatting.cells import json_text
from keyratio.frames import Frame, JsonStrings, KeyStrings, as_arrow_numbers, values_of
from keyratio.kernel.counting.rows import SEPARATOR
from keyratio.kernel.text.strings import joined
from keyratio.wording import printable

_GROUP_BYTES = 8 << 20


def as_table(frame: Frame) -> Any:
    columns: dict[str, Any] = {}
    for name, column in frame.flat().items():
        columns[name] = column
        if isinstance(column, KeyStrings):  # as a ranking's data frame has it, to join on
            data, bounds = joined(column, b""), bounds_of(column.stops - column.starts)
            columns["text"] = Strings(np.where(data == SEPARATOR[0], np.uint8(ord(" ")), data), bounds[:-1], bounds[1:])
    return pa.Table.from_arrays(list(map(_array, columns.values())), list(map(printable, columns)))


def _array(column: Any) -> Any:
    if isinstance(column, KeyStrings):
        data = joined(column, SEPARATOR)
        stops = np.flatnonzero(data == SEPARATOR[0])
        tokens = as_arrow_strings(Strings(data, np.append(0, stops + 1)[:-1], stops)).cast(pa.string())
        bounds = np.searchsorted(stops, bounds_of(column.stops - column.starts + 1))
        return pa.ListArray.from_arrays(as_arrow_numbers(bounds.astype(np.int32)), tokens)
    if isinstance(column, np.ndarray):
        return as_arrow_numbers(column)
    try:
        if isinstance(column, Strings) and not isinstance(column, JsonStrings):
            (array := as_arrow_strings(column)).validate(full=True)
            return array.cast(pa.string())
        array = pa.array(values_of(column)) if isinstance(column, JsonStrings | list) else column
        return _as_text(values_of(column)) if "struct<>" in str(array.type) else array  # Parquet has no such type
    except (pa.ArrowException, OverflowError, UnicodeError):
        return _as_text(values_of(column))


def _as_text(values: list[Any]) -> Any:
    """For values that share no type."""
    texts = (value if value is None or isinstance(value, str) else json_text(value) for value in values)
    return pa.array([text and text.encode(errors="backslashreplace").decode() for text in texts], pa.string())


def _common(a: Any, b: Any) -> Any:
    try:
        return pa.unify_schemas([pa.schema([("", a)]), pa.schema([("", b)])], promote_options="permissive")[0].type
    except pa.ArrowException:
        return pa.string()


def _conformed(table: Any, name: str, kind: Any) -> Any:
    if name not in table.column_names:
        return pa.nulls(len(table), kind)
    if (column := table[name]).type == kind:
        return column
    return _as_text(values_of(column)) if kind == pa.string() else pa.array(values_of(column), kind)


def write_parquet(path: Path, frames: Iterable[Frame | None], empty: Frame) -> int:
    """The tables wait until the last has shown its fields. `empty` gives the columns if no frame does."""
    kinds: dict[str, Any] = {}
    sizes = []
    with SpooledTemporaryFile(_GROUP_BYTES) as held:
        for frame in filter(None, frames):
            if not frame.size:
                empty = frame
                continue
            table = as_table(frame)
            kinds |= {one.name: _common(kinds.get(one.name, one.type), one.type) for one in table.schema}
            pickle.dump(table, held, 5)
            sizes.append(len(table))
        held.seek(0)
        schema, group = pa.schema(kinds.items()) if sizes else as_table(empty).schema, []
        nbytes = 0
        with parquet.ParquetWriter(path, schema) as writer:
            for left in reversed(range(len(sizes))):
                table = pickle.load(held)
                group.append(pa.Table.from_arrays([_conformed(table, *one) for one in kinds.items()], schema=schema))
                if not left or (nbytes := nbytes + group[-1].nbytes) > _GROUP_BYTES:
                    writer.write_table(pa.concat_tables(group))
                    group, nbytes = [], 0
    return sum(sizes)
