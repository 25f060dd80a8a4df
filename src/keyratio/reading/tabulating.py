"""Hashing ready-made counts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from keyratio.errors import BadRecord
from keyratio.kernel.counting.rows import SEPARATOR, Rows
from keyratio.kernel.text.keys import spell_key
from keyratio.kernel.text.tokens import Tokens
from keyratio.reading.records import Frequencies
from keyratio.settings import MAX_COUNT, MAX_ORDER, Settings
from keyratio.wording import counted


class Tabulator:
    """Hashes (key, count) pairs."""

    def __init__(self, settings: Settings, labels: tuple[str, ...]) -> None:
        self._settings, self._labels = settings, labels
        self._tokens: Tokens = settings.new_tokens(keep_text=True)
        self._foreign = self._rows = 0
        self._first_keys: list[list[str]] = []
        self._entries: list[tuple[int, int, bytes]] = []
        self._pending = [0] * (MAX_ORDER + 1)
        self._listed = [0] * (MAX_ORDER + 1)

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, key: str | Sequence[str], count: Any) -> None:
        count = _whole(count, f"the count of {key!r:.60}")
        hashed, order, text = spell_key(self._tokens, key)
        if isinstance(key, str) and self._settings.tokenizer != "chars":
            self._tokens.clear()
            self._tokens.add(key)
            if self._tokens.count == order:  # the same tokens, or ones that only normalising sets apart
                hashed, order, text = spell_key(self._tokens, self._tokens.words(0, order))
            else:
                self._foreign += 1
        if not order:
            raise BadRecord("a count has no key; add it, or remove the row")
        if order not in self._settings.orders:
            raise BadRecord(
                f"the key {key!r:.80} has {counted(order, 'token')}, but the store counts "
                f"{self._settings.spell('ngrams')}; use a store with --ngrams {order}"
            )
        if sum(self._listed) + count > MAX_COUNT:
            raise BadRecord(f"the counts add up to more than the limit of {MAX_COUNT:,}; check them")
        self._entries.append((hashed, count, text if self._labels else b""))
        self._rows += 1
        self._first_keys += [[token.decode() for token in text.split(SEPARATOR)]] if self._rows <= 3 else []
        self._pending[order] += count
        self._listed[order] += count

    def is_sum(self, count: int) -> bool:
        return self._rows > 1 and count == sum(self._listed)

    def state_total(self, total: int | Mapping[int, int] | None) -> None:
        """Add the occurrences that `total` has beyond the listed ones."""
        if total is None:
            return
        if not isinstance(total, Mapping):
            orders = [order for order, count in enumerate(self._listed) if count] or self._settings.orders
            if len(orders) > 1:
                raise BadRecord("one total cannot serve keys of several orders; give each order its own")
            total = {orders[0]: total}
        for order, stated in total.items():
            if order not in self._settings.orders:
                raise BadRecord(
                    f"a total is given for order {order}, but the store counts {self._settings.spell('ngrams')}"
                )
            unlisted = _whole(stated, "the total") - self._listed[order]
            if unlisted < 0:
                raise BadRecord(
                    f"the total, {stated:,}, is below the sum of the counts, {self._listed[order]:,}; check it"
                )
            self._pending[order] += unlisted
            self._pending[0] += unlisted

    def frequencies(self) -> Frequencies:
        """What was added since the last call."""
        keys, counts, texts = zip(*self._entries, strict=True) if self._entries else ((), (), ())
        table = Frequencies(
            self._labels, Rows.from_unsorted(keys, counts, texts), self._pending, self._first_keys, self._foreign
        )
        self._entries, self._pending = [], [0] * (MAX_ORDER + 1)
        self._foreign = 0
        return table


def _whole(count: Any, what: str) -> int:
    if not isinstance(count, Real) or not 0 <= count <= MAX_COUNT or count % 1:  # type: ignore[operator]
        raise BadRecord(f"{what} must be a whole number from 0 to {MAX_COUNT:,}, not {count!r:.40}")
    return int(count)  # type: ignore[call-overload, no-any-return]
