"""Commands that add files to a live store, and take them back."""

from __future__ import annotations

import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

import keyratio
from keyratio.cli import options
from keyratio.cli.helping import command
from keyratio.cli.output import progress_bar, say, show_record, size, skipping
from keyratio.reading.options import AddOptions, Reading
from keyratio.settings import take
from keyratio.wording import counted

if TYPE_CHECKING:
    from keyratio.reading.understanding import Kind
    from keyratio.writing.ingestion import Added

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
    copy = "{}: a copy of {}, so only what is new in it counts; --again counts it whole"
    _say_some((copy.format(*pair) for pair in added.copies.items()), "that are copies")
    unchanged = (path for path in added.already_counted if path not in added.copies and path not in added.waiting)
    _say_some((f"{path}: already counted, so skipped; --again counts it anew" for path in unchanged), "already counted")
    _say_some((f"{path}: {why}; the rest waits for a later run" for path, why in added.waiting.items()), "that wait")
    if added.dropped:
        say(f"{'Would drop' if dry_run else 'Dropped'} the periods up to {added.dropped[-1]}.")
    _say_some(added.notes, "with a note")
    for kind in added.kinds[:_LISTED_FILES]:
        say(_describe(kind))
        for record in kind.first if dry_run else []:
            say(f"  tokens {record['tokens']}, labels {record['labels']}")
    formats = ", ".join(sorted(set(filter(None, added.files.values()))))
    work = f"{counted(added.ngrams, 'n-gram')} from {counted(len(added.files), 'file')}" + f" ({formats})" * bool(
        formats
    )
    if dry_run:
        _say_some((f"{path}: would be read as {format}" for path, format in added.files.items()), "to read")
        say(f"Would add {work}{skipping(added.bad_records, added.unmatched)}; nothing was changed.")
    elif added.ngrams or added.files or added.already_counted or not added.failed:
        seconds = f"{time.monotonic() - started:.1f} s{skipping(added.bad_records, added.unmatched)}"
        say(f"{'Stopped at a commit. ' * added.stopped}Added {work} in {seconds}; {_state_of(store)}")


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
    type=click.Choice(["refuse", "new"]),
    default="refuse",
    show_default=True,
    help="What to do with a file that was edited since it was counted.",
)
@click.option("--dry-run", is_flag=True, help="Read the files and say what they would add, but change nothing.")
@click.option(
    "--interval", type=float, metavar="SECONDS", help="Commit this often.  [default: 5, or more in a large store]"
)
@options.wait
@options.scheduler
@click.option("--json", "as_json", is_flag=True, help="Write what became of each file, as JSON.")
def add(
    store: str, files: tuple[str, ...], label: tuple[str, ...], scheduler: str | None, as_json: bool, **rest: Any
) -> None:
    """Count files into STORE, creating it if need be.

    A FILE may be a folder, a URL, compressed, or - for standard input. Run the same command again to resume, or to add
    what is new, though files have been moved, rotated or compressed. --theta, --ngrams, --tokenizer, --lowercase,
    --normalize, --count and --max-ledger are saved with the store.
    """
    import logging

    from keyratio.reading.finding import require_any

    logging.getLogger("keyratio").addHandler(logging.NullHandler())  # the report says it all
    started, chosen = time.monotonic(), options.given(rest)
    how = take(chosen, AddOptions)
    require_any(files, Reading.of(label, how, AddOptions))  # so that a mistake leaves no new store
    how |= {name: chosen.pop(name, None) for name in ("again", "if_rewritten", "keep")}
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
                with progress_bar() as progress:
                    added = opened.add_files(files, label, progress=progress, **how)
        except keyratio.InputError as error:
            if (added := error.added) is None:
                raise
        _report(opened, added, started, dry_run)
        if as_json:
            show_record(asdict(added))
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
            f"{path}: its counts stay, since {other} holds the same lines" for path, other in removed.copies.items()
        )
        _say_some(shared, "that are copies")
        work = f"{counted(removed.ngrams, 'n-gram')} of {counted(len(removed.files), 'file')}"
        say(f"Took back {work}; {_state_of(opened)}")
