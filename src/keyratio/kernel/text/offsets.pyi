from typing import Any

import numpy as np
from numpy.typing import NDArray

CHARACTERS: int
UTF16_UNITS: int
BYTES: int

def places_of(texts: Any, offsets: NDArray[np.int64], unit: int) -> NDArray[np.int64]: ...
def after_indents(strings: Any) -> NDArray[np.int64]: ...
def equal_but_for_spaces(strings: Any, others: Any) -> NDArray[np.bool_]: ...
