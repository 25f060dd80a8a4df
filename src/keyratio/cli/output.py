"""Results on stdout; progress and messages on stderr."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

from keyratio.querying.exporting import cell_text, json_text, row_writer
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


def show(
    names: Sequence[str], rows: Iterable[Sequence[Any]], as_json: bool, *, title: str = "", live: bool = False
) -> None:
    """`live` writes each row as it comes."""
    with _quiet_pipe():
        if on_terminal(as_json) and not live:
            rows = iter(rows)
            page = list(islice(rows, _PAGE_ROWS))
            _table(names, page, title)
            while page := list(islice(rows, _PAGE_ROWS)):
                _table(names, page, title)
            return
        write = row_writer(sys.stdout, "jsonl" if as_json else "tsv", names)
        for row in rows:
            write(row)
            if live:
                sys.stdout.flush()


def show_records(records: Iterable[Any], *, live: bool = False) -> None:
    """Dicts whose fields may differ, as JSON Lines."""
    with _quiet_pipe():
        for record in records:
            print(json_text(record), flush=live)


def _readable(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.2f}" if 10 <= abs(value) < 1e12 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else cell_text(value)


def _table(names: Sequence[str], rows: list[Sequence[Any]], title: str) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for at, name in enumerate(names):
        numeric = any(type(row[at]) in (int, float) for row in rows)
        table.add_column(
            Text(printable(name)), justify="right" if numeric else "left", overflow="fold", no_wrap=numeric
        )
    for row in rows:
        table.add_row(*(Text(_readable(value)) for value in row))  # Text is never read as markup
    console = Console()
    if title:
        console.print(Text(printable(title), "bold"))
    console.print(table)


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
