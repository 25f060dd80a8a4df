"""From a batch of records to a token buffer: labels and tags become numbers, and the kernel does the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyratio.columns import Coded, Faults, bounds_of, owners, ranges
from keyratio.errors import BadRecord
from keyratio.kernel.feeding import Feeder
from keyratio.kernel.rows import Integers
from keyratio.kernel.tokens import Tokens
from keyratio.labels import label_names
from keyratio.periods import NO_PERIOD
from keyratio.reading.options import Reading
from keyratio.reading.records import Records

Tag = tuple[int, int, int, int]  # its prefix, its type's number, and the labels of its left and right contexts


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
    """Iterate to put the records in the buffer. It gives each bad record's line and fault, in order, and None
    whenever the buffer's weight has passed `limit` and must be emptied. A skipped record leaves nothing behind.

    Records with times go to a buffer for each period, which `another` makes. `period` names the one that is full.
    """

    ends: Integers  # the size of the buffer's text after each record

    def __init__(
        self,
        records: Records,
        tokens: Tokens,
        reading: Reading,
        limit: int,
        another: Callable[[], Tokens] | None = None,
    ) -> None:
        self.period, self._another = records.periods[0][1] if records.periods else NO_PERIOD, another
        self.buffers = {self.period: tokens}
        self.records, self._tokens, self._reading, self._limit = records, tokens, reading, limit
        self.is_torn = False  # part of the bad record has left the buffer

    def __iter__(self) -> Iterator[tuple[int, BadRecord] | None]:
        records, tokens, limit = self.records, self._tokens, self._limit
        self._fill_to = (
            limit if records.singly or limit < 1 << 17 else limit // 3
        )  # less, so that it stays in the cache
        faults = self.faults = dict(records.faults)
        shared = np.array([tokens.label_ids[name] for name in self._reading.labels], np.uint16)
        labels, label_bounds = _label_ids(records.labels, records.texts.size, tokens.label_ids, faults)
        if records.singly and (len(shared) > 1 or len(records.texts.strings.data) > 4 * limit):
            yield from self._singly(records.singly())
            return
        self.ends = np.zeros(records.texts.size, np.int64)
        new_feeder = partial(Feeder, records.texts, labels, label_bounds, shared, *self._tags())
        if (
            self._reading.skip_bad
            and not records.singly
            and _may_be_cut(records, len(shared), label_bounds, self._fill_to)
        ):
            tokens.resume(records.context)
            for event in self._run(new_feeder(self._refused(), self.ends, bool(records.context))):
                self.buffers[self.period].clear() if event is None else None  # a trial, which finds the faults
            for buffer in self.buffers.values():
                buffer.clear()
        if records.context:
            tokens.resume(records.context)
        for event in self._run(new_feeder(self._refused(), self.ends, bool(records.context))):
            if event and records.singly:
                yield from self._singly(records.singly())
                return
            yield event

    def _singly(self, records: Records) -> Iterator[tuple[int, BadRecord] | None]:
        self.records = records
        return iter(self)

    def _refused(self) -> NDArray[np.uint8]:
        left_out = self.records.is_left_out
        refused = np.zeros(self.records.texts.size, np.uint8) if left_out is None else left_out.astype(np.uint8) * 2
        refused[list(self.faults)] |= 1
        return refused

    def _run(self, feeder: Feeder) -> Iterator[tuple[int, BadRecord] | None]:
        for end, period in self.records.periods or [(self.records.texts.size, NO_PERIOD)]:
            self.period = period
            if self.period not in self.buffers:
                assert self._another
                self.buffers[self.period] = self._another()
            while feeder.record < end:
                try:
                    feeder.fill(self.buffers[self.period], self._fill_to, end)
                except BadRecord as fault:
                    self.faults[feeder.record], self.is_torn = fault, feeder.is_midway
                if feeder.record == end:
                    break
                if feeder.record in self.faults and not self.records.leaves_out(feeder.record):
                    error = self.faults[feeder.record]
                    yield self.records.line_of(feeder.record) + error.line, error
                    feeder.skip()
                else:
                    yield None

    def _tags(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        records, codes = self.records, TagCodes(self._tokens.label_ids, self._reading.contexts)
        table = np.zeros((len(records.tags), 4), np.int32)
        if records.marks is None:
            return np.empty(0, np.int32), table
        for code, tag in enumerate(records.tags):
            try:
                table[code] = codes[tag]
            except BadRecord as fault:
                strings = np.flatnonzero(records.marks == code)
                for string, record in zip(strings.tolist(), owners(records.texts.bounds, strings), strict=True):
                    self.faults.setdefault(record, BadRecord(str(fault), records.lines_into(record, string)))
        return records.marks, table


def _label_ids(
    labels: Coded | None, count: int, label_ids: Mapping[str, int], faults: Faults
) -> tuple[NDArray[np.uint16], Integers]:
    """Every record's labels in one array, and where each record's begin."""
    if labels is None:
        return np.empty(0, np.uint16), np.zeros(count + 1, np.int64)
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
