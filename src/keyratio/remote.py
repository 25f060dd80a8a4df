"""Files at URLs, through fsspec. Whatever goes wrong with one becomes an OSError."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from keyratio.errors import Error, UsageError, import_extra
from keyratio.replacing import scratch_folder

_URL = re.compile(r"[a-zA-Z][\w+.-]+(?:://|::)")
_VERSIONS = ("ETag", "etag", "generation", "mtime", "LastModified", "Last-Modified", "last_modified", "created")


def is_url(path: object) -> bool:
    return isinstance(path, str) and ":" in path and bool(_URL.match(path))


def without_secrets(url: str) -> str:
    """What a store may remember of a URL. A password or a signed query must not reach it."""
    address, _, query = re.sub(r"(?<=://)[^/?]*@", "", url).partition("?")
    folder, _, name = address.rpartition("/")
    return f"{folder}/?{xxh3_64_hexdigest(query.encode())}/{name}" if query else address


@contextmanager
def _filesystem(url: str) -> Iterator[tuple[Any, str]]:
    fsspec = import_extra("fsspec", "remote")
    try:
        filesystem, path = fsspec.core.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise UsageError(f"{without_secrets(url)}: {error}; install what fsspec needs for it") from None
    try:
        yield filesystem, path
    except Error:
        raise
    except Exception as error:  # each filesystem has errors of its own
        is_missing = isinstance(error, FileNotFoundError)
        cause = "it was not found, or cannot be reached" if is_missing else f"{type(error).__name__}: {error}"
        raise OSError(
            errno.ENOENT if is_missing else errno.EIO, cause.replace(url, "it"), without_secrets(url)
        ) from None


def _facts(info: dict[str, Any]) -> tuple[int, str]:
    """The size, or -1; and what changes with the content. With nothing of that kind, it always seems changed."""
    version = next((str(info[name]) for name in _VERSIONS if info.get(name)), None)
    return -1 if info.get("size") is None else info["size"], version or os.urandom(8).hex()


def describe(url: str) -> tuple[int, str]:
    with _filesystem(url) as (filesystem, path):
        return _facts(filesystem.info(path))


def files_in(url: str) -> dict[str, tuple[int, str]] | None:
    """By path within the folder; None if it is a file. A web address is a folder only if it ends in a slash."""
    with _filesystem(url) as (filesystem, path):
        is_web = url.startswith("http")
        if not (url.endswith("/") if is_web else filesystem.isdir(path)):
            return None
        found = filesystem.find(path, detail=True)
        return {name[len(path.rstrip("/")) + 1 :]: _facts(found[name]) for name in sorted(found)}


def open_url(url: str) -> Any:
    with _filesystem(url) as (filesystem, path):
        if url.startswith("memory:"):  # its files share one position among all who open them
            return import_extra("io", "remote").BytesIO(filesystem.cat_file(path))
        return filesystem.open(path, "rb", **{"block_size": 0} if url.startswith("http") else {})


@contextmanager
def local_or_uploaded(out: str | os.PathLike[str], *, replaces: bytes = b"") -> Iterator[Path]:
    """Where to write a file. For a URL, it is sent there if the block succeeds, over nothing but a file that has
    `replaces` among its first bytes.
    """
    if not (isinstance(out, str) and is_url(out)):
        yield Path(out)
        return
    try:
        with _filesystem(out) as (filesystem, path):
            if replaces and filesystem.exists(path) and replaces not in filesystem.cat_file(path, 0, 64):
                raise UsageError(f"{without_secrets(out)} already exists, and was left alone; choose a new path")
        with scratch_folder() as folder:
            yield (local := folder / (without_secrets(out).rpartition("/")[2] or "file"))
            with _filesystem(out) as (filesystem, path):
                filesystem.put_file(str(local), path)
    except OSError as error:
        raise UsageError(f"{without_secrets(out)}: cannot write it ({error.strerror}); check the address") from None
