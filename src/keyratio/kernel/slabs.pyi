from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from keyratio.kernel.tokens import Tokens

BUCKETS: int
NEEDS_SUFFIX: int
NEEDS_PREFIX: int

def release_freed_memory() -> None: ...

class KeyFilter:
    def __init__(self, nbytes: int) -> None: ...
    def add(self, keys: NDArray[np.uint64], labels: NDArray[np.uint16]) -> None: ...

class Slab:
    nbytes: int
    reduced_bytes: int
    labels: NDArray[np.uint16]
    totals: NDArray[np.int64]

class SlabMaker:
    def __init__(
        self, low: int, high: int, only: KeyFilter | None = None, parts: Sequence[int] | None = None
    ) -> None: ...
    def make(self, tokens: Tokens, allocate: Callable[[int], NDArray[np.uint8]]) -> Slab: ...
