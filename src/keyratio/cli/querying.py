"""Commands that ask a store."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import click

import keyratio
from keyratio.cli import options
from keyratio.cli.helping import command
from keyratio.cli.output import on_terminal, open_to_ask, say, show, show_listing, show_record, size
from keyratio.formatting.cells import from_cell
from keyratio.formatting.listing import FORMATS
from keyratio.store import connection_of
from keyratio.wording import counted


@command("mail.kr spam -k 10 --words-only")
@click.argument("store")
@click.argument("label", required=False)
@options.how_many
@options.asking
@options.filters
@options.stats
@options.plot
@options.as_json
def top(store: str, label: str | None, k: int, everything: bool, plot: str | None, as_json: bool, **rest: Any) -> None:
    """Rank the keys that are likeliest under LABEL, or under each label."""
    if plot and label is None:
        raise keyratio.UsageError("--plot draws one label; name it")
    plots, query = options.plots_for(plot), options.given(rest)
    with open_to_ask(store) as opened:
        if everything and not plots:
            return show_listing(opened.ranked(label, **query), as_json)
        rows = opened.top(label, None if everything else k, **query)
    if plots:
        plots.top({label: rows}, plot, query.get("estimator", "l1"))
    if not rows and k:
        say("No key passes the filters and is seen often enough; try fewer filters, a lower --theta or more text.")
    show(rows.names, rows, as_json)


@command('mail.kr spam "win cash" "see you"')
@click.argument("store")
@click.argument("words", nargs=-1, required=True, metavar="LABEL KEY...")
@options.flag("--all-labels", help="Name no LABEL, and get a row for each that has the key.")
@options.asking
@options.as_json
def get(store: str, words: tuple[str, ...], all_labels: bool, as_json: bool, **rest: Any) -> None:
    """Show the ratio and counts of each KEY, such as "based in".

    Counts are blank for a key that a frozen store did not keep. Put -- before a key that starts with a dash.
    """
    if len(words) < 2 and not all_labels:
        raise click.UsageError("give a LABEL and a KEY, or --all-labels and a KEY")
    with open_to_ask(store) as opened:
        if all_labels:
            from keyratio.querying.profiles import LabelCounts

            found = [(key, *row) for key in words for row in opened.profile(from_cell(key), **options.given(rest))]
            return show(["key", *LabelCounts._fields], found, as_json)
        rows = opened.lookup(map(from_cell, words[1:]), words[0], **options.given(rest))
    show(
        ["key", "score", *keyratio.Counts._fields],
        [(key, score, *(counts or [None] * 4)) for key, score, counts in rows],
        as_json,
    )


@command("mail.kr --files")
@click.argument("store")
@click.option("--files", is_flag=True, help="List the files that it has counted instead.")
@options.as_json
def info(store: str, files: bool, as_json: bool) -> None:
    """Show a store's settings, size, labels and checkpoints."""
    with keyratio.open(store) as opened:
        if files:
            from keyratio.tracking.inventory import CountedFile, counted_files

            return show(CountedFile._fields, counted_files(connection_of(opened)), as_json)
        facts: dict[str, Any] = asdict(opened.info()) | {"checkpoints": dict(opened.checkpoints)}
    if as_json:
        return show_record(facts)
    facts["ngrams"] = "-".join(map(str, sorted(set(facts["ngrams"]))))
    if not facts["exact"]:
        facts["exact"] = "False: counts are bounds, and no ratio is above the exact one"
    facts["periods"] = " ".join(facts["periods"]) or None
    facts["total"] = sum(facts.pop("totals").values())
    facts |= {f"label {name}": sum(totals.values()) for name, totals in facts.pop("labels").items()}
    facts |= {f"checkpoint {name}": value for name, value in facts.pop("checkpoints").items()}
    if on_terminal(as_json):
        facts = {
            name.removesuffix("_bytes"): size(value)
            if name.endswith(("_bytes", "_ledger")) and value
            else f"{value:,}"
            if type(value) is int
            else str(value)
            for name, value in facts.items()
        }
    show(["name", "value"], facts.items(), as_json)


@command("mail.kr spam spam.csv --stats")
@click.argument("store")
@click.argument("words", nargs=-1, required=True, metavar="[LABEL] OUT")
@click.option("--format", type=click.Choice(FORMATS), help="[default: by OUT's suffix]")
@options.asking
@options.filters
@options.stats
def export(store: str, words: tuple[str, ...], **rest: Any) -> None:
    """Write the ranked keys of LABEL, or of every label, to OUT: .tsv, .csv, .jsonl or .parquet."""
    if len(words) > 2:
        raise click.UsageError("give at most one LABEL, and then OUT")
    label, out = words[0] if len(words) == 2 else None, words[-1]
    with open_to_ask(store) as opened:
        say(f"Wrote {counted(opened.export(label, out, **options.given(rest)), 'key')} to {options.shown(out)}.")
