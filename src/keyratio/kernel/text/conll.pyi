from typing import Any

import numpy as np
from numpy.typing import NDArray

def token_lines(data: Any, layout: Any) -> NDArray[np.int64]: ...
def may_be_tagged(head: bytes) -> bool: ...
