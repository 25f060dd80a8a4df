"""Rows that are streamed: to Python one by one, or to a file in bulk."""

from __future__ import annotations

import codecs
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from keyratio.budget import Budget
from keyratio.errors import UsageError
from keyratio.frames import Frame
from keyratio.remote import local_or_uploaded
from keyratio.replacing import new_file

FORMATS = ("tsv", "csv", "jsonl", "parquet")


class Listing(Iterator[Any]):
    """`parts` become rows or frames, and None among them is a pause. `empty` has the columns of no rows."""

    def __init__(
        self,
        parts: Iterable[Any],
        empty: Frame,
        budget: Budget,
        as_rows: Callable[[Any], Iterable[Any]] = Frame.dicts,
        as_frame: Callable[[Any], Frame] = lambda frame: frame,
    ) -> None:
        self._parts, self._empty, self._budget, self._as_frame = iter(parts), empty, budget, as_frame
        self._rows = chain.from_iterable(as_rows(part) for part in self._parts if part is not None)
        self._is_begun = False
        self.names = list(empty.columns)

    def __iter__(self) -> Iterator[Any]:
        self._is_begun = True
        return self._rows

    def __next__(self) -> Any:
        return next(iter(self))

    def close(self) -> None:
        """Stop early, and let go of the files."""
        getattr(self._parts, "close", int)()

    def _frames(self) -> Iterator[Frame | None]:
        if self._is_begun:
            raise UsageError("some of these rows have been taken already; ask again, and write them all")
        self._is_begun = True
        return (None if part is None else self._as_frame(part) for part in self._parts)

    def send(self, write: Callable[[Any], object], format: str) -> int:
        """Give the rows to `write`, as UTF-8."""
        from keyratio.formatting.lines import write_lines

        return write_lines(write, self._frames(), format, self.names, self._budget)

    def write(self, out: str | os.PathLike[str], format: str | None = None) -> int:
        """Write the rows as TSV, CSV, JSON Lines or Parquet, by `out`'s suffix, and return their number.

        The file appears whole or not at all.
        """
        with local_or_uploaded(out) as local:
            format = format_of(local, format)
            try:
                with new_file(local) as path:
                    return self._write(path, format)
            except OSError as error:
                raise UsageError(f"{out}: cannot write it ({error.strerror or error}); check the folder") from None

    def _write(self, path: Path, format: str) -> int:
        if format == "parquet":
            from keyratio.formatting.parquet import write_parquet

            return write_parquet(path, self._frames(), self._empty)
        with path.open("wb") as file:
            file.write(codecs.BOM_UTF8 * (format == "csv"))  # without it, Excel reads a legacy encoding
            return self.send(file.write, format)


def format_of(out: Path, format: str | None) -> str:
    format = format or {"ndjson": "jsonl"}.get(out.suffix[1:].lower(), out.suffix[1:].lower())
    if format not in FORMATS:
        raise UsageError(f"{out.name}: cannot tell the format; end the name in one of .{', .'.join(FORMATS)}")
    return format
