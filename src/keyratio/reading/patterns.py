"""Regular expressions over whole columns, through Arrow's RE2, which takes linear time."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import _compute  # pyarrow.compute takes six times as long to import

from keyratio.columns import Strings, as_arrow_strings, is_valid
from keyratio.errors import UsageError

PLACEHOLDER = "□"

_SYNTAX = re.compile(
    r"\\Q.*?(?:\\E|$)|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|\(\?P?<(?P<name>\w+)>|\(\??|\)|\|", re.DOTALL
)
_TERMINAL_CODE = re.compile(rb"\x1b(?:\[[0-?]{0,61}|\()[@-~]")
_REST_OF_LINE = re.compile(r"\(\?P<text>\.\*\)\$?$")


def _refusal(option: str, regex: str, error: Exception) -> UsageError:
    return UsageError(
        f"{option} {regex!r}: {error}; write it in RE2's syntax, which has no look-around or backreferences"
    )


@lru_cache
class Pattern:
    """Finds a pattern's named groups in lines."""

    def __init__(self, regex: str) -> None:
        self.names = [match["name"] for match in _SYNTAX.finditer(regex) if match["name"]]
        if len(set(self.names)) < len(self.names):
            raise UsageError(f"--pattern {regex!r}: two groups have one name; rename one")
        # Arrow takes named groups alone.
        plain = _SYNTAX.sub(
            lambda part: f"(?P<{part['name']}>" if part["name"] else "(?:" if part[0] == "(" else part[0], regex
        )
        # Capturing costs for each byte, so the rest of the line, which is most of it, is not matched.
        last = [part for part in _SYNTAX.finditer(plain) if part["name"]][-1:]
        self._takes_rest = bool(
            last and _REST_OF_LINE.match(plain, last[0].start()) and not re.search(r"\(\?\w*U", plain)
        )
        self._regex = f"{plain[: last[0].end()]})" if self._takes_rest else plain
        self._regex = self._regex if self.names else f"(?P<_>{plain})"
        try:
            _spans_of(Strings.of([""]), self._regex)
        except pa.ArrowInvalid as error:
            raise _refusal("--pattern", regex, error) from None

    def search(self, lines: Strings) -> tuple[NDArray[np.bool_], dict[str, Strings]]:
        """Whether each line matches, and each group's text. Most match at their start, which is quicker to find."""
        matches, groups = self._spans(lines, f"^(?:{self._regex})")
        if len(rest := np.flatnonzero(~matches)):
            matches[rest], later = self._spans(lines.take(rest), self._regex)
            for name, (_, starts, stops) in later.items():
                groups[name].starts[rest], groups[name].stops[rest] = starts, stops
        return matches, groups

    def _spans(self, lines: Strings, regex: str) -> tuple[NDArray[np.bool_], dict[str, Strings]]:
        found, groups = _spans_of(lines, regex), {}
        matches = is_valid(found).copy()
        for name in self.names:
            spans = found.field(name)
            starts, sizes = np.frombuffer(spans.values.buffers()[1] or b"", np.int64, 2 * len(spans)).reshape(-1, 2).T
            is_there = matches & is_valid(spans)
            starts = lines.starts + starts * is_there
            stops = np.where(is_there, lines.stops if name == "text" and self._takes_rest else starts + sizes, starts)
            groups[name] = Strings(lines.data, starts, stops)
        return matches, groups


def _spans_of(lines: Strings, regex: str) -> Any:
    options = _compute.ExtractRegexSpanOptions(regex)
    return _compute.call_function("extract_regex_span", [as_arrow_strings(lines)], options, pa.system_memory_pool())


def _replaced(array: Any, regex: str | bytes, replacement: str) -> Any:
    options = _compute.ReplaceSubstringOptions(regex, replacement)
    return _compute.call_function("replace_substring_regex", [array], options, pa.system_memory_pool())


def _has_escape(data: Any) -> bool:
    return bool((np.frombuffer(data, np.uint8) == 27).any())


def without_colours(data: Any) -> Any:
    """A regular expression is written for what its user sees."""
    return _TERMINAL_CODE.sub(b"", data) if _has_escape(data) else data


def masked(strings: Strings, masks: tuple[str, ...]) -> Strings:
    array = as_arrow_strings(strings)
    if _has_escape(strings.data):
        array = _replaced(array, _TERMINAL_CODE.pattern, "")
    for mask in masks:
        array = _replaced(array, mask, PLACEHOLDER)
    return Strings.of_arrow(array)


def check_mask(mask: str) -> None:
    try:
        matches_nothing = next(masked(Strings.of([""]), (mask,)).each())
    except pa.ArrowInvalid as error:
        raise _refusal("--mask", mask, error) from None
    if matches_nothing:
        raise UsageError(f"--mask {mask!r} matches where there is nothing; use + where it has *")
