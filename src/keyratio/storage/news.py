"""What the last few small commits changed in the table, so that readers can keep their caches."""

from __future__ import annotations

from collections.abc import Sequence

import msgpack
import numpy as np

from keyratio.kernel.counting.rows import Rows, merge

MOST_BYTES = 12 << 10
_MOST_COMMITS = 32
_TYPES = (np.uint64, np.int64, np.uint16, np.int64, np.uint8)


def extended(news: Sequence[bytes], change: list[Rows] | None) -> list[bytes]:
    """With one more commit. A change that is unknown, large or negative ends the chain."""
    if change is None or any((rows.counts < 0).any() for rows in change):
        return []
    rows = merge(change)
    columns = (rows.keys, rows.counts, rows.labels, rows.offsets, rows.text)
    kept = [*news[1 - _MOST_COMMITS :], msgpack.packb([column.tobytes() for column in columns])]
    while sum(map(len, kept)) > MOST_BYTES:
        del kept[0]
    return kept


def rows_of(item: bytes) -> Rows:
    return Rows(*map(np.frombuffer, msgpack.unpackb(item), _TYPES))
