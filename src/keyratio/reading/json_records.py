"""JSON Lines, and JSON arrays read an element at a time."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from keyratio.reading.fields import FieldPicker
from keyratio.reading.reader import Reader
from keyratio.reading.records import Chunk, Fault, Record

_decode = json.JSONDecoder(strict=False).raw_decode
_GAP = re.compile(r"[\s,]*")
_TOO_DEEP = "the record nests too deeply; flatten it to under 500 levels"


def _invalid(error: ValueError) -> str:
    detail = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else str(error)[:60]
    return f"not valid JSON ({detail}); repair it"


def _cut_short(text: str) -> bool:
    """Whether the text is the start of a JSON value, and no more."""
    try:
        _decode(text)
    except json.JSONDecodeError as error:
        return error.msg.startswith("Unterminated") or not re.search(r'[,:\]}"]', text[error.pos :])
    except (ValueError, RecursionError):
        pass
    return False


class JsonLinesReader(Reader):
    splittable = True

    def __post_init__(self) -> None:
        self._picker = FieldPicker(self.reading)

    def half_written(self, tail: bytes) -> bool:
        return bool(tail.strip()) and _cut_short(tail.decode("utf-8", "replace").strip())

    def parse(self, line: int, data: bytes) -> list[Record]:
        records: list[Record] = []
        for number, raw in enumerate(data.splitlines(), line):
            if text := raw.decode("utf-8", "surrogateescape").lstrip("\ufeff").strip():
                try:
                    value, end = _decode(text)
                    if text[end:] not in ("", ","):
                        raise json.JSONDecodeError("Extra data", text, end)
                    records.append(self._picker.record(number, value))
                except ValueError as error:
                    records.append(Fault(number, (), _invalid(error)))
                except RecursionError:
                    records.append(Fault(number, (), _TOO_DEEP))
        return records


class JsonReader(Reader):
    """An array, or values that follow one another. Broken syntax cannot be skipped: it hides the next record."""

    def __post_init__(self) -> None:
        self._picker = FieldPicker(self.reading)
        self._parsed: list[Record] = []
        self._error = ("", 0)
        opening = re.match(rb"\s*\[", self.stream.buffer)
        self._closing = "]" if opening else ""
        self.stream.take(opening.end() if opening else 0)

    def complete(self, data: bytes) -> int:
        text = data.decode("utf-8", "surrogateescape")
        at_end = self.stream.ended and len(data) == len(self.stream.buffer)
        done, line, counted = 0, self.stream.line, 0
        self._parsed = []
        while (start := _GAP.match(text, done).end()) < len(text):  # type: ignore[union-attr]
            line, counted = line + text.count("\n", counted, start), start
            try:
                value, end = _decode(text, start)
            except ValueError as error:
                self._error = _invalid(error), self.stream.line + getattr(error, "lineno", 1) - 1
                break
            except RecursionError:
                raise self.refuse(_TOO_DEEP, line) from None
            if end == len(text) and not at_end and text[-1] not in '}]"':  # a number may go on
                break
            self._parsed.append(self._picker.record(line, value))
            done = end
        return len(text[:done].encode("utf-8", "surrogateescape"))

    def parse(self, line: int, data: bytes) -> list[Record]:
        return self._parsed

    def half_written(self, tail: bytes) -> bool:
        rest = tail.decode("utf-8", "replace").lstrip(", \t\r\n")
        return rest.rstrip(", \t\r\n") != self._closing and _cut_short(rest)

    def last_record(self) -> Iterator[Chunk]:
        # The closing bracket is not taken, so an array with more elements counts as the same file grown.
        rest = self.stream.buffer.decode("utf-8", "replace").strip(", \t\r\n")
        if not self.waits() and rest != self._closing:
            raise (
                self.refuse(*self._error) if rest else self.refuse("the array is never closed; is the file complete?")
            )
        yield Chunk([], self.stream.position(settled=True))

    def long_record(self, window: bytes) -> Iterator[Chunk | None]:
        self.too_long = f"{Reader.too_long}, or line {self._error[1]} is {self._error[0]}"
        return super().long_record(window)
