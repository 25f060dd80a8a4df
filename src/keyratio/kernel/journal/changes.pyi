import numpy as np
from numpy.typing import NDArray

from keyratio.kernel.counting.rows import Integers, Keys, Rows
from keyratio.kernel.counting.slabs import Slab

class Changes:
    count: int
    nbytes: int
    labels: list[int]
    occurrences: int
    def add_slab(self, slab: Slab) -> None: ...
    def add_ledger_rows(
        self, remainders: Rows, labelled: Rows, labels: NDArray[np.uint16], totals: Integers
    ) -> None: ...
    def add_table_rows(self, rows: Rows) -> None: ...
    def table_keys(self) -> Keys | None: ...
    def take_bytes(self) -> bytes: ...
