"""Merging runs, so that look-ups stay quick and the file stays small."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from keyratio.kernel.counting.rows import LAST_KEY
from keyratio.storage.manifest import KINDS, LABELLED, REMAINDERS, SUMS, TABLE, Manifest, Run
from keyratio.storage.snapshot import Snapshot, ranges_for
from keyratio.storage.staging import Blocks, RunWriter, Stage, size_of

OUTWEIGHED = 2.9  # a run is merged with all newer ones when they outweigh it by this factor
MOST_RUNS = 24
MOST_REPETITION = 1.4  # rows stored for each row that a full merge would leave
SAMPLE_BYTES = 32 << 10
_TRANSACTION_BYTES = 64 << 10  # that could be merged in the time of one
MERGED_FOR_EACH_BYTE = 8  # of fresh counts, at most, which is enough to keep up


def merge_due_runs(stage: Stage, book: Manifest, publish: Callable[[], None], allowance: float) -> float:
    """Merge committed runs in place, about `allowance` bytes of them, and return what is left of that.

    `publish` flushes the stage with the manifest. A merge that is cut short goes on in a later call.
    """
    for kind in (SUMS if book.is_window else TABLE, REMAINDERS, LABELLED):
        while allowance > 0 and (due := _next_merge(stage, book, kind)):
            allowance -= _merge(stage, book, kind, *due, publish, allowance) + _TRANSACTION_BYTES
            publish()
    return allowance


def merge_spills(stage: Stage, manifest: Manifest, keep: set[int]) -> None:
    """Merge a draft's own runs, but for those in `keep`. No reader waits on them, so many may gather first."""
    for kind in (REMAINDERS, LABELLED, TABLE):
        runs = manifest.runs[kind]
        fixed = sum(run.id in keep for run in runs)
        gathered = MOST_RUNS if manifest.settings.max_ledger is None else 1
        if len(runs) - fixed > gathered and (first := _first_due(stage, manifest, kind, runs[fixed:])) is not None:
            _merge(stage, manifest, kind, fixed + first, None, stage.flush)
    stage.flush()


def _next_merge(stage: Stage, book: Manifest, kind: str) -> tuple[int, int | None] | None:
    """The place of its first input; and that of its output, if it was cut short. Newer runs go first."""
    runs = book.runs[kind]
    output = max((at for at, run in enumerate(runs) if run.high < LAST_KEY), default=-1)
    if (first := _first_due(stage, book, kind, runs[output + 1 :])) is not None:
        return output + 1 + first, None
    if output < 0:
        return None
    first = output
    while first and runs[first - 1].low > runs[output].high:
        first -= 1
    return first, output


def _first_due(stage: Stage, manifest: Manifest, kind: str, runs: Sequence[Run]) -> int | None:
    sizes = [run.nbytes for run in runs]
    if len(runs) > 1 and sum(sizes) > MOST_REPETITION * max(sizes):
        # Keys are uniform, so a sliver of the hash space shows how often the runs repeat one another.
        high = min(LAST_KEY, LAST_KEY // sum(sizes) * SAMPLE_BYTES)

        def repeats(snapshot: Snapshot) -> bool:
            stored = sum(len(snapshot.read(kind, 0, high, [run], text=False)) for run in runs)
            return stored > MOST_REPETITION * len(snapshot.read(kind, 0, high, runs, text=False))

        if stage.connection.read(repeats, manifest):
            return 0
    return first_outweighed(sizes)


def first_outweighed(sizes: Sequence[int]) -> int | None:
    for first in range(len(sizes) - 1):
        if sum(sizes[first + 1 :]) >= OUTWEIGHED * sizes[first]:
            return first
    return MOST_RUNS // 2 if len(sizes) > MOST_RUNS else None


def _merge(
    stage: Stage,
    book: Manifest,
    kind: str,
    first: int,
    begun: int | None,
    flush: Callable[[], None],
    allowance: float = math.inf,
) -> int:
    """Free the inputs as the output grows, so that the file never holds both whole. Return the bytes merged."""
    runs = book.runs[kind]
    inputs, newer = runs[first:begun], [] if begun is None else runs[begun + 1 :]
    output = RunWriter(stage, kind, None if begun is None else runs[begun])
    stride = max(128 << 10, min(stage.budget.transaction, book.nbytes(*KINDS) // 16))

    def merge_range(snapshot: Snapshot, bounds: tuple[int, int]) -> Blocks:
        return output.encode(snapshot.read(kind, *bounds, inputs), *bounds)

    size, step = sum(run.nbytes for run in inputs), int(min(stage.budget.step, 2 * stride, allowance + (64 << 10)))
    ranges = ranges_for(size, step, 0 if begun is None else runs[begun].high + 1)
    wanted = ranges if allowance >= size else ranges[: math.ceil(len(ranges) * allowance / size)]
    for (_, high), blocks in zip(wanted, stage.map(book, merge_range, wanted, size_of), strict=True):
        output.extend(blocks)
        if high == wanted[-1][1] or stage.pending_bytes >= stride:
            stage.drop([run.id for run in inputs], high)
            runs[first:] = [run.after(high) for run in inputs if run.high > high] + output.runs() + newer
            if high < wanted[-1][1]:
                flush()
    return size * len(wanted) // len(ranges)
