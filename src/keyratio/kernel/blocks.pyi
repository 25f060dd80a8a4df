from collections.abc import Callable

from keyratio.kernel.rows import Keys, Rows

HEADER_BYTES: int
WITH_COUNTS: int
WITH_LABELS: int
WITH_TEXT: int

def encode(sorted_rows: Rows, run: int, low: int, high: int, limit: int) -> list[tuple[int, bytes]]: ...
def read_range(
    fetch: Callable[[int, int], bytes],
    run: int,
    detail: int,
    low: int,
    high: int,
    labels: tuple[int, int, int] | None = None,
) -> Rows: ...
def read_keys(fetch: Callable[[int, int], bytes], run: int, detail: int, sorted_keys: Keys) -> Rows: ...
