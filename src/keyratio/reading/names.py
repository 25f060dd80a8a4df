"""What a file's name says of its kin: logs are rotated, compressed and backed up under names of known shapes."""

from __future__ import annotations

import re

from keyratio.reading.decoding import COMPRESSED_NAME

_DATE = r"\d{4}[-_.]?\d\d(?:[-_.T]?\d+)*"
_ROTATED = re.compile(rf"(?P<stem>.+?)(?:\.\d{{1,4}}|[-_.]{_DATE})+(?P<suffix>\.[A-Za-z]\w*)?", re.DOTALL)
_BACKUP = re.compile(r"(?:~|\.(?:bak|backup|orig|save))$", re.IGNORECASE)
_SEPARATOR = re.compile(r"[\W_]")


def uncompressed(name: str) -> str:
    return COMPRESSED_NAME.sub("", name)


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


def originals(name: str) -> list[str]:
    """The names that this one extends. `report-2` does not extend `report`, but `report.txt-2` does its own."""
    starts = [name[: match.start()] for match in _SEPARATOR.finditer(name, 1)]
    found = [start for start in starts if "." in start or name[len(start)] in ".~"]
    if is_rotated(name) and name.startswith(live := live_name(name)) and live not in found:
        found.append(live)
    return found
