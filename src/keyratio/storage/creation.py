"""Making stores. One appears whole or not at all, and never over something else."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from keyratio.errors import LockedError, StoreError
from keyratio.replacing import keep_private, put_in_place, scratch_folder
from keyratio.settings import Settings
from keyratio.storage.connection import Connection, explained
from keyratio.storage.environment import DATA_FILE, data_file, open_lmdb
from keyratio.storage.manifest import Manifest
from keyratio.system import platform

UNFINISHED = "data.new"


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Hold a store's folder while no process has the store open. Others wait to open it."""
    with platform.descriptor(folder) as opened:
        if not platform.lock(opened, wait=False):
            raise LockedError("it is open in this or another process; close it everywhere first")
        yield


def is_vacant(path: Path) -> bool:
    """Whether the path is free, an empty folder, or what a killed `create` left."""
    with explained(path):
        return not path.exists() or (path.is_dir() and set(os.listdir(path)) <= {UNFINISHED})


def create(path: Path, settings: Settings) -> None:
    """Make an empty live store, if the path is vacant."""
    with explained(path):
        while is_vacant(path):
            path.mkdir(parents=True, exist_ok=True)
            try:
                with exclusive(path):
                    if is_vacant(path):
                        (path / UNFINISHED).unlink(missing_ok=True)
                        with (
                            open_lmdb(path / UNFINISHED, writable=True, map_size=1 << 20) as lmdb,
                            lmdb.begin(write=True) as first,
                        ):
                            first.cursor().putmulti(Manifest(settings).records())
                        put_in_place(path / UNFINISHED, path / DATA_FILE)
                platform.sync(path.parent)
            except LockedError:
                time.sleep(0.01)  # another process is creating it


@contextmanager
def scratch_store(beside: Path, settings: Settings) -> Iterator[Connection]:
    """A writable store in a hidden folder on the same disk, which is deleted afterwards."""
    with ExitStack() as held:
        with explained(beside):
            beside.parent.mkdir(parents=True, exist_ok=True)
            folder = held.enter_context(scratch_folder(beside.parent))
        create(folder / "store", settings)
        connection = held.enter_context(closing(Connection(folder / "store")))
        connection.become_writer(0)
        yield connection


def require_room(out: Path, *, frozen: bool) -> None:
    """Only a frozen store may be replaced, and only by another."""
    if frozen and out.is_file():
        with suppress(StoreError):
            Connection(out).close()
            return
    if out.exists() and (frozen or not out.is_dir() or os.listdir(out)):
        raise StoreError(f"{out} already exists, and was left alone; choose a new path, or remove it")


@contextmanager
def new_store(out: Path, settings: Settings, *, frozen: bool, of: Sequence[Connection] = ()) -> Iterator[Connection]:
    """A scratch store that moves to `out` if the block succeeds. It is as private as the stores it is made `of`."""
    require_room(out, frozen=frozen)
    with scratch_store(out, settings) as connection:
        with explained(out):
            for source in of:
                keep_private(connection.path / DATA_FILE, data_file(source.location))
        yield connection
        connection.close()
        require_room(out, frozen=frozen)
        with explained(out):
            put_in_place(connection.path / DATA_FILE if frozen else connection.path, out)
