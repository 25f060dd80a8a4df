"""A column of values of any shape, which is taken apart a level at a time without making Python objects."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyratio.columns import Coded, Faults, Strings, Texts, bounds_of, is_list, is_valid, owners, ranges, unnested
from keyratio.errors import BadRecord, bad_token
from keyratio.kernel.counting.rows import Integers
from keyratio.kernel.text.feeding import TEXT
from keyratio.kernel.text.offsets import after_indents

Flags = NDArray[np.bool_]

ABSENT, NULL, SCALAR, LIST, OBJECT = range(5)  # the shapes of values


class Values:
    shapes: NDArray[np.uint8]

    def take(self, places: Integers) -> Values:
        """A place of -1 gives an absent value."""
        raise NotImplementedError

    def field(self, name: str) -> Values:
        """Absent where a value is no object, or lacks it."""
        raise NotImplementedError

    def items(self) -> tuple[Values, Integers]:
        """With where each list's begin. A value that is no list is its own item."""
        raise NotImplementedError

    def strings(self, faults: Faults) -> Strings:
        """Empty for all but scalars."""
        raise NotImplementedError

    def times(self) -> Any:
        return self.strings({})

    def coded(self) -> Coded:
        raise NotImplementedError

    def value(self, place: int) -> Any:
        """For a message."""
        raise NotImplementedError

    def are_tokens(self) -> Flags:
        """Strings and integers are."""
        raise NotImplementedError

    def are_filled(self) -> Flags:
        """Neither missing nor empty."""
        return np.asarray((self.shapes > NULL) & (np.diff(self.items()[1]) > 0))

    def texts(self, faults: Faults) -> Texts:
        """Each value is raw text or a list of tokens."""
        is_tokens, (items, bounds), inner = self.shapes == LIST, self.items(), Faults()
        strings = items.strings(inner)
        for place in np.flatnonzero(self.shapes == OBJECT).tolist():
            faults[place] = BadRecord(
                f"the text must be a string or a list of tokens, not {self.value(place)!r:.40}; check --text-field"
            )
        if items is self:
            texts = Texts(strings, np.full(len(self.shapes), TEXT, np.uint8), bounds)
        else:
            texts = Texts.of_tokens(strings, bounds)
            is_raw = np.repeat(~is_tokens, np.diff(bounds))
            texts.kinds[is_raw] = TEXT
            others = np.flatnonzero(~(is_raw | items.are_tokens()))
            firsts = others[np.unique(owners(bounds, others), return_index=True)[1]]
            inner |= {item: bad_token(items.value(item)) for item in firsts.tolist()}
        faults |= dict(zip(owners(bounds, np.array([*inner], np.int64)), inner.values(), strict=True))
        return texts


class ArrowValues(Values):
    """`places` choose among the array's values, since Arrow is slow to import for that, and cannot pick from views."""

    def __init__(self, array: Any, places: Integers | None = None) -> None:
        self._array, self._places = array, places
        self._type = str(array.type.value_type if hasattr(array, "dictionary") else array.type).partition("<")[0]
        self.is_text = "string" in self._type or "binary" in self._type
        self._shape = LIST if is_list(array) else OBJECT if array.type.num_fields else SCALAR
        shapes = np.where(is_valid(array), np.uint8(self._shape), np.uint8(NULL))
        self.shapes = shapes if places is None else np.append(shapes, np.uint8(ABSENT))[places]

    def take(self, places: Integers) -> Values:
        return ArrowValues(self._array, places if self._places is None else np.append(self._places, -1)[places])

    def field(self, name: str) -> Values:
        place = self._array.type.get_field_index(name) if self._type == "struct" else -1
        if place < 0:
            return self.take(np.full(len(self.shapes), -1))
        return ArrowValues(self._array.flatten()[place], self._places)

    def items(self) -> tuple[Values, Integers]:
        if self._shape != LIST:
            return self, np.arange(len(self.shapes) + 1)
        items, bounds = unnested(self._array)
        if self._places is None:
            return ArrowValues(items), bounds
        lengths = np.append(np.diff(bounds), 0)[self._places]
        return ArrowValues(items, ranges(bounds[self._places], lengths)), bounds_of(lengths)

    def strings(self, faults: Faults) -> Strings:
        if self._shape != SCALAR:
            return Strings.empty(len(self.shapes))
        strings = Strings.of_arrow(self._array)
        return strings if self._places is None else strings.take(self._places)

    def times(self) -> Any:
        return self._array if self._places is None and not self.is_text else self.strings({})

    def coded(self) -> Coded:
        if self._shape == LIST:
            items, bounds = self.items()
            inner = items.coded()
            return inner._replace(bounds=inner.bounds[bounds])
        if self._places is None:
            return Coded.of_arrow(self._array)
        coded = Coded.of_arrow(self._array.slice(0, self._places.max(initial=-1) + 1))
        codes, values = np.append(coded.codes, len(coded.values))[self._places], [*coded.values, None]
        is_met = np.bincount(codes) > 0  # a label that is not met must not get a number
        met = [values[code] for code in np.flatnonzero(is_met).tolist()]
        return Coded((np.cumsum(is_met, dtype=np.int32) - 1)[codes], np.arange(len(codes) + 1), met)

    def value(self, place: int) -> Any:
        place = place if self._places is None else self._places[place]
        try:
            return self._array[place].as_py() if place >= 0 else None
        except (ValueError, OverflowError):  # Python cannot hold it, as with nanoseconds
            return self._array.type

    def are_tokens(self) -> Flags:
        return np.asarray((self.shapes == SCALAR) & (self.is_text or self._type.startswith(("int", "uint"))))

    def are_filled(self) -> Flags:
        return after_indents(strings := self.strings({})) < strings.stops if self.is_text else super().are_filled()


class Table(Values):
    """Records that all have the same fields."""

    def __init__(self, columns: Mapping[str, Values], size: int) -> None:
        self._columns, self.names, self.shapes = columns, tuple(columns), np.full(size, OBJECT, np.uint8)

    def field(self, name: str) -> Values:
        return self._columns[name]

    def value(self, place: int) -> Any:
        return {name: column.value(place) for name, column in self._columns.items()}
