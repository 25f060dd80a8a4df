"""Telling a file's format from its name and its head."""

from __future__ import annotations

import re
from importlib import import_module
from typing import Any

from keyratio.reading.conll import looks_tagged
from keyratio.reading.names import live_name
from keyratio.reading.options import COUNT_NAMES, KEY_NAMES, TEXT_NAMES, plain
from keyratio.reading.reader import Reader

_READERS = {
    "text": ("text", "TextReader"),
    "conll": ("conll", "ConllReader"),
    "jsonl": ("json_records", "JsonLinesReader"),
    "json": ("json_records", "JsonReader"),
    "csv": ("delimited", "TableReader"),
    "tsv": ("delimited", "TableReader"),
    "parquet": ("parquet", "ParquetReader"),
    "counts": ("counts", "CountsReader"),
}
_SUFFIXES = {
    **dict.fromkeys(["conll", "conllu", "bio", "iob", "iob2", "bioes", "bmes"], "conll"),
    **dict.fromkeys(["jsonl", "ndjson"], "jsonl"),
    **dict.fromkeys(["tsv", "tab"], "tsv"),
    **{name: name for name in ("json", "csv", "parquet")},
}


def reader_class(format: str) -> type[Reader]:
    module, name = _READERS[format]
    found: type[Reader] = getattr(import_module(f"keyratio.reading.{module}"), name)
    return found


def choose_format(probe: Reader) -> str:
    """What the user says comes first, then content that cannot be mistaken, then the suffix."""
    reading = probe.reading
    if reading.format and reading.format not in ("json", "jsonl"):
        return reading.format
    if probe.stream.buffer.startswith(b"PAR1\x15"):
        return "parquet"
    suffix = live_name(probe.stream.name.lower()).rpartition(".")[2]
    named = reading.format or _SUFFIXES.get(suffix)
    lines = [line for line in probe.head_lines()[:400] if line.strip()]
    first = lines[0].strip() if lines else ""
    fields_named = bool(reading.text_field or reading.label_field)
    if named in ("json", "jsonl") or (not named and _starts_json_records(first, fields_named)):
        return _kind_of_json(first, named, more_lines=len(lines) > 1)
    if reading.count_field or (named in ("csv", "tsv") and _heads_counts(first)):
        return "counts"
    if reading.tag_column or reading.token_column or (not fields_named and looks_tagged(lines)):
        return "conll"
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
    value = _json_value(first)
    if first.startswith("["):
        is_token_list = isinstance(value, list) and all(isinstance(item, str) for item in value)
        return "jsonl" if is_token_list and (more_lines or named == "jsonl") else "json"
    return "jsonl" if value is not None or (named == "jsonl" and first != "{") else "json"


def _heads_counts(first: str) -> bool:
    headings = {plain(cell.strip('"')) for cell in re.split("[\t,;|]", first)}
    names_a_key = headings & set(KEY_NAMES) - set(TEXT_NAMES)
    return len(headings) == 2 and bool(names_a_key and headings & set(COUNT_NAMES))
