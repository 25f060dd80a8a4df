"""The names of the fields that hold a record's text, labels, tags, spans and time."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from keyratio.errors import BadRecord
from keyratio.reading.options import SPANS_NAMES, TAGS_NAMES, TEXT_NAMES, Reading, choices, plain

Path = list[str]  # the names that lead to a field


class FieldPaths(NamedTuple):
    """For each role, the paths that may fill it, the likeliest first."""

    texts: list[Path]
    labels: list[Path]
    tags: list[Path]
    spans: list[Path]
    where: list[Path]
    times: list[Path]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(path[0] for paths in self for path in paths))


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
    named = {"--text-field": reading.text_fields, "--where": [*reading.conditions]}
    named |= {"--label-field": choices(reading.label_field, ()), "--time-field": choices(reading.time_name, ())}
    roles = text_choices(reading), reading.label_choices, choices(reading.tags_field, TAGS_NAMES)
    others = choices(reading.spans_field, SPANS_NAMES), named["--where"], named["--time-field"]
    paths = FieldPaths(*(paths_among(wanted, names) for wanted in (*roles, *others)))
    if not paths.texts:
        raise no_such_field(text_choices(reading), names, "--text-field")
    for option, name in ((option, name) for option, wanted in named.items() for name in wanted):
        if not paths_among([name], names):
            raise no_such_field([name], names, option)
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
