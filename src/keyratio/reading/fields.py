"""Finding the text, labels, tags and spans among a record's fields, and making columns of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from keyratio.columns import Coded, Faults, Texts, is_list, is_valid
from keyratio.errors import BadRecord
from keyratio.kernel.feeding import MORE_TEXT, MORE_TOKEN, TEXT, TOKEN
from keyratio.kernel.strings import Packer
from keyratio.labels import is_missing
from keyratio.reading.options import LABEL_NAMES, SPANS_NAMES, TAGS_NAMES, TEXT_NAMES, Reading, plain
from keyratio.reading.records import Records

Path = list[str]  # the names that lead to a field; empty if there is none
ABSENT: Any = object()
BLANK: Any = object()  # a line that holds no record


class Paths(NamedTuple):
    text: Path
    label: Path
    tags: Path
    spans: Path


def choices(chosen: str | None, usual: Sequence[str]) -> Sequence[str]:
    return usual if chosen is None else [chosen] if chosen else []


def no_such_field(wanted: Sequence[str], present: Iterable[object], option: str) -> BadRecord:
    listed = ", ".join(repr(str(name)[:40]) for name in list(present)[:12]) or "none"
    return BadRecord(f"no field {' or '.join(map(repr, wanted))} among {listed}; name one with {option}")


@lru_cache(256)
def find_paths(names: tuple[str, ...], reading: Reading) -> Paths:
    tags = _path(choices(reading.tags_field, TAGS_NAMES), names)
    return Paths(
        _path(choices(reading.text_field, TEXT_NAMES[::-1] if tags else TEXT_NAMES), names),  # tags belong to tokens
        _path(choices(reading.label_field, LABEL_NAMES), names),
        tags,
        _path(choices(reading.spans_field, SPANS_NAMES), names),
    )


@lru_cache(256)
def require_paths(names: tuple[str, ...], reading: Reading) -> Paths:
    """For a table, whose records all have the same fields."""
    paths = find_paths(names, reading)
    if not paths.text:
        raise no_such_field(choices(reading.text_field, TEXT_NAMES), names, "--text-field")
    if reading.label_field and not paths.label:
        raise no_such_field([reading.label_field], names, "--label-field")
    for path in filter(None, paths):
        if [*map(plain, names)].count(plain(path[0])) > 1:
            raise BadRecord(f"two columns are named {path[0]!r}; rename one")
    return paths


def _path(wanted: Sequence[str], names: Sequence[str]) -> Path:
    for name in wanted:
        for path in ([name], name.split(".")):
            matches = [path[0]] if path[0] in names else [found for found in names if plain(found) == plain(path[0])]
            if matches:
                return [matches[0], *path[1:]]
    return []


def arrow_column(table: Any, path: Path) -> Any:
    """None if the table has no such field."""
    column: Any = table.column(path[0]) if path else None
    column = column.chunk(0) if hasattr(column, "chunks") else column
    for name in path[1:]:
        place = column.type.get_field_index(name) if column is not None and hasattr(column, "field") else -1
        column = column.flatten()[place] if place >= 0 else None
    return column


def arrow_records(
    text: Any, tags: Any, labels: Coded | None, line_of: Callable[[int], int], reading: Reading
) -> Records:
    faults: Faults = {}
    records = Records(Texts.of_arrow(text, faults), line_of, faults, labels)
    if tags is None or not is_list(text):
        if reading.tags_field and tags is not None and tags.null_count < len(tags):
            raise _tags_need_tokens()
        return records
    coded = Coded.of_arrow(tags)
    if not is_list(tags) or not all(isinstance(tag, str | None) for tag in coded.values):
        raise _tags_need_names(tags[:1].to_pylist()[0])
    token_counts, tag_counts, is_tagged = np.diff(records.texts.bounds), np.diff(coded.bounds), is_valid(tags)
    fits = token_counts == tag_counts
    for record in np.flatnonzero(~fits & is_tagged).tolist():
        faults[record] = unequal_tags(token_counts[record], tag_counts[record])
    records.marks, records.tags = np.full(token_counts.sum(), -1, np.int32), coded.values
    records.marks[np.repeat(fits, token_counts)] = coded.codes[np.repeat(fits, tag_counts)]
    return records


def unequal_tags(tokens: int, tags: int) -> BadRecord:
    return BadRecord(f"{tokens} tokens have {tags} tags; give one tag for each token")


def _tags_need_tokens() -> BadRecord:
    return BadRecord("tags need a list of tokens, but the text is a string; name the tokens with --text-field")


def _tags_need_names(tags: Any) -> BadRecord:
    return BadRecord(f"tags must be strings such as 'B-LOC', not {tags!r:.40}; convert them, or pass --tags-field ''")


def python_records(values: Sequence[Any], line_of: Callable[[int], int], reading: Reading) -> Records:
    """The same columns, from records that do not fit Arrow's: bad ones, ones of differing shapes, and spans."""
    packer, labels = Packer(), []
    faults: Faults = {}
    marks: list[int] = []
    tags: dict[Any, int] = {}
    for record, value in enumerate(values):
        label = ABSENT
        try:
            if isinstance(value, BadRecord):
                raise value
            if value is BLANK:
                packer.end_record()
                labels.append(label)
                continue
            fields = as_fields(value, reading)
            text, label, own_tags, spans = (_follow(fields, path) for path in find_paths(tuple(fields), reading))
            if text is ABSENT:
                raise no_such_field(choices(reading.text_field, TEXT_NAMES), fields, "--text-field")
            strings = _strings(text, own_tags, spans, reading)
            for string, kind, _ in strings:
                packer.add_string(string, kind)
            marks += [-1 if tag is None else tags.setdefault(tag, len(tags)) for _, _, tag in strings]
            packer.end_record()
        except BadRecord as fault:
            faults[record] = fault
            packer.drop_record()
        labels.append(label)
    has_labels = any(label is not ABSENT for label in labels)
    coded = Coded.of_values([None if label is ABSENT else label for label in labels]) if has_labels else None
    return Records(
        Texts.of_packer(packer, faults), line_of, faults, coded, np.array(marks, np.int32) if tags else None, [*tags]
    )


def as_fields(value: Any, reading: Reading) -> dict[str, Any]:
    return value if isinstance(value, dict) else {reading.text_field or TEXT_NAMES[0]: value}


def _follow(value: Any, path: Path) -> Any:
    for name in path:
        value = value.get(name, ABSENT) if isinstance(value, dict) else ABSENT
    return value if path else ABSENT


def _strings(text: Any, tags: Any, spans: Any, reading: Reading) -> list[tuple[Any, int, Any]]:
    """A record's strings, each with its kind and its tag."""
    tags = None if tags is ABSENT else tags
    if isinstance(text, list):
        if tags is not None and not (isinstance(tags, list) and all(isinstance(tag, str) for tag in tags)):
            raise _tags_need_names(tags)
        if tags is not None and len(tags) != len(text):
            raise unequal_tags(len(text), len(tags))
        return [(token, MORE_TOKEN if at else TOKEN, tags and tags[at]) for at, token in enumerate(text)]
    if reading.tags_field and tags:
        raise _tags_need_tokens()
    if isinstance(text, dict):
        raise BadRecord(f"the text must be a string or a list of tokens, not {text!r:.40}; check --text-field")
    text = "" if is_missing(text) else text.decode("utf-8", "surrogateescape") if isinstance(text, bytes) else str(text)
    if spans is ABSENT or not spans or not (reading.spans_field or may_be_spans(spans)):
        return [(text, TEXT, None)]
    # A mention's edge always ends a token. An empty string stands at each, to carry its tag.
    edges: dict[int, list[tuple[Any, int, Any]]] = {0: [("", TEXT, None)], len(text) + 1: []}
    for start, end, kind in filter(lambda span: text[span[0] : span[1]].strip(), _spans(spans, text)):
        edges.setdefault(start, []).append(("", MORE_TEXT, ("<", kind)))
        edges.setdefault(end, []).append(("", MORE_TEXT, (">", kind)))
    return [part for at, end in pairwise(sorted(edges)) for part in (*edges[at], (text[at:end], MORE_TEXT, None))]


def may_be_spans(value: Any) -> bool:
    return isinstance(value, list) and isinstance(value[0], dict | list)


def _spans(spans: Any, text: str) -> list[tuple[int, int, str]]:
    found = []
    for span in spans if isinstance(spans, list) else [spans]:
        parts = span
        if isinstance(span, Mapping):
            edges = span.get("span") or [span.get("start"), span.get("end")]
            parts = [*edges, span.get("type", span.get("label"))] if isinstance(edges, list) else None
        match parts:
            case [start, end, str(kind)] if kind.strip() and 0 <= _offset(start) < _offset(end) <= len(text):
                found.append((_offset(start), _offset(end), kind.strip()))
            case _:
                raise BadRecord(
                    f"{span!r:.80} is not a start, end and type within the text's {len(text)} characters; "
                    "repair it, or pass --spans-field ''"
                )
    return found


def _offset(value: Any) -> int:
    """A whole number however it is spelled, or -1."""
    digits = str(value).removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 19 else -1
