"""Ranking a label's keys, in bounded memory."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any, NamedTuple

import msgpack
import numpy as np
from numpy.typing import NDArray

from keyratio.errors import UsageError
from keyratio.kernel.merging import gather_text, pick
from keyratio.kernel.ordering import as_rows, rank_order
from keyratio.kernel.rows import SEPARATOR, Integers, Keys
from keyratio.labels import Label
from keyratio.querying.view import Ask, AskOptions, Scores, View, ask_of
from keyratio.storage.snapshot import Snapshot

_ROWS_AT_ONCE = 8192
_FAN_IN = 64


class Row(NamedTuple):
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


def parse(label: Label, options: Mapping[str, Any]) -> tuple[Ask, Filter]:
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
    offsets: Integers
    text: NDArray[np.uint8]

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def _columns(self) -> list[NDArray[Any]]:
        return [self.keys, self.f_nu, self.f_de, self.orders, self.scores]

    @property
    def nbytes(self) -> int:
        return 48 * len(self) + len(self.text)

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

    def in_order(self) -> Iterator[Row]:
        order = rank_order(self)
        for start in range(0, len(order), _ROWS_AT_ONCE):
            yield from as_rows(self, order[start : start + _ROWS_AT_ONCE], Row)


def rank(row: Row) -> tuple[float, int, tuple[str, ...]]:
    return -row.score, -row.f_nu, row.key


def scan(view: View, snapshot: Snapshot, ask: Ask, only: Filter) -> Iterator[Scored]:
    """The label's keys that can score, a hash range at a time."""
    settings = view.manifest.settings
    question = view.question(ask, max(only.min_count, 1))
    if only.order is not None and only.order not in settings.orders:
        raise UsageError(f"{view.name} has no keys of order {only.order}; it counts {settings.spell('ngrams')}")
    wanted = None if only.contains is None else SEPARATOR + settings.new_tokens().key(only.contains)[2] + SEPARATOR
    for _, rows in snapshot.scan(question.floor, view.budget.step, (question.own, question.other)):
        picked = pick(rows, question.own, question.other, question.floor)
        if only.order is not None:
            picked = picked[:, picked[3] == only.order]
        if wanted:
            picked = picked[
                :, np.array([wanted in SEPARATOR + text + SEPARATOR for text in rows.texts(picked[0])], np.bool_)
            ]
        at, f_nu, others, orders = np.ascontiguousarray(picked)
        f_de = question.denominators(f_nu, others)
        scores = question.scores(f_nu, f_de, orders)
        yield Scored(rows.keys[at], f_nu, f_de, orders, scores, *gather_text(rows.offsets, rows.text, at))


def top(parts: Iterable[Scored], k: int | None) -> list[Row]:
    held: list[Scored] = []
    for part in parts:
        held.append(part)
        if k is not None and sum(map(len, held)) > 2 * k:
            held = [_best(Scored.joined(held), k)]
    scored = Scored.joined(held)
    return as_rows(scored, rank_order(scored)[:k], Row)


def _best(scored: Scored, k: int) -> Scored:
    if k:
        scored = scored.take(np.flatnonzero(scored.scores >= np.partition(scored.scores, -k)[-k]))
    return scored.take(rank_order(scored)[:k])


def ranked(parts: Iterable[Scored], memory: int) -> Iterator[Row]:
    """Read all the parts now, and return their rows in order. What does not fit waits in temporary files."""
    held: list[Scored] = []
    spilled: list[IO[bytes]] = []
    for part in parts:
        if 4 * sum(part.nbytes for part in held) > memory:  # joining and sorting take room too
            spilled.append(_spill(Scored.joined(held).in_order()))
            held = []
        if len(spilled) == _FAN_IN:
            spilled = [_spill(heapq.merge(*map(_read_back, spilled), key=rank))]
        held.append(part)
    last = Scored.joined(held).in_order()
    return iter(heapq.merge(last, *map(_read_back, spilled), key=rank))


def _spill(rows: Iterable[Row]) -> IO[bytes]:
    from tempfile import TemporaryFile

    file, rows = TemporaryFile(), iter(rows)  # noqa: SIM115
    while some := list(islice(rows, 256)):
        file.write(msgpack.packb(some))
    return file


def _read_back(file: IO[bytes]) -> Iterator[Row]:
    with file:
        file.seek(0)
        for some in msgpack.Unpacker(file, read_size=1 << 16, use_list=False, max_buffer_size=0):
            yield from map(Row._make, some)
