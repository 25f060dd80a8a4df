"""Commands that count files."""

from __future__ import annotations

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

import keyratio
from keyratio.cli import options
from keyratio.cli.output import counted, on_terminal, progress_bar, say, show, size
from keyratio.reading.options import ReadOptions
from keyratio.settings import take

if TYPE_CHECKING:
    from keyratio.writing.ingestion import Added

label_option = click.option(
    "--label", multiple=True, metavar="L", help="Count everything in the files under this label."
)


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


def _skipped(bad_records: int) -> str:
    return f", skipping {counted(bad_records, 'bad record')}" if bad_records else ""


def _report(store: keyratio.Store, added: Added, started: float) -> None:
    for path in added.already_counted[:10]:
        say(f"{path}: already counted, so skipped; --again counts it anew")
    if len(added.already_counted) > 10:
        say(f"skipped {len(added.already_counted) - 10:,} more files that are already counted")
    info, formats = store.info(), ", ".join(sorted(set(filter(None, added.files.values()))))
    files = counted(len(added.files), "file") + (f" ({formats})" if formats else "")
    labels = counted(len(info.labels), "label") + (f" ({', '.join(info.labels)})" if 0 < len(info.labels) < 7 else "")
    say(
        f"{'Stopped at a commit. ' * added.stopped}Added {counted(added.ngrams, 'n-gram')} from {files} in "
        f"{time.monotonic() - started:.1f} s{_skipped(added.bad_records)}; the store has {labels} and "
        f"{counted(info.promoted, 'promoted key')}, in {size(info.file_bytes)}."
    )


@click.command()
@click.argument("store")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@label_option
@options.settings
@options.max_ledger
@options.resources
@options.reading
@click.option("--again", is_flag=True, help="Count the files from the start, even if they were counted before.")
@click.option(
    "--interval",
    type=float,
    default=5.0,
    show_default=True,
    metavar="SECONDS",
    help="Commit at least this often.",
)
@click.option("--wait", is_flag=True, help="Wait for another writer to finish.")
@options.scheduler
def add(
    store: str,
    files: tuple[str, ...],
    label: tuple[str, ...],
    again: bool,
    interval: float,
    scheduler: str | None,
    **rest: Any,
) -> None:
    """Count files into STORE, creating it if need be.

    A FILE may be a folder, compressed, or - for standard input. Run the same command again to resume, or to
    add what a file has gained. --theta, --ngrams, --tokenizer, --lowercase and --max-ledger are saved with
    the store.
    """
    from keyratio.reading.source import sources_for

    started, chosen = time.monotonic(), options.given(rest)
    reading = take(chosen, ReadOptions)
    paths = [source.path for source in sources_for(files, label, reading)]  # so that a mistake leaves no new store
    with keyratio.open(store, "c", **chosen) as opened:
        if scheduler:
            from keyratio import distributed

            _report(
                opened,
                distributed.add_files(scheduler, opened, paths, label, again=again, **reading),
                started,
            )
            return
        with _stop_on_signal() as stop:
            with progress_bar() as progress:
                added = opened.add_files(
                    paths, label, again=again, interval=interval, progress=progress, stop=stop, **reading
                )
            _report(opened, added, started)


@click.command()
@click.argument("out")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@label_option
@options.background
@options.settings
@options.resources
@options.reading
@options.scheduler
def build(out: str, files: tuple[str, ...], label: tuple[str, ...], scheduler: str | None, **rest: Any) -> None:
    """Write a frozen store straight from files, with no ledger.

    The result equals `add` followed by `freeze`. The files are read more than once, so they cannot be pipes.
    """
    started, chosen = time.monotonic(), options.given(rest)
    if scheduler:
        from keyratio import distributed

        built = distributed.build(scheduler, out, files, label, **options.given(chosen | {"threads": None}))
    else:
        with progress_bar() as progress:
            built = keyratio.build(out, files, label, progress=progress, **chosen)
    say(
        f"Built {out} from {counted(built.ngrams, 'n-gram')} in {time.monotonic() - started:.1f} s"
        f"{_skipped(built.bad_records)}; it keeps {counted(built.promoted, 'key')}."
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
