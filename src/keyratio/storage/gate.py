"""Keeping transactions apart from what would pull the memory map from under them."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

FIRST_PATIENCE_SECONDS = 0.005


class Gate:
    """Each thread has a lock of its own, its seat, which it holds for the length of a transaction.

    `with` takes and frees such a lock in C, where Ctrl-C cannot come between. A count of transactions could be
    left too high for ever.
    """

    def __init__(self) -> None:
        self._local = threading.local()
        self._door = threading.RLock()
        self._seats: list[weakref.ref[Any]] = []

    def seat(self) -> Any:
        try:
            return self._local.seat
        except AttributeError:
            with self._door:
                seat = threading.RLock()
                self._seats = [*(known for known in self._seats if known()), weakref.ref(seat)]
                self._local.seat = seat
            return seat

    def locks(self) -> Iterator[Any]:
        """What to give to `holding`, to have the gate alone."""
        yield self._door
        yield from filter(None, (seat() for seat in self._seats))


@contextmanager
def holding(locks: Callable[[], Iterator[Any]]) -> Iterator[None]:
    """Hold all the locks at once. A busy one is waited for with none held, so a long snapshot stalls no reader."""
    patience = FIRST_PATIENCE_SECONDS
    while True:
        tried = []
        try:
            for lock in locks():
                tried.append(lock)
                if not lock.acquire(timeout=patience):
                    break
            else:
                yield
                return
        finally:
            for taken in tried:
                with suppress(RuntimeError):  # the last may not be ours
                    taken.release()
        with lock:
            patience *= 2  # or snapshots that follow one another closely would keep us out for ever
