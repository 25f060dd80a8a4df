from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

NEEDS_SUFFIX: int
NEEDS_PREFIX: int

class Sieve: ...

class Survivors(Sieve):
    def __init__(self, nbytes: int) -> None: ...
    def add(self, keys: NDArray[np.uint64], labels: NDArray[np.uint16]) -> None: ...

class Candidates(Sieve):
    def __init__(self, survivors: Survivors | None, needs: Sequence[int]) -> None: ...
