"""Label names, and the numbers that stand for them in rows."""

from __future__ import annotations

import re
import threading
import unicodedata
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from keyratio.errors import BadRecord, bad_character

MAX_LABELS = 65_535
MAX_LABEL_LENGTH = 1_000
RESERVED = ("all", "rest")

Label = str | int | float | bool
Labels = Label | Iterable[Label] | None


def is_missing(value: Any) -> bool:
    """Whether a cell is None, NaN or pandas' NA or NaT."""
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def label_name(value: Any) -> str:
    """One name for a label however it is typed: 1 and 1.0 are "1", True is "true"."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip())
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, Real):
        return str(value or 0).removesuffix(".0")
    remedy = "; name a field in it, as with --label-field labels.name" * isinstance(value, Mapping)
    raise BadRecord(f"a label must be a string, number, boolean or a list of them, not {value!r:.60}{remedy}")


def label_names(value: Any) -> tuple[str, ...]:
    """The distinct labels of a record. A missing or empty label is none."""
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    names = [label_name(item) for item in (value if several else [value]) if not is_missing(item)]
    return tuple(dict.fromkeys(filter(None, names)))


def are_tags(value: Any) -> bool:
    """Whether a list looks like the tags of tokens, rather than labels."""
    is_list = isinstance(value, list | tuple) and bool(value)
    return is_list and all(isinstance(tag, str) and re.fullmatch(r"O|[BIESLU]-.+", tag) for tag in value)


def typed_cell(cell: str) -> str | None:
    """A label as it was before a spreadsheet or pandas wrote it down: TRUE is true, and 1.0 is 1."""
    word = cell.strip().lower()
    if re.fullmatch(r"-?\d{1,15}\.0+|-?\d(\.\d+)?e\+0\d", word):
        return label_name(float(word))
    return word if word in ("true", "false") else None if cell.strip() == "NaN" else cell


def check_label(name: str) -> None:
    if name in RESERVED:
        raise BadRecord(f"{name!r} cannot be a label, because it names a denominator; rename it")
    if len(name) > MAX_LABEL_LENGTH:
        raise BadRecord(f"the label {name[:40]!r}... is longer than the limit of {MAX_LABEL_LENGTH:,} characters")
    try:
        name.encode()
    except UnicodeEncodeError as error:
        raise bad_character(error) from None


class WithoutLabels(dict[str, int]):
    """The same numbers, but 0, which is none, for some labels."""

    def __init__(self, ids: Mapping[str, int], left_out: Iterable[str]) -> None:
        self._ids, self._left_out = ids, set(left_out)

    def __missing__(self, name: str) -> int:
        return 0 if label_name(name) in self._left_out else self._ids[name]


class LabelIds(dict[str, int]):
    """Numbers labels from 1, as they are first met. Thread-safe."""

    def __init__(self, known: Mapping[str, int], limit: int = 0) -> None:
        """`limit` is above all the known numbers. Given that, they are only looked up as they are met."""
        self._known = known
        self.names: dict[int, str] = {}
        self.count = limit or max(known.values(), default=0) + 1  # of numbers in use, with 0 for the total
        self._lock = threading.Lock()

    def __missing__(self, spelling: str) -> int:
        name = label_name(spelling)
        check_label(name)
        with self._lock:
            if name not in self:
                number = self._known.get(name) or self.count
                if number > MAX_LABELS:
                    raise BadRecord(f"the label {name!r} is past the limit of {MAX_LABELS:,}; is it an id?")
                self.names[number], self[name], self.count = name, number, max(self.count, number + 1)
            return self.setdefault(spelling, self[name])
