"""From a batch of records to a token buffer: labels and tags become numbers, and the kernel does the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyratio.columns import Coded, Faults, bounds_of, owners, ranges
from keyratio.errors import BadRecord
from keyratio.kernel.counting.rows import Integers
from keyratio.kernel.text.feeding import Feeder
from keyratio.kernel.text.tokens import Tokens
from keyratio.labels import label_names
from keyratio.periods import NO_PERIOD
from keyratio.reading.options import Reading
from keyratio.reading.records import Records

Tag = tuple[int, int, int, int]  # its prefix, its type's number, and the labels of its left and right contexts
Event = tuple[int, BadRecord] | None


class TagCodes(dict[Any, Tag]):
    def __init__(self, label_ids: Mapping[str, int], contexts: str) -> None:
        super().__init__()
        self._label_ids, self._contexts = label_ids, contexts
        self._kinds: dict[str, int] = {}

    def __missing__(self, tag: Any) -> Tag:
        if isinstance(tag, tuple):
            prefix, kind = tag
        elif tag in ("O", "o"):
            prefix, kind = "O", ""
        elif isinstance(tag, str) and len(tag) > 2 and tag[1] in "-_" and tag[0] in "BIMELSUbimelsu":
            prefix, kind = tag[0].upper(), tag[2:]
        else:
            raise BadRecord(f"{tag!r:.60} is not a tag; use O, or B-, I-, E-, S-, L-, U- or M- and a type")
        wanted = (kind and self._contexts in (side, "both") for side in ("left", "right"))
        left, right = (self._label_ids[f"{side}:{kind}"] if next(wanted) else 0 for side in ("left", "right"))
        return self.setdefault(tag, (ord(prefix), self._kinds.setdefault(kind, len(self._kinds)), left, right))


class Feed:
    """Iterate to put the records in the buffer. It gives each bad record's line and fault, and None whenever the
    buffer must be emptied: when its weight has passed `limit`, or its `period` ends. A skipped record leaves
    nothing behind, and unless bad records are skipped, just those before the first have been fed when it is given.
    """

    def __init__(self, records: Records, tokens: Tokens, reading: Reading, limit: int) -> None:
        self.records, self._tokens, self._reading, self._limit = records, tokens, reading, limit
        self.period = NO_PERIOD
        self.is_torn = False  # part of the bad record has left the buffer

    def __iter__(self) -> Iterator[Event]:
        records, tokens, limit = self.records, self._tokens, self._limit
        fill_to = limit if records.singly or limit < 1 << 17 else limit // 3  # less, so that it stays in the cache
        faults = self.faults = dict(records.faults)
        shared = np.array([tokens.label_ids[name] for name in self._reading.labels], np.uint16)
        labels, label_bounds = _label_ids(records.labels, records.texts.size, tokens.label_ids, faults)
        if records.singly and (len(shared) > 1 or len(records.texts.strings.data) > 4 * limit):
            yield from self._singly(records.singly())
            return
        new_feeder = partial(Feeder, records.texts, labels, label_bounds, shared, *self._tags())
        order = self._order = records.kept()
        periods = None if records.periods is None else records.periods.codes[order]
        is_shuffled = periods is not None and bool((periods[1:] < periods[:-1]).any())
        skips = self._reading.skip_bad
        if is_shuffled or (skips and not records.singly and _may_be_cut(records, len(shared), label_bounds, fill_to)):
            for event in self._run(new_feeder, None, fill_to):  # a trial, which finds the faults
                tokens.clear() if event is None else None
            tokens.clear()
        if periods is not None and is_shuffled:
            stop = len(order) if skips else min(self._places_of_faults(), default=len(order))
            by_period = np.argsort(periods[:stop], kind="stable")
            order[:stop], periods[:stop] = order[by_period], periods[by_period]
        for event in self._run(new_feeder, periods, fill_to):
            if event and records.singly:
                yield from self._singly(records.singly())
                return
            yield event

    @property
    def fed(self) -> Integers:
        """The records that went into the buffer, one for each of its documents."""
        return np.delete(self._order, self._places_of_faults())

    def _singly(self, records: Records) -> Iterator[Event]:
        self.records = records
        return iter(self)

    def _places_of_faults(self) -> list[int]:
        return np.flatnonzero(np.isin(self._order, list(self.faults))).tolist() if self.faults else []

    def _run(self, new_feeder: Callable[..., Feeder], periods: NDArray[Any] | None, limit: int) -> Iterator[Event]:
        records, order = self.records, self._order
        feeder = new_feeder(order, records.earlier is not None, records.singly is not None)
        if records.earlier:
            self._tokens.resume(*records.earlier)
        changes = [] if periods is None else (np.flatnonzero(np.diff(periods)) + 1).tolist()
        for start, stop in pairwise(sorted({0, *changes, *self._places_of_faults(), len(order)})):
            if records.periods and periods is not None and self.period != records.periods.values[periods[start]]:
                yield from [None] * (start > 0)
                self.period = records.periods.values[periods[start]]
            while feeder.place < stop:
                if (fault := self.faults.get(int(order[feeder.place]))) is None:
                    try:
                        feeder.fill(self._tokens, limit, stop)
                    except BadRecord as error:
                        self.faults[int(order[feeder.place])], self.is_torn = error, feeder.is_midway
                    else:
                        yield from [None] * (feeder.place < stop)
                else:
                    yield records.line_of(int(order[feeder.place])) + fault.line, fault
                    feeder.skip()

    def _tags(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        records, codes = self.records, TagCodes(self._tokens.label_ids, self._reading.contexts)
        table = np.zeros((len(records.tags), 4), np.int32)
        if records.marks is None:
            return np.empty(0, np.int32), table
        for code, tag in enumerate(records.tags):
            try:
                table[code] = codes[tag]
            except BadRecord as fault:
                strings, is_guessed = np.flatnonzero(records.marks == code), not self._reading.format
                cause = f"{fault}" + ". If this is not CoNLL, pass --format text" * (
                    is_guessed and records.format == "conll"
                )
                for string, record in zip(strings.tolist(), owners(records.texts.bounds, strings), strict=True):
                    self.faults.setdefault(record, BadRecord(cause, records.lines_into(record, string)))
        return records.marks, table


def _label_ids(
    labels: Coded | None, count: int, label_ids: Mapping[str, int], faults: Faults
) -> tuple[NDArray[np.uint16], Integers]:
    """Every record's labels in one array, and where each record's begin."""
    if labels is None:
        return np.empty(0, np.uint16), np.zeros(count + 1, np.int64)
    if set(map(type, labels.values)) == {str} and all(map(str.strip, labels.values)):
        with suppress(BadRecord):  # which is then found below
            return np.array(list(map(label_ids.__getitem__, labels.values)), np.uint16)[labels.codes], labels.bounds
    ids: list[Sequence[int]] = []
    bad: dict[int, BadRecord] = {}
    for value in labels.values:
        try:
            known = type(value) is str and label_ids.get(value)
            ids.append([known] if known else [label_ids[name] for name in label_names(value)] or [0])
        except BadRecord as fault:
            bad[len(ids)] = fault
            ids.append([0])
    items = np.flatnonzero(np.isin(labels.codes, list(bad))) if bad else np.empty(0, np.int64)
    for item, record in zip(items.tolist(), owners(labels.bounds, items), strict=True):
        faults.setdefault(record, bad[labels.codes[item]])
    flat = np.array([label for some in ids for label in some], np.uint16)
    if len(flat) == len(ids):
        return flat[labels.codes], labels.bounds
    sizes = np.array(list(map(len, ids)))
    return flat[ranges(bounds_of(sizes)[labels.codes], sizes[labels.codes])], bounds_of(sizes[labels.codes])[
        labels.bounds
    ]


def _may_be_cut(records: Records, shared: int, label_bounds: Integers, limit: int) -> bool:
    strings, _, bounds = records.texts
    sizes = np.diff(bounds_of(strings.stops - strings.starts + 1)[bounds])
    return bool((sizes * np.maximum(np.diff(label_bounds) + shared, 1) > limit // 2).any())
