"""Every error that keyratio raises."""

from importlib import import_module
from types import ModuleType
from typing import Any


class Error(Exception):
    """The base of all keyratio errors. The message names the cause and the remedy."""


class UsageError(Error, ValueError):
    """An argument, setting or question that the store cannot take."""


class UnknownLabelError(UsageError):
    """A question about a label that the store does not have."""


class InputError(Error, ValueError):
    """Input that cannot be read or counted. From `add_files`, `added` says what became of each file."""

    added: Any = None


class Changed(InputError):
    """A file was rotated, rewritten or deleted while a run was under way."""

    @classmethod
    def file(cls, path: str) -> "Changed":
        return cls(f"{path}: it changed while it was being read; try again")


class BadRecord(InputError):
    """One record is at fault. `line` counts from the record's first line, starting at 0."""

    def __init__(self, cause: str, line: int = 0) -> None:
        super().__init__(cause)
        self.line = line


class StoreError(Error):
    """A store that cannot be opened or written."""


class LockedError(StoreError):
    """Another writer holds the store."""


class DamagedError(StoreError):
    """A store whose bytes fail their checks."""


class OutOfMemory(Error, MemoryError):
    def __init__(self, *_: object) -> None:
        super().__init__(
            "the process has run out of memory, and nothing committed was lost; pass a smaller --memory, such as 64MB, "
            "or raise its limit"
        )


def bad_byte(byte: int) -> BadRecord:
    return BadRecord(f"byte 0x{byte:02x} is not valid UTF-8; name the file's encoding with --encoding")


def bad_character(error: UnicodeEncodeError) -> BadRecord:
    code = ord(error.object[error.start])
    if 0xDC80 <= code <= 0xDCFF:  # how Python escapes a byte that it could not decode
        return bad_byte(code & 0xFF)
    return BadRecord(f"the text holds U+{code:04X}, half of a surrogate pair; repair or remove it")


def bad_token(token: object) -> BadRecord:
    return BadRecord(f"a token must be a string or an integer, not {token!r:.40}; convert it with str()")


def unequal_tags(tokens: int, tags: int) -> BadRecord:
    return BadRecord(f"{tokens} tokens have {tags} tags; give one tag for each token")


def import_extra(module: str, extra: str = "") -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        remedy = f"keyratio with its '{extra}' extra: pip install '.[{extra}]' in a clone" if extra else "it"
        raise UsageError(f"this needs {module.partition('.')[0]}; install {remedy}") from error
