"""Commands about periods."""

from __future__ import annotations

from typing import Any

import click

import keyratio
from keyratio.cli import options
from keyratio.cli.helping import command
from keyratio.cli.output import say, show
from keyratio.formatting.cells import from_cell
from keyratio.wording import counted


@command("app.kr ERROR --during 2027-01")
@click.argument("store")
@click.argument("label")
@options.how_many
@options.estimator
@options.query_theta
@options.during
@options.filters
@options.stats
@options.as_json
def trending(store: str, label: str, k: int, everything: bool, as_json: bool, **rest: Any) -> None:
    """Rank the keys that are likelier under LABEL in the newest period, or --during others, than ever."""
    with keyratio.open(store) as opened:
        rows = opened.trending(label, None if everything else k, **options.given(rest))
    if not rows and k:
        say(f"No key is seen often enough under {label!r} then; try a lower --theta, or a longer --during.")
    show(rows.names, rows, as_json)


@command('app.kr ERROR "is full" --plot full.png')
@click.argument("store")
@click.argument("label")
@click.argument("key")
@options.during
@options.plot
@options.as_json
def history(store: str, label: str, key: str, during: str | None, plot: str | None, as_json: bool) -> None:
    """Show the counts of KEY under LABEL in each period, and its share of the label's n-grams."""
    plots = options.plots_for(plot)
    with keyratio.open(store) as opened:
        rows = opened.history(from_cell(key), label, during=during)
    if plots:
        plots.history(rows, plot, f"{key} under {label}")
    show(rows[0]._fields, rows, as_json)


@command("app.kr --before 2027-01-01")
@click.argument("store")
@click.option("--period", metavar="NAME", help="Forget this period.")
@click.option("--before", metavar="NAME", help="Forget every period that sorts before this name.")
@click.option("--label", metavar="L", help="Forget this label. Its n-grams stay in the totals.")
@options.resources
@options.wait
def drop(store: str, period: str | None, before: str | None, label: str | None, **rest: Any) -> None:
    """Forget periods or a label, with no need of the files. Those stay known, so they are not counted again."""
    keyratio.open(store).close()  # "c" would create it
    with keyratio.open(store, "c", **options.given(rest)) as opened:
        dropped = opened.drop(period=period, before=before, label=label)
        left = counted(len(opened.periods), "period")
    if label is not None:
        say(f"Dropped the label {label!r}.")
    elif period is not None and not dropped:
        say(f"The store has no period {period!r}, so nothing was dropped.")
    else:
        say(f"Dropped {counted(len(dropped), 'period')}; the store has {left}.")
