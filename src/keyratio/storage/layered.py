"""A mapping that is cheap to copy and to save, however large it is."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Any, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Layered(MutableMapping[Key, Value]):
    """`changes` lie over a `base` that copies share and nobody edits. A change of None deletes."""

    def __init__(self, changes: dict[Key, Value | None] | None = None, base: dict[Key, Value] | None = None) -> None:
        self.changes, self.base = changes or {}, base or {}

    def __getitem__(self, key: Key) -> Value:
        value = self.changes[key] if key in self.changes else self.base[key]
        if value is None:
            raise KeyError(key)
        return value

    def get(self, key: Key, default: Any = None) -> Any:
        value = self.changes[key] if key in self.changes else self.base.get(key)
        return default if value is None else value

    def __setitem__(self, key: Key, value: Value) -> None:
        if self.changes.get(key, self.base.get(key)) != value:
            self.changes[key] = value

    def __delitem__(self, key: Key) -> None:
        self[key]
        self.changes[key] = None
        if key not in self.base:
            del self.changes[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self.flat())

    def __len__(self) -> int:
        return len(self.base) + sum((value is not None) - (key in self.base) for key, value in self.changes.items())

    def flat(self) -> dict[Key, Value]:
        joined = self.base | self.changes
        return {key: value for key, value in joined.items() if value is not None}

    def copy(self) -> Layered[Key, Value]:
        return Layered(dict(self.changes), self.base)
