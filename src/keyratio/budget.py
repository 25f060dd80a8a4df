"""How memory and threads are shared out."""

from __future__ import annotations

from dataclasses import dataclass

from keyratio.errors import UsageError
from keyratio.system.platform import usable_cores

MB = 1 << 20
FILE_BYTES = 1536  # of the records of one file
DEFAULT_MEMORY = "256MB"


@dataclass(frozen=True)
class Budget:
    """Sizes in bytes, all derived from one figure."""

    memory: int
    threads: int

    @classmethod
    def of(cls, memory: int, threads: int | None) -> Budget:
        if threads is None:
            threads = min(usable_cores(), 8, max(2, memory // (64 * MB)))
        if not isinstance(threads, int) or threads < 1:
            raise UsageError(f"threads must be a whole number of at least 1, not {threads!r}")
        return cls(memory, threads)

    @property
    def tally(self) -> int:
        return min(self.memory * 11 // 16, max(self.memory // 2, self.memory - 64 * MB))

    @property
    def chunk(self) -> int:
        """Text that one thread tokenises at a time, for one order."""
        return max(min(self.memory // 16, MB // 8), min(self.memory // (128 * max(2, self.threads)), MB // 2))

    @property
    def step(self) -> int:
        """Rows that one thread reduces, merges or scans at a time."""
        return max(32 << 10, min(6 * MB, self.memory // 16 // max(2, self.threads)))

    @property
    def transaction(self) -> int:
        """Blocks that wait for one LMDB transaction, which then copies them."""
        return max(64 << 10, min(8 * MB, self.memory // 16))

    @property
    def listed_files(self) -> int:
        """How many of a job's files have their records in memory. Those of more wait on disk."""
        return self.memory // 12 // FILE_BYTES + 1

    @property
    def cache(self) -> int:
        return max(4 * MB, self.memory // 4)
