"""Finding the text, labels, tags and spans among a record's fields."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from keyratio.errors import BadRecord
from keyratio.labels import is_missing, label_names
from keyratio.reading.options import LABEL_NAMES, SPANS_NAMES, TAGS_NAMES, TEXT_NAMES, Reading, plain
from keyratio.reading.records import Document, Fault, Record, Spanned, Tagged

_ABSENT: Any = object()


def choices(chosen: str | None, usual: Sequence[str]) -> Sequence[str]:
    return usual if chosen is None else [chosen] if chosen else []


def no_such_field(wanted: Sequence[str], present: Iterable[object], option: str) -> str:
    listed = ", ".join(repr(str(name)[:40]) for name in list(present)[:12]) or "none"
    return f"no field {' or '.join(map(repr, wanted))} among {listed}; name one with {option}"


class FieldPicker:
    """Turns mappings into records. It remembers where it found things, for the next with the same fields."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._names: tuple[str, ...] | None = None
        self._wanted = [
            choices(reading.text_field, TEXT_NAMES),
            choices(reading.label_field, LABEL_NAMES),
            choices(reading.tags_field, TAGS_NAMES),
            choices(reading.spans_field, SPANS_NAMES),
        ]
        self._paths: list[list[str]] = []
        self.found_label = False

    def record(self, line: int, value: Any) -> Record:
        try:
            return self._record(line, value if isinstance(value, dict) else {self._wanted[0][0]: value})
        except BadRecord as error:
            return Fault(line, (), str(error))

    def paths(self, names: tuple[str, ...]) -> list[list[str]]:
        """For the text, label, tags and spans: the keys that lead there, or none."""
        if names != self._names:
            self._names, self._paths = names, [_path(wanted, names) for wanted in self._wanted]
            if self._reading.text_field is None and self._paths[2]:  # tags belong to tokens
                self._paths[0] = _path(TEXT_NAMES[::-1], names)
        return self._paths

    def _record(self, line: int, fields: dict[str, Any]) -> Record:
        reading = self._reading
        text, label, tags, spans = [_follow(fields, path) if path else _ABSENT for path in self.paths(tuple(fields))]
        if text is _ABSENT:
            raise BadRecord(no_such_field(self._wanted[0], fields, "--text-field"))
        labels = reading.labels
        if label is not _ABSENT:
            self.found_label = True
            labels = tuple(dict.fromkeys(labels + label_names(label))) if labels else label_names(label)
        if isinstance(text, list):
            if tags is _ABSENT or tags is None:
                return Document(line, labels, text, (), fields)
            if not isinstance(tags, list) or not all(isinstance(tag, str) for tag in tags):
                raise BadRecord(
                    f"tags must be strings such as 'B-LOC', not {tags!r:.40}; convert them, or pass --tags-field ''"
                )
            return Tagged(line, labels, text, tags, reading.contexts, fields)
        if reading.tags_field and tags is not _ABSENT and tags:
            raise BadRecord("tags need a list of tokens, but the text is a string; name the tokens with --text-field")
        if isinstance(text, dict | bytes):
            raise BadRecord(f"the text must be a string or a list of tokens, not {text!r:.40}; check --text-field")
        text = "" if is_missing(text) else str(text)
        if spans is not _ABSENT and spans and (reading.spans_field or _may_be_spans(spans)):
            return Spanned(line, labels, text, _spans(spans, len(text)), reading.contexts, fields)
        return Document(line, labels, text, (), fields)


def _path(wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    for name in wanted:
        for path in ([name], name.split(".")):
            matches = [path[0]] if path[0] in names else [found for found in names if plain(found) == plain(path[0])]
            if matches:
                return [matches[0], *path[1:]]
    return []


def _follow(value: Any, path: list[str]) -> Any:
    for name in path:
        value = value.get(name, _ABSENT) if isinstance(value, dict) else _ABSENT
    return value


def _may_be_spans(value: Any) -> bool:
    return isinstance(value, list) and isinstance(value[0], dict | list)


def _spans(spans: Any, length: int) -> list[tuple[int, int, str]]:
    found = []
    for span in spans if isinstance(spans, list) else [spans]:
        parts = span
        if isinstance(span, Mapping):
            edges = span.get("span") or [span.get("start"), span.get("end")]
            parts = [*edges, span.get("type", span.get("label"))] if isinstance(edges, list) else None
        match parts:
            case [start, end, str(kind)] if kind.strip() and 0 <= _offset(start) < _offset(end) <= length:
                found.append((_offset(start), _offset(end), kind.strip()))
            case _:
                raise BadRecord(
                    f"{span!r:.80} is not a start, end and type within the text's {length} characters; "
                    "repair it, or pass --spans-field ''"
                )
    return found


def _offset(value: Any) -> int:
    """A whole number however it is spelled, or -1."""
    digits = str(value).removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 19 else -1
