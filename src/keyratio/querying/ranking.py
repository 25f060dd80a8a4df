"""Ranking a label's keys, in bounded memory."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import IO, Any, NamedTuple

import msgpack
import numpy as np
from numpy.typing import NDArray

from keyratio.errors import UsageError
from keyratio.kernel.merging import gather_text, pick
from keyratio.kernel.ordering import as_rows, rank_order
from keyratio.kernel.rows import SEPARATOR, TOTAL, Integers, Keys, Rows
from keyratio.querying.view import Ask, AskOptions, Question, Scores, View, ask_of
from keyratio.storage.manifest import LABELLED
from keyratio.storage.snapshot import Snapshot

_ROWS_AT_ONCE = 8192
_FAN_IN = 64


class Row(NamedTuple):
    key: tuple[str, ...]
    score: float
    f_nu: int
    f_de: int


class LabelledRow(NamedTuple):
    label: str
    key: tuple[str, ...]
    score: float
    f_nu: int
    f_de: int


class Filter(NamedTuple):
    order: int | None = None
    min_count: int = 1
    contains: str | None = None


class RankOptions(AskOptions, total=False):
    order: int | None
    min_count: int
    contains: str | None


def parse(label: Any, options: Mapping[str, Any]) -> tuple[Ask, Filter]:
    only = {name: value for name, value in options.items() if name in Filter._fields}
    return ask_of(label, {name: options[name] for name in options.keys() - only}), Filter(**only)


@dataclass
class Scored:
    """Keys with their scores, as columns."""

    keys: Keys
    f_nu: Integers
    f_de: Integers
    orders: Integers
    scores: Scores
    places: Integers  # of their labels, in order of name
    offsets: Integers
    text: NDArray[np.uint8]

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def _columns(self) -> list[NDArray[Any]]:
        return [self.keys, self.f_nu, self.f_de, self.orders, self.scores, self.places]

    @property
    def nbytes(self) -> int:
        return 56 * len(self) + len(self.text)

    @staticmethod
    def joined(parts: Sequence[Scored]) -> Scored:
        if len(parts) == 1:
            return parts[0]
        columns = map(np.concatenate, zip(*(part._columns for part in parts), strict=True))
        offsets = np.cumsum(np.concatenate([[0], *(np.diff(part.offsets) for part in parts)]))
        return Scored(*columns, offsets, np.concatenate([part.text for part in parts]))  # type: ignore[call-arg]

    def take(self, indices: Integers) -> Scored:
        columns = [column[indices] for column in self._columns]
        return Scored(*columns, *gather_text(self.offsets, self.text, indices))  # type: ignore[call-arg]

    def order(self, k: int | None = None) -> Integers:
        """Each label's `k` best, one label after another."""
        order = rank_order(self)
        if not self.places.any():
            return order[:k]
        order = order[np.argsort(self.places[order], kind="stable")]
        places = self.places[order]
        return order if k is None else order[np.arange(len(order)) - np.searchsorted(places, places) < k]

    def rows(self, order: Integers, labels: Sequence[str] | None) -> list[Any]:
        rows = as_rows(self, order, Row)
        if labels is None:
            return rows
        return [LabelledRow(labels[place], *row) for place, row in zip(self.places[order].tolist(), rows, strict=True)]

    def in_order(self, labels: Sequence[str] | None) -> Iterator[Any]:
        order = self.order()
        for start in range(0, len(order), _ROWS_AT_ONCE):
            yield from self.rows(order[start : start + _ROWS_AT_ONCE], labels)


class Scan(NamedTuple):
    """The keys that can score, a hash range at a time. It has `labels` if it covers them all."""

    parts: Iterable[Scored]
    labels: Sequence[str] | None = None


def rank(row: Any) -> tuple[Any, ...]:
    return row[:-4], -row.score, -row.f_nu, row.key


def scan(view: View, snapshot: Snapshot, ask: Ask, only: Filter, baseline: Snapshot | None = None) -> Scan:
    """With a `baseline`, the denominator is the same label's counts there."""
    settings, totals = view.manifest.settings, view.manifest.totals
    labels = sorted(view.manifest.labels) if ask.label is None else None
    if labels == []:
        return Scan([], labels)
    question = view.question(ask._replace(label=labels[0]) if labels else ask, max(only.min_count, 1))
    if only.order is not None and only.order not in settings.orders:
        raise UsageError(f"{view.name} has no keys of order {only.order}; it counts {settings.spell('ngrams')}")
    wanted = None if only.contains is None else SEPARATOR + settings.new_tokens().key(only.contains)[2] + SEPARATOR
    if baseline:
        question = replace(question, n_de=baseline.manifest.totals[question.own])
    ids = [view.manifest.labels[name] for name in labels or ()]
    places, sizes = np.zeros(max(ids, default=0) + 1, np.int64), np.array([totals[label] for label in ids])
    places[ids] = np.arange(len(ids))

    def scored(rows: Rows) -> Scored:
        picked = _pick_all(rows, question) if labels else pick(rows, question.own, question.other, question.floor)
        if only.order is not None:
            picked = picked[:, picked[3] == only.order]
        if wanted:
            picked = picked[
                :, np.array([wanted in SEPARATOR + text + SEPARATOR for text in rows.texts(picked[0])], np.bool_)
            ]
        at, f_nu, others, orders, *own = np.ascontiguousarray(picked)
        keys, own_places = rows.keys[at], places[own[0]] if own else np.zeros_like(at)
        if baseline:
            others = baseline.select(LABELLED, keys, text=False).under(question.own)
        f_de = question.denominators(f_nu, others)
        if labels:
            scores = view.scores_by_label(question, f_nu, sizes[own_places, orders], others, orders)
        else:
            scores = question.scores(f_nu, f_de, orders)
        return Scored(keys, f_nu, f_de, orders, scores, own_places, *gather_text(rows.offsets, rows.text, at))

    ranges = snapshot.scan(
        question.floor, view.budget.step // (4 if labels else 1), None if labels else (question.own, question.other)
    )
    return Scan((scored(rows) for _, rows in ranges), labels)


def _pick_all(rows: Rows, question: Question) -> Integers:
    """As `pick` does, for every label, which is a fifth row."""
    each_key = pick(rows, TOTAL, question.other, -1)
    chosen = np.flatnonzero((rows.counts > question.floor) & (rows.labels != TOTAL) & (rows.labels != question.other))
    first, _, others, orders = each_key[:, np.searchsorted(each_key[0], chosen, "right") - 1]
    return np.array([first, rows.counts[chosen], others, orders, rows.labels[chosen]], np.int64)


def top(scan: Scan, k: int | None) -> list[Any]:
    held: list[Scored] = []
    for part in scan.parts:
        held.append(part)
        if k is not None and sum(map(len, held)) > 2 * k * len(scan.labels or [0]):
            held = [_best(Scored.joined(held), k)]
    return (scored := Scored.joined(held)).rows(scored.order(k), scan.labels) if held else []


def _best(scored: Scored, k: int) -> Scored:
    if k and not scored.places.any():
        scored = scored.take(np.flatnonzero(scored.scores >= np.partition(scored.scores, -k)[-k]))
    return scored.take(scored.order(k))


def ranked(scan: Scan, memory: int) -> Iterator[Any]:
    """Read all the parts now, and return their rows in order. What does not fit waits in temporary files."""
    held: list[Scored] = []
    spilled: list[IO[bytes]] = []
    read_back = partial(_read_back, Row if scan.labels is None else LabelledRow)
    for part in scan.parts:
        if 4 * sum(part.nbytes for part in held) > memory:  # joining and sorting take room too
            spilled.append(_spill(Scored.joined(held).in_order(scan.labels)))
            held = []
        if len(spilled) == _FAN_IN:
            spilled = [_spill(heapq.merge(*map(read_back, spilled), key=rank))]
        held.append(part)
    last = Scored.joined(held).in_order(scan.labels) if held else ()
    return iter(heapq.merge(last, *map(read_back, spilled), key=rank))


def _spill(rows: Iterable[Any]) -> IO[bytes]:
    from tempfile import TemporaryFile

    file, rows = TemporaryFile(), iter(rows)  # noqa: SIM115
    while some := list(islice(rows, 256)):
        file.write(msgpack.packb(some))
    return file


def _read_back(row_type: Any, file: IO[bytes]) -> Iterator[Any]:
    with file:
        file.seek(0)
        for some in msgpack.Unpacker(file, read_size=1 << 16, use_list=False, max_buffer_size=0):
            yield from map(row_type._make, some)
