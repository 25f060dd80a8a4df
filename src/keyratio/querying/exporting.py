"""Writing rows to files, so that users' text stays text."""

from __future__ import annotations

import csv
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any

from keyratio.errors import UsageError
from keyratio.replacing import new_file
from keyratio.wording import UNPRINTABLE, printable

FORMATS = ("tsv", "csv", "jsonl", "parquet")

_FORMULA = re.compile(r"('*|\s+)[=+\-@]")
_NUMBER = re.compile(r"[-+]\d+(\.\d+)?")


def cell_text(value: Any) -> str:
    """A value as printable text. A key's tokens are joined by spaces, unless that would hide where they end."""
    if (
        isinstance(value, tuple)
        and (text := " ".join(value)).count(" ") < len(value)
        and all(value)
        and not _listed_tokens(text)
    ):
        return printable(text)
    return (
        json_text(value) if isinstance(value, list | dict | tuple) else printable("" if value is None else str(value))
    )


def _listed_tokens(text: str) -> tuple[str, ...]:
    """Of a key that is written as a JSON list."""
    if text.startswith('["'):
        with suppress(ValueError, RecursionError):
            tokens = json.loads(text)
            return tuple(tokens) if all(isinstance(token, str) for token in tokens) else ()
    return ()


def json_text(value: Any) -> str:
    """Strict JSON. An infinity, which JSON lacks, is the string "Infinity"."""
    text = json.dumps(_finite(value), ensure_ascii=False, default=str)
    return UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _finite(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return None if value != value else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, Mapping):
        return {name: _finite(item) for name, item in value.items()}
    return list(map(_finite, value)) if isinstance(value, list | tuple) else value


def _spreadsheet_cell(value: Any) -> Any:
    if isinstance(value, int | float):
        return value
    text = cell_text(value)
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def from_cell(text: str) -> str | tuple[str, ...]:
    """Undo the quoting of a TSV cell, so that a key can be asked for as it was printed."""
    if '""' in text and re.fullmatch(r'"(?:[^"]|"")*"', text):
        text = text[1:-1].replace('""', '"')
    return _listed_tokens(text) or (text[1:] if re.match(r"'+[=+\-@]", text) else text)


def row_writer(file: IO[str], format: str, names: Sequence[str]) -> Callable[[Iterable[Any]], object]:
    """Write the header, if the format has one, and return a function that writes a row."""
    if format == "jsonl":
        return lambda row: file.write(json_text(dict(zip(names, row, strict=True))) + "\n")
    writer = csv.writer(file, delimiter="\t" if format == "tsv" else ",", lineterminator="\n")
    writer.writerow(map(_spreadsheet_cell, names))
    return lambda row: writer.writerow(map(_spreadsheet_cell, row))


def export(rows: Callable[[], Iterator[Any]], names: Sequence[str], out: Path, format: str | None) -> int:
    """The file appears whole or not at all."""
    format = format or {"ndjson": "jsonl"}.get(out.suffix[1:].lower(), out.suffix[1:].lower())
    if format not in FORMATS:
        raise UsageError(
            f"{out}: cannot tell the format; end the name in, or pass --format with, one of {', '.join(FORMATS)}"
        )
    ranked = rows()
    try:
        with new_file(out) as path:
            return (
                _write_parquet(ranked, names, path) if format == "parquet" else _write_text(ranked, names, path, format)
            )
    except OSError as error:
        raise UsageError(f"{out}: cannot write it ({error.strerror or error}); check the folder") from None


def _write_text(rows: Iterator[Any], names: Sequence[str], path: Path, format: str) -> int:
    # Without the BOM, Excel reads CSV in a legacy encoding.
    with path.open("w", encoding="utf-8-sig" if format == "csv" else "utf-8", newline="") as file:
        return sum(1 for _ in map(row_writer(file, format, names), rows))


def _write_parquet(rows: Iterator[Any], names: Sequence[str], path: Path) -> int:
    import pyarrow as arrow
    from pyarrow import parquet

    types = [arrow.string(), arrow.list_(arrow.string()), arrow.float64(), arrow.int64(), arrow.int64()]
    schema, count = arrow.schema(zip(names, types[-len(names) :], strict=True)), 0
    with parquet.ParquetWriter(path, schema) as writer:
        while some := list(islice(rows, 32_768)):
            writer.write_table(arrow.table(list(map(list, zip(*some, strict=True))), schema=schema))
            count += len(some)
    return count
