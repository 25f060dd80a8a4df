"""CSV and TSV, as people save them."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from keyratio.columns import Faults, Strings, as_arrow, decoded
from keyratio.errors import BadRecord
from keyratio.frames import Frame
from keyratio.kernel.text import boundaries
from keyratio.kernel.text.boundaries import MISQUOTED, PLAIN, SPARE
from keyratio.kernel.text.strings import joined
from keyratio.labels import typed_cell
from keyratio.reading import fields
from keyratio.reading.assembling import records_of
from keyratio.reading.formats import Dialect, Format, last_line_end
from keyratio.reading.formats.cells import are_mostly_lists, may_be_lists, may_hold_lists, with_lists
from keyratio.reading.lookalikes import likeliest_text
from keyratio.reading.options import Reading, plain
from keyratio.reading.records import MAX_RECORD, Records
from keyratio.values import ArrowValues, Table, Values

SEPARATORS = "\t,;|"
HEADER_SEARCH_ROWS = 30
_FIRST_LINE = re.compile(rb"[^\r\n]*")
_UNQUOTED = "some quotes were read as text, since their lines are whole rows; if they do enclose cells, save it as CSV"


class TableRow(NamedTuple):
    start: int
    stop: int
    cells: list[str]


def cells_of(row: bytes, kind: int, separator: str) -> list[str]:
    """TSV is often written with no quoting at all, so a row whose quotes make no sense is taken as it stands."""
    if kind == MISQUOTED or b'"' not in row:
        return decoded(row).split(separator)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    return next(csv.reader([decoded(row)], delimiter=separator, skipinitialspace=True))


def rows_of(data: bytes, separator: str) -> Iterator[TableRow]:
    """Those that are not blank."""
    for start, stop, kind in boundaries.rows(data, ord(separator), 0, b"", True)[0].T.tolist():
        if kind != SPARE:
            yield TableRow(start, stop, cells_of(data[start:stop], kind, separator))


def trimmed(cells: list[str]) -> list[str]:
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return cells[:width]


def after_line(data: bytes, stop: int) -> int:
    return min(stop + 1 + data.startswith(b"\r\n", stop), len(data))


class Rows(Format):
    """What tables of text and tables of counts share."""

    too_long = f"{Format.too_long}, or a quote is never closed"

    def scan(self, data: Any, *, final: bool) -> tuple[Any, int]:
        dialect = self.dialect
        return boundaries.rows(data, ord(dialect["separator"]), dialect["width"], dialect["header"], final)

    def complete(self, data: bytes) -> int:
        """A quote that is still open at the limit is a stray one, and its line is a row."""
        size = self.scan(data, final=False)[1]
        return size if size or len(data) <= MAX_RECORD else last_line_end(data[: data.find(b"\n") + 1])

    def is_half_written(self, tail: bytes) -> bool:
        rows = list(rows_of(tail, self.dialect["separator"]))
        if not self.scan(tail + b"\n", final=False)[1]:  # a quote is open. It is a stray one if whole rows follow it
            may_be_bare = self.dialect["separator"] == "\t" and len(rows) == 1 and tail.endswith(b"\n")
            return 2 * sum(not self.lacks_cells(row.cells) for row in rows[not may_be_bare :]) < len(rows)
        return any(self.lacks_cells(row.cells) for row in rows[-1:])

    def lacks_cells(self, cells: list[str]) -> bool:
        return len(cells) < len(self.dialect["names"])


class Delimited(Rows):
    is_splittable = True
    chunks_at_once = 3
    between_files = b"\n"

    @classmethod
    def sniff(cls, head: bytes, format: str, reading: Reading) -> Dialect:
        if not head or head.isspace():
            return {"start": 0, "separator": ",", "names": [], "width": 0, "header": b""}
        if reading.header:
            separator, header = _find_header(head, reading, "\t" if format == "tsv" else ",")
            names = trimmed([name.strip() for name in header.cells])
            start, width, raw = after_line(head, header.stop), len(header.cells), head[header.start : header.stop]
        else:
            heads = {separator: _head_rows(head, separator) for separator in SEPARATORS}
            separator = max(heads, key=lambda separator: _evenness(heads[separator]))
            start, width, raw = 0, max((len(row.cells) for row in heads[separator][:1]), default=0), b""
            names = [str(number + 1) for number in range(width)]
        try:
            paths = fields.require_paths(tuple(names), reading)
        except BadRecord as fault:
            raise BadRecord(str(fault), max(boundaries.count_lines(head[:start]) - 1, 0)) from None
        dialect = {"start": start, "separator": separator, "names": names, "width": width, "header": raw * (width > 1)}
        if not may_hold_lists(head[start : start + 4096]):
            return dialect
        texts = {path[0]: names.index(path[0]) for path in paths.texts}
        lists = [name for name, at in texts.items() if are_mostly_lists(_column(head[start:], separator, at))]
        return dialect | ({"lists": lists} if lists else {})

    def complete_if_joinable(self, data: bytes) -> int | None:
        if b'"' not in data:
            return last_line_end(data)
        rows, complete = self.scan(data, final=False)
        if complete < len(data):
            rows, _ = self.scan(data, final=True)
        return None if MISQUOTED in rows[2].tolist() else complete

    def records_of_files(self, files: list[bytes]) -> Records:
        """With no blank rows between them, which would have to be tidied away."""
        return self.records(b"".join(rows if rows.endswith(b"\n") else rows + b"\n" for rows in files), 1)

    def parse(self, data: Any, line: int) -> Records:
        (starts, stops, kinds), _ = self.scan(data, final=True)
        faults: Faults = {}
        rows, tidy = Strings(data, starts, stops), data
        if kinds.any():
            rows, kinds = rows.take(np.flatnonzero(kinds != SPARE)), kinds[kinds != SPARE]
            tidy = self._tidied(rows, kinds, faults)

        def line_of(record: int) -> int:
            return line + boundaries.count_lines(data[: rows.starts[record]])

        if not len(kinds):
            return Records.of_faults([])
        names = self.dialect["names"]
        paths = fields.require_paths(tuple(names), self.reading)
        arrays = map(as_arrow, self._read(tidy, list(map(names.index, paths.columns))).columns)
        columns = {name: self._values(name, next(arrays), paths, faults) for name in paths.columns}
        table = Table(columns, len(kinds))
        records = records_of(table, table.names, faults, line_of, self.reading, typed_cell)
        if self.dialect["separator"] == "\t" and (kinds == MISQUOTED).any():
            records.notes.append(_UNQUOTED)
        records.used |= {"separator": self.dialect["separator"]} | ({} if self.reading.header else {"header": ""})
        records.fields = partial(self._fields, tidy)
        return records

    def _values(self, name: str, array: Any, paths: fields.FieldPaths, faults: Faults) -> Values:
        """A text may look like a list, so its column decides, unless its name does. In the others, each cell does."""
        cells, is_nested = Strings.of_arrow(array), any(path[0] == name and path[1:] for some in paths for path in some)
        is_text = [name] in paths.texts and plain(name) != "tokens" and name not in self.dialect.get("lists", ())
        if is_nested or [name] in paths.tags + paths.spans or (not is_text and may_be_lists(cells).any()):
            return with_lists(cells, faults, is_nested)
        return ArrowValues(array)

    def _read(self, rows: Any, columns: list[int]) -> Any:
        import pyarrow as pa
        import pyarrow.csv

        names = list(map(str, range(self.dialect["width"])))
        wanted = [names[column] for column in columns]
        return pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(rows)),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(rows) + 1, column_names=names),
            pyarrow.csv.ParseOptions(delimiter=self.dialect["separator"], newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(wanted, pa.binary()), include_columns=wanted),
            pa.system_memory_pool(),  # the default one holds on to tens of MB
        ).combine_chunks()

    def _tidied(self, rows: Strings, kinds: Any, faults: Faults) -> Any:
        """The rows, with the untidy ones written anew, and the bad ones emptied."""
        separator, width, needed = self.dialect["separator"], self.dialect["width"], len(self.dialect["names"])
        untidy, rewritten = np.flatnonzero(kinds != PLAIN), []
        for at, row in zip(untidy.tolist(), rows.take(untidy).each(), strict=True):
            cells = cells_of(row, kinds[at], separator)
            if kinds[at] == MISQUOTED and separator != "\t":
                faults[at] = BadRecord("a quote is misplaced; double any quote inside a quoted cell")
            elif len(cells) < needed or len(trimmed(cells)) > width:
                faults[at] = BadRecord(
                    f"the row has {len(cells)} cell{'s' * (len(cells) > 1)} where {needed} are expected; "
                    f"quote any cell that holds {separator!r}, and remove notes below the table"
                )
            cells = [*([] if at in faults else cells[:width]), *[""] * width][:width]
            rewritten.append(separator.join('"' + cell.replace('"', '""') + '"' for cell in cells))
        return joined(rows.replaced(untidy, Strings.of(rewritten)), b"\n")

    def _fields(self, rows: Any) -> Frame:
        """Columns past the last name are kept if they hold anything."""
        names, table = self.dialect["names"], self._read(rows, [*range(self.dialect["width"])])
        columns = [Strings.of_arrow(as_arrow(column)) for column in table.columns]
        while len(columns) > len(names) and np.array_equal(columns[-1].starts, columns[-1].stops):
            columns.pop()
        return Frame.of_columns(len(table), [*names, *[""] * (len(columns) - len(names))], columns)


def _column(rows: bytes, separator: str, place: int) -> Iterator[str]:
    return (row.cells[place] for row in rows_of(rows, separator) if place < len(row.cells))


def _head_rows(head: bytes, separator: str) -> list[TableRow]:
    rows = (row for row in rows_of(head, separator) if not row.cells[0].startswith("sep="))
    return [row for _, row in zip(range(HEADER_SEARCH_ROWS), rows, strict=False)]


def _text_names(reading: Reading) -> set[str]:
    return set(map(plain, [*(name.partition(".")[0] for name in fields.text_choices(reading)), *reading.text_fields]))


@lru_cache(16)
def _plain_header(line: bytes, reading: Reading, separator: str) -> TableRow | None:
    cells = decoded(line).split(separator)
    is_plain = b'"' not in line and _filled(cells) > 1 and _text_names(reading) & set(map(plain, cells))
    return TableRow(0, len(line), cells) if is_plain else None


def _find_header(head: bytes, reading: Reading, usual: str) -> tuple[str, TableRow]:
    """The first row that names the text and is as wide as the rows below it; titles may come before."""
    if header := _plain_header(_FIRST_LINE.match(head)[0], reading, usual):  # type: ignore[index]
        return usual, header
    names = _text_names(reading)
    heads, found = {separator: _head_rows(head, separator) for separator in SEPARATORS}, []
    titles: set[int] = set()
    for separator, rows in heads.items():
        for at, row in enumerate(rows):
            below = rows[at + 1].cells if at + 1 < len(rows) else []
            is_title = _filled(row.cells) == 1 < _filled(below) and names & set(map(plain, below))
            titles.update([row.start] if is_title else [])
            if names & set(map(plain, row.cells)):
                fits = len(trimmed(below)) <= len(row.cells)
                found.append(((row.start, not fits, -len(row.cells), separator != usual), separator, row))
    if found:
        return min(one for one in found if one[2].start not in titles)[1:]
    widest = max(
        (row for rows in heads.values() for row in rows[:1]), key=lambda row: len(row.cells), default=TableRow(0, 0, [])
    )
    below = next((rows[1].cells for rows in heads.values() if rows[1:] and rows[0] == widest), [])
    likeliest = likeliest_text(dict(zip(map(str.strip, widest.cells), below, strict=False)))
    if likeliest and likeliest.count(" ") > 2 and not reading.text_field:  # the first row is data too
        place = [cell.strip() for cell in widest.cells].index(likeliest) + 1
        raise BadRecord(
            f"the table seems to have no header; pass --no-header --text-field {place}, "
            "and --label-field with a column's number"
        )
    missing = fields.no_such_field(fields.text_choices(reading), widest.cells, "--text-field", likeliest)
    raise BadRecord(
        f"{missing}. Without a header, pass --no-header and column numbers; for keys with counts, --format counts",
        boundaries.count_lines(head[: widest.start]),
    )


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _evenness(rows: list[TableRow]) -> tuple[bool, int]:
    """The right separator splits every row, and into the same number of cells."""
    widths = {len(row.cells) for row in rows}
    return min(widths, default=0) > 1, -len(widths)
