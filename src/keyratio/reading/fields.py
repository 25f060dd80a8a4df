"""Finding the text, labels, tags and spans among a record's fields, and making columns of them."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from keyratio.columns import Coded, Faults, Texts, as_arrow, bounds_of, is_list, is_valid, unnested
from keyratio.errors import BadRecord
from keyratio.kernel.feeding import MORE_TEXT, MORE_TOKEN, TEXT, TOKEN
from keyratio.kernel.rows import Integers
from keyratio.kernel.strings import Packer
from keyratio.labels import is_missing, label_names
from keyratio.reading.lookalikes import likeliest_text
from keyratio.reading.options import LABEL_NAMES, SPANS_NAMES, TAGS_NAMES, TEXT_NAMES, Reading, choices, plain
from keyratio.reading.records import Records
from keyratio.reading.spans import may_be_spans, read_spans

Path = list[str]  # the names that lead to a field; empty if there is none
_String = tuple[Any, int, Any]  # with its kind and its tag
_TAG = re.compile(r"O|[BIESLU]-.+")
ABSENT: Any = object()
BLANK: Any = object()  # a line that holds no record


class Paths(NamedTuple):
    texts: dict[str, Path]  # by the name that was given, or by ""
    label: Path
    tags: Path
    spans: Path
    where: dict[str, Path]
    time: Path

    @property
    def all(self) -> list[Path]:
        return [
            path
            for path in (*self.texts.values(), self.label, self.tags, self.spans, *self.where.values(), self.time)
            if path
        ]

    def used(self) -> dict[str, str]:
        """For `Records.used`."""
        found = {f"text_field {name}": path for name, path in self.texts.items()}
        found |= {
            "label_field": self.label,
            "tags_field": self.tags,
            "spans_field": self.spans,
            "time_field": self.time,
        }
        found |= {f"where {name}": path for name, path in self.where.items()}
        used = {option: ".".join(path) for option, path in found.items() if path}
        return used | ({"contexts": ""} if self.tags or self.spans else {})


class Several(list[Any]):
    """The values that a path finds through a list. Each is a text of its own."""


def text_choices(reading: Reading) -> Sequence[str]:
    return reading.text_fields or TEXT_NAMES


def no_such_field(
    wanted: Sequence[str], present: Iterable[object], option: str, likeliest: str | None = None
) -> BadRecord:
    listed = ", ".join(repr(str(name)[:40]) for name in list(present)[:12]) or "none"
    remedy = f"name one, as with {option} {shlex.quote(likeliest)}" if likeliest else f"name one with {option}"
    return BadRecord(f"no field {' or '.join(map(repr, wanted))} among {listed}; {remedy}")


@lru_cache(256)
def find_paths(names: tuple[str, ...], reading: Reading) -> Paths:
    tags = _path(choices(reading.tags_field, TAGS_NAMES), names)
    texts = {name: [name] for name in reading.text_fields} or {
        "": [*TEXT_NAMES[:: -1 if tags else 1]]
    }  # tags belong to tokens
    return Paths(
        {name: path for name, wanted in texts.items() if (path := _path(wanted, names))},
        _path(choices(reading.label_field, LABEL_NAMES), names),
        tags,
        _path(choices(reading.spans_field, SPANS_NAMES), names),
        {name: _path([name], names) for name in reading.conditions},
        _path(choices(reading.time_name, ()), names),
    )


@lru_cache(256)
def require_paths(names: tuple[str, ...], reading: Reading) -> Paths:
    """For a table, whose records all have the same fields."""
    paths = find_paths(names, reading)
    if not paths.texts or len(paths.texts) < len(reading.text_fields):
        raise no_such_field([name for name in text_choices(reading) if name not in paths.texts], names, "--text-field")
    if reading.label_field and not paths.label:
        raise no_such_field([reading.label_field], names, "--label-field")
    if reading.time_name and not paths.time:
        raise no_such_field([reading.time_name], names, "--time-field")
    for name in (name for name, path in paths.where.items() if not path):
        raise no_such_field([name], names, "--where")
    for path in paths.all:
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


def arrow_column(table: Any, path: Path) -> tuple[Any, Integers | None]:
    """A field's values, or None; and where each record's begin, if the path leads through lists."""
    column: Any = as_arrow(table.column(path[0])) if path else None
    bounds = None
    for name in path[1:]:
        while column is not None and is_list(column):
            column, inner = unnested(column)
            bounds = inner if bounds is None else inner[bounds]
        if name != "*":
            place = column.type.get_field_index(name) if column is not None and hasattr(column, "field") else -1
            column = column.flatten()[place] if place >= 0 else None
    return column, bounds


def arrow_coded(table: Any, path: Path) -> Coded | None:
    column, bounds = arrow_column(table, path)
    coded = None if column is None else Coded.of_arrow(column)
    return coded._replace(bounds=coded.bounds[bounds]) if coded and bounds is not None else coded


def arrow_records(
    table: Any, paths: Paths, labels: Coded | None, line_of: Callable[[int], int], reading: Reading
) -> Records:
    """A BadRecord says that they have to be taken one by one."""
    if any(path[1:] and path[0] == other[0] for path in paths.where.values() for other in paths._replace(where={}).all):
        raise BadRecord("a condition may choose among the items of a list")
    faults: Faults = {}
    texts = []
    for column, bounds in (arrow_column(table, path) for path in paths.texts.values()):
        if column is None or (bounds is not None and len(column) == column.null_count > 0):
            raise BadRecord("a text is missing")
        inner: Faults = faults if bounds is None else {}
        found = Texts.of_arrow(column, inner)
        if bounds is not None and inner:
            raise BadRecord("a token is missing")
        texts.append(found if bounds is None else found._replace(bounds=found.bounds[bounds]))
    records = Records(Texts.side_by_side(texts), line_of, faults, labels, used=paths.used())
    records.times, bounds_of_times = arrow_column(table, paths.time)
    if bounds_of_times is not None:
        raise BadRecord("the time is inside a list")
    tags, is_tokens = arrow_column(table, paths.tags)[0], len(texts) == 1 and bounds is None and is_list(column)
    values = labels.values if labels else []
    if any(
        may_be_spans(value) or (is_tokens and tags is None and (are_tags(value) or are_tags([value])))
        for value in values
    ):
        raise BadRecord("the labels may be mentions")
    if tags is None or not is_tokens:
        if reading.tags_field and tags is not None and tags.null_count < len(tags):
            raise _tags_need_tokens()
        return records
    if not is_list(tags):
        raise BadRecord("the tags are not lists")
    coded = Coded.of_arrow(tags)
    token_counts, tag_counts, is_tagged = np.diff(records.texts.bounds), np.diff(coded.bounds), is_valid(tags)
    fits = token_counts == tag_counts
    for record in np.flatnonzero(~fits & is_tagged).tolist():
        faults[record] = unequal_tags(token_counts[record], tag_counts[record])
    records.marks = np.full(token_counts.sum(), -1, np.int32)
    records.marks[np.repeat(fits, token_counts)] = coded.codes[np.repeat(fits, tag_counts)]
    records.tags = [tag if tag is None else _tag_name(tag, reading) for tag in coded.values]
    records.used |= {"tag_names": ""} if records.tags != coded.values else {}
    return records


def keep_where(records: Records, columns: Mapping[str, Coded | None], reading: Reading) -> None:
    """Leave out the records that fail a condition. A field with a list passes if any item does."""
    for name, allowed in reading.conditions.items():
        column = columns[name] or Coded.of_values([None] * records.texts.size)
        passes = np.array([_passes(value, allowed) for value in column.values], np.bool_)[column.codes]
        fails = np.diff(bounds_of(passes)[column.bounds]) == 0
        records.is_left_out = fails if records.is_left_out is None else records.is_left_out | fails
        records.used |= {f"where {name}": name} if columns[name] else {}


def _passes(value: Any, allowed: set[str]) -> bool:
    with suppress(BadRecord):
        return not allowed.isdisjoint(label_names(value) or [""])
    return False


def unequal_tags(tokens: int, tags: int) -> BadRecord:
    return BadRecord(f"{tokens} tokens have {tags} tags; give one tag for each token")


def _tags_need_tokens() -> BadRecord:
    return BadRecord("tags need a list of tokens, but the text is a string; name the tokens with --text-field")


def _tag_name(tag: Any, reading: Reading) -> str:
    if type(tag) is int and 0 <= tag < len(reading.tag_names):
        return reading.tag_names[tag]
    if type(tag) is int and reading.tag_names:
        raise BadRecord(
            f"the tag {tag} is not among the {len(reading.tag_names)} of --tag-names; list them all, from 0"
        )
    if not isinstance(tag, str):
        remedy = "name them in order with --tag-names O,B-PER,I-PER,..., or" if type(tag) is int else "convert them, or"
        raise BadRecord(f"tags must be strings such as 'B-LOC', not {tag!r:.40}; {remedy} pass --tags-field ''")
    return tag


def are_tags(value: Any) -> bool:
    return (
        isinstance(value, list | tuple)
        and bool(value)
        and all(isinstance(tag, str) and _TAG.fullmatch(tag) for tag in value)
    )


def python_records(values: Iterable[Any], line_of: Callable[[int], int], reading: Reading) -> Records:
    """The same columns, from records that do not fit Arrow's: bad ones, ones of differing shapes, and spans."""
    packer, labels, times = Packer(), [], []
    used: dict[str, str] = {}
    faults: Faults = {}
    marks: list[int] = []
    tags: dict[Any, int] = {}
    conditions: dict[str, list[Any]] = {name: [] for name in reading.conditions}
    for record, value in enumerate(values):
        fields = {} if value is BLANK or isinstance(value, BadRecord) else as_fields(value, reading)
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
    keep_where(records, {name: _coded(column) for name, column in conditions.items()}, reading)
    return records


def _coded(column: list[Any]) -> Coded | None:
    is_there = any(value is not ABSENT for value in column)
    return Coded.of_values([None if value is ABSENT else value for value in column]) if is_there else None


def as_fields(value: Any, reading: Reading) -> dict[str, Any]:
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
            _narrowed(item, path, allowed) for item in value if _passes(_follow(item, path[path[0] == "*" :]), allowed)
        ]
    if path and isinstance(value, dict) and path[0] in value:
        return value | {path[0]: _narrowed(value[path[0]], path[1:], allowed)}
    return value


def _strings(
    fields: dict[str, Any], paths: Paths, label: Any, reading: Reading, used: dict[str, str]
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
    used |= Paths(present, roles[0], roles[1], roles[2], {}, paths.time).used()
    used |= {"tag_names": ""} if isinstance(tags, list) and any(type(tag) is int for tag in tags) else {}
    if len(texts) > 1 and reading.contexts != "none" and (may_be_spans(spans) or (reading.tags_field and tags)):
        raise BadRecord("mentions need one text, but the record has several; pass --contexts none, or one --text-field")
    if len(texts) != 1:
        return [string for text in texts for string in _one_text(text, ABSENT, ABSENT, reading)], label
    return _one_text(texts[0], tags, spans, reading), label


def _one_text(text: Any, tags: Any, spans: Any, reading: Reading) -> list[_String]:
    tags = None if tags is ABSENT else tags
    if isinstance(text, list):
        tags = tags and [_tag_name(tag, reading) for tag in (tags if isinstance(tags, list) else [[tags]])]
        if tags is not None and len(tags) != len(text):
            raise unequal_tags(len(text), len(tags))
        if any(isinstance(token, dict) for token in text[:1]):
            inner = f"{text_choices(reading)[0]}.{likeliest_text(text[0])}"
            raise BadRecord(f"the text is a list of objects; name the field in them, as with --text-field {inner}")
        return [(token, MORE_TOKEN if at else TOKEN, tags and tags[at]) for at, token in enumerate(text)]
    if reading.tags_field and tags:
        raise _tags_need_tokens()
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
