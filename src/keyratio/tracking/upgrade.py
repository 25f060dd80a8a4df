"""Reading the bookmarks of formats 1 and 2."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from keyratio.reading.options import Reading
from keyratio.reading.source import NO_STAT, FileStat
from keyratio.reading.stream import Position
from keyratio.tracking.bookmark import Bookmark, Role, new_name
from keyratio.tracking.segment import Segment


def upgraded(name: str, note: Any, periods: Sequence[str]) -> Bookmark:
    """`periods` are the store's."""
    bookmark = _from_format_1(name, note) if isinstance(note, dict) else _from_format_2(note, periods)
    return bookmark._replace(since=bookmark.since or bookmark.stat.modified)


def _from_format_1(path: str, note: dict[str, Any]) -> Bookmark:
    """It knew a file by its path, and kept its options as Python would print them."""
    call: Any = ast.parse(f"f({note['options']})", mode="eval").body
    options = Reading(**{option.arg: ast.literal_eval(option.value) for option in call.keywords}).saved
    stat = FileStat.of(0, 0, *note["stamp"]) if note["stamp"] else NO_STAT
    dialect = {"format": note["format"]} if note["format"] else None
    name, position = new_name(), Position(*note["position"])
    return Bookmark(
        name, name, path, "", stat, options, dialect, position, finished=bool(note["stamp"]), inherited=True
    )


def _from_format_2(note: list[Any], periods: Sequence[str]) -> Bookmark:
    name, family, path, stat, options, dialect, position, (hole, fingerprint, *_), role, start = note[:10]
    finished, waiting, displaced, again, owed, earlier, since, stretches, inherited = note[10:]
    if name.startswith("/"):  # format 1 named it by a path, which another store may have too
        name = new_name()
    return Bookmark(
        name,
        family,
        path,
        "",
        FileStat(stat),
        options,
        dialect,
        Position(*position),
        hole,
        fingerprint,
        finished,
        tuple(_segment(stretch, periods) for stretch in stretches),
        waiting,
        Role(role),
        Position(*start),
        displaced=displaced,
        rotated=bool(since),
        again=again,
        owed=owed,
        earlier=tuple(_from_format_2(counting, periods) for counting in earlier),
        since=since,
        inherited=inherited,
    )


def _segment(stretch: list[Any], periods: Sequence[str]) -> Segment:
    """It named only the first and the last of its periods."""
    start, period, first, last, dropped_periods, dropped_labels = stretch
    segment = Segment(Position(*start), period, (), tuple(dropped_periods), tuple(dropped_labels))
    return segment.covering([name for name in periods if first <= name <= last])
