"""JSON Lines, and JSON arrays or values that follow one another."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from keyratio.columns import Strings, bounds_of, decoded
from keyratio.errors import BadRecord
from keyratio.frames import Frame, JsonStrings
from keyratio.json_objects import json_value, raw_decode
from keyratio.kernel.text import boundaries
from keyratio.kernel.text.strings import joined
from keyratio.reading.assembling import records_of
from keyratio.reading.fields import text_choices
from keyratio.reading.formats import Dialect, Format
from keyratio.reading.json_values import JsonValues
from keyratio.reading.options import Reading
from keyratio.reading.records import Records
from keyratio.values import OBJECT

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


class JsonLines(Format):
    is_splittable = True
    chunks_at_once = 3
    between_files = b"\n"

    def is_half_written(self, tail: bytes) -> bool:
        return bool(tail.strip()) and _is_cut_short(tail.strip())

    def parse(self, data: Any, line: int) -> Records:
        starts, stops, lines = boundaries.value_lines(data)
        return self._records(Strings(data, starts, stops), lambda record: line + int(lines[record]))

    def _records(self, raw: Strings, line_of: Callable[[int], int]) -> Records:
        values = JsonValues(raw)
        if faults := values.faults():
            values = JsonValues(raw.replaced(np.array([*faults]), Strings.of(["{}"] * len(faults))))
        if len(bare := np.flatnonzero(values.shapes != OBJECT)):
            name = text_choices(self.reading)[0]
            values = JsonValues(values.raw.replaced(bare, _as_objects(values.raw.take(bare), name)))
        records = records_of(values, values.names, faults, line_of, self.reading)
        records.fields = partial(Frame, len(raw.starts), objects=JsonStrings(*values.raw))
        return records


def _as_objects(values: Strings, name: str) -> Strings:
    opening = f"{{{json.dumps(name)}: ".encode()
    bounds = bounds_of(values.stops - values.starts + len(opening) + 1)
    return Strings(joined(values, b"}" + opening, opening), bounds[:-1], bounds[1:])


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
