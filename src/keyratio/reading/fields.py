"""Finding the text, labels, tags and spans among a record's fields, and making columns of them."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from keyratio.columns import Coded, Faults, Texts, as_arrow, bounds_of, is_list, is_valid, unnested
from keyratio.errors import BadRecord
from keyratio.kernel.counting.rows import Integers
from keyratio.labels import label_names
from keyratio.reading.options import LABEL_NAMES, SPANS_NAMES, TAGS_NAMES, TEXT_NAMES, Reading, choices, plain
from keyratio.reading.records import Records
from keyratio.reading.spans import may_be_spans

Path = list[str]  # the names that lead to a field; empty if there is none
_TAG = re.compile(r"O|[BIESLU]-.+")


class FieldPaths(NamedTuple):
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


def text_choices(reading: Reading) -> Sequence[str]:
    return reading.text_fields or TEXT_NAMES


def no_such_field(
    wanted: Sequence[str], present: Iterable[object], option: str, likeliest: str | None = None
) -> BadRecord:
    listed = ", ".join(repr(str(name)[:40]) for name in list(present)[:12]) or "none"
    remedy = f"name one, as with {option} {shlex.quote(likeliest)}" if likeliest else f"name one with {option}"
    return BadRecord(f"no field {' or '.join(map(repr, wanted))} among {listed}; {remedy}")


@lru_cache(256)
def find_paths(names: tuple[str, ...], reading: Reading) -> FieldPaths:
    tags = _path(choices(reading.tags_field, TAGS_NAMES), names)
    texts = {name: [name] for name in reading.text_fields} or {
        "": [*TEXT_NAMES[:: -1 if tags else 1]]
    }  # tags belong to tokens
    return FieldPaths(
        {name: path for name, wanted in texts.items() if (path := _path(wanted, names))},
        _path(choices(reading.label_field, LABEL_NAMES), names),
        tags,
        _path(choices(reading.spans_field, SPANS_NAMES), names),
        {name: _path([name], names) for name in reading.conditions},
        _path(choices(reading.time_name, ()), names),
    )


@lru_cache(256)
def require_paths(names: tuple[str, ...], reading: Reading) -> FieldPaths:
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
    table: Any, paths: FieldPaths, labels: Coded | None, line_of: Callable[[int], int], reading: Reading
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
            raise tags_need_tokens()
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
    records.tags = [tag if tag is None else tag_name(tag, reading) for tag in coded.values]
    records.used |= {"tag_names": ""} if records.tags != coded.values else {}
    return records


def keep_where(records: Records, columns: Mapping[str, Coded | None], reading: Reading) -> None:
    """Leave out the records that fail a condition. A field with a list passes if any item does."""
    for name, allowed in reading.conditions.items():
        column = columns[name] or Coded.of_values([None] * records.texts.size)
        kept = np.array([passes(value, allowed) for value in column.values], np.bool_)[column.codes]
        fails = np.diff(bounds_of(kept)[column.bounds]) == 0
        records.is_left_out = fails if records.is_left_out is None else records.is_left_out | fails
        records.used |= {f"where {name}": name} if columns[name] else {}


def passes(value: Any, allowed: set[str]) -> bool:
    with suppress(BadRecord):
        return not allowed.isdisjoint(label_names(value) or [""])
    return False


def unequal_tags(tokens: int, tags: int) -> BadRecord:
    return BadRecord(f"{tokens} tokens have {tags} tags; give one tag for each token")


def tags_need_tokens() -> BadRecord:
    return BadRecord("tags need a list of tokens, but the text is a string; name the tokens with --text-field")


def tag_name(tag: Any, reading: Reading) -> str:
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
