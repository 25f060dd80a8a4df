"""CSV and TSV, as people save them."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from keyratio.labels import label_name
from keyratio.reading.fields import FieldPicker, choices, no_such_field
from keyratio.reading.options import TEXT_NAMES, plain
from keyratio.reading.reader import Reader, decoded_lines, encoded_size, last_line_end
from keyratio.reading.records import MAX_RECORD, Chunk, Fault, Record

SEPARATORS = "\t,;|"
HEADER_SEARCH_ROWS = 30


class Row(NamedTuple):
    first: int  # lines before it
    stop: int  # lines up to its end
    cells: list[str]
    fault: str = ""


def split_rows(lines: Sequence[str], separator: str, *, final: bool) -> Iterator[Row]:
    """Unless `final`, a quoted cell that is still open ends the rows."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    start = 0
    while start < len(lines):
        base = start
        reader = csv.reader(
            (lines[i] for i in range(base, len(lines))),
            delimiter=separator,
            strict=True,
            skipinitialspace=True,
        )
        try:
            for cells in reader:
                stop = base + reader.line_num
                if separator == "\t" and stop - start > 1 and any("\t" in cell for cell in cells):
                    raise csv.Error("two stray quotes enclose whole rows")
                yield Row(start, stop, cells)
                start = stop
        except csv.Error as error:
            if not final and "end of data" in str(error):
                return
            # TSV is often written with no quoting at all.
            fault = (
                "" if separator == "\t" else f"a quote is misplaced ({error}); double any quote inside a quoted cell"
            )
            yield Row(start, start + 1, lines[start].rstrip("\r\n").split(separator), fault)
            start += 1


def trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1].strip():
        cells = cells[:-1]
    return cells


class RowReader(Reader):
    """What tables of text and tables of counts share."""

    separator = ","
    too_long = f"{Reader.too_long}, or a quote is never closed"

    def rows_of(self, lines: Sequence[str], *, final: bool) -> Iterator[Row]:
        return split_rows(lines, self.separator, final=final)

    def record(self, line: int, cells: list[str]) -> Record | None:
        raise NotImplementedError

    def complete(self, data: bytes) -> int:
        lines = decoded_lines(data[: last_line_end(data)])
        self._rows = list(self.rows_of(lines, final=False))
        return encoded_size(lines[: self._rows[-1].stop]) if self._rows else 0

    def parse(self, line: int, data: bytes) -> list[Record]:
        records = [
            Fault(line + row.first, (), row.fault) if row.fault else self.record(line + row.first, row.cells)
            for row in self._rows
            if any(map(str.strip, row.cells))
        ]
        return [record for record in records if record]

    def half_written(self, tail: bytes) -> bool:
        lines = decoded_lines(tail)
        rows = list(self.rows_of(lines, final=True))
        if lines and not list(self.rows_of(lines, final=False)):
            # A quote is open. It is a stray one if whole rows follow it.
            return 2 * sum(not self.lacks_cells(row.cells) for row in rows[1:]) < len(rows)
        return any(self.lacks_cells(row.cells) for row in rows if any(map(str.strip, row.cells)))

    def lacks_cells(self, cells: list[str]) -> bool:
        raise NotImplementedError

    def last_record(self) -> Iterator[Chunk]:
        self._rows = list(self.rows_of(decoded_lines(self.stream.buffer), final=True))
        return super().last_record()


class TableReader(RowReader):
    def __post_init__(self) -> None:
        self._picker = FieldPicker(self.reading)
        self._names: list[str] = []
        self._label_column = ""
        lines = self.head_lines()
        if not "".join(lines).strip():
            return
        heads = {separator: self._head_rows(lines, separator) for separator in SEPARATORS}
        if not self.reading.header:
            self.separator = max(heads, key=lambda separator: _evenness(heads[separator]))
            width = max((len(row.cells) for row in heads[self.separator][:1]), default=0)
            self._names = [str(number + 1) for number in range(width)]
        else:
            self.separator, header = self._find_header(heads)
            self._names = trimmed([name.strip() for name in header.cells])
            self.stream.take(encoded_size(lines[: header.stop]))
        self._check_names()

    @staticmethod
    def _head_rows(lines: list[str], separator: str) -> list[Row]:
        rows = split_rows(lines[: 20 * HEADER_SEARCH_ROWS], separator, final=True)
        return [row for row in rows if trimmed(row.cells) and not re.match("sep=", row.cells[0])][:HEADER_SEARCH_ROWS]

    def _find_header(self, heads: dict[str, list[Row]]) -> tuple[str, Row]:
        """The first row that names the text and is as wide as the rows below it; titles may come before."""
        wanted = choices(self.reading.text_field, TEXT_NAMES)
        found = []
        for separator, rows in heads.items():
            for at, row in enumerate(rows):
                if set(map(plain, wanted)) & set(map(plain, row.cells)):
                    fits = at + 1 == len(rows) or len(trimmed(rows[at + 1].cells)) <= len(row.cells)
                    found.append(((row.first, not fits, -len(row.cells), separator != self._usual), separator, row))
        if found:
            return min(found)[1:]
        widest = max(
            (row for rows in heads.values() for row in rows[:1]),
            key=lambda row: len(row.cells),
            default=Row(0, 0, []),
        )
        raise self.refuse(
            f"{no_such_field(wanted, widest.cells, '--text-field')}. Without a header, pass --no-header and "
            "column numbers; for keys with counts, --format counts",
            widest.first + 1,
        )

    @property
    def _usual(self) -> str:
        return "\t" if ".tsv" in self.stream.name.lower() or self.reading.format == "tsv" else ","

    def _check_names(self) -> None:
        paths = self._picker.paths(tuple(self._names))
        self._label_column = paths[1][0] if paths[1] else ""
        line = max(1, self.stream.line - 1)
        if not paths[0]:
            raise self.refuse(
                no_such_field(choices(self.reading.text_field, TEXT_NAMES), self._names, "--text-field"), line
            )
        if self.reading.label_field and not paths[1]:
            raise self.refuse(no_such_field([self.reading.label_field], self._names, "--label-field"), line)
        for path in filter(None, paths):
            if [*map(plain, self._names)].count(plain(path[0])) > 1:
                raise self.refuse(f"two columns are named {path[0]!r}; rename one", line)

    def lacks_cells(self, cells: list[str]) -> bool:
        return len(cells) < len(self._names)

    def record(self, line: int, cells: list[str]) -> Record | None:
        if len(cells) != len(self._names):
            if len(cells) < len(self._names) or len(trimmed(cells)) > len(self._names):
                return Fault(
                    line,
                    (),
                    f"the row has {len(cells)} cell{'s' * (len(cells) > 1)} where {len(self._names)} are expected; "
                    f"quote any cell that holds {self.separator!r}, and remove notes below the table",
                )
            cells = cells[: len(self._names)]
        if self.reading.header and [cell.lstrip("\ufeff") for cell in cells] == self._names and len(cells) > 1:
            return None  # the header again, in files that were joined
        fields: dict[str, Any] = dict(zip(self._names, cells, strict=True))
        if self._label_column:
            fields[self._label_column] = _typed(fields[self._label_column])
        return self._picker.record(line, fields)


def _evenness(rows: list[Row]) -> tuple[bool, int]:
    """The right separator splits every row, and into the same number of cells."""
    widths = {len(row.cells) for row in rows}
    return min(widths, default=0) > 1, -len(widths)


def _typed(cell: str) -> str | None:
    """A label as it was before a spreadsheet or pandas wrote it down: TRUE is true, and 1.0 is 1."""
    word = cell.strip().lower()
    if re.fullmatch(r"-?\d{1,15}\.0+|-?\d(\.\d+)?e\+0\d", word):
        return label_name(float(word))
    return word if word in ("true", "false") else None if word == "nan" else cell
