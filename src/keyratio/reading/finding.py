"""Finding the files of a run, and what their folders say of them."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from keyratio import remote
from keyratio.errors import BadRecord, InputError, UsageError
from keyratio.labels import label_names
from keyratio.reading.options import LABEL_NAMES, Reading, choices, plain
from keyratio.reading.source import Source, Stamp, unreadable
from keyratio.reading.stream import STDIN
from keyratio.wording import warn

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath]

_DATASET_NAME = re.compile(r"_SUCCESS$|_(common_)?metadata$|_temporary$|part-\d|\w+=[^=]*$|.*\.parquet$")


class _Found(NamedTuple):
    path: str
    within: str  # its path inside the folder that was named; empty if the file itself was
    real: str = ""
    stamp: Stamp | None = None
    identity: object = None  # the same for each name of one file
    error: OSError | None = None


def find_sources(paths: Paths, reading: Reading, failed: dict[str, str] | None = None) -> list[Source]:
    """Each file once, however many names it has. Folders are walked in order of name, without hidden files or
    stores. What cannot be found goes in `failed`, or is raised.
    """
    sources: dict[object, Source] = {}
    problems = {} if failed is None else failed
    needs_folders = reading.label_from or reading.where or reading.time_field
    for path in _listed(paths):
        is_empty = True
        for found in _find(path, reading):
            is_empty = False
            try:
                if found.error or found.stamp is None:
                    raise unreadable(found.error or OSError())
                above = os.path.dirname(_as_named(found.path, found.path)) if needs_folders else ""
                folder = os.path.basename(os.path.abspath(above)) if reading.label_from else ""
                if own := _reading_in(reading, found.within.rpartition("/")[0], above, folder):
                    sources.setdefault(
                        found.identity, Source(found.path, own, found.real, found.stamp, not found.within)
                    )
            except InputError as error:
                problems[found.path] = f"{found.path}: {error}" if isinstance(error, BadRecord) else str(error)
        if is_empty and not (os.path.isfile(path) and (reading.include or reading.exclude)):
            what = (
                "that --include and --exclude let through" if reading.include or reading.exclude else "; check the path"
            )
            problems[path] = f"{path}: the folder holds no files {what}".replace(" ;", ";")
    if failed is None and problems:
        raise InputError(next(iter(problems.values())))
    return list(sources.values())


def require_any(paths: Sequence[str], reading: Reading) -> None:
    """Raise unless there is some file to read."""
    if all(found.error for path in paths for found in _find(path, reading)):
        find_sources(paths, reading)
        raise InputError("--include and --exclude let no file through; check them")


def _listed(paths: Paths) -> Iterator[str]:
    for path in [paths] if isinstance(paths, str | os.PathLike) or hasattr(paths, "read") else paths:
        if not isinstance(path, str | os.PathLike):
            what = f"the open file {path.name!r}" if hasattr(path, "name") else f"{path!r:.60}"
            raise UsageError(f"expected a path but got {what}; give its path, or count its lines with batch.add_many")
        yield os.fspath(path)


def _find(path: str, reading: Reading) -> Iterator[_Found]:
    if path == STDIN:
        if reading.label_from:
            raise UsageError("standard input has no folder to take a label from; use --label")
        return iter([_Found(path, "", path, Source.at(path, reading).stamp, path)])
    found = _at_url(path) if remote.is_url(path) else _walk(path, os.path.realpath(path), "", is_dataset=False)
    return (file for file in found if file.error or reading.wants(file.within or _as_named(path, path)))


def _walk(path: str, real: str, within: str, *, is_dataset: bool) -> Iterator[_Found]:
    try:
        status = os.lstat(path) if within else os.stat(path)
        if stat.S_ISLNK(status.st_mode):
            real, status = os.path.realpath(path), os.stat(path)
            if stat.S_ISDIR(status.st_mode):
                return
        names = sorted(os.listdir(path)) if stat.S_ISDIR(status.st_mode) else None
    except OSError as error:
        if not (within and isinstance(error, FileNotFoundError)):  # files come and go in a folder of logs
            yield _Found(path, within, error=error)
        return
    if names is None:
        if not within or (stat.S_ISREG(status.st_mode) and not path.endswith(".kr")):
            identity = status.st_dev << 64 | status.st_ino
            yield _Found(path, within, path if real == path else real, Stamp.of_file(path, status), identity)
    elif "data.mdb" not in names:
        is_dataset = is_dataset or _is_dataset(names)
        folder, real, within = os.path.join(path, ""), os.path.join(real, ""), within and within + "/"
        for name in names:
            if name[0] not in ("._" if is_dataset else "."):
                yield from _walk(folder + name, real + name, within + name, is_dataset=is_dataset)


def _is_dataset(names: Sequence[str]) -> bool:
    """Whether Spark, Hive or their like wrote a folder. They keep what is not data under a leading underscore."""
    return any(map(_DATASET_NAME.match, names))


def _as_named(url: str, part: str) -> str:
    return unquote(part) if url.startswith(("http:", "https:")) else part


def _at_url(url: str) -> Iterator[_Found]:
    try:
        files = remote.files_in(url)
        files = {"": remote.describe(url)} if files is None else files
    except OSError as error:
        yield _Found(url, "", error=error)
        return
    hidden = "._" if _is_dataset([name for within in files for name in _as_named(url, within).split("/")]) else "."
    for within, facts in files.items():
        if not any(name[:1] in hidden for name in within.split("/") if name):
            path = f"{url.rstrip('/')}/{within}" if within else url
            real = remote.without_secrets(path)
            yield _Found(path, _as_named(url, within), real, Stamp.of_url(real, *facts), real)


def _partitions(folders: str) -> Iterator[tuple[str, str, str]]:
    """Of each `name=value` folder: the name, the value, and the value as it is spelled."""
    for name, _, spelled in (folder.partition("=") for folder in folders.split("/") if "=" in folder):
        value = "" if spelled == "__HIVE_DEFAULT_PARTITION__" else unquote(spelled)
        yield plain(name), str(int(value)) if re.fullmatch(r"-?[0-9]{1,9}", value) else value, unquote(spelled)


@lru_cache(256)
def _reading_in(reading: Reading, inner: str, whole: str, own_folder: str) -> Reading | None:
    """How to read the files of one folder; None if they are left out. `name=value` folders are fields.

    Labels come from the `inner` ones, below the folder that was named, and the other fields from the `whole` path.
    """
    labels, where, label_field = [*reading.labels, *label_names(own_folder)], reading.where, reading.label_field
    for name, value, _ in _partitions(inner):
        if name in map(plain, choices(reading.label_field, LABEL_NAMES)):
            labels, label_field = [*labels, *label_names(value)], ""
    time = None
    for name, value, spelled in _partitions(whole):
        time = spelled * bool(value) if name == plain(reading.time_field or "") else time
        for field, allowed in reading.conditions.items():
            if plain(field) == name:
                if allowed.isdisjoint([value, spelled]):
                    return None
                where = tuple(condition for condition in where if condition.partition("=")[0].strip() != field)
    if time is not None and reading.time_field:
        from keyratio.reading.clock import period_at

        try:
            reading = replace(reading, period=period_at(time, reading), time_field=None, time_format=None)
        except BadRecord as fault:
            if not reading.skip_bad:
                raise
            warn(f"{whole}: its files are skipped, since {str(fault).partition(';')[0]}")
            return None
    if (tuple(labels), where, label_field) == (reading.labels, reading.where, reading.label_field):
        return reading
    return replace(reading, labels=tuple(dict.fromkeys(labels)), where=where, label_field=label_field)
