from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyratio.kernel.counting.rows import Integers
from keyratio.kernel.text.tokens import Tokens

class ScoreTable:
    nbytes: int
    def __init__(self, lowercase: bool) -> None: ...
    def add(self, key_text: NDArray[np.uint8], key_offsets: Integers, key_scores: NDArray[np.float64]) -> None: ...
    def finish(self) -> None: ...
    def score_column(
        self, texts: Any, first: int, into: NDArray[np.float64], tokens: Tokens, spare: Tokens | None
    ) -> None: ...
    def score_list(self, keys: list[Any], into: NDArray[np.float64], tokens: Tokens, spare: Tokens | None) -> None: ...
