"""Commands that count files with no live store."""

from __future__ import annotations

import time
from typing import Any

import click

import keyratio
from keyratio import estimators
from keyratio.cli import options
from keyratio.cli.helping import command
from keyratio.cli.output import on_terminal, progress_bar, say, show, skipping
from keyratio.wording import counted


@command("small.kr spam.txt --label spam --background inbox/")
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
    say(
        f"Built {options.shown(out)} from {counted(built.ngrams, 'n-gram')} in {time.monotonic() - started:.1f} s"
        f"{skipping(built.bad_records, built.unmatched)}; it keeps {counted(built.promoted, 'key')}."
    )


@command("early.txt recent.txt --lowercase --collapse --plot keyness.png")
@click.argument("a")
@click.argument("b")
@options.how_many
@options.estimator
@click.option(
    "--against",
    type=click.Choice(["all", "rest"]),
    help="Both sides, or the other.  [default: all; rest for g2 and log_ratio]",
)
@options.settings
@options.filters
@options.stats
@options.resources
@options.text_reading
@click.option("--b-total", type=int, metavar="N", help="B is a reference list of counts, drawn from N n-grams.")
@options.plot
@click.option("--scatter", metavar="FILE", help="Also draw the keys by their rates on the two sides.")
@options.as_json
def compare(
    a: str,
    b: str,
    k: int,
    everything: bool,
    b_total: int | None,
    plot: str | None,
    scatter: str | None,
    as_json: bool,
    **rest: Any,
) -> None:
    """Show what distinguishes corpus A from corpus B, in both directions.

    Each is a file, a folder or a live store. A score says how much likelier a key is on its side than in both
    together. Keys with punctuation are left out unless you pass --punctuation.
    """
    plots, chosen = options.plots_for(plot, scatter), options.given(rest)
    if b_total is not None:
        chosen["b_options"] = options.given({"format": "counts", "total": b_total, "encoding": rest["encoding"]})
    with progress_bar() as progress:
        result = keyratio.compare(a, b, None if everything else k, progress=progress, **chosen)
    if plot:
        plots.compare(result, plot, (a, b))
    if scatter:
        plots.frequencies(result, scatter, (a, b))
    if result.bad_records:
        say(f"Skipped {counted(result.bad_records, 'bad record')}.")
    if k and not (result.a or result.b):
        say("No key is seen often enough, and more on one side than the other; try a lower --theta or fewer filters.")
    if not on_terminal(as_json):
        rows = [(side, *row) for side, ranking in (("a", result.a), ("b", result.b)) for row in ranking]
        return show(["side", *result.a.names], rows, as_json)
    is_both = chosen.get("against", "all" if result.estimator in estimators.RATIOS else "rest") == "all"
    for title, ranking in ((f"A: {a}", result.a), (f"B: {b}", result.b)):
        names = ["key", "score", "here", "in both" if is_both else "there", *ranking.names[4:]]
        show(names, ranking, as_json, title=f"Typical of {title}")
        print()
