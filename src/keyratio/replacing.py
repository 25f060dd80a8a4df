"""Files and folders that appear whole or not at all."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from keyratio.system import platform

_SCRATCH = re.compile(r"\.keyratio-[0-9a-f]{16}\.tmp")


def sweep(parent: Path) -> None:
    """Delete the scratch folders of jobs that were killed. A running job holds its folder's lock."""
    with suppress(OSError):
        for name in filter(_SCRATCH.fullmatch, os.listdir(parent)):
            with suppress(OSError), platform.descriptor(parent / name, os.O_DIRECTORY | os.O_NOFOLLOW) as folder:
                if platform.lock(folder, wait=False):
                    _delete(parent / name)


def _delete(folder: Path) -> None:
    import shutil

    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A private, hidden folder that is deleted afterwards; by default among the system's temporary files."""
    if parent is None:
        from tempfile import gettempdir

        parent = Path(gettempdir())
    sweep(parent)
    while True:
        folder = parent / f".keyratio-{os.urandom(8).hex()}.tmp"
        folder.mkdir(0o700)
        try:
            opened = os.open(folder, os.O_RDONLY)
        except FileNotFoundError:  # another job swept it before it was locked
            continue
        try:
            if platform.lock(opened) and folder.exists():
                yield folder
                return
        finally:
            _delete(folder)
            os.close(opened)


def put_in_place(made: Path, out: Path) -> None:
    """Move a finished file or folder to `out`, durably. It takes the owner and mode of what it replaces."""
    platform.sync(made)
    if out.exists():
        platform.copy_access(out.stat(), made)
    os.replace(made, out)
    platform.sync(out.parent)


def keep_private(made: Path, like: Path) -> None:
    """Close a new file to whoever may not read the file that its content came from."""
    mode, folder_mode = like.stat().st_mode, like.parent.stat().st_mode
    closed = sum(who for who in (0o070, 0o007) if not (mode & who & 0o444 and folder_mode & who & 0o111))
    os.chmod(made, stat.S_IMODE(made.stat().st_mode) & ~closed)


@contextmanager
def new_file(out: Path) -> Iterator[Path]:
    """Where to write a file that reaches `out` if the block succeeds. Links and devices are written through."""
    if (out.exists() and not out.is_file()) or re.match(r"/dev/(std|fd/)|/proc/", os.path.abspath(out)):
        yield out
        return
    out = Path(os.path.realpath(out))
    with scratch_folder(out.parent) as folder:
        yield folder / out.name
        put_in_place(folder / out.name, out)
