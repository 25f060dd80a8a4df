"""How to read input files."""

from __future__ import annotations

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Any, TypedDict

from keyratio.errors import UsageError
from keyratio.labels import Labels, check_label, label_names

FORMATS = ("text", "conll", "jsonl", "json", "csv", "tsv", "parquet", "counts")
CONTEXTS = ("left", "right", "both", "none")

# The usual names of fields, tried in order.
TEXT_NAMES = ("text", "tokens")
LABEL_NAMES = ("label", "labels")
TAGS_NAMES = ("ner_tags", "tags")
SPANS_NAMES = ("entities", "spans")
COUNT_NAMES = ("count", "counts", "frequency", "freq", "f", "n")
KEY_NAMES = ("key", "ngram", "n_gram", "bigram", "word", "token", "term", "text")


@lru_cache(1024)
def plain(name: object) -> str:
    """A field's name without the differences that typing and saving make."""
    return str(name).strip().casefold().replace(" ", "_").replace("-", "_")


class ReadOptions(TypedDict, total=False):
    """The keyword arguments of everything that reads files; see docs/inputs.md."""

    format: str | None
    encoding: str
    text_field: str | None
    label_field: str | None
    tags_field: str | None
    spans_field: str | None
    count_field: str | None
    header: bool
    token_column: int | None
    tag_column: int | None
    contexts: str
    total: int | None
    skip_bad: bool


@dataclass(frozen=True)
class Reading:
    """ReadOptions, checked. A field of None is found by its usual names, and one of "" is not read."""

    labels: tuple[str, ...] = ()
    format: str | None = None
    encoding: str = "utf-8"
    text_field: str | None = None
    label_field: str | None = None
    tags_field: str | None = None
    spans_field: str | None = None
    count_field: str | None = None
    header: bool = True
    token_column: int | None = None
    tag_column: int | None = None
    contexts: str = "left"
    total: int | None = None
    skip_bad: bool = False

    @classmethod
    def of(cls, label: Labels, options: ReadOptions) -> Reading:
        if unknown := options.keys() - ReadOptions.__annotations__.keys():
            raise UsageError(f"unknown option {min(unknown)!r}")
        given = options.copy()
        try:
            "".encode(given.setdefault("encoding", "utf-8"))
        except LookupError:
            raise UsageError(f"unknown encoding {given['encoding']!r}; try utf-8, utf-16 or cp1252") from None
        given["encoding"] = codecs.lookup(given["encoding"]).name.removesuffix("-sig")
        labels = label_names(label)
        if labels and given.get("label_field") is None:
            given["label_field"] = ""
        return cls(labels, **given)

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise UsageError(f"unknown format {self.format!r}; choose from {', '.join(FORMATS)}")
        check_contexts(self.contexts)
        if any(column is not None and not 1 <= column <= 63 for column in (self.token_column, self.tag_column)):
            raise UsageError("columns are numbered from 1 to 63")
        for label in self.labels:
            check_label(label)

    @cached_property
    def _hash(self) -> int:
        return hash(tuple(getattr(self, f.name) for f in fields(self)))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Reading, tuple(getattr(self, f.name) for f in fields(self))  # hashes differ between processes

    @property
    def may_label(self) -> bool:
        return bool(self.labels) or self.label_field != "" or self.contexts != "none"

    @cached_property
    def saved(self) -> dict[str, Any]:
        """The choices that decide what a file adds, as a store remembers them."""
        chosen = {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}
        chosen.pop("skip_bad", None)
        return {name: sorted(value) if isinstance(value, tuple) else value for name, value in chosen.items()}

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Reading:
        """Whatever was bad when the file was counted was skipped, or it would not have been counted."""
        chosen: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in saved.items()}
        return cls(**chosen, skip_bad=True)


def check_contexts(contexts: str) -> None:
    if contexts not in CONTEXTS:
        raise UsageError(f"contexts must be one of {', '.join(CONTEXTS)}, not {contexts!r}")
