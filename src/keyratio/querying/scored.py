"""Keys with their scores, and putting any number of them in order within a budget."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from keyratio.frames import KeyStrings
from keyratio.kernel.counting.merging import gather_text
from keyratio.kernel.counting.rows import Integers, Keys
from keyratio.kernel.lookup.ordering import rank_order
from keyratio.querying.query import Scores

_ROWS_AT_ONCE = 1 << 15
_PIECES = 256  # of a sorted run that waits on disk


@dataclass
class Scored:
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

    @property
    def strings(self) -> KeyStrings:
        return KeyStrings(self.text, self.offsets[:-1], self.offsets[1:])

    @classmethod
    def joined(cls, parts: Sequence[Scored]) -> Scored:
        if len(parts) == 1:
            return parts[0]
        if not parts:
            none = np.empty(0, np.int64)
            return cls(none.view(np.uint64), none, none, none, np.empty(0), none, np.zeros(1, np.int64), none.view("B"))
        columns = map(np.concatenate, zip(*(part._columns for part in parts), strict=True))
        offsets = np.cumsum(np.concatenate([[0], *(np.diff(part.offsets) for part in parts)]))
        return cls(*columns, offsets, np.concatenate([part.text for part in parts]))  # type: ignore[call-arg]

    def take(self, indices: Integers) -> Scored:
        columns = [column[indices] for column in self._columns]
        return Scored(*columns, *gather_text(self.offsets, self.text, indices))  # type: ignore[call-arg]

    def order(self, k: int | None = None) -> Integers:
        """Each label's `k` best, one label after another."""
        order = rank_order(self)
        if not self.places.any():
            return order[:k]
        order = order[np.argsort(self.places[order].astype(np.uint16), kind="stable")]
        places = self.places[order]
        return order if k is None else order[np.arange(len(order)) - np.searchsorted(places, places) < k]

    def contenders(self, k: int) -> Scored:
        """At least each label's `k` best, in no order."""
        if not 0 < k < len(self):
            return self if k else Scored.joined([])
        if not self.places.any():
            return self.take(np.flatnonzero(self.scores >= np.partition(self.scores, -k)[-k]))
        return self.take(self.order(k))

    def in_order(self, rows: int = _ROWS_AT_ONCE) -> Iterator[Scored]:
        order = self.order()
        return (self.take(order[start : start + rows]) for start in range(0, len(order), rows))


def in_rank_order(parts: Iterable[Scored], memory: int) -> Iterator[Scored]:
    """Read all the parts now. What does not fit waits in a temporary file, as sorted runs."""
    held: list[Scored] = []
    runs: list[list[int]] = []
    file = None
    for part in parts:
        if 4 * sum(part.nbytes for part in held) > memory:  # joining and sorting take room too
            from tempfile import TemporaryFile

            file, whole, held = file or TemporaryFile(), Scored.joined(held), []  # noqa: SIM115
            runs.append([_put(piece, file) for piece in _in_pieces(whole)])
        held.append(part)
    last = Scored.joined(held)
    return _merged([_in_pieces(last), *(_pieces(file, run) for run in runs)], file) if file else last.in_order()


def _in_pieces(run: Scored) -> Iterator[Scored]:
    return run.in_order(len(run) // _PIECES + 64)


def _put(piece: Scored, file: IO[bytes]) -> int:
    start = file.tell()
    pickle.dump(piece, file)
    return start


def _pieces(file: IO[bytes], starts: list[int]) -> Iterator[Scored]:
    for start in starts:
        file.seek(start)
        yield pickle.load(file)


def _merged(runs: list[Iterator[Scored]], file: IO[bytes]) -> Iterator[Scored]:
    """Rows up to the first that ends a run's head are in their final order. Heads are kept two pieces long."""
    with file:
        heads = {run: Scored.joined([]) for run in runs}
        sizes = dict.fromkeys(runs, 1)
        while True:
            for run in [run for run, head in heads.items() if len(head) < sizes[run]]:
                more = list(islice(run, 1))
                heads[run], sizes[run] = Scored.joined([heads[run], *more]), len(more[0]) if more else 0
            if not (heads := {run: head for run, head in heads.items() if len(head)}):
                return
            whole, lengths = Scored.joined(list(heads.values())), np.array(list(map(len, heads.values())))
            order = whole.order()
            ranks = np.argsort(order)
            stop = min(ranks[np.cumsum(lengths) - 1][[sizes[run] > 0 for run in heads]], default=len(order)) + 1
            yield whole.take(order[:stop])
            taken = np.add.reduceat(ranks < stop, np.cumsum(lengths) - lengths)
            heads = {
                run: head.take(np.arange(n, len(head))) for (run, head), n in zip(heads.items(), taken, strict=True)
            }
