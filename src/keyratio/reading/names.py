"""What a file's name says of its kin: logs are rotated, compressed and backed up under names of known shapes."""

from __future__ import annotations

import re
from functools import lru_cache

from keyratio.reading.decoding import COMPRESSED_NAME

_DATE = r"\d{4}[-_.]?\d\d(?:[-_.T]?\d+)*"
_ROTATED = re.compile(rf"(?P<stem>.+?)(?P<turn>(?:\.\d{{1,4}}|[-_.]{_DATE})+)(?P<suffix>\.[A-Za-z]\w*)?", re.DOTALL)
_MAY_BE_ROTATED = re.compile(r"\.\d|[-_]\d{4}")  # quick to rule out
_BACKUP = re.compile(r"(?<=.)(?:\.~\d+~|~|\.(?:bak|backup|old|orig|save))$", re.IGNORECASE)
_PLAIN = re.compile(r"(?:[^._-]|[-_](?!\d{4}))+\.(?:txt|log|jsonl?|[ct]sv|parquet)")  # most names, told at little cost
_SEPARATOR = re.compile(r"[\W_]")


@lru_cache(16)
def uncompressed(name: str) -> str:
    return COMPRESSED_NAME.sub("", name)


@lru_cache(16)
def _parts(name: str) -> tuple[str, str]:
    name = uncompressed(name)
    match = _MAY_BE_ROTATED.search(name) and _ROTATED.fullmatch(name)
    return (match["stem"] + (match["suffix"] or ""), match["turn"]) if match else (name, "")


def live_name(name: str) -> str:
    """app.log, for app.log.2.gz, app.log-20270101 and app.2027-01-01.log alike."""
    return _parts(name)[0]


def is_rotated(name: str) -> bool:
    return bool(_parts(name)[1]) and not is_backup(name)


def rotation_number(name: str) -> int | None:
    """2, for app.log.2.gz. A dated name has none."""
    number = _parts(name)[1].removeprefix(".")
    return int(number) if number.isdecimal() and len(number) <= 4 else None


def is_backup(name: str) -> bool:
    """Whether an editor may have left the old version of a file under this name."""
    return bool(_BACKUP.search(name))


@lru_cache(16)
def without_backup_suffix(name: str) -> str:
    return _BACKUP.sub("", name)


def stem(name: str) -> str:
    """What a file's name has in common with those of its rotations, backups and compressed copies."""
    return name if _PLAIN.fullmatch(name) else live_name(without_backup_suffix(name))


@lru_cache(16)
def originals(name: str) -> tuple[str, ...]:
    """The names that this one is made from, the nearest first. `job.gz` is made from `job`, but `job.err` is not."""
    if _PLAIN.fullmatch(name):
        return ()
    nearest = [without_backup_suffix(name), uncompressed(name), live_name(name)]
    if (dot := name.find(".", 1)) > 0:
        nearest += reversed([name[: match.start()] for match in _SEPARATOR.finditer(name, dot + 1)])
    return tuple(other for other in dict.fromkeys(nearest) if other != name)
