"""JSON Lines, and JSON arrays or values that follow one another."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from keyratio.columns import Coded, Strings, decoded
from keyratio.errors import BadRecord
from keyratio.frames import Frame, JsonStrings
from keyratio.json_objects import Members, json_value, raw_decode
from keyratio.kernel.text import boundaries
from keyratio.kernel.text.strings import joined
from keyratio.reading import fields, objects
from keyratio.reading.formats import Dialect, Format
from keyratio.reading.options import Reading
from keyratio.reading.records import Records

if TYPE_CHECKING:
    from keyratio.reading.reader import Reader

_GAP = b", \t\r\n"


def _is_cut_short(tail: bytes) -> bool:
    """Whether the bytes are the start of a JSON value, and no more."""
    with suppress(RecursionError):
        try:
            raw_decode(text := decoded(tail))
        except json.JSONDecodeError as error:
            return error.msg.startswith("Unterminated") or not re.search(r'[,:\]}"]', text[error.pos :])
    return False


def _openings(values: Strings) -> set[str]:
    """The first characters of the values; with "" if one is missing."""
    present = values.stops > values.starts
    firsts = np.flatnonzero(np.bincount(np.frombuffer(values.data, np.uint8)[values.starts[present]]))
    return {*map(chr, firsts.tolist()), *[""] * (not present.all())}


class JsonLines(Format):
    is_splittable = True
    chunks_at_once = 3
    between_files = b"\n"

    def is_half_written(self, tail: bytes) -> bool:
        return bool(tail.strip()) and _is_cut_short(tail.strip())

    def parse(self, data: Any, line: int) -> Records:
        starts, stops = boundaries.lines(data)
        kept = np.flatnonzero(stops > starts)
        return self._records(Strings(data, starts[kept], stops[kept]), lambda record: line + int(kept[record]))

    def _records(self, values: Strings, line_of: Callable[[int], int]) -> Records:
        def each() -> Iterator[Any]:
            return (json_value(decoded(raw)) if raw.strip() else objects.BLANK for raw in values.each())

        with suppress(pa.ArrowException, BadRecord):
            if records := self._by_arrow(values, line_of):
                records.fields = lambda: Frame(len(values.starts), objects=JsonStrings(*_closed(values)))
                return records
        return objects.python_records(each(), line_of, self.reading)

    def _by_arrow(self, values: Strings, line_of: Callable[[int], int]) -> Records | None:
        """Arrow validates the records and parses the text. Labels repeat, so each distinct one is parsed once."""
        members, reading = Members(values), self.reading
        paths = fields.find_paths(members.names, reading)
        if members.others or not paths.texts or len(paths.texts) < len(reading.text_fields):
            return None
        tags, spans = (_openings(members.column(path)) - {"n"} if path else set() for path in (paths.tags, paths.spans))
        rivals = fields.find_paths(tuple(set(members.names) - {path[0] for path in paths.all}), reading)
        has_spans = bool(spans - {""}) and (reading.spans_field or "[" in spans)
        if (
            any(rivals[1:4])
            or rivals.time
            or any(rivals.where.values())
            or (rivals.texts and ("" in tags or reading.text_fields))
        ):
            return None
        shape: dict[str, Any] = {}
        for path in paths.texts.values():
            if (openings := _shape_along(path, members, shape)) is None or (has_spans and "[" not in openings):
                return None
        is_tagged = bool(tags - {""}) and (reading.tags_field or "[" in (openings or ()))
        if is_tagged and _shape_along(paths.tags, members, shape, pa.int64() if reading.tag_names else None) is None:
            return None
        lines = members.without_nans()
        lines = joined(values._replace(data=lines), b"\n") if self.name == "json" else lines
        table = pyarrow.json.read_json(
            pa.BufferReader(pa.py_buffer(lines)),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1),
            pyarrow.json.ParseOptions(explicit_schema=pa.schema(_type(shape)), unexpected_field_behavior="ignore"),
            pa.system_memory_pool(),
        ).combine_chunks()
        if len(table) != len(values.starts):
            return None
        labels, *conditions = (
            _coded(members.column(path)) if path else None for path in (paths.label, *paths.where.values())
        )
        if any(
            path[1:] and coded is None
            for path, coded in zip((paths.label, *paths.where.values()), (labels, *conditions), strict=True)
        ):
            return None  # it may lie within a list
        time = paths.time
        paths = paths._replace(
            tags=paths.tags if is_tagged else [], spans=paths.spans if reading.spans_field else [], where={}, time=[]
        )
        records = fields.arrow_records(table, paths, labels, line_of, reading)
        if time:
            records.times, records.used["time_field"] = _unquoted(members.column(time)), ".".join(time)
            if (np.frombuffer(joined(records.times, b""), np.uint8) == ord("\\")).any():  # such as an escaped slash
                return None
        fields.keep_where(records, dict(zip(reading.conditions, conditions, strict=True)), reading)
        return records


def _closed(values: Strings) -> Strings:
    """Objects, without the spaces after them."""
    data, stops = np.frombuffer(values.data, np.uint8), values.stops.copy()
    for at in np.flatnonzero(data[stops - 1] != ord("}")).tolist():
        stops[at] = values.starts[at] + len(data[values.starts[at] : stops[at]].tobytes().rstrip(bytes(range(33))))
    return values._replace(stops=stops)


def _unquoted(values: Strings) -> Strings:
    is_string = (np.frombuffer(values.data, np.uint8)[values.starts] == ord('"')) & (values.stops > values.starts)
    return Strings(values.data, values.starts + is_string, values.stops - is_string)


def _coded(values: Strings) -> Coded | None:
    return None if _openings(values) == {""} else Coded.of_strings(values, lambda raw: raw and json_value(raw))


def _shape_along(path: fields.Path, members: Members, shape: dict[str, Any], item: Any = None) -> set[str] | None:
    """Add to `shape` what Arrow must expect on the way to a field. Return how its values open, if all have it."""
    for depth, name in enumerate(path, 1):
        openings = _openings(members.column(path[:depth]))
        rest = [name for name in path[depth:] if name != "*"]
        if "" in openings or ("[" in openings and len(rest) > 1) or (name in shape and not rest):
            return None
        if not rest:
            shape[name] = [item or pa.string()] if "[" in openings else pa.string()
            return openings
        inner = shape.setdefault(name, [{}] if "[" in openings else {})
        if not isinstance(shape := inner[0] if isinstance(inner, list) else inner, dict):
            return None
        if "[" in openings:
            shape[rest[0]] = pa.string()
            return set()
    return None


def _type(shape: Any) -> Any:
    if isinstance(shape, dict):
        return pa.struct([(name, _type(inner)) for name, inner in shape.items()])
    return pa.list_(_type(shape[0])) if isinstance(shape, list) else shape


class Json(JsonLines):
    """The closing bracket is not taken, so an array with more elements counts as the same file grown."""

    is_splittable = may_end_anywhere = False
    between_files = b""
    too_long = f"{Format.too_long}, or a quote or bracket is never closed"

    @classmethod
    def sniff(cls, head: bytes, format: str, reading: Reading) -> Dialect:
        opening = re.match(rb"\s*\[", head)
        return {"start": opening.end() if opening else 0, "closing": b"]" if opening else b""}

    def complete(self, data: bytes) -> int:
        return int(boundaries.values(data, False)[1, -1:].sum())

    def is_half_written(self, tail: bytes) -> bool:
        return tail.strip(_GAP) != self.dialect["closing"] and _is_cut_short(tail.lstrip(_GAP))

    def last(self, reader: Reader, tail: bytes) -> int:
        if (rest := tail.lstrip(_GAP)).rstrip(_GAP) == self.dialect["closing"]:
            return 0
        fault, line = (
            json_value(decoded(rest)),
            reader.stream.line + boundaries.count_lines(tail[: len(tail) - len(rest)]),
        )
        if rest and not isinstance(fault, BadRecord) and not self.dialect["closing"]:
            return len(tail)
        if rest and isinstance(fault, BadRecord):
            raise reader.refuse(fault, line + fault.line)
        raise reader.refuse("the array is never closed; is the file complete?")

    def parse(self, data: Any, line: int) -> Records:
        values = Strings(data, *boundaries.values(data, True))
        return self._records(values, lambda at: line + boundaries.count_lines(data[: values.starts[at]]))
