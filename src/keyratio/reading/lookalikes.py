"""Files that are not the plain text they would be read as. Each gets a refusal with options that work."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from itertools import dropwhile, pairwise
from typing import Any

from keyratio.columns import decoded
from keyratio.errors import BadRecord
from keyratio.reading.options import LABEL_NAMES, plain

_COUNT_LAST, _COUNT_FIRST = re.compile(r"(\S.*?)[ \t,;]+(\d+)"), re.compile(r"(\d+)[ \t,;]+(\S.*)")
_TWO_LINES = re.compile(rb"\s*(.*)\s*(.*)")
_WORD = re.compile(r"(?<!\S)[^\W\d]+(?![^\s.,:;!?])")


def likeliest_text(record: Mapping[str, Any]) -> str | None:
    """The path to the wordiest string."""
    weights: dict[str, tuple[int, int]] = {}

    def weigh(value: Any, path: tuple[str, ...]) -> None:
        if isinstance(value, str):
            weights[".".join(path)] = max(
                weights.get(".".join(path), (0, 0)), (len(_WORD.findall(value, 0, 2000)), len(value))
            )
        elif len(path) < 5 and isinstance(value, Mapping):
            for name, item in value.items():
                weigh(item, (*path, str(name)))
        elif isinstance(value, list) and not any(isinstance(item, list) for item in value):
            for item in value:
                weigh(item, path)

    weigh({name: value for name, value in record.items() if plain(name) not in LABEL_NAMES}, ())
    return max(weights, key=weights.__getitem__, default=None)


def refuse_lookalikes(head: bytes) -> None:
    first, second = map(bytes.rstrip, _TWO_LINES.match(head, 0, 1024).groups())  # type: ignore[union-attr]
    are_numbered = _is_numbered(first) and _is_numbered(second or first)
    if not (first[:1] in (b"{", b"#") or are_numbered or b"\t" in first or b"text" in first.lower()):
        return
    lines = [line.strip(" \r") for line in decoded(head[:16384]).split("\n", 200)[:200] if line.strip()]
    lines = lines[: -1 if len(head) > 16384 and len(lines) > 1 else None]
    if lines and (found := _json_logs(lines) or _ranked_list(lines) or _frequency_list(lines) or _table(lines)):
        raise BadRecord(f"it looks like {found[0]}; pass {found[1]}, or --format text if it is plain text")


def _is_numbered(line: bytes) -> bool:
    return line[:1].isdigit() or line[-1:].isdigit()


def _json_logs(lines: list[str]) -> tuple[str, str] | None:
    with suppress(ValueError, RecursionError):
        records = [json.loads(line) for line in lines[:5]] if lines[0].startswith("{") else [{}]
        if all(isinstance(record, dict) for record in records) and (name := likeliest_text(records[0])):
            return "JSON Lines with no field 'text'", f"--text-field {shlex.quote(name)}"
    return None


def _ranked_list(lines: list[str]) -> tuple[str, str] | None:
    """A rank from 1, then a key and its count in either order, as concordancers and corpus collections write."""
    lines = list(dropwhile(lambda line: line.startswith("#"), lines))
    rows = [line.strip("\t").split("\t") for line in lines] if lines and lines[0].startswith("1\t") else []
    if len(rows) > 1 and all(len(row) == 3 and row[0] == str(rank) for rank, row in enumerate(rows, 1)):
        for key, count in ((2, 3), (3, 2)):
            counts = [int(row[count - 1]) for row in rows if re.fullmatch(r"\d{1,18}", row[count - 1])]
            if len(counts) == len(rows) and counts == sorted(counts, reverse=True) and counts[0] > counts[-1] + 1:
                order = len(rows[0][key - 1].split())
                return "a table of counts", f"--no-header --text-field {key} --count-field {count} --ngrams {order}"
    return None


def _frequency_list(lines: list[str]) -> tuple[str, str] | None:
    """Distinct short keys, with counts that fall. Logs have numbers too, but seldom such."""
    for shape, place in ((_COUNT_LAST, 2), (_COUNT_FIRST, 1)):
        if not all(len(line) < 200 and shape.fullmatch(line) for line in lines[1:3]):
            continue
        rows = [shape.fullmatch(line) for line in lines if len(line) < 200]
        rows = rows[1:] if rows and not rows[0] else rows
        if len(rows) > 2 and len(rows) >= len(lines) - 1 and all(rows):
            counts, keys = zip(*((int(row[place]), row[3 - place]) for row in rows if row), strict=True)
            orders = {len(key.split()) for key in keys}
            falls = all(a >= b for a, b in pairwise(counts)) and counts[0] - counts[-1] >= 2 * len(set(counts))
            if falls and len(set(keys)) == len(keys) and len(orders) == 1 and max(orders) <= 8:
                if place == 1 and all(key.isdigit() for key in keys):
                    return "a table of counts", "--no-header --text-field 2 --count-field 1 --ngrams 1"
                return "a table of counts", f"--format counts --ngrams {max(orders)}"
    return None


def _table(lines: list[str]) -> tuple[str, str] | None:
    for separator in "\t,;|":
        names = [name.strip(' "').lower() for name in lines[0].split(separator)]
        if len(lines) > 1 and len(names) > 1 and "text" in names and all(re.fullmatch(r"\w*", name) for name in names):
            return "a table with a header", "--format csv"
    rows = [line.split("\t") for line in lines] if "\t" in lines[0] else []
    if len(rows) < 2 or any(len(row) != 2 for row in rows):
        return None
    for short, long in ((0, 1), (1, 0)):
        names = [row[short] for row in rows]
        if all(re.fullmatch(r"[\w-]{1,40}", name) for name in names) and 2 * sum(
            " " in row[long] for row in rows
        ) > len(rows):
            are_ids = len(set(names)) == len(names) and (len(names) > 9 or all(map(str.isdigit, names)))
            return "a table", f"--no-header --text-field {long + 1}" + f" --label-field {short + 1}" * (not are_ids)
    return None
