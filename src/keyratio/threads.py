"""Work in threads, with its results in order."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from itertools import chain, islice
from queue import SimpleQueue
from typing import Any, TypeVar

from keyratio.budget import Budget
from keyratio.errors import OutOfMemory

Item = TypeVar("Item")
Result = TypeVar("Result")

# Unlike futures, these queues take no lock in Python code, where Ctrl-C could leave it held.
_Reply = SimpleQueue[tuple[Any, BaseException | None]]


def in_order(
    budget: Budget,
    work: Callable[[Item], Result],
    items: Iterable[Item],
    nbytes: Callable[[Result], int] | None = None,
    only: Any = object,
) -> Generator[Result]:
    """`map`, with few items in flight. None, for a pause in the input, waits for them all.

    Items that are not of the type `only` are too light to hand to a thread. Given the `nbytes` of a result, a
    transaction's worth is kept in flight, so that threads have work while the caller waits for the disk.
    """
    items = iter(items)
    head = list(islice(items, 2 if budget.threads > 1 else 0))
    if len(head) < 2:
        yield from map(work, chain(head, items))
        return
    tasks: SimpleQueue[tuple[Item, _Reply] | None] = SimpleQueue()
    running: deque[tuple[bool, _Reply]] = deque()
    cancelled = False

    def serve() -> None:
        while (task := tasks.get()) and not cancelled:
            try:
                task[1].put((work(task[0]), None))
            except BaseException as error:
                task[1].put((None, error))
            del task

    workers = [threading.Thread(target=serve, name="keyratio", daemon=True) for _ in range(budget.threads)]
    window, in_flight = 2 * budget.threads, 0
    try:
        for worker in workers:
            try:
                worker.start()
            except RuntimeError:  # there is no room for its stack
                raise OutOfMemory from None
        for item in chain(head, items):
            heavy, reply = isinstance(item, only), _Reply()
            tasks.put((item, reply)) if heavy else reply.put((work(item), None))
            running.append((heavy, reply))
            in_flight += heavy
            while running and (item is None or in_flight > window or not running[0][0]):
                heavy, reply = running.popleft()
                in_flight -= heavy
                result: Result = _outcome(reply)
                if nbytes:
                    window = 2 * budget.threads + min(32, budget.transaction // (nbytes(result) + 1))
                yield result
        while running:
            yield _outcome(running.popleft()[1])
    finally:
        cancelled = True
        for _ in workers:
            tasks.put(None)
        for worker in filter(threading.Thread.is_alive, workers):
            worker.join()


def _outcome(reply: _Reply) -> Any:
    result, error = reply.get()
    if error:
        raise error
    return result
