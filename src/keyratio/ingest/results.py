"""What became of each file of a call. The lists wait on disk until they are asked for, since they may be long."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from keyratio.errors import InputError
from keyratio.reading.understanding import Kind
from keyratio.system.scratch import Spool
from keyratio.wording import counted

_LISTED_FAILURES = 20


@dataclass
class _ByPath:
    by_path: dict[str, Spool[Any]] = field(default_factory=lambda: defaultdict(Spool), repr=False, compare=False)


@dataclass
class Added(_ByPath):
    """What `add_files` did. Files go by the paths that they were given or found under."""

    ngrams: int = 0
    identical: int = 0  # new files that have the same bytes as another of them, and were counted all the same
    notes: list[str] = field(default_factory=list)  # what else the user should know
    bad_records: int = 0
    stopped: bool = False
    unmatched: int = 0  # lines that the pattern skipped
    dropped: list[str] = field(default_factory=list)  # the periods that `keep` let go
    replaced: list[str] = field(default_factory=list)  # the periods that were counted anew
    kinds: list[Kind] = field(default_factory=list)  # how the files were read

    @cached_property
    def files(self) -> dict[str, str]:
        """The format of each file that was read."""
        return dict(self.by_path["files"])

    @cached_property
    def already_counted(self) -> list[str]:
        return list(self.by_path["already_counted"])

    @cached_property
    def copies(self) -> dict[str, str]:
        """The original of each."""
        return dict(self.by_path["copies"])

    @cached_property
    def waiting(self) -> dict[str, str]:
        """Why the rest of each is left for a later run."""
        return dict(self.by_path["waiting"])

    @cached_property
    def failed(self) -> dict[str, str]:
        """The error of each."""
        return dict(self.by_path["failed"])

    def raise_failures(self) -> None:
        if failed := self.by_path["failed"]:
            lines = [message for _, message in islice(failed, _LISTED_FAILURES)]
            if len(failed) > 1:
                lines.insert(0, f"{counted(len(failed), 'file')} could not be counted:")
            if len(failed) > _LISTED_FAILURES:
                lines.append("...")
            error = InputError("\n".join(lines))
            error.added = self
            raise error


@dataclass
class Removed(_ByPath):
    """What `remove_files` did."""

    ngrams: int = 0

    @cached_property
    def files(self) -> list[str]:
        return list(self.by_path["files"])

    @cached_property
    def copies(self) -> dict[str, str]:
        """The files whose counts stay, each with the file that has them."""
        return dict(self.by_path["copies"])
