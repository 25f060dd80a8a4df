"""Finding the files of a run, and what their folders say of them."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from keyratio import remote
from keyratio.errors import BadRecord, InputError, UsageError
from keyratio.labels import label_names
from keyratio.reading.options import LABEL_NAMES, Reading, choices, plain
from keyratio.reading.source import NO_STAT, FileStat, Source, unreadable
from keyratio.reading.source_list import SourceList, identity_of
from keyratio.reading.stream import STDIN
from keyratio.system.platform import file_status
from keyratio.system.scratch import Spool, sorted_on_disk
from keyratio.wording import warn

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath]
OnFailure = Callable[[str, str], None]  # hears of a path, and what is wrong with it

_NAMES_HELD = 16_384  # of one folder
_DATASET_NAME = re.compile(r"_SUCCESS$|_(common_)?metadata$|_temporary$|part-\d|\w+=[^=]*$|.*\.parquet$")


class _Found(NamedTuple):
    path: str
    within: str  # its path inside the folder that was named; empty if the file itself was
    real: str = ""
    stat: FileStat = NO_STAT
    identity: bytes = b""  # the same for each name of one file
    link: str = ""
    error: OSError | None = None


def find_sources(paths: Paths, reading: Reading) -> SourceList:
    """For a job that needs them all."""

    def refuse(path: str, message: str) -> None:
        raise InputError(message)

    sources = SourceList()
    for path in _listed(paths):
        if not _add_found(sources, path, reading, refuse) and not os.path.isfile(path):
            if reading.include or reading.exclude:
                raise InputError(f"{path}: the folder holds no files that --include and --exclude let through")
            raise InputError(f"{path}: the folder holds no files; check the path")
    return sources


def find_what_is_there(paths: Paths, reading: Reading, on_failure: OnFailure, room: int) -> SourceList:
    """For a job that runs again and again: a folder may be empty, and a bad path blocks no other."""
    sources = SourceList(room)
    for path in _listed(paths):
        _add_found(sources, path, reading, on_failure)
    return sources


def _add_found(sources: SourceList, path: str, reading: Reading, on_failure: OnFailure) -> bool:
    """Folders are walked in order of name, without hidden files or stores. Return whether anything was there."""
    needs_folders = reading.label_from or reading.where or reading.time_field
    is_empty, is_whole = True, not (reading.include or reading.exclude or reading.where)
    for found in _find(path, reading):
        is_empty, is_whole = False, is_whole and bool(found.within)
        try:
            if found.error:
                raise unreadable(found.error)
            above = os.path.dirname(_as_named(found.path, found.path)) if needs_folders else ""
            folder = os.path.basename(os.path.abspath(above)) if reading.label_from else ""
            if own := _reading_in(reading, found.within.rpartition("/")[0], above, folder):
                sources.add(
                    Source(found.path, own, found.real, found.stat, not found.within, found.link), found.identity
                )
        except InputError as error:
            is_whole = False
            on_failure(found.path, f"{found.path}: {error}" if isinstance(error, BadRecord) else str(error))
    if is_whole:
        root = remote.without_secrets(path) if remote.is_url(path) else os.path.realpath(path)
        sources.whole_folders.append(root.rstrip("/"))
    if os.path.isdir(path) and os.path.abspath(path) != os.path.realpath(path):
        sources.linked_folders.append((os.path.abspath(path), os.path.realpath(path)))
    return not is_empty


def require_any(paths: Sequence[str], reading: Reading) -> None:
    """Raise if none of the paths can be read."""
    firsts = []
    for path in paths:
        first = next(_find(path, reading), None)
        if not (first and first.error and not first.within):
            return
        firsts.append(first.error)
    raise unreadable(firsts[0])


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
        return iter([_Found(path, "", path, NO_STAT, path.encode())])
    found = _at_url(path) if remote.is_url(path) else _at_path(path)
    if not (reading.include or reading.exclude):
        return found
    return (file for file in found if file.error or reading.wants(file.within or _as_named(path, path)))


def _walk(path: str, absolute: str, real: str, within: str, *, is_dataset: bool) -> Iterator[_Found]:
    """The files in a folder, at any depth."""
    try:
        with os.scandir(path) as entries:
            names = Spool(sorted_on_disk(entry.name for entry in entries), _NAMES_HELD)
    except OSError as error:
        if not isinstance(error, FileNotFoundError):
            yield _Found(path, within, error=error)
        return
    if "data.mdb" in names:
        return
    is_dataset = is_dataset or _is_dataset(names)
    path, absolute, real = (os.path.join(folder, "") for folder in (path, absolute, real))
    within, hidden = within and within + "/", "._" if is_dataset else "."
    for name in names:
        if name[0] in hidden:
            continue
        try:
            target, status = real + name, file_status(path + name, follow_links=False)
            if stat.S_ISDIR(status[0]):
                yield from _walk(path + name, absolute + name, target, within + name, is_dataset=is_dataset)
                continue
            if stat.S_ISLNK(status[0]):
                target, status = os.path.realpath(path + name), file_status(path + name)
            if stat.S_ISREG(status[0]) and not name.endswith(".kr"):
                yield _file(path + name, absolute + name, target, within + name, status)
        except FileNotFoundError:
            pass  # files come and go in a folder of logs
        except OSError as error:
            yield _Found(path + name, within + name, error=error)


def _at_path(path: str) -> Iterator[_Found]:
    absolute, real = os.path.abspath(path), os.path.realpath(path)
    try:
        status = file_status(path)
    except OSError as error:
        return iter([_Found(path, "", error=error)])
    if stat.S_ISDIR(status[0]):
        return _walk(path, absolute, real, "", is_dataset=False)
    return iter([_file(path, absolute, real, "", status)])


def _file(path: str, absolute: str, real: str, within: str, status: tuple[int, ...]) -> _Found:
    found = FileStat.of(*status[2:]) if stat.S_ISREG(status[0]) else NO_STAT
    link = "" if absolute == real else absolute
    return _Found(path, within, path if path == real else real, found, identity_of(*status[1:3]), link)


def _is_dataset(names: Iterable[str]) -> bool:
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
            yield _Found(path, _as_named(url, within), real, FileStat.of_url(real, *facts), os.fsencode(real))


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
