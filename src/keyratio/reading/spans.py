"""Mentions that are given as character offsets."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from keyratio.errors import BadRecord

_REMEDY = "repair it, or pass --spans-field ''"


def may_be_spans(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict | list)


def read_spans(spans: Any, text: str) -> list[tuple[int, int, str]]:
    return [_read(span, text) for span in (spans if isinstance(spans, list) else [spans])]


def _read(span: Any, text: str) -> tuple[int, int, str]:
    parts, own_text = span, None
    if isinstance(span, Mapping):
        edges = span.get("span") or [span.get(end, span.get(f"{end}_offset")) for end in ("start", "end")]
        parts = [*edges, span.get("type", span.get("label"))] if isinstance(edges, list) else None
        own_text = span.get("text")
    match parts:
        case [start, end, str(kind)] if kind.strip() and 0 <= (start := _offset(start)) < (end := _offset(end)):
            if isinstance(own_text, str) and own_text.split() != text[start:end].split():
                start, end = _by_its_text(span, start, end, own_text, text)
            if end <= len(text):
                return start, end, kind.strip()
    raise BadRecord(f"{span!r:.80} is not a start, end and type within the text's {len(text)} characters; {_REMEDY}")


def _by_its_text(span: Any, start: int, end: int, own_text: str, text: str) -> tuple[int, int]:
    """Browsers count UTF-16 units, and some tools bytes."""
    for encoding, width in (("utf-16-le", 2), ("utf-8", 1)):
        data = text.encode(encoding, "replace")
        first, stop = (len(data[: width * offset].decode(encoding, "replace")) for offset in (start, end))
        if own_text.split() == text[first:stop].split():
            return first, stop
    raise BadRecord(f"the offsets of {span!r:.80} lead to {text[start:end]!r:.40}, not to its own text; {_REMEDY}")


def _offset(value: Any) -> int:
    """A whole number however it is spelled, or -1."""
    digits = str(value).removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 19 else -1
