from typing import Any

import numpy as np
from numpy.typing import NDArray

def as_json(cells: Any, are_lists: Any) -> tuple[NDArray[np.uint8], NDArray[np.int64], NDArray[np.int64]]: ...
