from collections.abc import Mapping

from keyratio.kernel.counting.rows import Keys, Rows

MOST_RECORDS: int

class Memtable:
    nbytes: int
    def between(self, low: int, high: int, stop: int) -> Rows: ...
    def among(self, sorted_keys: Keys, stop: int) -> Rows | None: ...
    def since(self, first: int, stop: int) -> Rows: ...
    def added_to(self, totals: Mapping[int, list[int]], first: int, stop: int) -> dict[int, list[int]]: ...

class Book:
    remainders: Memtable
    labelled: Memtable
    table: Memtable
    sums: Memtable

class Memtables:
    books: dict[str, Book]
    records: int
    def add(self, record: int, period: str, changes: bytes) -> None: ...
