"""How to read input files."""

from __future__ import annotations

import codecs
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from fnmatch import fnmatch
from functools import cached_property, lru_cache
from typing import Any, TypedDict

from keyratio import periods
from keyratio.errors import UsageError
from keyratio.labels import Labels, check_label, label_names, typed_cell
from keyratio.periods import Period

FORMATS = ("text", "conll", "jsonl", "json", "csv", "tsv", "parquet", "arrow", "counts", "fasttext")
UNITS = ("line", "paragraph", "file")
CONTEXTS = ("left", "right", "both", "none")

_UNSAVED = ("skip_bad", "include", "exclude", "period", "only_periods", "dropped_periods", "dropped_labels")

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
    text_field: str | Sequence[str] | None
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
    pattern: str | None
    mask: str | Sequence[str]
    where: str | Sequence[str] | Mapping[str, Any]
    unit: str
    label_from: str | None
    tag_names: str | Sequence[str]
    class_names: bool
    sheet: str | None
    include: str | Sequence[str]
    exclude: str | Sequence[str]


class PeriodOptions(TypedDict, total=False):
    """What adding to a live store also takes; see docs/periods.md."""

    period: Period | None
    per: str | None
    time_field: str | None
    time_format: str | None


class AddOptions(ReadOptions, PeriodOptions, total=False):
    pass


@dataclass(frozen=True)
class Reading:
    """ReadOptions, checked. A field of None is found by its usual names, and one of "" is not read."""

    labels: tuple[str, ...] = ()
    format: str | None = None
    encoding: str = "utf-8"
    text_field: str | tuple[str, ...] | None = None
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
    pattern: str | None = None
    mask: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    unit: str = "line"
    label_from: str | None = None
    tag_names: tuple[str, ...] = ()
    class_names: bool = False
    sheet: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    period: str = ""  # of records that have no time of their own
    per: str | None = None
    time_field: str | None = None
    time_format: str | None = None
    only_periods: tuple[str, ...] = ()  # when some are counted anew
    dropped_periods: tuple[str, ...] = ()  # what is not taken back, since the store has forgotten it
    dropped_labels: tuple[str, ...] = ()

    @classmethod
    def of(cls, label: Labels, options: Mapping[str, Any], known: Any = ReadOptions) -> Reading:
        if unknown := options.keys() - known.__annotations__.keys():
            raise UsageError(f"unknown option {min(unknown)!r}")
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        try:
            "".encode(given.setdefault("encoding", "utf-8"))
        except LookupError:
            raise UsageError(f"unknown encoding {given['encoding']!r}; try utf-8, utf-16 or cp1252") from None
        given["encoding"] = codecs.lookup(given["encoding"]).name.removesuffix("-sig")
        labels = label_names(label)
        if (labels or given.get("label_from")) and given.get("label_field") is None:
            given["label_field"] = ""
        if isinstance(where := given.get("where"), Mapping):
            given["where"] = [f"{name}={value}" for name in where for value in label_names(where[name]) or [""]]
        if isinstance(given.get("tag_names"), str):
            given["tag_names"] = [name.strip() for name in given["tag_names"].split(",")]
        for name in given.keys() & {"text_field", "mask", "where", "tag_names", "include", "exclude"}:
            given[name] = tuple(
                map(_spelled, [given[name]] if isinstance(given[name], str | re.Pattern) else given[name])
            )
        texts = tuple(dict.fromkeys(given.get("text_field", ())))
        given |= {
            "text_field": texts if len(texts) > 1 else next(iter(texts), None),
            "pattern": given.get("pattern") and _spelled(given["pattern"]),
        }
        given |= {"period": periods.period_name(given["period"])} if "period" in given else {}
        reading = cls(labels, **given)
        if reading.per and reading.period:
            raise UsageError("--period names one period, and --per finds each record's; give one of them")
        if (reading.time_field and not reading.per) or (reading.time_format and not reading.time_name):
            raise UsageError("times need --per, and --time-field or a pattern's group 'time'; give both")
        return (
            replace(reading, period=periods.current_period(reading.per))
            if reading.per and not reading.time_name
            else reading
        )

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise UsageError(f"unknown format {self.format!r}; choose from {', '.join(FORMATS)}")
        check_contexts(self.contexts)
        if any(column is not None and not 1 <= column <= 63 for column in (self.token_column, self.tag_column)):
            raise UsageError("columns are numbered from 1 to 63")
        for label in self.labels:
            check_label(label)
        if len({*map(plain, self.text_fields)}) < len(self.text_fields):
            raise UsageError("--text-field names one field twice, since names match whatever their case; leave one out")
        if self.per not in (None, *periods.UNITS):
            raise UsageError(f"per must be one of {', '.join(periods.UNITS)}, not {self.per!r}")
        if self.time_format and not re.search("%[bBcjmVx]", self.time_format):
            raise UsageError("--time-format has no date in it; add one, such as %d/%m, or count with --period")
        if self.unit not in UNITS:
            raise UsageError(f"unit must be one of {', '.join(UNITS)}, not {self.unit!r}")
        if self.label_from not in (None, "folder"):
            raise UsageError(f"label_from must be 'folder', not {self.label_from!r}")
        for condition in (condition for condition in self.where if not condition.partition("=")[1]):
            raise UsageError(f"--where {condition!r} has no value; write it as FIELD=VALUE")
        if self.pattern and (self.unit != "line" or self.format not in (None, "text")):
            raise UsageError("--pattern reads lines of plain text; leave out --unit and --format")
        if self.pattern or self.mask:
            from keyratio.reading import patterns

            for mask in self.mask:
                patterns.check_mask(mask)
            patterns.Pattern(self.pattern or "")

    @property
    def text_fields(self) -> tuple[str, ...]:
        """Those that were named."""
        return self.text_field if isinstance(self.text_field, tuple) else (self.text_field,) * bool(self.text_field)  # type: ignore[return-value]

    @cached_property
    def label_choices(self) -> Sequence[str]:
        """A field that was named for something else holds no labels."""
        taken = set(map(plain, [self.tags_field, self.spans_field, *self.text_fields]))
        return choices(self.label_field, [name for name in LABEL_NAMES if name not in taken])

    @cached_property
    def time_name(self) -> str:
        """The field or group that gives each record's period, if one does."""
        in_pattern = self.pattern and re.search(r"\(\?P?<time>", self.pattern)
        return (self.time_field or ("time" if in_pattern else "")) if self.per else ""

    @cached_property
    def conditions(self) -> dict[str, set[str]]:
        """The values that each field may have, spelled as labels are."""
        allowed: dict[str, set[str]] = {}
        for name, _, value in (condition.partition("=") for condition in self.where):
            allowed.setdefault(name.strip(), set()).update({value.strip(), *label_names(typed_cell(value))})
        return allowed

    @cached_property
    def must_be_used(self) -> frozenset[str]:
        """The options that some file of a run has to have a use for, as `Records.used` names them."""
        names = ["label_field", "tags_field", "spans_field", "count_field", "token_column", "tag_column", "pattern"]
        given = {name for name in (*names, "tag_names", "class_names") if getattr(self, name)}
        given |= {name for name, is_given in [("header", not self.header), ("unit", self.unit != "line")] if is_given}
        given |= {"encoding"} if self.encoding != "utf-8" else set()
        given |= {"contexts"} if self.contexts in ("right", "both") else set()
        return frozenset(
            given | {f"text_field {name}" for name in self.text_fields} | {f"where {name}" for name in self.conditions}
        )

    def unused(self, option: str) -> str:
        """Why an option of `must_be_used` is refused."""
        name, _, field = option.partition(" ")
        flag = "--no-header" if name == "header" else f"--{name.replace('_', '-')}"
        if name == "label_field":
            return f"no record has a label in {self.label_field!r}; check --label-field"
        if field or name.endswith("_field"):
            return f"no record has the field {field or getattr(self, name)!r}; check {flag}"
        return (
            "no line matches --pattern; check it" if name == "pattern" else f"it has no use for {flag}; leave that out"
        )

    def wants(self, path: str) -> bool:
        """Whether the globs let a file through. Each is tried on its path, its name, and its folders' names."""
        if not (self.include or self.exclude):
            return True
        parts = [path, *path.split("/")]
        is_in, is_out = (
            any(fnmatch(part, glob.removeprefix("**/").rstrip("/")) for glob in globs for part in parts)
            for globs in (self.include, self.exclude)
        )
        return (is_in or not self.include) and not is_out

    def counts_in(self, period: str) -> bool:
        return period not in self.dropped_periods and (not self.only_periods or period in self.only_periods)

    @cached_property
    def _hash(self) -> int:
        return hash(tuple(getattr(self, f.name) for f in fields(self)))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Reading, tuple(getattr(self, f.name) for f in fields(self))  # hashes differ between processes

    @property
    def may_label(self) -> bool:
        return bool(self.labels) or self.label_field != "" or self.contexts != "none" or bool(self.pattern)

    @cached_property
    def saved(self) -> dict[str, Any]:
        """The choices that decide what a file adds, as a store remembers them."""
        chosen = {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}
        return {
            name: (sorted if name in ("labels", "where") else list)(value) if isinstance(value, tuple) else value
            for name, value in chosen.items()
            if name not in _UNSAVED and (name != "per" or self.time_name)
        }

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Reading:
        """Whatever was bad when the file was counted was skipped, or it would not have been counted."""
        return _restored(**{name: tuple(v) if isinstance(v, list) else v for name, v in saved.items()})


@lru_cache(64)
def _restored(**chosen: Any) -> Reading:
    """Most files share their options, which are then checked and hashed once."""
    return Reading(**chosen, skip_bad=True)


def _spelled(value: Any) -> str:
    return str(getattr(value, "pattern", value))


def choices(chosen: str | None, usual: Sequence[str]) -> Sequence[str]:
    return usual if chosen is None else [chosen] if chosen else []


def check_contexts(contexts: str) -> None:
    if contexts not in CONTEXTS:
        raise UsageError(f"contexts must be one of {', '.join(CONTEXTS)}, not {contexts!r}")
