"""One value as text, and back."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from keyratio.wording import UNPRINTABLE, printable

_FORMULA = re.compile(r"('*|\s+)[=+\-@]")
_WITHIN_A_LINE = re.compile(r"[^\t\r\n]+")
_NUMBER = re.compile(r"[-+]\d+(\.\d+)?")


def cell_text(value: Any) -> str:
    """A value as printable text. A key's tokens are joined by spaces, unless that would hide where they end."""
    if (
        isinstance(value, tuple)
        and (text := " ".join(value)).count(" ") < len(value)
        and all(value)
        and not _listed_tokens(text)
    ):
        return printable(text)
    return json_text(value) if isinstance(value, list | dict | tuple) else printable(_as_text(value))


def _as_text(value: Any) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else "" if value is None else str(value)


def _listed_tokens(text: str) -> tuple[str, ...]:
    """Of a key that is written as a JSON list."""
    if text.startswith('["'):
        with suppress(ValueError, RecursionError):
            tokens = json.loads(text)
            return tuple(tokens) if all(isinstance(token, str) for token in tokens) else ()
    return ()


def json_text(value: Any) -> str:
    """Strict JSON. An infinity, which JSON lacks, is the string "Infinity"."""
    text = json.dumps(_finite(value), ensure_ascii=False, default=_as_text)
    return UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _finite(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return None if value != value else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, Mapping):
        return {name: _finite(item) for name, item in value.items()}
    return list(map(_finite, value)) if isinstance(value, list | tuple) else value


def spreadsheet_cell(value: Any, keeps_lines: bool = False) -> str:
    """A CSV cell can hold a text's tabs and line ends as they are."""
    if isinstance(value, int | float):
        return str(value)
    is_verbatim = keeps_lines and isinstance(value, str)
    text = _WITHIN_A_LINE.sub(lambda match: printable(match[0]), value) if is_verbatim else cell_text(value)
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def from_cell(text: str) -> str | tuple[str, ...]:
    """Undo the quoting of a TSV cell, so that a key can be asked for as it was printed."""
    if '""' in text and re.fullmatch(r'"(?:[^"]|"")*"', text):
        text = text[1:-1].replace('""', '"')
    return _listed_tokens(text) or (text[1:] if re.match(r"'+[=+\-@]", text) else text)
