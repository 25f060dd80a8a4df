"""Keeping Ctrl-C out of a commit, so that KeyboardInterrupt from a batch means that it did not commit."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

DELAY_SECONDS = 0.05

_held: set[int] = set()


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def postponed() -> Iterator[None]:
    """A Ctrl-C in this block arrives a moment after it, as if it had been pressed a little later."""
    if not _on_main_thread() or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    try:
        signal.signal(signal.SIGINT, lambda number, _: _held.add(number))
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if _held:
            timer = threading.Timer(DELAY_SECONDS, _send)
            timer.daemon = True
            timer.start()


def deliver() -> None:
    """Raise a postponed Ctrl-C now, at a point where nothing is half done."""
    if _held and _on_main_thread():
        _send()


def _send() -> None:
    try:
        number = _held.pop()
    except KeyError:
        return
    signal.pthread_kill(threading.main_thread().ident or 0, number)
