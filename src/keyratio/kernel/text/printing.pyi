from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyratio.kernel.counting.rows import Integers, Mask

VERBATIM: int
TEXT: int
KEY: int
JSON: int

def unusual(strings: Any, kind: int, for_json: bool) -> Integers: ...
def join_rows(columns: list[tuple[Any, ...]], count: int, separator: int, line_end: bytes) -> NDArray[np.uint8]: ...
def digits(numbers: Integers) -> tuple[NDArray[np.uint8], Integers, Integers]: ...
def has_byte(strings: Any, byte: int) -> Mask: ...
