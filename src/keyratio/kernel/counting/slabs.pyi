from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from keyratio.kernel.counting.sieving import Sieve
from keyratio.kernel.text.tokens import Tokens

BUCKETS: int

class Slab:
    nbytes: int
    reduced_bytes: int
    journal_bytes: int
    is_empty: bool
    labels: NDArray[np.uint16]
    totals: NDArray[np.int64]

class SlabMaker:
    def __init__(self, low: int, high: int, distinct: bool, sieve: Sieve | None = None) -> None: ...
    def make(self, tokens: Tokens, allocate: Callable[[int], NDArray[np.uint8]]) -> Slab: ...
