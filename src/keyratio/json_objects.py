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
        value, end = raw_decode(text := raw.strip(" \t\r\n"))
        if text[end:]:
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
        self._codes, spellings = number_strings(Strings(objects.data, *ends[:2]))
        self._spelled: dict[str, list[int]] = {}  # escapes can spell one name in several ways
        for code, spelling in enumerate(spellings):
            self._spelled.setdefault(str(json_value(decoded(spelling))), []).append(code)
        self.names = tuple(self._spelled)

    def column(self, name: str) -> Strings:
        """The values as they are written; empty where an object has none."""
        chosen = np.flatnonzero(np.any([self._codes == code for code in self._spelled.get(name, [-1])], axis=0))
        places = np.full(self._count, -1)
        places[self._owners[chosen]] = chosen
        return self._values.take(places)
