"""Commands about documents."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import click

import keyratio
from keyratio.cli import options
from keyratio.cli.helping import command, group
from keyratio.cli.output import open_to_ask, say, show, show_listing
from keyratio.formatting.cells import from_cell
from keyratio.formatting.listing import Listing
from keyratio.wording import counted

_files = click.argument("files", nargs=-1, required=True, metavar="FILE...")
_output = group(
    click.option("-o", "--out", metavar="FILE", help="Write the records here: .jsonl, .parquet, .csv or .tsv."),
    options.as_json,
)


def _write(records: Callable[..., Listing], files: tuple[str, ...], out: str | None, as_json: bool) -> None:
    bad: list[None] = []
    listing = records(on_bad=lambda: bad.append(None))
    if out is None:
        show_listing(listing, as_json, live="-" in files)
    else:
        say(f"Wrote {counted(listing.write(out, 'jsonl' if as_json else None), 'record')} to {options.shown(out)}.")
    if bad:
        say(f"Skipped {counted(len(bad), 'bad record')}.")


@command("mail.kr spam inbox.jsonl --top 100 --out suspects.parquet")
@options.store_and_label
@_files
@click.option("--top", type=click.IntRange(0), metavar="N", help="Only the N best records, best first.")
@click.option("--min-score", type=float, metavar="S", help="Only the records that score at least S.")
@_output
@options.scoring
@options.text_reading
@options.resources
def score(store: str, label: str, files: tuple[str, ...], out: str | None, as_json: bool, **rest: Any) -> None:
    """Score each line or record by how much it looks like LABEL.

    Above 1, it looks more like LABEL than like the rest. `matches` counts the n-grams that had a say. Records keep
    their fields and their order.
    """
    with open_to_ask(store, rest) as opened:
        _write(partial(opened.score_file, files, label, **options.given(rest)), files, out, as_json)


@command("mail.kr inbox.jsonl --json")
@click.argument("store")
@_files
@_output
@options.during
@options.text_reading
@options.resources
def classify(store: str, files: tuple[str, ...], out: str | None, as_json: bool, **rest: Any) -> None:
    """Give each line or record its best label.

    `margin` is that label's lead over the next, in log odds. Records keep their fields and their order.
    """
    with open_to_ask(store, rest) as opened:
        _write(partial(opened.classify_file, files, **options.given(rest)), files, out, as_json)


@command('mail.kr spam "win cash now"')
@options.store_and_label
@click.argument("text")
@options.scoring
@options.as_json
def explain(store: str, label: str, text: str, as_json: bool, **rest: Any) -> None:
    """List the keys behind the score of TEXT.

    Their shares add up to its logarithm, or with --estimator to the score itself.
    """
    from keyratio.querying.scoring import Evidence

    with open_to_ask(store) as opened:
        show(Evidence._fields, opened.explain(text, label, **options.given(rest)), as_json)


@command('"win cash" inbox/ --store mail.kr')
@click.argument("key")
@_files
@click.option("--store", metavar="STORE", help="Split the text as this store does.")
@options.how_many
@click.option("--width", type=click.IntRange(0), metavar="N", help="Tokens on each side.  [default: 8]")
@options.as_json
@group(options.splitting, section="Splitting text, without --store")
@options.text_reading
def examples(key: str, files: tuple[str, ...], k: int, everything: bool, as_json: bool, **rest: Any) -> None:
    """Show KEY, or any phrase, in its context, with its file and line."""
    from keyratio.jobs.concordance import Example
    from keyratio.storage.connection import is_store

    if is_store(key):
        raise keyratio.UsageError(f"{key} is a store; write `keyratio examples KEY FILE... --store {key}`")
    found = keyratio.examples(from_cell(key), files, None if everything else k, **options.given(rest))
    if not found and k:
        say(f"{key!r} is not in these files" + "; if a store found it, pass --store" * (not rest["store"]) + ".")
    show(Example._fields, found, as_json)
