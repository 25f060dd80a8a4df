"""Commands that add files to a live store, and take them back."""

from __future__ import annotations

import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

import click

import keyratio
from keyratio.cli import options
from keyratio.cli.helping import command
from keyratio.cli.output import progress_bar, say, show_text, size, skipping
from keyratio.formatting.cells import json_text
from keyratio.reading.options import AddOptions, Reading
from keyratio.settings import take
from keyratio.wording import counted

if TYPE_CHECKING:
    from keyratio.ingest.results import Added
    from keyratio.reading.understanding import Kind

_LISTED_FILES = 10
_LISTED_LABELS = 8


@contextmanager
def _stop_on_signal() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM asks for a clean stop; a second one ends the process as usual."""
    stop, received = threading.Event(), []
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def request_stop(number: int, _: object) -> None:
        received.append(number)
        stop.set()
        restore()

    for number in before:
        signal.signal(number, request_stop)
    try:
        yield stop
    finally:
        restore()
    if received:
        sys.exit(128 + received[0])


def _say_some(messages: Iterable[str], of_the_rest: str) -> None:
    rest = iter(messages)
    for _, message in zip(range(_LISTED_FILES), rest, strict=False):
        say(message)
    if more := sum(1 for _ in rest):
        say(f"and {counted(more, 'more file')} {of_the_rest}")


def _state_of(store: keyratio.Store) -> str:
    info = store.info()
    labels = counted(len(info.labels), "label") + (f" ({', '.join(info.labels)})" if 0 < len(info.labels) < 7 else "")
    labels += f", {counted(len(info.periods), 'period')}" * bool(info.periods)
    return f"the store has {labels} and {counted(info.promoted, 'promoted key')}, in {size(info.file_bytes)}."


def _describe(kind: Kind) -> str:
    fields = "".join(
        f", {role} {field!r}" if role == "separator" else f", {role}: {field}" for role, field in kind.fields.items()
    )
    labels = ", ".join(kind.labels[:_LISTED_LABELS]) + ", ..." * (len(kind.labels) > _LISTED_LABELS)
    return (
        f"{kind.example}, and any like it: read as {kind.format}{fields}; {counted(len(kind.labels), 'label')}"
        + f" ({labels})" * bool(labels)
    )


def _report(store: keyratio.Store, added: Added, started: float, dry_run: bool) -> None:
    files, known, waiting = (added.by_path[name] for name in ("files", "already_counted", "waiting"))
    copy = "{}: a copy of {}, so only what is new in it counts"
    _say_some((copy.format(*pair) for pair in added.by_path["copies"]), "that are copies")
    _say_some((f"{path}: {why}; the rest waits for a later run" for path, why in waiting), "that wait")
    if added.identical:
        say(f"{counted(added.identical, 'new file')} had the same bytes as another, and counted all the same.")
    if added.replaced:
        periods = ", ".join(added.replaced[:_LISTED_FILES]) + (", ..." if len(added.replaced) > _LISTED_FILES else "")
        say(f"{'Would count' if dry_run else 'Counted'} {counted(len(added.replaced), 'period')} anew ({periods}).")
    if added.dropped:
        say(f"{'Would drop' if dry_run else 'Dropped'} the periods up to {added.dropped[-1]}.")
    for kind in added.kinds[:_LISTED_FILES]:
        say(_describe(kind))
        for record in kind.first if dry_run else []:
            say(f"  tokens {record['tokens']}, labels {record['labels']}")
    work = f"{counted(added.ngrams, 'n-gram')} from {counted(len(files), 'file')}"
    if formats := sorted({format for _, format in files if format}):
        work += f" ({', '.join(formats)})"
    skipped = skipping(added.bad_records, added.unmatched)
    if known:
        skipped += f", with nothing new in {counted(len(known), 'other file')}"
    if dry_run:
        _say_some((f"{path}: would be read as {format}" for path, format in files), "to read")
        say(f"Would add {work}{skipped}; nothing was changed.")
    elif added.ngrams or files or added.stopped or added.replaced:
        stopped = "Stopped at a commit. " if added.stopped else ""
        say(f"{stopped}Added {work} in {time.monotonic() - started:.1f} s{skipped}; {_state_of(store)}")
    elif known:
        say(f"Nothing new in {counted(len(known), 'file')}, already counted; {_state_of(store)}")
    elif not (waiting or added.by_path["failed"]):
        say(f"There are no files to count; {_state_of(store)}")


def _show_json(added: Added) -> None:
    """The lists of files are written as they are read, since they may be long."""

    def pieces() -> Iterator[str]:
        small = {field.name: getattr(added, field.name) for field in fields(added) if field.name != "by_path"}
        yield json_text(small | {"kinds": list(map(asdict, added.kinds))}).removesuffix("}")
        for name in ("files", "copies", "waiting", "failed"):
            yield f', "{name}": {{'
            for at, (path, detail) in enumerate(added.by_path[name]):
                yield f"{', ' if at else ''}{json_text(path)}: {json_text(detail)}"
            yield "}"
        yield ', "already_counted": ['
        for at, path in enumerate(added.by_path["already_counted"]):
            yield f"{', ' if at else ''}{json_text(path)}"
        yield "]}\n"

    show_text(pieces())


@contextmanager
def _opened(store: str, dry_run: bool, chosen: dict[str, Any]) -> Iterator[keyratio.Store]:
    """A dry run takes no lock, and creates no store."""
    from keyratio.jobs.comparing import temporary_store
    from keyratio.storage.connection import resolve
    from keyratio.storage.creation import is_vacant

    is_new = dry_run and is_vacant(resolve(store))
    with temporary_store(**chosen) if is_new else keyratio.open(store, "r" if dry_run else "c", **chosen) as opened:
        yield opened


@command("mail.kr spam.txt --label spam --lowercase")
@click.argument("store")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@options.label
@options.settings
@options.max_ledger
@options.resources
@options.reading
@options.periods
@click.option("--again", is_flag=True, help="Count the files from the start, even if they were counted before.")
@click.option(
    "--if-rewritten",
    type=click.Choice(["refuse", "new", "replace"]),
    default="refuse",
    show_default=True,
    help="If a file no longer holds what was counted: count it on top as a new file, or count its periods anew.",
)
@click.option(
    "--if-copy",
    type=click.Choice(["refuse", "skip", "count"]),
    default="refuse",
    show_default=True,
    help="If a new file starts with all that a counted one held: skip that part, or count it whole.",
)
@click.option("--change-options", is_flag=True, help="Read what is new in known files with today's options.")
@click.option("--dry-run", is_flag=True, help="Read the files and say what they would add, but change nothing.")
@click.option(
    "--interval", type=float, metavar="SECONDS", help="Commit this often.  [default: 5, or more in a large store]"
)
@options.wait
@options.scheduler
@click.option("-q", "--quiet", is_flag=True, help="Print only problems.")
@click.option("--json", "as_json", is_flag=True, help="Write what became of each file, as JSON.")
def add(
    store: str,
    files: tuple[str, ...],
    label: tuple[str, ...],
    scheduler: str | None,
    quiet: bool,
    as_json: bool,
    **rest: Any,
) -> None:
    """Count files into STORE, creating it if need be.

    A FILE may be a folder, a URL, compressed, or - for standard input. Run the same command again to resume, or to add
    what is new, though files have been moved, rotated or compressed. --theta, --ngrams, --tokenizer, --lowercase,
    --normalize, --count and --max-ledger are saved with the store.
    """
    import logging

    from keyratio.reading.discovery import require_any

    logging.getLogger("keyratio").addHandler(logging.NullHandler())  # the report says it all
    started, chosen = time.monotonic(), options.given(rest)
    how = take(chosen, AddOptions)
    require_any(files, Reading.of(label, how, AddOptions))  # so that a mistake leaves no new store
    how |= {name: chosen.pop(name, None) for name in ("again", "if_rewritten", "if_copy", "change_options", "keep")}
    dry_run, interval = chosen.pop("dry_run"), chosen.pop("interval", None)
    with _opened(store, dry_run, chosen) as opened, ExitStack() as until_reported:
        try:
            if scheduler and not dry_run:
                added = keyratio.distributed.add_files(scheduler, opened, files, label, **how)
            else:
                how |= {
                    "dry_run": dry_run,
                    "interval": interval,
                    "stop": until_reported.enter_context(_stop_on_signal()),
                }
                with nullcontext() if quiet else progress_bar() as progress:
                    added = opened.add_files(files, label, progress=progress, **how)
        except keyratio.InputError as error:
            if (added := error.added) is None:
                raise
        _say_some(added.notes, "with a note")
        if not quiet:
            _report(opened, added, started, dry_run)
        if as_json:
            _show_json(added)
        added.raise_failures()


@command("mail.kr spam.txt")
@click.argument("store")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@options.resources
@click.option("--encoding", default="utf-8", metavar="NAME", help="Only for files that keyratio 0.1.0 counted.")
@options.wait
def remove(store: str, files: tuple[str, ...], encoding: str, **rest: Any) -> None:
    """Take back what files added to STORE, as if it had never had them.

    Each is read with the options that it was counted with, so it must still hold what was counted.
    """
    keyratio.open(store).close()  # "c" would create it
    with keyratio.open(store, "c", **options.given(rest)) as opened:
        removed = opened.remove_files(files, encoding=encoding)
        shared = (
            f"{path}: its counts stay, since {other} holds the same lines" for path, other in removed.by_path["copies"]
        )
        _say_some(shared, "that are copies")
        work = f"{counted(removed.ngrams, 'n-gram')} of {counted(len(removed.by_path['files']), 'file')}"
        say(f"Took back {work}; {_state_of(opened)}")
