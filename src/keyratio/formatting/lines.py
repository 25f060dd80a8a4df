"""Frames as lines of TSV, CSV or JSON."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from keyratio.budget import Budget
from keyratio.columns import Strings, as_arrow, bounds_of, is_valid
from keyratio.errors import InputError
from keyratio.formatting.cells import json_text, spreadsheet_cell
from keyratio.frames import Frame, JsonStrings, KeyStrings, as_arrow_numbers, values_of
from keyratio.kernel.counting.rows import Integers
from keyratio.kernel.text.printing import JSON, KEY, TEXT, VERBATIM, digits, has_byte, join_rows, unusual
from keyratio.threads import in_order

_SEPARATORS = {"tsv": b"\t", "csv": b",", "jsonl": b"\0"}
_HEADER_ROWS = 1000  # whose fields make the header


class _Cells(NamedTuple):
    """A column as the kernel takes it. Python spells the `values`, which stand in the rows `odd`."""

    kind: int
    strings: Strings
    odd: Integers
    values: Sequence[Any]


def write_lines(
    write: Callable[[Any], object], frames: Iterable[Frame | None], format: str, names: Sequence[str], budget: Budget
) -> int:
    """Return the number of rows. None among the frames is a pause. `names` are the header if there are no rows."""
    frames, count = iter(frames), 0
    if format != "jsonl":
        first = list(_first_frames(frames))
        names = list(dict.fromkeys(name for frame in first if frame for name in frame.names)) or names
        write(as_lines(Frame.of_rows(names, [names]), format, names))
        frames = chain(first, frames)

    def render(frame: Frame | None) -> tuple[int, Any]:
        return (frame.size, as_lines(frame, format, names)) if frame and frame.size else (0, b"")

    for size, lines in in_order(budget, render, frames, only=Frame):
        write(lines)
        count += size
    return count


def _first_frames(frames: Iterator[Frame | None]) -> Iterator[Frame | None]:
    """With no rows at all, a frame that names the columns."""
    count, empty = 0, list[Frame]()
    for frame in frames:
        yield from [frame] if frame is None or frame.size else []
        empty = [frame] if frame and not frame.size else empty
        count += frame.size if frame else 0
        if count >= _HEADER_ROWS or (frame is None and count):
            return
    yield from [] if count else empty


def as_lines(frame: Frame, format: str, names: Sequence[str]) -> Any:
    if format == "jsonl":
        return _json_lines(frame)
    columns, separator = frame.flat(), _SEPARATORS[format]
    if late := columns.keys() - set(names):
        raise InputError(f"the field {min(late)!r} first appears after the header was written; write JSON instead")
    spell = partial(spreadsheet_cell, keeps_lines=format == "csv")
    parts = [
        _for_kernel(separator * (at > 0), _cells(columns.get(name, [None] * frame.size), False), spell)
        for at, name in enumerate(names)
    ]
    return join_rows(parts, frame.size, ord(separator), b"\n")


def _json_lines(frame: Frame) -> Any:
    parts, before = [], b"{"
    if frame.objects is not None:
        objects = _cells(frame.objects, True)
        opened = objects._replace(strings=objects.strings._replace(stops=objects.strings.stops - 1))
        parts, before = [_for_kernel(b"", opened, lambda fields: json_text(fields)[:-1])], b", "
    for name, column in frame.columns.items():
        parts.append(_for_kernel(before + json_text(name).encode() + b": ", _cells(column, True), json_text))
        before = b", "
    return join_rows(parts, frame.size, 0, b"}\n")


def _for_kernel(before: bytes, cells: _Cells, spell: Callable[[Any], str]) -> tuple[Any, ...]:
    spelled, places = [spell(value).encode() for value in cells.values], np.full(len(cells.strings.starts), -1)
    places[cells.odd] = np.arange(len(spelled))
    offsets = bounds_of(np.fromiter(map(len, spelled), np.int64, len(spelled)))
    return before, cells.kind, cells.strings, places, b"".join(spelled), offsets


def _cells(column: Any, for_json: bool) -> _Cells:
    if isinstance(column, list):
        return _Cells(TEXT, Strings.empty(len(column)), np.arange(len(column)), column)
    if isinstance(column, np.ndarray):
        strings = Strings(*digits(column.astype(np.int64))) if column.dtype.kind in "iu" else None
        return _Cells(VERBATIM, strings, np.empty(0, np.int64), []) if strings else _floats(column, for_json)
    if isinstance(column, JsonStrings) and not for_json:
        return _json_values(column)
    if not isinstance(column, Strings):
        return _of_arrow(as_arrow(column), for_json)
    kind = KEY if isinstance(column, KeyStrings) else JSON if isinstance(column, JsonStrings) else TEXT
    odd = unusual(column, kind, for_json)
    return _Cells(kind, column, odd, values_of(column.take(odd)))


def _of_arrow(array: Any, for_json: bool) -> _Cells:
    kind = str(getattr(array.type, "value_type", array.type) if hasattr(array, "dictionary") else array.type)
    if kind in ("string", "large_string"):
        cells, missing = _cells(Strings.of_arrow(array), for_json), np.flatnonzero(~is_valid(array) & for_json)
        return cells._replace(odd=np.append(cells.odd, missing), values=[*cells.values, *[None] * len(missing)])
    is_number = str(array.type).startswith(("int", "double")) and not array.null_count
    return _cells(array.to_numpy() if is_number else values_of(array), for_json)


def _floats(numbers: Any, for_json: bool) -> _Cells:
    """Each distinct one is spelled once. Arrow is quicker than Python, and agrees with it on ordinary fractions."""
    distinct, codes = np.unique(numbers, return_inverse=True)
    sizes = np.abs(distinct)
    is_ordinary = (sizes >= 1e-4) & (sizes < 1e9) & (np.floor(sizes) != sizes)
    is_ordinary &= len(distinct) > max(len(numbers) // 2, 256)
    quick = Strings.of_arrow(as_arrow_numbers(distinct[is_ordinary])) if is_ordinary.any() else Strings.of([])
    others = distinct[~is_ordinary].tolist()
    rest = Strings.of([json_text(one) if for_json and not math.isfinite(one) else repr(one) for one in others])
    places = np.argsort(np.argsort(~is_ordinary, kind="stable"))
    return _Cells(VERBATIM, Strings.joined([quick, rest]).take(places[codes]), np.empty(0, np.int64), [])


def _json_values(values: JsonStrings) -> _Cells:
    """A string with no escapes and a whole number are cells as they stand, and null is an empty one."""
    firsts = np.frombuffer(values.data, np.uint8)[values.starts] * (values.stops > values.starts)
    is_string, is_null = firsts == ord('"'), (firsts == ord("n")) | (firsts == 0)
    bare = Strings(values.data, values.starts + is_string, np.where(is_null, values.starts, values.stops - is_string))
    is_odd = has_byte(bare, ord("\\")) | ~(is_string | is_null | ((firsts >= ord("0")) & (firsts <= ord("9"))))
    is_odd[unusual(bare, TEXT, False)] = True
    odd = np.flatnonzero(is_odd)
    return _Cells(TEXT, bare, odd, values_of(values.take(odd)))
