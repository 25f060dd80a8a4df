"""What a store says of itself."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime

from keyratio.kernel.counting.rows import TOTAL
from keyratio.storage.connection import Connection
from keyratio.storage.manifest import LEDGER, PERIOD_KINDS, TABLE


@dataclass(frozen=True)
class Info:
    """A store's settings and size. `totals` and each of `labels` count occurrences by order."""

    path: str
    format: int
    frozen: bool
    exact: bool
    theta: float
    ngrams: tuple[int, int]
    tokenizer: str
    lowercase: bool
    normalize: bool
    count: str
    max_ledger: int | None
    promoted: int
    totals: dict[int, int]
    labels: dict[str, dict[int, int]]
    periods: list[str]
    commit: int
    commit_time: datetime | None
    table_bytes: int
    ledger_bytes: int
    file_bytes: int


def describe(connection: Connection) -> Info:
    manifest = connection.manifest()
    by_order = {
        label: {order: counts[order] for order in manifest.settings.orders} for label, counts in manifest.totals.items()
    }
    return Info(
        path=str(connection.path),
        format=manifest.format,
        frozen=manifest.frozen,
        exact=manifest.exact,
        **vars(manifest.settings),
        promoted=manifest.promoted,
        totals=by_order[TOTAL],
        labels={name: by_order[label] for name, label in sorted(manifest.labels.items())},
        periods=sorted(manifest.periods),
        commit=manifest.commit,
        commit_time=None if manifest.time is None else datetime.fromtimestamp(manifest.time, UTC),
        table_bytes=manifest.nbytes(TABLE),
        ledger_bytes=manifest.nbytes(*LEDGER) + manifest.window(list(manifest.periods)).nbytes(*PERIOD_KINDS),
        file_bytes=connection.file_bytes(),
    )
