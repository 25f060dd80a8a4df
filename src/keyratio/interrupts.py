"""Keeping Ctrl-C out of a commit, so that KeyboardInterrupt from a batch means that it did not commit."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # its wrappers in `signal` would add a tenth to a small commit
import signal
import threading

DELAY_SECONDS = 0.05

_held: set[int] = set()


def _on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _hold(number: int, _: object) -> None:
    _held.add(number)


def postpone() -> None:
    """Until `resume`. A Ctrl-C meanwhile arrives a moment after that, as if it had been pressed a little later."""
    if _signal.getsignal(_signal.SIGINT) is signal.default_int_handler and _on_main_thread():
        _signal.signal(_signal.SIGINT, _hold)


def resume() -> None:
    if _signal.getsignal(_signal.SIGINT) is _hold and _on_main_thread():
        _signal.signal(_signal.SIGINT, signal.default_int_handler)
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
