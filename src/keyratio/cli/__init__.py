"""The command line: a thin layer over the public API."""

from __future__ import annotations

import io
import signal
import sys

import click

import keyratio
from keyratio.cli import adding, counting, documents, maintenance, measuring, querying, timing
from keyratio.cli.output import say
from keyratio.errors import OutOfMemory


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(keyratio.__version__, prog_name="keyratio")
def command() -> None:
    """Count n-grams exactly, and ask how much likelier each is under a label.

    \b
      keyratio add mail.kr spam.txt --label spam
      keyratio add mail.kr inbox/
      keyratio top mail.kr spam
      keyratio get mail.kr spam "win cash"

    Results are a table on a terminal, TSV in a pipe, and JSON Lines with --json.
    """


for module in (adding, counting, querying, documents, timing, maintenance, measuring):
    for member in vars(module).values():
        if isinstance(member, click.Command):
            command.add_command(member)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that temporary files go
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        command(prog_name="keyratio")
    except MemoryError:
        say(f"error: {OutOfMemory()}")
        sys.exit(1)
    except (keyratio.Error, OSError) as error:
        failures = getattr(error, "added", None)
        for _, message in failures.by_path["failed"] if failures else [("", error)]:
            say(f"error: {message}")
        sys.exit(1)
