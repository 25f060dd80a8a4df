"""JSON as it was written: where each object has its fields, and the value of one."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from keyratio.columns import Strings, decoded
from keyratio.errors import BadRecord
from keyratio.kernel.text import boundaries
from keyratio.kernel.text.strings import number_strings

raw_decode = json.JSONDecoder(strict=False).raw_decode


def json_value(raw: str) -> Any:
    """A JSON value, or its fault."""
    try:
        value, end = raw_decode(text := raw.lstrip("\ufeff").strip())
        if text[end:] not in ("", ","):
            raise json.JSONDecodeError("Extra data", text, end)
        return value
    except json.JSONDecodeError as error:
        return BadRecord(f"not valid JSON ({error.msg}, column {error.colno}); repair it", error.lineno - 1)
    except ValueError as error:
        return BadRecord(f"not valid JSON ({error!s:.60}); repair it")
    except RecursionError:
        return BadRecord("the record nests too deeply; flatten it to under 500 levels")


class Members:
    """Where each object has each of its fields."""

    def __init__(self, objects: Strings) -> None:
        (self._owners, *ends), self.others = boundaries.members(objects)
        self._count, self._values = len(objects.starts), Strings(objects.data, *ends[2:])
        self._codes, names = number_strings(Strings(objects.data, *ends[:2]))
        self.names = tuple(str(json_value(decoded(name))) for name in names)

    def without_nans(self) -> Any:
        """The data, with an empty string for each NaN, which Python writes for a missing value and Arrow refuses."""
        data, starts, stops = np.frombuffer(self._values.data, np.uint8), *self._values[1:]
        nans = starts[(stops - starts == 3) & (data[starts] == ord("N"))]
        data = data.copy() if len(nans) else data
        for at, character in enumerate(b'"" ' if len(nans) else b""):
            data[nans + at] = character
        return data

    def column(self, path: list[str]) -> Strings:
        """The values as they are written; empty where an object has none."""
        places = np.full(self._count, -1)
        if path and path[0] in self.names:
            chosen = np.flatnonzero(self._codes == self.names.index(path[0]))
            places[self._owners[chosen]] = chosen
        values = self._values.take(places)
        return Members(values).column(path[1:]) if path[1:] else values
