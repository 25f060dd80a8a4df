from keyratio.kernel.counting.rows import Rows
from keyratio.kernel.counting.slabs import Slab

def reduce(slabs: list[Slab], first: int, stop: int) -> tuple[Rows, Rows]: ...
