"""What a path says: where a log goes when it is rotated, and which partition of a data lake a file is in."""

from __future__ import annotations

import re

from keyratio.reading import names

_PART_NAME = re.compile(r"part-\d{5}|(?:part[-.]\d|data_\d|.*[0-9a-f]{8}(?:-?[0-9a-f]{4}){6}).*\.parquet$")


def beside(path: str, name: str) -> str:
    return path[: path.rfind("/") + 1] + name


def log_of(path: str) -> str:
    """The log that a file was rotated from, or else the file itself."""
    return beside(path, names.stem(path.rpartition("/")[2]))


def is_rotation_of(name: str, earlier: str) -> bool:
    """Whether rotation can take a file from the earlier name to this one. A dated name is final."""
    if not names.is_rotated(name) or names.is_backup(earlier):
        return False
    if earlier in names.originals(name) and earlier != names.uncompressed(name):
        return True
    number, before = names.rotation_number(name), names.rotation_number(earlier)
    return number is not None and before is not None and number > before and names.stem(name) == names.stem(earlier)


def partition_of(path: str) -> list[str]:
    """Its `name=value` folders."""
    return [folder for folder in path.split("/")[:-1] if "=" in folder]


def is_in_a_lake(path: str) -> bool:
    """Whether the tools that write such files also replace them with others."""
    folder, _, name = path.rpartition("/")
    return "=" in folder or bool(_PART_NAME.match(name))
