"""Rows as a table for people, on a terminal or in a notebook."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from keyratio.formatting.cells import cell_text
from keyratio.wording import printable

Rows = Sequence[Sequence[Any]]


def _readable(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.2f}" if 10 <= abs(value) < 1e12 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else cell_text(value)


def _sides(names: Sequence[str], rows: Rows) -> list[Any]:
    return ["right" if any(type(row[at]) in (int, float) for row in rows) else "left" for at in range(len(names))]


def print_table(names: Sequence[str], rows: Rows, title: str = "", console: Console | None = None) -> None:
    table, console = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False), console or Console()
    for name, side in zip(names, _sides(names, rows), strict=True):
        table.add_column(Text(printable(name)), justify=side, overflow="fold", no_wrap=side == "right")
    for row in rows:
        table.add_row(*(Text(_readable(value)) for value in row))  # Text is never read as markup
    if title:
        console.print(Text(printable(title), "bold"))
    # Rather too wide for the terminal than with digits cut off.
    needed = sum(
        max(len(_readable(value)) for value in column) + 3
        for column in zip(names, *rows, strict=True)
        if type(column[-1]) in (int, float)
    )
    console.width = max(console.width, needed + 20)
    console.print(table)


def as_text(names: Sequence[str], rows: Rows) -> str:
    console = Console(width=1000, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        print_table(names, rows, console=console)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def as_html(names: Sequence[str], rows: Rows) -> str:
    """The classes keep a notebook from reading dollar signs as mathematics."""
    sides = _sides(names, rows)

    def line(tag: str, values: Sequence[Any]) -> str:
        cells = zip(sides, map(escape, map(_readable, values)), strict=True)
        return "<tr>" + "".join(f'<{tag} style="text-align: {side}">{text}</{tag}>' for side, text in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><thead>{line("th", names)}</thead><tbody>{body}</tbody></table>'
    )
