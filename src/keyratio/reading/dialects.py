"""Deciding once, from a file's name and head, how it is to be read."""

from __future__ import annotations

import re
from functools import lru_cache
from importlib import import_module
from itertools import islice
from typing import Any

import msgpack

from keyratio.columns import decoded
from keyratio.errors import BadRecord
from keyratio.reading.binaries import COLUMNAR_MAGICS, PARQUET_MAGIC
from keyratio.reading.formats import Dialect, Format, last_line_end
from keyratio.reading.formats.conll import looks_tagged
from keyratio.reading.lookalikes import refuse_lookalikes
from keyratio.reading.names import live_name
from keyratio.reading.options import COUNT_NAMES, KEY_NAMES, LABEL_NAMES, TEXT_NAMES, Reading, plain
from keyratio.reading.stream import HEAD_BYTES

_BOM = b"\xef\xbb\xbf"
_FIRST_LINE = re.compile(rb"\s*([^\r\n]*)\s*")
_LINE = re.compile(rb"([^\r\n]*)(?:\r\n?|\n|$)")
_RECORD_NAMES = {*TEXT_NAMES, *LABEL_NAMES}
_CLASSES = {  # imported when needed, since some bring pyarrow
    "text": "text.Text",
    "conll": "conll.Conll",
    "jsonl": "jsons.JsonLines",
    "json": "jsons.Json",
    "csv": "tables.Delimited",
    "tsv": "tables.Delimited",
    "parquet": "parquet.Parquet",
    "arrow": "arrow.Arrow",
    "pattern": "patterned.Patterned",
    "fasttext": "patterned.FastText",
    "counts": "counts.Counts",
}
_SUFFIXES = {
    **dict.fromkeys(["conll", "conllu", "bio", "iob", "iob2", "bioes", "bmes"], "conll"),
    **dict.fromkeys(["jsonl", "ndjson"], "jsonl"),
    **dict.fromkeys(["tsv", "tab"], "tsv"),
    **dict.fromkeys(["xlsx", "xlsm", "xlsb", "xls", "ods"], "csv"),  # as which a sheet is decoded
    **dict.fromkeys(["arrow", "feather"], "arrow"),
    **{name: name for name in ("json", "csv", "parquet")},
}


@lru_cache
def _class_of(format: str) -> type[Format]:
    module, name = _CLASSES[format].split(".")
    found: type[Format] = getattr(import_module(f"keyratio.reading.formats.{module}"), name)
    return found


def format_for(dialect: Dialect, reading: Reading) -> Format:
    """The same object for the same dialect, which tells small files that they can be parsed together."""
    return _format(msgpack.packb(dialect, unicode_errors="surrogateescape"), reading)


@lru_cache(64)
def _format(packed: bytes, reading: Reading) -> Format:
    dialect = msgpack.unpackb(packed, unicode_errors="surrogateescape")
    return _class_of(dialect["format"])(dialect, reading)


def decide(head: bytes, name: str, reading: Reading, known: Dialect | None = None) -> Dialect:
    """A BadRecord refuses the file. Format 1 knew only a file's format."""
    if known and "start" in known:
        return known
    if len(head) == HEAD_BYTES:
        head = head[: last_line_end(head) or None]
    skipped, head = len(_BOM) * head.startswith(_BOM), head.removeprefix(_BOM)
    format = known["format"] if known else _choose_format(head, name, reading)
    if reading.total is not None and format != "counts":
        raise BadRecord("--total is for a table of counts; add --format counts")
    if reading.where and format in ("text", "conll", "counts", "fasttext"):
        raise BadRecord(f"it is read as {format}, which has no fields for --where; leave that out, or add --pattern")
    if reading.time_field and format in ("text", "conll", "counts", "fasttext"):
        raise BadRecord(
            f"it is read as {format}, which has no fields for --time-field; leave that out, or add --pattern"
        )
    dialect = _class_of(format).sniff(head, format, reading)
    return {"format": format, **dialect, "start": skipped + dialect["start"]}


def _choose_format(head: bytes, name: str, reading: Reading) -> str:
    """What the user says comes first, then content that cannot be mistaken, then the suffix."""
    if head.startswith(COLUMNAR_MAGICS) and not reading.format:
        return "parquet" if head.startswith(PARQUET_MAGIC) else "arrow"
    if reading.pattern:
        return "pattern"
    if reading.count_field and reading.format in ("csv", "tsv"):
        return "counts"
    if reading.format and reading.format not in ("json", "jsonl"):
        return reading.format
    named = reading.format or _SUFFIXES.get(live_name(name.rpartition("/")[2].lower()).rpartition(".")[2])
    line = _FIRST_LINE.match(head)
    assert line is not None
    first = decoded(line[1]).strip()
    fields_named = bool(reading.text_field or reading.label_field or reading.where)
    if named in ("json", "jsonl") or (not named and _starts_json_records(first, fields_named)):
        return _kind_of_json(first, named, more_lines=line.end() < len(head))
    if reading.count_field or (named in ("csv", "tsv") and _heads_counts(head, fields_named)):
        return "counts"
    if reading.tag_column or reading.token_column or (not fields_named and looks_tagged(head)):
        return "conll"
    if not named and first.startswith("__label__"):
        return "fasttext"
    if not (named or fields_named or reading.unit != "line"):
        refuse_lookalikes(head)
    return named or ("csv" if fields_named else "text")


def _json_value(line: str) -> Any:
    import json

    try:
        return json.loads(line, strict=False)
    except (ValueError, RecursionError):
        return None


def _starts_json_records(first: str, fields_named: bool) -> bool:
    if fields_named or not first.startswith("{"):
        return fields_named and first.startswith(("{", "["))
    return not set(TEXT_NAMES).isdisjoint(map(plain, _json_value(first) or ()))


def _kind_of_json(first: str, named: str | None, *, more_lines: bool) -> str:
    if named == "jsonl" and first.startswith('{"'):
        return "jsonl"
    value = _json_value(first)
    if first.startswith("["):
        is_token_list = isinstance(value, list) and all(isinstance(item, str) for item in value)
        return "jsonl" if is_token_list and (more_lines or named == "jsonl") else "json"
    return "jsonl" if value is not None or (named == "jsonl" and first != "{") else "json"


def _heads_counts(head: bytes, fields_named: bool) -> bool:
    """Whether a header like `word,count` comes, perhaps under titles, before any that names a text."""
    for line in islice(_LINE.finditer(head, 0, 2048), 1 if fields_named else 10):
        headings = _headings(line[1])
        if headings & _RECORD_NAMES:
            break
        if headings & set(KEY_NAMES) and headings & set(COUNT_NAMES):
            return len(headings) == 2 or not fields_named
    return False


@lru_cache(16)
def _headings(line: bytes) -> set[str]:
    return {plain(cell.strip('"')) for cell in re.split("[\t,;|]", decoded(line))} - {""}
