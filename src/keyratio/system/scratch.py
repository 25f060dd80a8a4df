"""Collections that move to the temporary folder as they grow, so that any number of files fits in the heap."""

from __future__ import annotations

import heapq
import os
import pickle
import sqlite3
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import IO, Any, Generic, TypeVar

Item = TypeVar("Item")

HELD_ITEMS = 1024
_BLOCK_ITEMS = 128
_SORTED_AT_ONCE = 16 * HELD_ITEMS
_MERGED_AT_ONCE = 32
_PAGE_ROWS = 256


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    rest = iter(items)
    while some := list(islice(rest, size)):
        yield some


class Spool(Generic[Item]):
    """A list to append to. About `room` items stay in memory."""

    def __init__(self, items: Iterable[Item] = (), room: int = 0) -> None:
        self._room = -(-(room or HELD_ITEMS) // _BLOCK_ITEMS) * _BLOCK_ITEMS
        self._held: list[Item] = []
        self._file: IO[bytes] | None = None
        self._block_ends = array("q", [0])
        self._last_read: tuple[int, list[Item]] = -1, []
        self.extend(items)

    @property
    def _blocks(self) -> int:
        return len(self._block_ends) - 1

    def __len__(self) -> int:
        return self._blocks * _BLOCK_ITEMS + len(self._held)

    def __iter__(self) -> Iterator[Item]:
        """Over the items that it has now."""
        return chain(chain.from_iterable(map(self._block, range(self._blocks))), list(self._held))

    def __getitem__(self, index: int) -> Item:
        block, place = divmod(index, _BLOCK_ITEMS)
        if block >= self._blocks:
            return self._held[index - self._blocks * _BLOCK_ITEMS]
        if self._last_read[0] != block:
            self._last_read = block, self._block(block)
        return self._last_read[1][place]

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, (list(self),)

    def append(self, item: Item) -> None:
        self._held.append(item)
        if len(self._held) == self._room:
            self._write()

    def extend(self, items: Iterable[Item]) -> None:
        for item in items:
            self.append(item)

    def _write(self) -> None:
        from tempfile import TemporaryFile

        if self._file is None:
            self._file = TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        for block in batched(self._held, _BLOCK_ITEMS):
            pickle.dump(block, self._file, pickle.HIGHEST_PROTOCOL)
            self._block_ends.append(self._file.tell())
        self._file.flush()
        self._held, self._room = [], _BLOCK_ITEMS

    def _block(self, index: int) -> list[Item]:
        assert self._file is not None
        start, stop = self._block_ends[index : index + 2]
        block: list[Item] = pickle.loads(os.pread(self._file.fileno(), stop - start, start))
        return block


def sorted_on_disk(items: Iterable[Item], key: Any = None) -> Iterator[Item]:
    """A merge sort, of which each level holds a few sorted runs."""
    levels: list[list[Spool[Item]]] = []
    last: list[Any] = []
    for some in batched(items, _SORTED_AT_ONCE):
        if last:
            run = Spool(last)
            for level in levels:
                level.append(run)
                if len(level) < _MERGED_AT_ONCE:
                    break
                run = Spool(heapq.merge(*level, key=key))
                level.clear()
            else:
                levels.append([run])
        last = some
        last.sort(key=key)
    return iter(heapq.merge(*chain.from_iterable(reversed(levels)), last, key=key))


class Database:
    """A private SQLite database, which stays in its 2 MB cache until it outgrows that."""

    def __init__(self, schema: str) -> None:
        self._connection = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._connection.close)
        self._connection.executescript(f"pragma journal_mode = off; {schema}; begin")

    def run(self, statement: str, *values: object) -> list[Any]:
        try:
            return self._connection.execute(statement, values).fetchall()
        except sqlite3.OperationalError as error:
            raise _no_room(error) from None

    def insert(self, statement: str, *values: object) -> bool:
        """Return whether it added a row."""
        try:
            return bool(self._connection.execute(statement, values).rowcount)
        except sqlite3.OperationalError as error:
            raise _no_room(error) from None

    def run_many(self, statement: str, rows: Iterable[Sequence[object]]) -> int:
        """Return the number of rows that changed."""
        try:
            return self._connection.executemany(statement, rows).rowcount
        except sqlite3.OperationalError as error:
            raise _no_room(error) from None

    def select(self, columns: str, table: str, condition: str = "true", *values: object) -> Iterator[Any]:
        """Rows in the order of their making. They come a page at a time, so the table may change meanwhile."""
        query = f"select {columns}, rowid from {table} where ({condition}) and rowid > ? order by rowid limit ?"
        after, size = 0, 4  # many callers want only the first
        while True:
            rows = self.run(query, *values, after, size)
            yield from rows
            if len(rows) < size:
                return
            after, size = rows[-1][-1], _PAGE_ROWS


def _no_room(error: Exception) -> OSError:
    return OSError(f"the list of files cannot be kept ({error}); set TMPDIR to a folder with more room")
