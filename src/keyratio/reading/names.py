"""What a file's name says of its kin: logs are rotated, compressed and backed up under names of known shapes."""

from __future__ import annotations

import re
from functools import lru_cache

from keyratio.reading.decoding import COMPRESSED_NAME

_DATE = r"\d{4}[-_.]?\d\d(?:[-_.T]?\d+)*"
_ROTATED = re.compile(rf"(?P<stem>.+?)(?:\.\d{{1,4}}|[-_.]{_DATE})+(?P<suffix>\.[A-Za-z]\w*)?", re.DOTALL)
_BACKUP = re.compile(r"(?:~|\.(?:bak|backup|orig|save))$", re.IGNORECASE)
_SEPARATOR = re.compile(r"[\W_]")


@lru_cache(16)
def uncompressed(name: str) -> str:
    return COMPRESSED_NAME.sub("", name)


@lru_cache(1 << 12)
def live_name(name: str) -> str:
    """app.log, for app.log.2.gz, app.log-20270101 and app.2027-01-01.log alike."""
    match = _ROTATED.fullmatch(name := uncompressed(name))
    return match["stem"] + (match["suffix"] or "") if match else name


def is_rotated(name: str) -> bool:
    return live_name(name) != uncompressed(name)


def is_dated(name: str) -> bool:
    return bool(re.search(_DATE, name))


def is_backup(name: str) -> bool:
    """Whether an editor may have left the old version of a file under this name."""
    return bool(_BACKUP.search(name))


@lru_cache(16)
def originals(name: str) -> tuple[str, ...]:
    """The names that this one extends. `job.err` does not extend `job`, but `job.1` and `job.gz` do."""
    starts = [name[: match.start()] for match in _SEPARATOR.finditer(name, 1)]
    plainly = (live_name(name), uncompressed(name), _BACKUP.sub("", name))
    return tuple(start for start in starts if "." in start or start in plainly)
