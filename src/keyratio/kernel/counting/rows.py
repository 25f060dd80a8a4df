"""Rows: the sorted columns that every stage after the tally passes around."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyratio.kernel.counting import merging, summing

Keys = NDArray[np.uint64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

LAST_KEY = 2**64 - 1
TOTAL = 0  # the label number under which a table row holds its key's total
SEPARATOR = b"\xff"


@dataclass(eq=False)
class Rows:
    """Counts sorted by key, then label. A key's text stands on its first row.

    Unlabelled rows have keys and counts alone. A count is negative where it takes back an earlier one.
    """

    keys: Keys
    counts: Integers
    labels: NDArray[np.uint16] = field(default_factory=lambda: np.empty(0, np.uint16))
    offsets: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    text: NDArray[np.uint8] = field(default_factory=lambda: np.empty(0, np.uint8))

    @classmethod
    def allocate(cls, count: int, text_size: int = 0, *, labelled: bool = True) -> Rows:
        keys, counts = np.empty(count, np.uint64), np.empty(count, np.int64)
        if not labelled:
            return cls(keys, counts)
        offsets = np.empty(count + 1, np.int64)
        offsets[0] = 0
        return cls(keys, counts, np.empty(count, np.uint16), offsets, np.empty(text_size, np.uint8))

    @classmethod
    def of_totals(cls, by_label: Mapping[int, Sequence[int]]) -> Rows:
        """Each label's counts, with their places for keys."""
        labels = sorted(by_label)
        table = np.array([by_label[label] for label in labels], np.int64).T
        places, columns = np.nonzero(table)
        numbers, offsets = np.array(labels, np.uint16)[columns], np.zeros(len(places) + 1, np.int64)
        return cls(places.astype(np.uint64), table[places, columns], numbers, offsets)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def labelled(self) -> bool:
        return len(self.offsets) > 0

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in (self.keys, self.counts, self.labels, self.offsets, self.text))

    @cached_property
    def firsts(self) -> Integers:
        """The index of each key's first row."""
        return np.flatnonzero(_changes(self.keys))

    @property
    def distinct(self) -> Keys:
        return merging.distinct_keys(self.keys) if self.labelled else self.keys

    def by_key(self, combine: np.ufunc, values: NDArray[Any]) -> Integers:
        """Combine a column over the rows of each key."""
        return combine.reduceat(values, self.firsts) if len(self) else np.empty(0, np.int64)

    def per_key(self, *, greatest: bool = False) -> Rows:
        """Each key's sum, or its greatest count, with no labels."""
        out = Rows.allocate(len(self), labelled=False)
        return out.head(merging.per_key(self, out, greatest))

    def under(self, label: int) -> Integers:
        """Each key's count under one label."""
        return self.by_key(np.add, self.counts * (self.labels == label))

    def texts(self, indices: Integers) -> list[bytes]:
        text = self.text.tobytes()
        bounds = zip(self.offsets[indices].tolist(), self.offsets[indices + 1].tolist(), strict=True)
        return [text[start:stop] for start, stop in bounds]

    def take(self, mask: Mask) -> Rows:
        """The rows where `mask` holds. A key keeps its text only with its first row."""
        count = int(np.count_nonzero(mask))
        if count == len(self):
            return self
        out = Rows.allocate(count + 1, len(self.text) if count else 0, labelled=self.labelled)
        merging.compress(self, mask, out)
        return out.head(count)

    def head(self, count: int) -> Rows:
        if not self.labelled:
            return Rows(self.keys[:count], self.counts[:count])
        offsets = self.offsets[: count + 1]
        return Rows(self.keys[:count], self.counts[:count], self.labels[:count], offsets, self.text[: offsets[-1]])

    def among(self, keys: Keys) -> Rows:
        return self.take(merging.members(self.keys, keys))

    def without(self, keys: Keys) -> Rows:
        return self.take(~merging.members(self.keys, keys)) if len(keys) else self

    def between(self, low: int, high: int) -> Rows:
        start = int(np.searchsorted(self.keys, np.uint64(low)))
        stop = int(np.searchsorted(self.keys, np.uint64(high), "right"))
        if not self.labelled:
            return Rows(self.keys[start:stop], self.counts[start:stop])
        offsets = self.offsets[start : stop + 1]
        text = self.text[offsets[0] : offsets[-1]]
        return Rows(
            *(self.keys[start:stop], self.counts[start:stop], self.labels[start:stop]),
            offsets - offsets[0],
            text,
        )

    def promoted(self, floor: int) -> Rows:
        """All the rows of the keys with a count above `floor` under some label."""
        mask, count = merging.exceeding(self, floor)
        return self if count == len(self) else self.take(mask)

    def negated(self) -> Rows:
        return replace(self, counts=-self.counts)

    def as_label(self, label: int) -> Rows:
        """Rows with one row a key, all put under one label."""
        offsets = self.offsets if self.labelled else np.zeros(len(self) + 1, np.int64)
        return replace(self, labels=np.full(len(self), label, np.uint16), offsets=offsets)

    def without_text(self) -> Rows:
        return replace(self, offsets=np.zeros_like(self.offsets), text=self.text[:0])

    def renumbered(self, new_ids: NDArray[np.uint16]) -> Rows:
        labels = new_ids[self.labels]
        if np.array_equal(labels, self.labels):
            return self
        order = np.lexsort((labels, self.keys))
        return replace(self, labels=labels[order], counts=self.counts[order])


def _changes(sorted_keys: Keys) -> Mask:
    changes = np.ones(len(sorted_keys), np.bool_)
    changes[1:] = sorted_keys[1:] != sorted_keys[:-1]
    return changes


def distinct(sorted_keys: Keys) -> Keys:
    """Far quicker than np.unique, which does not use the order."""
    return sorted_keys[_changes(sorted_keys)]


def merge(parts: Sequence[Rows], *, labelled: bool = True) -> Rows:
    """Sum rows, dropping those that cancel."""
    parts = [part for part in parts if len(part.keys)]
    if len(parts) < 2:
        return parts[0] if parts else Rows.allocate(0, labelled=labelled)
    if labelled:
        return summing.sum_labelled(parts)
    a, b = merge(parts[: len(parts) // 2], labelled=False), merge(parts[len(parts) // 2 :], labelled=False)
    out = Rows.allocate(len(a) + len(b), labelled=False)
    return out.head(merging.merge_totals(a, b, out))


def totalled(remainders: Rows, labelled: Rows) -> Rows:
    """Rows as the table has them, with each key's total in front: its remainder, and its counts under labels."""
    return merging.totalled(remainders, labelled)


def table_of(remainders: Rows, labelled: Rows, floor: int) -> Rows:
    """The table that belongs to a whole range of the ledger."""
    promoted = labelled.promoted(floor)
    return totalled(remainders.among(promoted.distinct), promoted)


def hash_ranges(count: int, low: int = 0) -> list[tuple[int, int]]:
    """Cut the key space, from `low` on, into equal ranges. Both ends are included."""
    width = LAST_KEY + 1 - low
    return [(low + i * width // count, low + (i + 1) * width // count - 1) for i in range(count)]
