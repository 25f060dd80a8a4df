"""Commands that count files with no live store."""

from __future__ import annotations

import time
from typing import Any

import click

import keyratio
from keyratio.cli import options
from keyratio.cli.output import on_terminal, progress_bar, say, show, skipping
from keyratio.remote import is_url, without_secrets
from keyratio.wording import counted


@click.command()
@click.argument("out")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@options.label
@options.background
@options.settings
@options.resources
@options.reading
@options.scheduler
def build(out: str, files: tuple[str, ...], label: tuple[str, ...], scheduler: str | None, **rest: Any) -> None:
    """Write a frozen store straight from files, with no ledger.

    The result equals `add` followed by `freeze`. The files are read more than once, so they cannot be pipes.
    """
    import logging

    logging.getLogger("keyratio").addHandler(logging.NullHandler())  # the report says it all
    started, chosen = time.monotonic(), options.given(rest)
    if scheduler:
        from keyratio import distributed

        built = distributed.build(scheduler, out, files, label, **options.given(chosen | {"threads": None}))
    else:
        with progress_bar() as progress:
            built = keyratio.build(out, files, label, progress=progress, **chosen)
    for note in built.notes:
        say(note)
    shown = without_secrets(out) if is_url(out) else out
    say(
        f"Built {shown} from {counted(built.ngrams, 'n-gram')} in {time.monotonic() - started:.1f} s"
        f"{skipping(built.bad_records, built.unmatched)}; it keeps {counted(built.promoted, 'key')}."
    )


@click.command()
@click.argument("a")
@click.argument("b")
@options.how_many
@options.estimator
@options.settings
@options.filters
@options.resources
@options.text_reading
@click.option("--b-total", type=int, metavar="N", help="B is a reference list of counts, drawn from N n-grams.")
@options.plot
@options.as_json
def compare(
    a: str,
    b: str,
    k: int,
    everything: bool,
    b_total: int | None,
    plot: str | None,
    as_json: bool,
    **rest: Any,
) -> None:
    """Show what distinguishes corpus A from corpus B, in both directions.

    Each is a file or a folder. No store is kept. A score of inf marks a key that the other side never has.
    """
    plots, chosen = options.plots_for(plot), options.given(rest)
    if b_total is not None:
        chosen["b_options"] = options.given({"format": "counts", "total": b_total, "encoding": rest["encoding"]})
    with progress_bar() as progress:
        result = keyratio.compare(a, b, None if everything else k, progress=progress, **chosen)
    sides = {f"A: {a}": result.a, f"B: {b}": result.b}
    if plots:
        plots.top(sides, plot, chosen.get("estimator", "l1"))
    if result.bad_records:
        say(f"Skipped {counted(result.bad_records, 'bad record')}.")
    if on_terminal(as_json):
        for title, rows in sides.items():
            show(["key", "score", "here", "there"], rows, as_json, title=f"Typical of {title}")
            print()
    else:
        show(
            ["side", *keyratio.Row._fields],
            [(side, *row) for side, rows in zip("ab", sides.values(), strict=True) for row in rows],
            as_json,
        )
