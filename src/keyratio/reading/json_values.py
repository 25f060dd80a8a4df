"""JSON values, left as they were written until one is needed. msgspec validates them, and Arrow unescapes strings."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

import msgspec
import numpy as np

from keyratio.columns import Coded, Faults, Strings, Texts, as_arrow, decoded
from keyratio.errors import BadRecord
from keyratio.json_objects import Members, json_value
from keyratio.kernel.counting.rows import Integers
from keyratio.kernel.text import boundaries
from keyratio.kernel.text.printing import has_byte
from keyratio.kernel.text.strings import Packer, joined
from keyratio.values import ABSENT, LIST, NULL, OBJECT, SCALAR, Flags, Values

_SHAPES = np.full(256, SCALAR, np.uint8)  # by a value's first byte
_SHAPES[[0, *b"nN[{"]] = ABSENT, NULL, NULL, LIST, OBJECT


class JsonValues(Values):
    """An absent value is an empty range, and an empty string has the shape of null."""

    def __init__(self, raw: Strings) -> None:
        self.raw, lengths = raw, raw.stops - raw.starts
        self._firsts = raw.bytes_at(raw.starts) * (lengths > 0)
        self.shapes = _SHAPES[self._firsts]
        self.shapes[(lengths == 2) & (self._firsts == ord('"'))] = NULL

    @cached_property
    def _members(self) -> Members:
        return Members(self.raw)

    @property
    def names(self) -> tuple[str, ...]:
        return self._members.names

    def faults(self) -> Faults:
        """Of those that are not valid. Each is only looked at alone if they do not pass together."""
        if not self._members.others:
            together = joined(self.raw, b",", b"[", b"0]")
            if _is_valid(together) or _is_valid(together.tobytes().replace(b"NaN", b"[ ]")):  # as Python writes it
                return {}
        values = enumerate(map(json_value, map(decoded, self.raw.each())))
        return {place: value for place, value in values if isinstance(value, BadRecord)}

    def take(self, places: Integers) -> Values:
        return JsonValues(self.raw.take(places))

    def field(self, name: str) -> Values:
        """A string stands for its own `text`, since chat logs mix strings with lists of parts."""
        values, is_own = self._members.column(name), (self._firsts == ord('"')) & (name == "text")
        return JsonValues(Strings(values.data, *np.where(is_own, self.raw[1:], values[1:])) if is_own.any() else values)

    def items(self) -> tuple[Values, Integers]:
        if not (self.shapes == LIST).any():
            return self, np.arange(len(self.shapes) + 1)
        ends, bounds = boundaries.items(self.raw)
        return JsonValues(Strings(self.raw.data, *ends)), bounds

    def strings(self, faults: Faults) -> Strings:
        is_quoted = self._firsts == ord('"')
        starts = self.raw.starts + is_quoted
        strings = Strings(self.raw.data, starts, np.where(self.shapes == SCALAR, self.raw.stops - is_quoted, starts))
        escaped, inner = np.flatnonzero(has_byte(strings, ord("\\"))), Faults()
        strings = strings.replaced(escaped, _unescaped(self.raw.take(escaped), inner)) if len(escaped) else strings
        faults |= {int(escaped[place]): fault for place, fault in inner.items()}
        return strings

    def coded(self) -> Coded:
        return Coded.of_strings(self.raw, lambda raw: json_value(raw) if raw else None)

    def value(self, place: int) -> object:
        return self.take(np.array([place])).coded().values[0]

    def are_tokens(self) -> Flags:
        are_tokens: Flags = self._firsts == ord('"')
        others = np.flatnonzero(~are_tokens & (self.shapes == SCALAR))
        raw = self.raw.take(others)
        are_tokens[others] = ~np.any([has_byte(raw, letter) for letter in b".eEI"], axis=0)  # true has an e too
        return are_tokens


def _is_valid(data: object) -> bool:
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        return bool(msgspec.json.decode(data, type=msgspec.Raw))  # type: ignore[call-overload]
    return False


def _unescaped(quoted: Strings, faults: Faults) -> Strings:
    import pyarrow as pa
    import pyarrow.json

    data, schema = joined(quoted, b'}\n{"":', b'{"":', b'""}'), pa.schema({"": pa.binary()})
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(pa.py_buffer(data)),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema),
            pa.system_memory_pool(),
        )
    except pa.ArrowException:  # a string is over Arrow's limit of 1 MB, or holds what JSON forbids
        (packer := Packer()).extend(map(json_value, map(decoded, quoted.each())), str, 1 << 62)
        return Texts.of_packer(packer, faults).strings
    return Strings.of_arrow(as_arrow(table.column(0))[:-1])
