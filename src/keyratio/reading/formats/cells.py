"""Lists in the cells of a table, as pandas, NumPy or JSON writes them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import islice

import numpy as np

from keyratio.columns import Faults, Strings, decoded
from keyratio.errors import BadRecord
from keyratio.kernel.text.boundaries import may_open_a_list
from keyratio.kernel.text.literals import as_json
from keyratio.kernel.text.offsets import after_indents
from keyratio.values import LIST, Flags, Values

_SAMPLED_CELLS = 30
_MAY_OPEN = re.compile(rb"""\[(?<![^",;|\t\r\n]\[)(?:['"\]{[]|np\.|array\(|list\(|[ -]*\d+(?:]|[, ]+-?\d))""")
_SURELY_OPENS = re.compile(rb"""\s*\[+(?:(['"]).*?\1[,\s]+['"]|\{['"]|np\.|array\(|list\(|\d+, ?\d+, ?['"])""")
_CUT_SHORT = re.compile(rb"""['"\d],?\s+\.\.\.,?\s+['"\d]""")


def may_hold_lists(rows: bytes) -> bool:
    """It is asked of every small file, so it is quick."""
    return may_open_a_list(rows) and (b"('" in rows or bool(_MAY_OPEN.search(rows)))


def may_be_lists(cells: Strings, or_objects: bool = False) -> Flags:
    """An interval such as `[0, 10)` is none."""
    starts = after_indents(cells)
    first, second, last = map(cells.bytes_at, (starts, starts + 1, cells.stops - 1))
    opens = ((first == ord("[")) & (last != ord(")"))) | ((first == ord("(")) & (second == ord("'")))
    return np.asarray((opens | (or_objects & (first == ord("{")))) & (cells.stops > starts))


def with_lists(cells: Strings, faults: Faults, or_objects: bool = False) -> Values:
    """A cell such as `[urgent]` stays a string."""
    from keyratio.reading.json_values import JsonValues

    cells = cells._replace(starts=np.where(after_indents(cells) < cells.stops, cells.starts, cells.stops))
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


def are_mostly_lists(column: Iterable[str]) -> bool:
    """Going by its first filled cells. A broken list counts as one, if there is a whole one too."""
    cells = list(islice(filter(None, map(str.strip, column)), _SAMPLED_CELLS))
    if 2 * sum(cell[0] in "[(" for cell in cells) <= len(cells):
        return False
    shapes = with_lists(Strings.of(cells), broken := Faults()).shapes
    whole = np.count_nonzero(shapes == LIST)
    return bool(whole and 2 * (whole + len(broken)) > len(cells))
