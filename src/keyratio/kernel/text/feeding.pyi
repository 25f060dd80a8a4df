from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyratio.kernel.text.tokens import Tokens

TEXT: int
MORE_TEXT: int
TOKEN: int
MORE_TOKEN: int

def add_tagged(tokens: Tokens, words: list[str], tags: list[tuple[int, ...]], labels: tuple[str, ...]) -> int: ...

class Feeder:
    place: int
    is_midway: bool
    def __init__(
        self,
        texts: Any,
        labels: NDArray[np.uint16],
        label_bounds: NDArray[np.int64],
        shared: NDArray[np.uint16],
        marks: NDArray[np.int32],
        tags: NDArray[np.int32],
        order: NDArray[np.int64],
        goes_on: bool,
        by_lines: bool,
    ) -> None: ...
    def fill(self, tokens: Tokens, limit: int, end: int) -> None: ...
    def skip(self) -> None: ...
