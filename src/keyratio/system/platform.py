"""The calls that depend on the operating system."""

from __future__ import annotations

import ctypes
import fcntl
import mmap
import os
import resource
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import repeat
from pathlib import Path

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_statx = getattr(ctypes.CDLL(None), "statx", None)
_STATX_BASIC_STATS, _STATX_BTIME = 0x7FF, 0x800
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_StatxAnswer = ctypes.c_char * 256
_STATX_FIELDS = struct.Struct("=I24xH2xQq32x" + "qI4x" * 3 + "8xQ")


@contextmanager
def descriptor(path: str | Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    opened = os.open(path, flags, 0o666)
    try:
        yield opened
    finally:
        os.close(opened)


def lock(opened: int, *, shared: bool = False, wait: bool = True) -> bool:
    """Take a file's lock. Unlike a POSIX record lock, it survives the closing of the file's other descriptors."""
    try:
        fcntl.flock(opened, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    return True


def unlock(opened: int) -> None:
    """Closing is not enough while a child that was just started still has the descriptor."""
    fcntl.flock(opened, fcntl.LOCK_UN)


def sync(path: Path) -> None:
    with descriptor(path) as opened:
        os.fsync(opened)


sync_data = getattr(os, "fdatasync", os.fsync)


def reserve_disk(path: Path, size: int) -> None:
    """Give a file real blocks. Touching a hole through a memory map kills the process when the disk is full."""
    if hasattr(os, "posix_fallocate") and not (path.exists() and path.stat().st_blocks * 512 >= size):
        with descriptor(path, os.O_RDWR | os.O_CREAT) as opened:
            os.posix_fallocate(opened, 0, size)


def zeroed_memory(nbytes: int) -> bytearray | mmap.mmap:
    """Large ones lie in a temporary file, so that the system can take their pages back."""
    if nbytes <= 2 << 20:
        return bytearray(nbytes)
    from tempfile import TemporaryFile

    with TemporaryFile() as file:
        file.writelines(repeat(bytes(1 << 20), -(-nbytes >> 20)))  # a hole would kill the process on a full disk
        file.flush()
        return mmap.mmap(file.fileno(), nbytes)


def is_read_only_mount(path: Path) -> bool:
    return bool(os.statvfs(path).f_flag & os.ST_RDONLY)


def address_space_is_limited() -> bool:
    return resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY


def path_of(opened: int, last_known: Path) -> Path:
    """A path that leads to an open file, though it may have been renamed or replaced since."""
    link = Path(f"/proc/self/fd/{opened}")
    for candidate in (last_known, Path(os.path.realpath(link)), link):
        with suppress(OSError):
            if os.path.samestat(os.stat(candidate), os.fstat(opened)):
                return candidate
    raise FileNotFoundError(0, "it has been moved or replaced since it was opened")


def file_status(path: str, *, follow_links: bool = True) -> tuple[int, int, int, int, int, int, int]:
    """A file's mode, device, inode, birth time, size, mtime and ctime. Python's own `stat` lacks the birth time.

    Times are in nanoseconds, and the birth time is 0 where the filesystem does not say.
    """
    answer, flags = _StatxAnswer(), 0 if follow_links else _AT_SYMLINK_NOFOLLOW
    if _statx and not _statx(_AT_FDCWD, os.fsencode(path), flags, _STATX_BASIC_STATS | _STATX_BTIME, answer):
        mask, mode, inode, size, *times, device = _STATX_FIELDS.unpack_from(answer)
        birth = times[0] * 10**9 + times[1] if mask & _STATX_BTIME else 0
        return mode, device, inode, birth, size, times[4] * 10**9 + times[5], times[2] * 10**9 + times[3]
    found = os.stat(path, follow_symlinks=follow_links)
    birth = int(getattr(found, "st_birthtime", 0) * 1e9)
    return found.st_mode, found.st_dev, found.st_ino, birth, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def copy_access(model: os.stat_result, path: Path | int) -> None:
    """Give a file the owner and mode of another, as far as this user may."""
    mode = stat.S_IMODE(model.st_mode)
    with suppress(PermissionError):
        os.chown(path, model.st_uid, -1)
    try:
        os.chown(path, -1, model.st_gid)
    except PermissionError:
        mode &= ~0o070 | mode << 3  # another group gets no more than everyone had
    os.chmod(path, mode)


def usable_cores() -> int:
    """The cores that this process may run on, or fewer under a container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *_quotas(_MEMBERSHIP, _GROUPS)])


def memory_limit() -> int | None:
    """A container's, in bytes."""
    return min(_memory_limits(_MEMBERSHIP, _GROUPS), default=None)


@cache
def _quotas(membership: Path, root: Path) -> list[int]:
    """In whole cores."""
    found = _limits(membership, root, "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"])
    return [-(-quota // period) for quota, period in found if quota > 0]


def _memory_limits(membership: Path, root: Path) -> list[int]:
    return [limit for (limit,) in _limits(membership, root, "memory", ["memory.limit_in_bytes"], ["memory.max"])]


def _limits(membership: Path, root: Path, controller: str, v1: list[str], v2: list[str]) -> Iterator[list[int]]:
    """The numbers in some files, for this process's control group and those above it."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            for folder in (root / controllers / above for above in (group, *group.parents)):
                with suppress(OSError, ValueError):  # no such limit, or "max"
                    yield [
                        int(word)
                        for file in (v1 if controllers else v2)
                        for word in (folder / file).read_text().split()
                    ]
