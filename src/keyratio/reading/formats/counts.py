"""Frequency lists."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from keyratio.columns import decoded
from keyratio.errors import BadRecord
from keyratio.kernel.text import boundaries
from keyratio.reading.fields import no_such_field
from keyratio.reading.formats import Dialect, last_line_end
from keyratio.reading.formats.tables import HEADER_SEARCH_ROWS, SEPARATORS, Rows, TableRow, after_line, rows_of, trimmed
from keyratio.reading.options import COUNT_NAMES, KEY_NAMES, Reading, choices, plain
from keyratio.reading.records import Chunk, Records
from keyratio.reading.stream import Position
from keyratio.reading.tabulating import Tabulator

if TYPE_CHECKING:
    from keyratio.reading.reader import Reader

_NUMBER = re.compile(r"[-+]?\d[\d.,_' \xa0\u202f]*(e\+?\d+)?", re.IGNORECASE)


_Columns = tuple[int, int, int | None]  # of the count; and where the key's cells start and stop
_COUNT_FIRST = 0, 1, None  # as `uniq -c` writes it
_COUNT_LAST = -1, 0, -1
_SUMS = ("total", "totals", "grand total", "sum", "all", "合計")


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _may_be_sum(key: str) -> bool:
    return len(key) < 16 and key.strip(" :").lower() in _SUMS


def _column(names: list[str], wanted: Sequence[str]) -> int | None:
    return next((names.index(name) for name in map(plain, wanted) if name in names), None)


def _rows(data: bytes, separator: str) -> Iterator[TableRow]:
    if separator in ",;":
        return rows_of(data, separator)
    # Keys hold quotation marks more often than such lists quote their cells.
    rows = (TableRow(a, b, _unquoted(decoded(data[a:b]), separator)) for a, b in boundaries.lines(data).T.tolist())
    return (row for row in rows if any(map(str.strip, row.cells)))


class Counts(Rows):
    """A key and its count on each row. The whole file is one record, since a total depends on all of it."""

    @classmethod
    def sniff(cls, head: bytes, format: str, reading: Reading) -> Dialect:
        if reading.mask:
            raise BadRecord("a table of counts has no text for --mask; leave that out")
        for separator in (*SEPARATORS, " "):
            rows = list(islice(_rows(head, separator), HEADER_SEARCH_ROWS))
            numeric = [row for row in rows if len(row.cells) > 1 and any(map(_is_number, row.cells))]
            below_the_titles = rows[rows.index(numeric[0]) :] if numeric else rows[-1:]
            if 2 * sum(len(row.cells) > 1 for row in numeric or rows[-1:]) > len(below_the_titles):
                break
        dialect = {"start": 0, "separator": separator, "width": 0, "header": b""}
        above_the_counts = rows[: rows.index(numeric[1])] if len(numeric) > 1 else rows
        for row in above_the_counts if reading.header else []:
            if columns := cls._columns_named_by(cells := trimmed(row.cells), reading):
                return dialect | {
                    "start": after_line(head, row.stop),
                    "columns": columns,
                    "width": len(cells) * (separator != " "),
                }
        if not all(
            name.isdecimal() and int(name) for name in filter(None, (reading.count_field, *reading.text_fields))
        ):
            wanted = "--count-field" if reading.count_field else "--text-field"
            raise no_such_field([reading.count_field or reading.text_fields[0]], rows[0].cells if rows else [], wanted)
        data = [trimmed(row.cells) for row in numeric]
        first, last = (sum(_is_number(cells[end]) for cells in data) for end in (0, -1))
        is_padded = separator == " " and any(head.startswith(b" ", row.start) for row in numeric)
        number, *key = _COUNT_FIRST if first + is_padded > last else _COUNT_LAST
        if reading.count_field or reading.text_fields:
            number = int(reading.count_field or number + 1) - 1
            key = (
                [int(reading.text_fields[0]) - 1, int(reading.text_fields[-1])]
                if reading.text_fields
                else [0, number]
                if number
                else key
            )
        elif (
            len(data) > 1
            and not is_padded
            and (width := len(data[0])) > 2
            and (ranks := [at for at in (0, 1) if all(_is_number(cells[at]) for cells in data)])
            and (len(ranks) > 1 or first == last)
        ):
            words, count = (3, 2) if len(ranks) > 1 else (2, width)
            raise BadRecord(
                f"more than one column holds numbers; pass --no-header --text-field {words} --count-field {count}"
            )
        titles = [row for row in rows if not numeric or row.start < numeric[0].start]
        is_titled = numeric and separator != " " and all(len(trimmed(row.cells)) == 1 for row in titles)
        return dialect | {"columns": (number, *key), "start": numeric[0].start if is_titled else 0}

    @staticmethod
    def _columns_named_by(cells: list[str], reading: Reading) -> _Columns | None:
        """None unless the row is a header."""
        names = [plain(cell) for cell in cells]
        count = _column(names, choices(reading.count_field, COUNT_NAMES))
        if count is None or len(names) < 2 or any(map(_is_number, names)):
            return None
        others = names[:count] + names[count + 1 :]
        all_are_the_key = len(others) == 1 or all(re.fullmatch(r"\D+\d", name) for name in others)  # w1, w2
        if all_are_the_key and not reading.text_fields and count in (0, len(others)):
            return _COUNT_LAST if count else _COUNT_FIRST
        wanted = reading.text_fields or KEY_NAMES
        if (key := _column(names, wanted)) is None:
            raise no_such_field(wanted[:1], cells, "--text-field")
        return count, key, key + 1

    def complete(self, data: bytes) -> int:
        return super().complete(data) if self.dialect["separator"] in ",;" else last_line_end(data)

    def is_half_written(self, tail: bytes) -> bool:
        return any(self.lacks_cells(row.cells) for row in _rows(tail, self.dialect["separator"]))

    def lacks_cells(self, cells: list[str]) -> bool:
        cells, number = trimmed(cells), self.dialect["columns"][0]
        return len(cells) < max(2, number + 1) or not _is_number(cells[number])

    def parse(self, data: Any, line: int, tabulator: Tabulator | None = None) -> Records:
        assert tabulator is not None
        number, separator, data = self.dialect["columns"][0], self.dialect["separator"], bytes(data)
        faults: list[tuple[int, BadRecord]] = []
        notes: list[str] = []

        def add(rows: list[TableRow]) -> None:
            """Halving finds the rows that are bad, or may be a sum. Nothing after a fatal one goes in."""
            try:
                keys, counts = self._pairs(rows)
                may_be_sums = any(map(_may_be_sum, keys))
                if may_be_sums and len(rows) == 1 and tabulator.is_sum(counts[0]):
                    return notes.append(f"the row {keys[0]!r} is the sum of those above it, so it was left out")
                if not may_be_sums or len(rows) == 1:
                    return tabulator.add(keys, counts)
            except BadRecord as fault:
                if len(rows) == 1:
                    return faults.append((line + boundaries.count_lines(data[: rows[0].start]), fault))
            for half in rows[: len(rows) // 2], rows[len(rows) // 2 :]:
                add(half) if self.reading.skip_bad or not faults else None

        try:
            tabulator.add(*self._plain_pairs(decoded(data), tabulator.listed))
        except BadRecord:
            add(list(_rows(data, separator)))
        records = _with_frequencies(faults, tabulator)
        records.format, records.notes = self.name, notes
        records.used = dict.fromkeys(["header", *(f"text_field {name}" for name in self.reading.text_fields)], "")
        records.used |= {
            "count_field": f"column {number + 1}" if number >= 0 else "the last column",
            "separator": separator,
        }
        return records

    def _plain_pairs(self, text: str, listed: int) -> tuple[list[str], list[int]]:
        """At once, if every row is just a key and plain digits. `listed` is the sum of the rows before."""
        separator, (number, first, _) = self.dialect["separator"], self.dialect["columns"]
        key, count = rf'(?!"[^\n]*"{re.escape(separator)}|\s)[^\r\n{separator}]+', "[1-9][0-9]{0,17}"
        row = re.escape(separator).join((count, f'(?!"){key}') if first else (key, count))
        is_quoted = separator in ",;" and '"' in text
        if is_quoted or (number, first) not in ((0, 1), (-1, 0)) or not re.fullmatch(rf"(?:{row}\r?\n)*+", text):
            raise BadRecord("some row is not plain")
        cells = text.replace("\r", "").replace("\n", separator).split(separator)[:-1]
        keys, counts = cells[first::2], list(map(int, cells[1 - first :: 2]))
        if counts and max(counts) >= listed and any(map(_may_be_sum, keys)):
            raise BadRecord("a row may be a sum")
        return keys, counts

    def _pairs(self, rows: list[TableRow]) -> tuple[list[str], list[int]]:
        (number, *key), width, keys, counts = self.dialect["columns"], self.dialect["width"], [], []
        part, least = slice(*key), max(2, number + 1)
        for row in rows:
            if len(cells := row.cells if row.cells[-1].strip() else trimmed(row.cells)) < least:
                raise BadRecord(f"{cells[0]!r:.60} is not a key and a count; remove it, or add its count")
            if 0 < width < len(cells):
                raise BadRecord(
                    f"the row has more cells than the header; quote any that holds {self.dialect['separator']!r}"
                )
            is_plain = (count := cells[number]).isdecimal() and len(count) < 20 and count[0] != "0"
            keys.append(" ".join(cells[part]))
            counts.append(int(count) if is_plain else self._number(count.strip()))
        return keys, counts

    def _number(self, cell: str) -> int:
        """5,000 and 5.0e3 are plain. 5.000, and 5,000 where semicolons separate, could be 5."""
        digits = unicodedata.normalize("NFKC", cell).lower().removeprefix("+")
        groups = "[_' ]" if self.dialect["separator"] == ";" else "[,_' ]"
        if match := re.fullmatch(
            rf"(0|[1-9][0-9]{{0,29}}|[0-9]{{1,3}}(?:{groups}[0-9]{{3}}){{1,9}})(?:[.,]00?)?", digits
        ):
            return int(re.sub(r"\D", "", match[1]))
        if re.fullmatch(r"[0-9](\.[0-9]{1,18})?e\+?[01]?[0-9]", digits) and not Decimal(digits) % 1:
            return int(Decimal(digits))
        raise BadRecord(f"the count {cell!r:.40} is not a whole number; write it in plain digits")

    def chunks(self, reader: Reader, start: Position, verify: bool) -> Iterator[Chunk | None]:
        """Rows are parsed here, in order, since a total has to be held against the sum of them all."""
        total, tabulator = self.reading.total, Tabulator(reader.settings, self.reading.labels)
        reader.size = reader.size // 4 + 1  # they take far more memory as Python objects than in the file
        for chunk in super().chunks(reader, start, verify):
            parsed: Any = chunk and chunk.load and self.parse(*chunk.load.args, tabulator=tabulator)  # type: ignore[attr-defined, misc]
            yield Chunk(parsed and partial(_same, parsed)) if chunk else None
        try:
            tabulator.state_total(total if reader.stream.offset and not reader.skimming else None)
        except BadRecord as fault:
            raise reader.refuse(fault) from None
        end = reader.stream.position(settled=False)._replace(settled=start.settled, line=start.line)
        yield Chunk(partial(_with_frequencies, [], tabulator) if total is not None else None, end)


def _same(records: Records) -> Records:
    return records


def _with_frequencies(faults: list[tuple[int, BadRecord]], tabulator: Tabulator) -> Records:
    records = Records.of_faults(faults)
    records.frequencies = tabulator.frequencies()
    return records


def _unquoted(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    cells = line.split(separator)
    return (
        cells
        if '"' not in line
        else [
            cell[1:-1].replace('""', '"')
            if re.fullmatch(r'"(?:[^" ]|"")(?:(?:[^"]|"")*(?:[^" ]|""))?"', cell)
            else cell
            for cell in cells
        ]
    )
