from collections.abc import Callable

from keyratio.kernel.counting.rows import Keys, Rows

WITH_COUNTS: int
WITH_LABELS: int
WITH_TEXT: int

class Range:
    def __init__(
        self, fetch: Callable[[int, int], bytes], run: int, low: int, high: int, keys: Keys | None = None
    ) -> None: ...
    def rows(self, detail: int) -> Rows: ...
    def among(self, detail: int, keys: Keys) -> Rows: ...
    def under(self, detail: int, label: int, floor: int, other: int = -1) -> Rows: ...

def hopeful_rows(ranges: list[Range], low: int, high: int, floor: int) -> list[Rows]: ...
