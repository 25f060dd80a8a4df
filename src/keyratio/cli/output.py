"""Results on stdout; progress and messages on stderr."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import keyratio
from keyratio.budget import Budget
from keyratio.formatting.cells import json_text
from keyratio.formatting.listing import Listing
from keyratio.frames import Frame
from keyratio.store import connection_of
from keyratio.wording import counted, printable

_PAGE_ROWS = 1000


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def skipping(bad_records: int, unmatched: int = 0) -> str:
    skipped = [
        counted(count, what) for count, what in [(bad_records, "bad record"), (unmatched, "unmatched line")] if count
    ]
    return f", skipping {' and '.join(skipped)}" if skipped else ""


def size(nbytes: float) -> str:
    units = ["B", "KB", "MB", "GB", "TB"]
    power = min(max(int(nbytes).bit_length() - 1, 0) // 10, 4)
    return f"{nbytes / 1024**power:,.{1 if power else 0}f} {units[power]}"


def on_terminal(as_json: bool) -> bool:
    return sys.stdout.isatty() and not as_json


@contextmanager
def _quiet_pipe() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(0)


def open_to_ask(path: str, options: dict[str, Any] | None = None) -> keyratio.Store:
    """It takes its budget out of the options."""
    budget = {name: value for name in ("memory", "threads") if (value := (options or {}).pop(name, None)) is not None}
    if not connection_of(store := keyratio.open(path, **budget)).manifest().exact:
        say("note: the capped ledger has folded, so f_nu and scores are lower bounds, and f_de an upper bound")
    return store


def _pages(rows: Iterable[Any]) -> Iterator[list[Any]]:
    rest = iter(rows)
    yield list(islice(rest, _PAGE_ROWS))
    yield from iter(lambda: list(islice(rest, _PAGE_ROWS)), [])


def show(names: Sequence[str], rows: Iterable[Sequence[Any]], as_json: bool, *, title: str = "") -> None:
    if not on_terminal(as_json):
        frames = (Frame.of_rows(names, page) for page in _pages(rows))
        return show_listing(Listing(frames, Frame.of_rows(names, []), Budget(0, 1)), as_json)
    from keyratio.formatting.tables import print_table

    with _quiet_pipe():
        for page in _pages(rows):
            print_table(names, page, title)


def show_listing(listing: Listing, as_json: bool, *, live: bool = False) -> None:
    """`live` writes rows as they come, even to a terminal."""

    def write(lines: Any) -> None:
        sys.stdout.buffer.write(lines)
        sys.stdout.buffer.flush()

    if live or not on_terminal(as_json):
        with _quiet_pipe():
            listing.send(write, "jsonl" if as_json else "tsv")
        return
    for page in _pages(listing):
        if page and isinstance(page[0], dict):
            columns = Frame.of_dicts(page).flat()
            show(list(columns), zip(*columns.values(), strict=True), False)
        else:
            show(listing.names, page, False)


def show_record(record: dict[str, Any]) -> None:
    show_text([json_text(record), "\n"])


def show_text(pieces: Iterable[str]) -> None:
    with _quiet_pipe():
        sys.stdout.writelines(pieces)


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(),
        progress.DownloadColumn(True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(
        "counting", *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total or None)
