"""Commands that ask a store."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain, islice
from typing import Any

import click

import keyratio
from keyratio.cli import options
from keyratio.cli.output import on_terminal, say, show, show_records, size
from keyratio.querying.exporting import FORMATS, from_cell
from keyratio.querying.ranking import LabelledRow
from keyratio.wording import counted

store_and_label = options.group(click.argument("store"), click.argument("label"))


def _open(path: str) -> keyratio.Store:
    store = keyratio.open(path)
    if not store.info().exact:
        say("note: the capped ledger has folded, so f_nu and scores are lower bounds, and f_de an upper bound")
    return store


@click.command()
@click.argument("store")
@click.argument("label", required=False)
@options.how_many
@options.asking
@options.filters
@options.plot
@options.as_json
def top(store: str, label: str | None, k: int, everything: bool, plot: str | None, as_json: bool, **rest: Any) -> None:
    """Rank the keys that are likeliest under LABEL, or under each label."""
    if plot and label is None:
        raise keyratio.UsageError("--plot draws one label; name it")
    plots, query = options.plots_for(plot), options.given(rest)
    with _open(store) as opened:
        rows = opened.ranked(label, **query) if everything else iter(opened.top(label, k, **query))
    first = list(islice(rows, 100))
    if plots:
        plots.top({label: first}, plot, query.get("estimator", "l1"))
    if not first and k:
        say("No key is seen often enough; add more text, or try a lower --theta or fewer filters.")
    show((LabelledRow if label is None else keyratio.Row)._fields, chain(first, rows), as_json)


@click.command()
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
    with _open(store) as opened:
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


@click.command()
@click.argument("store")
@click.option("--files", is_flag=True, help="List the files that it has counted instead.")
@options.as_json
def info(store: str, files: bool, as_json: bool) -> None:
    """Show a store's settings, size, labels and checkpoints."""
    with keyratio.open(store) as opened:
        if files:
            from keyratio.writing.bookmarks import CountedFile

            return show(CountedFile._fields, opened.files(), as_json)
        facts: dict[str, Any] = asdict(opened.info()) | {"checkpoints": dict(opened.checkpoints)}
    if as_json:
        return show_records([facts])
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


@click.command()
@click.argument("store")
@click.argument("words", nargs=-1, required=True, metavar="[LABEL] OUT")
@click.option("--format", type=click.Choice(FORMATS), help="[default: by OUT's suffix]")
@options.asking
@options.filters
def export(store: str, words: tuple[str, ...], **rest: Any) -> None:
    """Write the ranked keys of LABEL, or of every label, to OUT: .tsv, .csv, .jsonl or .parquet."""
    if len(words) > 2:
        raise click.UsageError("give at most one LABEL, and then OUT")
    label, out = words[0] if len(words) == 2 else None, words[-1]
    with _open(store) as opened:
        say(f"Wrote {counted(opened.export(label, out, **options.given(rest)), 'key')} to {out}.")


@click.command()
@store_and_label
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@options.asking
@options.text_reading
@options.as_json
def score(store: str, label: str, files: tuple[str, ...], as_json: bool, **rest: Any) -> None:
    """Score each line or record by how much it looks like LABEL.

    The score is the mean ratio over its n-grams, and `matches` counts those that score. Records keep their
    fields and their order.
    """
    bad: list[None] = []
    live = "-" in files
    with _open(store) as opened:
        records = opened.score_file(files, label, on_bad=lambda: bad.append(None), **options.given(rest))
        if as_json:
            show_records(records, live=live)
        else:
            first = list(islice(records, 1 if live else 1000))
            names = list(dict.fromkeys(name for record in first for name in record)) or [
                "score",
                "matches",
                "ngrams",
            ]
            show(names, _as_rows(names, chain(first, records)), as_json, live=live)
    if bad:
        say(f"Skipped {counted(len(bad), 'bad record')}.")


def _as_rows(names: list[str], records: Iterator[dict[str, Any]]) -> Iterator[list[Any]]:
    for record in records:
        if late := record.keys() - names:
            raise keyratio.InputError(f"the field {min(late)!r} first appears after the header was written; use --json")
        yield [record.get(name) for name in names]


@click.command()
@store_and_label
@click.argument("text")
@options.asking
@options.as_json
def explain(store: str, label: str, text: str, as_json: bool, **rest: Any) -> None:
    """List the keys behind the score of TEXT. Their shares add up to it."""
    from keyratio.querying.scoring import Evidence

    with _open(store) as opened:
        show(Evidence._fields, opened.explain(text, label, **options.given(rest)), as_json)
