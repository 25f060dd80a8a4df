"""Records that are taken one at a time, as Python values."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from keyratio.columns import Coded, Faults, Texts
from keyratio.errors import BadRecord
from keyratio.frames import Frame
from keyratio.kernel.text.feeding import MORE_TEXT, MORE_TOKEN, TEXT, TOKEN
from keyratio.kernel.text.strings import Packer
from keyratio.labels import is_missing
from keyratio.reading.fields import (
    FieldPaths,
    Path,
    are_tags,
    find_paths,
    keep_where,
    no_such_field,
    passes,
    tag_name,
    tags_need_tokens,
    text_choices,
    unequal_tags,
)
from keyratio.reading.lookalikes import likeliest_text
from keyratio.reading.options import Reading
from keyratio.reading.records import Records
from keyratio.reading.spans import may_be_spans, read_spans

_String = tuple[Any, int, Any]  # with its kind and its tag
ABSENT: Any = object()
BLANK: Any = object()  # a line that holds no record


class Several(list[Any]):
    """The values that a path finds through a list. Each is a text of its own."""


def python_records(values: Iterable[Any], line_of: Callable[[int], int], reading: Reading) -> Records:
    """The same columns, from records that do not fit Arrow's: bad ones, ones of differing shapes, and spans."""
    packer, labels, times, kept, blanks = Packer(), [], [], [], []
    used: dict[str, str] = {}
    faults: Faults = {}
    marks: list[int] = []
    tags: dict[Any, int] = {}
    conditions: dict[str, list[Any]] = {name: [] for name in reading.conditions}
    for record, value in enumerate(values):
        fields = {} if value is BLANK or isinstance(value, BadRecord) else _as_fields(value, reading)
        kept.append(fields)
        blanks += [record] * (value is BLANK)
        paths = find_paths(tuple(fields), reading)
        for name, path in paths.where.items():
            fields = _narrowed(fields, path, reading.conditions[name])
        label = _follow(fields, paths.label)
        try:
            if isinstance(value, BadRecord):
                raise value
            strings, label = _strings(fields, paths, label, reading, used) if value is not BLANK else ([], ABSENT)
            for string, kind, _ in strings:
                packer.add_string(string, kind)
            marks += [-1 if tag is None else tags.setdefault(tag, len(tags)) for _, _, tag in strings]
            packer.end_record()
        except BadRecord as fault:
            faults[record] = fault
            packer.drop_record()
        labels.append(label)
        times.append(None if not paths.time or (time := _follow(fields, paths.time)) is ABSENT else time)
        for name, column in conditions.items():  # a record that cannot be read is not left out unseen
            column.append(
                min(reading.conditions[name]) if isinstance(value, BadRecord) else _follow(fields, paths.where[name])
            )
    records = Records(Texts.of_packer(packer, faults), line_of, faults, _coded(labels), used=used, times=times)
    records.marks, records.tags = np.array(marks, np.int32) if tags else None, [*tags]
    records.fields, records.blanks = lambda: Frame.of_dicts(kept), blanks
    keep_where(records, {name: _coded(column) for name, column in conditions.items()}, reading)
    return records


def _coded(column: list[Any]) -> Coded | None:
    is_there = any(value is not ABSENT for value in column)
    return Coded.of_values([None if value is ABSENT else value for value in column]) if is_there else None


def _as_fields(value: Any, reading: Reading) -> dict[str, Any]:
    return value if isinstance(value, dict) else {text_choices(reading)[0]: value}


def _follow(value: Any, path: Path) -> Any:
    for at, name in enumerate(path):
        if isinstance(value, list):
            found = (_follow(item, path[at + (name == "*") :]) if path[at:] != ["*"] else item for item in value)
            return Several(
                part for item in found for part in (item if isinstance(item, Several) else [item]) if part is not ABSENT
            )
        value = value if name == "*" else value.get(name, ABSENT) if isinstance(value, dict) else ABSENT
    return value if path else ABSENT


def _narrowed(value: Any, path: Path, allowed: set[str]) -> Any:
    """Without the objects that fail a condition, in any list on its path."""
    if path and isinstance(value, list):
        return [
            _narrowed(item, path, allowed) for item in value if passes(_follow(item, path[path[0] == "*" :]), allowed)
        ]
    if path and isinstance(value, dict) and path[0] in value:
        return value | {path[0]: _narrowed(value[path[0]], path[1:], allowed)}
    return value


def _strings(
    fields: dict[str, Any], paths: FieldPaths, label: Any, reading: Reading, used: dict[str, str]
) -> tuple[list[_String], Any]:
    """A record's strings and its label, which is no label if it turns out to be its mentions."""
    found = {name: text for name, path in paths.texts.items() if (text := _follow(fields, path)) is not ABSENT}
    if not found:
        raise no_such_field(text_choices(reading), fields, "--text-field", likeliest_text(fields))
    texts = [text for value in found.values() for text in (value if isinstance(value, Several) else [value])]
    tags, spans = _follow(fields, paths.tags), _follow(fields, paths.spans)
    if spans is ABSENT and may_be_spans(label):
        paths, spans, label = paths._replace(spans=paths.label), label, ABSENT
    if (
        tags is ABSENT
        and are_tags(label)
        and not reading.label_field
        and [len(label)] == [isinstance(text, list) and len(text) for text in texts]
    ):
        paths, tags, label = paths._replace(tags=paths.label), label, ABSENT
    present = {name: paths.texts[name] for name, text in found.items() if text or not isinstance(text, Several)}
    roles = [path * (value is not ABSENT) for path, value in zip(paths[1:4], (label, tags, spans), strict=True)]
    used |= FieldPaths(present, roles[0], roles[1], roles[2], {}, paths.time).used()
    used |= {"tag_names": ""} if isinstance(tags, list) and any(type(tag) is int for tag in tags) else {}
    if len(texts) > 1 and reading.contexts != "none" and (may_be_spans(spans) or (reading.tags_field and tags)):
        raise BadRecord("mentions need one text, but the record has several; pass --contexts none, or one --text-field")
    if len(texts) != 1:
        return [string for text in texts for string in _one_text(text, ABSENT, ABSENT, reading)], label
    return _one_text(texts[0], tags, spans, reading), label


def _one_text(text: Any, tags: Any, spans: Any, reading: Reading) -> list[_String]:
    tags = None if tags is ABSENT else tags
    if isinstance(text, list):
        tags = tags and [tag_name(tag, reading) for tag in (tags if isinstance(tags, list) else [[tags]])]
        if tags is not None and len(tags) != len(text):
            raise unequal_tags(len(text), len(tags))
        if any(isinstance(token, dict) for token in text[:1]):
            inner = f"{text_choices(reading)[0]}.{likeliest_text(text[0])}"
            raise BadRecord(f"the text is a list of objects; name the field in them, as with --text-field {inner}")
        return [(token, MORE_TOKEN if at else TOKEN, tags and tags[at]) for at, token in enumerate(text)]
    if reading.tags_field and tags:
        raise tags_need_tokens()
    if isinstance(text, dict):
        raise BadRecord(f"the text must be a string or a list of tokens, not {text!r:.40}; check --text-field")
    text = "" if is_missing(text) else text.decode("utf-8", "surrogateescape") if isinstance(text, bytes) else str(text)
    if spans is ABSENT or not spans or not (reading.spans_field or may_be_spans(spans)):
        return [(text, TEXT, None)]
    # A mention's edge always ends a token. An empty string stands at each, to carry its tag.
    edges: dict[int, list[_String]] = {0: [("", TEXT, None)], len(text) + 1: []}
    for start, end, kind in filter(lambda span: text[span[0] : span[1]].strip(), read_spans(spans, text)):
        edges.setdefault(start, []).append(("", MORE_TEXT, ("<", kind)))
        edges.setdefault(end, []).append(("", MORE_TEXT, (">", kind)))
    return [part for at, end in pairwise(sorted(edges)) for part in (*edges[at], (text[at:end], MORE_TEXT, None))]
