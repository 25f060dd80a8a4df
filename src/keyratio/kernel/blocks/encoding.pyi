from keyratio.kernel.counting.rows import Rows

HEADER_BYTES: int

def encode(sorted_rows: Rows, run: int, low: int, high: int, limit: int) -> list[tuple[int, bytes]]: ...
