"""Dropping periods and labels, by absorbing their counts negated."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from keyratio.kernel.counting.rows import TOTAL, Rows
from keyratio.storage.contributions import Contribution, Step
from keyratio.storage.draft import Draft
from keyratio.storage.manifest import LABELLED, REMAINDERS, Manifest
from keyratio.storage.snapshot import Snapshot, ranges_for

Change = Callable[[Snapshot, int, int], tuple[Rows, Rows]]


def drop_periods(draft: Draft, names: Sequence[str]) -> None:
    def opposite(snapshot: Snapshot, low: int, high: int) -> tuple[Rows, Rows]:
        remainders, labelled = snapshot.ledger(low, high, text=False)
        return remainders.negated(), labelled.without_text().negated()

    draft.tidy()
    window = draft.window(names)
    draft.absorb(Contribution({}, _negated(window, list(window.totals)), _steps(draft, window, opposite)))
    draft.drop_empty_labels(window.totals)
    for name in names:
        draft.put_period(name, None)


def drop_label(draft: Draft, label: int) -> None:
    """Its occurrences stay in the totals, as remainders."""

    def unlabelled(snapshot: Snapshot, low: int, high: int) -> tuple[Rows, Rows]:
        rows = snapshot.read(LABELLED, low, high, text=False).without_text()
        rows = rows.take(rows.labels == label)
        return rows.per_key(), rows.negated()

    def change_to(book: Manifest) -> Contribution:
        return Contribution({}, _negated(book, [label]), _steps(draft, book, unlabelled))

    draft.tidy()
    books = ((name, draft.window([name])) for name in sorted(draft.manifest.periods))
    periods = ((name, change_to(book)) for name, book in books if label in book.totals)
    draft.absorb(change_to(draft.manifest.copy())._replace(periods=periods))
    draft.drop_empty_labels([label])


def _negated(book: Manifest, labels: list[int]) -> dict[int, list[int]]:
    return {TOTAL: [0] * len(book.totals[TOTAL])} | {
        label: [-count for count in book.totals[label]] for label in labels
    }


def _steps(draft: Draft, book: Manifest, change: Change) -> Iterator[Step]:
    for low, high in ranges_for(book.nbytes(REMAINDERS, LABELLED), draft.stage.budget.step):
        yield Step(low, high, partial(draft.stage.connection.read, partial(change, low=low, high=high), book))  # type: ignore[call-arg]
