"""One environment for each store in a process, which is all that LMDB allows, and none across a fork."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from keyratio.storage.environment import DATA_FILE, Environment, Replaced
from keyratio.storage.gate import holding
from keyratio.system import platform

_registry: dict[tuple[int, int], Environment] = {}
_registry_lock = threading.RLock()
_held_for_fork = ExitStack()


def acquire(path: Path, user: object) -> Environment:
    """The process's environment for a store. Give it back with `release`."""
    while True:
        with suppress(Replaced), ExitStack() as on_exit:
            place = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            on_exit.callback(os.close, place)
            platform.lock(place, shared=True)
            data = os.open(DATA_FILE, os.O_RDONLY, dir_fd=place) if os.path.isdir(place) else os.dup(place)
            on_exit.callback(os.close, data)
            with _registry_lock:
                environment = Environment(path, place, data)
                if (identity := environment.identity) not in _registry:
                    environment.open()
                    on_exit.pop_all()
                    _registry[identity] = environment
                _registry[identity].users.add(user)
                return _registry[identity]


def release(environment: Environment, user: object) -> None:
    if environment.forked:
        return
    environment.leave(user)
    # A signal handler may close a store in the middle of a read, which must keep its map.
    if not environment.users and not environment.gate.seat()._is_owned():
        with holding(lambda: _locks_of([environment])):
            if not environment.users and _registry.get(environment.identity) is environment:
                del _registry[environment.identity]
                environment.close()


def _locks_of(environments: Any) -> Iterator[Any]:
    yield _registry_lock
    for environment in list(environments):
        yield from environment.gate.locks()


def _before_fork() -> None:
    """Wait until no transaction is open, so that the child can drop every LMDB object it inherits."""
    _held_for_fork.enter_context(holding(lambda: _locks_of(_registry.values())))


def _in_child() -> None:
    for environment in _registry.values():
        environment.abandon()
    _registry.clear()
    _held_for_fork.close()


os.register_at_fork(before=_before_fork, after_in_parent=_held_for_fork.close, after_in_child=_in_child)
