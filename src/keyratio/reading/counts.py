"""Frequency lists."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from keyratio.errors import BadRecord
from keyratio.reading.delimited import HEADER_SEARCH_ROWS, SEPARATORS, Row, RowReader, trimmed
from keyratio.reading.fields import choices, no_such_field
from keyratio.reading.options import COUNT_NAMES, KEY_NAMES, plain
from keyratio.reading.reader import encoded_size
from keyratio.reading.records import Chunk, Fault, Record
from keyratio.reading.tabulating import Tabulator

_NUMBER = re.compile(r"[-+]?\d[\d.,_' \xa0\u202f]*(e\+?\d+)?", re.IGNORECASE)


class _Columns(NamedTuple):
    number: int
    key: slice


_COUNT_FIRST = _Columns(0, slice(1, None))  # as `uniq -c` writes it
_COUNT_LAST = _Columns(-1, slice(0, -1))


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _column(names: list[str], wanted: Sequence[str]) -> int | None:
    return next((names.index(name) for name in map(plain, wanted) if name in names), None)


class CountsReader(RowReader):
    """A key and its count on each row. With a stated total, the whole file is one record."""

    def __post_init__(self) -> None:
        self._tabulator = Tabulator(self.settings, self.reading.labels)
        self._width: int | None = None
        self._halted = False
        lines = self.head_lines()
        for self.separator in (*SEPARATORS, " "):
            rows = [row for row in self.rows_of(lines[:200], final=True) if trimmed(row.cells)][:HEADER_SEARCH_ROWS]
            numeric = [row for row in rows if len(row.cells) > 1 and any(map(_is_number, row.cells))]
            below_the_titles = rows[rows.index(numeric[0]) :] if numeric else rows[-1:]
            if 2 * sum(len(row.cells) > 1 for row in numeric or rows[-1:]) > len(below_the_titles):
                break
        above_the_counts = rows[: rows.index(numeric[1])] if len(numeric) > 1 else rows
        for row in above_the_counts if self.reading.header else []:
            if columns := self._columns_named_by(trimmed(row.cells), row.first + 1):
                self._columns, self._width = columns, None if self.separator == " " else len(trimmed(row.cells))
                self.stream.take(encoded_size(lines[: row.stop]))
                return
        if self.reading.count_field:
            raise self.refuse(no_such_field([self.reading.count_field], rows[0].cells if rows else [], "--count-field"))
        first, last = (sum(_is_number(trimmed(row.cells)[end]) for row in numeric) for end in (0, -1))
        self._columns = _COUNT_FIRST if first > last else _COUNT_LAST

    def _columns_named_by(self, cells: list[str], line: int) -> _Columns | None:
        """None unless the row is a header."""
        names = [plain(cell) for cell in cells]
        count = _column(names, choices(self.reading.count_field, COUNT_NAMES))
        if count is None or len(names) < 2 or any(map(_is_number, names)):
            return None
        others = names[:count] + names[count + 1 :]
        all_are_the_key = len(others) == 1 or all(re.fullmatch(r"\D+\d", name) for name in others)  # w1, w2
        if all_are_the_key and self.reading.text_field is None and count in (0, len(others)):
            return _COUNT_LAST if count else _COUNT_FIRST
        wanted = choices(self.reading.text_field, KEY_NAMES)
        if (key := _column(names, wanted)) is None:
            raise self.refuse(no_such_field(wanted[:1], cells, "--text-field"), line)
        return _Columns(count, slice(key, key + 1))

    def rows_of(self, lines: Sequence[str], *, final: bool) -> Iterator[Row]:
        if self.separator in ",;":
            return super().rows_of(lines, final=final)
        # Keys hold quotation marks more often than such lists quote their cells.
        return (Row(at, at + 1, _unquoted(line, self.separator)) for at, line in enumerate(lines))

    def lacks_cells(self, cells: list[str]) -> bool:
        cells = trimmed(cells)
        return len(cells) < max(2, self._columns.number + 1) or not _is_number(cells[self._columns.number])

    def record(self, line: int, cells: list[str]) -> Record | None:
        if self._halted:
            return None
        cells = trimmed(cells)
        try:
            if len(cells) < max(2, self._columns.number + 1):
                raise BadRecord(f"{cells[0]!r:.60} is not a key and a count; remove it, or add its count")
            if self._width and len(cells) > self._width:
                raise BadRecord(f"the row has more cells than the header; quote any that holds {self.separator!r}")
            self._tabulator.add(" ".join(cells[self._columns.key]), self._number(cells[self._columns.number].strip()))
        except BadRecord as error:
            self._halted = not self.reading.skip_bad  # so that the table holds just what came before
            return Fault(line, (), str(error))
        return None

    def _number(self, cell: str) -> int:
        """5,000 and 5.0e3 are plain. 5.000, and 5,000 where semicolons separate, could be 5."""
        digits = unicodedata.normalize("NFKC", cell).lower().removeprefix("+")
        groups = "[_' ]" if self.separator == ";" else "[,_' ]"
        if match := re.fullmatch(
            rf"(0|[1-9][0-9]{{0,29}}|[0-9]{{1,3}}(?:{groups}[0-9]{{3}}){{1,9}})(?:[.,]00?)?", digits
        ):
            return int(re.sub(r"\D", "", match[1]))
        if re.fullmatch(r"[0-9](\.[0-9]{1,18})?e\+?[01]?[0-9]", digits) and not Decimal(digits) % 1:
            return int(Decimal(digits))
        raise BadRecord(f"the count {cell!r:.40} is not a whole number; write it in plain digits")

    def chunks(self) -> Iterator[Chunk | None]:
        total = self.reading.total
        self.stream.position(settled=True)
        start = self.stream.position(settled=False)
        for chunk in super().chunks():
            if chunk is not None:
                chunk.tables = [self._tabulator.table()]
                chunk.position = chunk.position if total is None else None
            yield chunk
        if total is not None:
            try:
                self._tabulator.state_total(total if self.stream.offset and not self.skimming else None)
            except BadRecord as error:
                raise self.refuse(str(error)) from None
            end = self.stream.position(settled=False)._replace(settled=start.settled, line=start.line)
            yield Chunk([], end, [self._tabulator.table()])


def _unquoted(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    cells = line.rstrip("\r\n").split(separator)
    return [
        cell[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^" ]|"")(?:(?:[^"]|"")*(?:[^" ]|""))?"', cell) else cell
        for cell in cells
    ]
