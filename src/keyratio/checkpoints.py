"""Named values that commit with the counts."""

from __future__ import annotations

import re
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from keyratio.errors import UsageError

Checkpoint = int | float | str | bytes


class Checkpoints(dict[str, Checkpoint]):
    """A dict that knows what has changed in it, and refuses values that could not be committed."""

    def __init__(self, committed: Mapping[str, Checkpoint]) -> None:
        super().__init__(committed)
        self._committed = dict(committed)
        self._touched: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __setitem__(self, name: str, value: Checkpoint) -> None:
        super().__setitem__(name, _storable(name, value))
        self._touched.add(name)

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        self._touched.add(name)

    def __ior__(self, other: Any) -> Checkpoints:  # type: ignore[override, misc]
        self.update(other)
        return self

    def update(self, *others: Any, **named: Any) -> None:
        for name, value in dict(*others, **named).items():
            self[name] = value

    def setdefault(self, name: str, default: Any = None) -> Any:
        self[name] = self.get(name, default)
        return self[name]

    def pop(self, name: str, *default: Any) -> Any:
        self._touched.add(name)
        return super().pop(name, *default)

    def popitem(self) -> tuple[str, Checkpoint]:
        self._touched.add((item := super().popitem())[0])
        return item

    def clear(self) -> None:
        self._touched.update(self)
        super().clear()

    def changes(self) -> dict[str, Checkpoint | None]:
        """None stands for one that is deleted."""
        return {name: self.get(name) for name in self._touched if self.get(name) != self._committed.get(name)}

    def settle(self, committed: Mapping[str, Checkpoint | None]) -> None:
        """Take these changes as committed, and undo all others."""
        for name, value in committed.items():
            if value is None:
                del self._committed[name]
            else:
                self._committed[name] = value
        for name in self._touched:
            if name not in self._committed:
                super().pop(name, None)
            elif name not in committed:
                super().__setitem__(name, self._committed[name])
        self._touched.clear()


def _is_text(string: str) -> bool:
    """Half of a surrogate pair is not, unless it stands for a byte of a file's name."""
    return string.isascii() or not re.search("[\ud800-\udc7f\udd00-\udfff]", string)


def _storable(name: object, value: object) -> Checkpoint:
    if isinstance(name, str) and _is_text(name):
        if isinstance(value, (int, Integral)) and -(2**63) <= int(value) < 2**64:
            return int(value)
        if isinstance(value, float | bytes) or (isinstance(value, str) and _is_text(value)):
            return value
    raise UsageError(
        f"a checkpoint is a 64-bit number, string or bytes under a string name, not {name!r}: {value!r:.40}"
    )
