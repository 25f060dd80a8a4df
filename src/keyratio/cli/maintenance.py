"""Commands that work on whole stores."""

from __future__ import annotations

import sys
from typing import Any

import click

import keyratio
from keyratio.cli import options
from keyratio.cli.helping import command, group
from keyratio.cli.output import say, size
from keyratio.remote import is_url, without_secrets
from keyratio.wording import counted

store_and_out = group(click.argument("store"), click.argument("out"))


def _describe(verb: str, path: str) -> None:
    with keyratio.open(path) as store:
        info = store.info()
    say(f"{verb} {path}: {counted(info.promoted, 'promoted key')} at theta={info.theta:g}, in {size(info.file_bytes)}.")


@command("mail.kr small.kr")
@store_and_out
@options.during
def freeze(store: str, out: str, during: str | None) -> None:
    """Write the promoted keys alone, as one small read-only file.

    A frozen store already at OUT is replaced atomically.
    """
    with keyratio.open(store) as opened:
        opened.freeze(out, during=during)
    say(f"Wrote {without_secrets(out)}.") if is_url(out) else _describe("Wrote", out)


@command("mail.kr copy.kr")
@store_and_out
def backup(store: str, out: str) -> None:
    """Copy the last commit to OUT, even while a writer runs."""
    with keyratio.open(store) as opened:
        opened.backup(out)
    _describe("Wrote", out)


@command("mail.kr 5")
@click.argument("store")
@click.argument("value", type=float)
def theta(store: str, value: float) -> None:
    """Change a live store's threshold, up or down, with no recount."""
    keyratio.open(store).close()  # "c" would create it
    with keyratio.open(store, "c") as opened:
        opened.set_theta(value)
    _describe("Changed", store)


@command("all.kr monday.kr tuesday.kr")
@click.argument("out")
@click.argument("stores", nargs=-1, required=True, metavar="STORE...")
@options.resources
def merge(out: str, stores: tuple[str, ...], **rest: Any) -> None:
    """Join live stores into a new one, as if one process had counted everything."""
    keyratio.merge(out, stores, **options.given(rest))
    _describe("Wrote", out)


@command("mail.kr")
@click.argument("store")
@options.memory
def compact(store: str, **rest: Any) -> None:
    """Give free space back to the disk. No process may have STORE open."""
    keyratio.compact(store, **options.given(rest))
    _describe("Compacted", store)


@command("mail.kr")
@click.argument("store")
def check(store: str) -> None:
    """Verify checksums, totals, and that table and ledger agree."""
    problems = keyratio.check(store)
    for problem in problems:
        say(f"error: {problem}")
    if problems:
        sys.exit(1)
    say(f"{store} is sound.")
