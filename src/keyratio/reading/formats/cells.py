"""Lists in the cells of a table, as pandas, NumPy or JSON writes them."""

from __future__ import annotations

import re

import numpy as np

from keyratio.columns import Faults, Strings, decoded
from keyratio.errors import BadRecord
from keyratio.kernel.text.literals import as_json
from keyratio.values import LIST, NULL, Flags, Values

_MAY_OPEN = re.compile(rb"""\[(?<![^",;|\t\r\n]\[)(?:['"\]{[]|np\.|array\(|list\(|[ -]*\d+(?:]|[, ]+-?\d))""")
_SURELY_OPENS = re.compile(rb"""\[+(?:['"{]|np\.|array\(|list\(|\d+, ?\d)""")
_CUT_SHORT = re.compile(rb"""['"\d],?\s+\.\.\.,?\s+['"\d]""")


def may_hold_lists(rows: bytes) -> bool:
    """It is asked of every small file, so it is quick."""
    return b"('" in rows or bool(_MAY_OPEN.search(rows))


def may_be_lists(cells: Strings, or_objects: bool = False) -> Flags:
    first, second = cells.bytes_at(cells.starts), cells.bytes_at(cells.starts + 1)
    opens = (first == ord("[")) | ((first == ord("(")) & (second == ord("'"))) | (or_objects & (first == ord("{")))
    return np.asarray(opens & (cells.stops > cells.starts))


def with_lists(cells: Strings, faults: Faults, or_objects: bool = False) -> Values:
    """A cell such as `[urgent]` stays a string."""
    from keyratio.reading.json_values import JsonValues

    are_lists = may_be_lists(cells, or_objects)
    values = JsonValues(Strings(*as_json(cells, are_lists.view(np.uint8))))
    if not len(others := np.array([*values.faults()], np.int64)):
        return values
    for place, cell in zip(others.tolist(), cells.take(others).each(), strict=True):
        if _CUT_SHORT.search(cell):
            faults[place] = BadRecord("NumPy cut a list short with '...'; save the table again, with lists for arrays")
        elif _SURELY_OPENS.match(cell):
            faults[place] = BadRecord(f"the list {decoded(cell[:160])!r:.40} cannot be read; repair it")
    are_lists[others] = False
    return JsonValues(Strings(*as_json(cells, are_lists.view(np.uint8))))


def are_mostly_lists(cells: list[str]) -> bool:
    """A broken list counts as one, if there is a whole one too."""
    if 2 * sum(cell.startswith(("[", "(")) for cell in cells) <= sum(map(bool, cells)):
        return False
    shapes = with_lists(Strings.of(cells), broken := Faults()).shapes
    whole = np.count_nonzero(shapes == LIST)
    return bool(whole and 2 * (whole + len(broken)) > np.count_nonzero(shapes > NULL))
