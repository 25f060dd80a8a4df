"""Lists in the cells of a table, as pandas, NumPy or JSON writes them."""

from __future__ import annotations

import re

import numpy as np

from keyratio.columns import Faults, Strings
from keyratio.errors import BadRecord
from keyratio.kernel.text.literals import as_json
from keyratio.values import Flags, Values

_CUT_SHORT = re.compile(rb"""['"\d]\s+\.\.\.\s+['"\d]""")


def may_be_lists(cells: Strings) -> Flags:
    first, second, last = map(cells.bytes_at, (cells.starts, cells.starts + 1, cells.stops - 1))
    is_tuple = (first == ord("(")) & (second == ord("'")) & (last == ord(")"))
    return np.asarray((((first == ord("[")) & (last == ord("]"))) | is_tuple) & (cells.stops > cells.starts))


def with_lists(cells: Strings, faults: Faults) -> Values:
    """A cell that only looks like a list stays a string."""
    from keyratio.reading.json_values import JsonValues

    are_lists = may_be_lists(cells)
    values = JsonValues(Strings(*as_json(cells, are_lists.view(np.uint8))))
    if not len(others := np.array([*values.faults()], np.int64)):
        return values
    for place, cell in zip(others.tolist(), cells.take(others).each(), strict=True):
        if _CUT_SHORT.search(cell):
            faults[place] = BadRecord("NumPy cut a list short with '...'; save the table again, with lists for arrays")
    are_lists[others] = False
    return JsonValues(Strings(*as_json(cells, are_lists.view(np.uint8))))
