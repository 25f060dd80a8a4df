"""How memory and threads are shared out."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from keyratio.errors import UsageError
from keyratio.system.platform import memory_limit, usable_cores

MB = 1 << 20
FILE_BYTES = 1536  # of the records of one file


def default_memory(limit: int | None) -> str:
    """Under a container's limit it leaves room for Python and its libraries, and for the store's pages."""
    return f"{256 if limit is None else max(16, min(256, limit // MB // 2 - 32))}MB"


DEFAULT_MEMORY = default_memory(memory_limit())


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

    @cached_property
    def tally(self) -> int:
        return min(self.memory * 11 // 16, max(self.memory // 2, self.memory - 64 * MB))

    @cached_property
    def chunk(self) -> int:
        """Text that one thread tokenises at a time, for one order."""
        return max(min(self.memory // 16, MB // 8), min(self.memory // (128 * max(2, self.threads)), MB // 2))

    @cached_property
    def step(self) -> int:
        """Rows that one thread reduces, merges or scans at a time."""
        return max(32 << 10, min(6 * MB, self.memory // 16 // max(2, self.threads)))

    @cached_property
    def transaction(self) -> int:
        """Blocks that wait for one LMDB transaction, which then copies them."""
        return max(64 << 10, min(8 * MB, self.memory // 16))

    @cached_property
    def journal(self) -> int:
        """The records of one journal. Their rows take some seven times the room in memory."""
        return max(16 << 10, min(4 * MB, self.memory // 64))

    @cached_property
    def upkeep(self) -> int:
        """Runs that one small commit merges or scans."""
        return max(256 << 10, min(3 * MB, self.memory // 64))

    @cached_property
    def listed_files(self) -> int:
        """How many of a job's files have their records in memory. Those of more wait on disk."""
        return self.memory // 12 // FILE_BYTES + 1

    @cached_property
    def cache(self) -> int:
        return max(4 * MB, self.memory // 4)
