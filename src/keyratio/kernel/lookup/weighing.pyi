import numpy as np
from numpy.typing import NDArray

from keyratio.kernel.counting.rows import Integers, Keys
from keyratio.kernel.text.tokens import Tokens

_Floats = NDArray[np.float64]

class Weights:
    def __init__(
        self,
        keys: Keys,
        values: _Floats,
        bounds: Integers | None = None,
        labels: NDArray[np.uint16] | None = None,
        weights: NDArray[np.float32] | None = None,
    ) -> None: ...
    def sums(self, tokens: Tokens, low: int, high: int, distinct: bool) -> tuple[_Floats, Integers, Integers]: ...
    def by_label(
        self, tokens: Tokens, low: int, high: int, slopes: _Floats, priors: _Floats, every: _Floats | None
    ) -> tuple[Integers, _Floats]: ...

def places_of(tokens: Tokens, key: Tokens) -> Integers: ...
