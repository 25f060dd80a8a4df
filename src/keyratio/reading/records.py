"""The one thing that every reader gives: a batch of records, as columns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keyratio.columns import Coded, Column, Faults, Strings, Texts, as_arrow, as_text
from keyratio.errors import BadRecord, UsageError
from keyratio.frames import Frame
from keyratio.kernel.counting.rows import Integers, Rows
from keyratio.kernel.text.strings import Packer
from keyratio.reading.stream import Position
from keyratio.values import ArrowValues

MAX_RECORD = 16 << 20


class Frequencies(NamedTuple):
    """Ready-made counts. `totals` is by order, with the occurrences of unlisted keys again in place 0."""

    labels: tuple[str, ...]
    rows: Rows
    totals: list[int]
    first_keys: Sequence[list[str]] = ()
    foreign_keys: int = 0  # that the tokenizer cannot produce


@dataclass(eq=False, repr=False)
class Records:
    """What only messages and scoring need is made on demand."""

    texts: Texts
    line_of: Callable[[int], int]
    faults: Faults = field(default_factory=dict)
    labels: Coded | None = None
    marks: NDArray[np.int32] | None = None  # for each string, its place among the tags, or -1
    tags: Sequence[Any] = ()  # as they are spelled; or ("<" or ">", type) for the edges of a span
    earlier: tuple[Sequence[str], object] | None = None  # for a piece of a line: the tokens before it, and its keys met
    frequencies: Frequencies | None = None
    fields: Callable[[], Frame] | None = None  # all that the records hold
    as_written: Strings | None = None  # plain text, with the line ends that `texts` may have lost
    lines_into: Callable[[int, int], int] = lambda record, string: 0  # from a record's first line to a string's
    singly: Callable[[], Records] | None = None  # if many lines stand as one record: the same, one by one
    is_left_out: NDArray[np.bool_] | None = None  # by --where or --pattern
    unmatched: int = 0  # lines
    format: str = ""
    used: dict[str, str] = field(default_factory=dict)  # by option: the field that it led to, given or not
    notes: list[str] = field(default_factory=list)
    times: Any = None  # Strings, or an Arrow array
    periods: Coded | None = None  # their names, in order

    def is_blank(self, record: int) -> bool:
        return bool(self.texts.bounds[record] == self.texts.bounds[record + 1])

    def kept(self) -> Integers:
        return np.arange(self.texts.size) if self.is_left_out is None else np.flatnonzero(~self.is_left_out)

    def own_fields(self, file: str, places: Integers) -> Frame:
        """Of some records. Lines and sentences have no fields to know them by, so they get their file's name."""
        frame = self.fields().take(places) if self.fields else Frame(len(places))
        if self.format in ("text", "conll", "pattern", "fasttext"):
            frame.columns = {"file": Strings.of([file]).take(np.zeros_like(places))} | frame.columns
        return frame

    def leaves_out(self, record: int) -> bool:
        return self.is_left_out is not None and bool(self.is_left_out[record])

    @classmethod
    def of_faults(cls, faults: Sequence[tuple[int, BadRecord]]) -> Records:
        """Empty records, given each one's line."""
        texts = Texts.empty(len(faults))
        return cls(texts, lambda record: faults[record][0], dict(enumerate(fault for _, fault in faults)))


class Chunk(NamedTuple):
    """One thread's share of work, not yet parsed. It has a position if a commit may follow it."""

    load: Callable[[], Records] | None
    position: Position | None = None
    held_bytes: int = 0  # by its reader


def python_chunks(documents: Iterable[Any], labels: Iterable[Any] | None, size: int) -> Iterator[Chunk]:
    """A user's documents, with each one's labels. Their numbers stand for lines."""
    texts, own_labels = Column(documents), None if labels is None else Column(labels)
    rows, first, ended = 0 if texts.values else size // max(texts.row_bytes, 64) + 1, 0, False
    while not ended:
        faults: Faults = {}
        failure: Exception | None = None
        if texts.values:
            packer = Packer()
            try:
                ended = packer.extend(texts.values, as_text, size)
            except BadRecord as fault:
                faults[len(packer) - 1], ended = fault, True
            except Exception as error:  # from the user's iterator. What it gave before still counts
                failure, ended = error, True
            part: Any = packer
            count = len(packer)
        else:
            count = len(part := texts.take(rows))
            ended = count < rows
        own = None if own_labels is None else own_labels.take(count)
        if (
            own_labels
            and own is not None
            and (len(own) < count or (ended and not (faults or failure) and len(own_labels.take(1))))
        ):
            raise UsageError("documents and labels differ in length; give one label, or None, for each")

        def load(part: Any = part, own: Any = own, faults: Faults = faults, first: int = first) -> Records:
            coded = (
                None
                if own is None
                else Coded.of_values(own)
                if isinstance(own, list)
                else Coded.of_arrow(as_arrow(own))
            )
            found = (
                Texts.of_packer(part, faults) if isinstance(part, Packer) else ArrowValues(as_arrow(part)).texts(faults)
            )
            return Records(found, first.__add__, faults, coded)

        yield Chunk(load if count else None)
        first += count
        if failure:
            raise failure
