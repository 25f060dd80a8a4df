"""The names of the fields that hold a record's text, labels, tags, spans and time."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from keyratio.errors import BadRecord
from keyratio.reading.options import LABEL_NAMES, SPANS_NAMES, TAGS_NAMES, TEXT_NAMES, Reading, choices, plain

Path = list[str]  # the names that lead to a field; empty if there is none


class FieldPaths(NamedTuple):
    texts: dict[str, Path]  # by the name that was given, or by ""
    label: Path
    tags: Path
    spans: Path
    where: dict[str, Path]
    time: Path

    @property
    def columns(self) -> list[str]:
        paths = (*self.texts.values(), self.label, self.tags, self.spans, *self.where.values(), self.time)
        return list(dict.fromkeys(path[0] for path in paths if path))


def text_choices(reading: Reading) -> Sequence[str]:
    return reading.text_fields or TEXT_NAMES


def no_such_field(
    wanted: Sequence[str], present: Iterable[object], option: str, likeliest: str | None = None
) -> BadRecord:
    listed = ", ".join(repr(str(name)[:40]) for name in list(present)[:12]) or "none"
    remedy = f"name one, as with {option} {shlex.quote(likeliest)}" if likeliest else f"name one with {option}"
    return BadRecord(f"no field {' or '.join(map(repr, wanted))} among {listed}; {remedy}")


@lru_cache(256)
def require_paths(names: tuple[str, ...], reading: Reading) -> FieldPaths:
    """For a table, whose records all have the same fields."""

    def first(wanted: Sequence[str]) -> Path:
        return next(iter(paths_among(wanted, names)), [])

    tags = first(choices(reading.tags_field, TAGS_NAMES))
    texts = {name: [name] for name in reading.text_fields} or {"": [*TEXT_NAMES[:: -1 if tags else 1]]}
    paths = FieldPaths(
        {name: path for name, wanted in texts.items() if (path := first(wanted))},
        first(choices(reading.label_field, LABEL_NAMES)),
        tags,
        first(choices(reading.spans_field, SPANS_NAMES)),
        {name: first([name]) for name in reading.conditions},
        first(choices(reading.time_name, ())),
    )
    if not paths.texts or len(paths.texts) < len(reading.text_fields):
        raise no_such_field([name for name in text_choices(reading) if name not in paths.texts], names, "--text-field")
    if reading.label_field and not paths.label:
        raise no_such_field([reading.label_field], names, "--label-field")
    if reading.time_name and not paths.time:
        raise no_such_field([reading.time_name], names, "--time-field")
    for name in (name for name, path in paths.where.items() if not path):
        raise no_such_field([name], names, "--where")
    for name in paths.columns:
        if [*map(plain, names)].count(plain(name)) > 1:
            raise BadRecord(f"two columns are named {name!r}; rename one")
    return paths


def paths_among(wanted: Sequence[str], names: Sequence[str]) -> list[Path]:
    """The likeliest first: a name as it was typed before one in another case, and as a whole before its parts."""
    return [
        [name, *path[1:]]
        for whole in wanted
        for path in [[whole], whole.split(".")][: 1 + ("." in whole)]
        for name in sorted((name for name in names if plain(name) == plain(path[0])), key=lambda n: (n != path[0], n))
    ]
