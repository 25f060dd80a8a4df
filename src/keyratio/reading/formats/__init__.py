"""What a format knows: its dialect, where its records end, and how to parse a run of them."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator, Sized
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keyratio.kernel.counting.rows import Integers
from keyratio.kernel.text import boundaries
from keyratio.reading.options import Reading
from keyratio.reading.records import MAX_RECORD, Chunk, Records
from keyratio.reading.stream import HEAD_BYTES, Position

if TYPE_CHECKING:
    from keyratio.reading.reader import Reader

Dialect = dict[str, Any]  # `format`, `start` of the first record, and whatever else the format has decided

UP_TO_BLANK_LINE = re.compile(rb"(?s).*(?:\n|\r(?!\n))[ \t]*(?:\r?\n|\r(?=[^\n]))")


def last_line_end(data: bytes) -> int:
    """A final CR is left, since its LF may be on the way."""
    newline = data.rfind(b"\n")
    return max(newline, data.rfind(b"\r", newline + 1, len(data) - 1)) + 1


def lines_before(data: Any, places: Integers) -> Integers:
    return np.searchsorted(boundaries.lines(data)[0], places, "right") - 1


class Whole(NamedTuple):
    """All the records of a small file, to parse along with those of others."""

    content: Sized
    settled: int  # the offset after its last complete record
    line: int


class Format:
    """It holds no state of a file, so threads and files share it."""

    is_splittable = False  # whether ranges of a file can be read on their own
    may_end_anywhere = True
    chunks_at_once = 1  # a parser that costs much to start takes more
    between_files = b""  # what lets small files be parsed as one, if anything does
    too_long = "a record is longer than the limit of 16 MiB"

    def __init__(self, dialect: Dialect, reading: Reading) -> None:
        self.dialect, self.reading = dialect, reading
        self.name: str = dialect["format"]

    @classmethod
    def sniff(cls, head: bytes, format: str, reading: Reading) -> Dialect:
        """What there is to learn from the head. A BadRecord refuses the file."""
        return {"start": 0}

    def chunks(self, reader: Reader, start: Position, verify: bool) -> Iterator[Chunk | None]:
        reader.go_to(start, self.dialect["start"], verify)
        return reader.cut(self)

    def chunk_size(self, usual: int, head: bytes) -> int:
        """A record takes room in each column however short it is, so chunks of short ones are smaller."""
        if self.chunks_at_once == 1 or len(head) < HEAD_BYTES:
            return usual
        return usual * self.chunks_at_once * min(len(head) // (head.count(b"\n") + 1) + 4, 96) // 96

    def complete(self, data: bytes) -> int:
        """The length of the complete records at the start of `data`."""
        return last_line_end(data)

    def is_half_written(self, tail: bytes) -> bool:
        """Whether the last record has a fault that more bytes could cure."""
        return False

    def must_wait(self, tail: bytes) -> bool:
        end = tail[-4:]
        is_inside_a_character = codecs.utf_8_decode(end, "replace", False)[1] < len(end)
        return is_inside_a_character or self.is_half_written(tail)

    def last(self, reader: Reader, tail: bytes) -> int:
        """How much of what follows the complete records is one more."""
        return len(tail)

    def complete_if_joinable(self, data: bytes) -> int | None:
        """As `complete`, or None if the records cannot be parsed along with another file's."""
        return self.complete(data) if self.between_files else None

    def whole(self, data: bytes, size: int) -> Whole | None:
        """None if the file has to be read on its own. Once decoded, its records may take about `size` bytes."""
        start = self.dialect["start"]
        records = data[start:]
        complete = self.complete_if_joinable(records)
        if complete is None or (complete < len(records) and self.must_wait(records[complete:])):
            return None
        settled = start + complete if complete else 0
        return Whole(records, settled, 1 + boundaries.count_lines(data[:settled]))

    def long_record(self, reader: Reader, window: bytes) -> Iterator[Chunk | None]:
        """Called when the window holds only the start of a record."""
        if len(window) > MAX_RECORD:
            raise reader.refuse(self.too_long)
        yield from ()

    def records(self, data: Any, line: int) -> Records:
        return self.finished(self.parse(data, line))

    def records_of_files(self, files: list[Any]) -> Records:
        """Of several small files at once. Their lines are not told apart."""
        return self.records(self.between_files.join(files), 1)

    def finished(self, records: Records) -> Records:
        """What every format's records get."""
        if self.reading.mask:
            from keyratio.reading.patterns import masked

            records = records.singly() if records.singly else records
            records.texts = records.texts._replace(strings=masked(records.texts.strings, self.reading.mask))
            records.as_written = None
        if self.reading.time_name:
            from keyratio.reading.clock import set_periods

            set_periods(records, self.reading)
        records.format = self.name
        return records

    def parse(self, data: Any, line: int) -> Records:
        raise NotImplementedError
