"""Merging runs, so that look-ups stay quick and the file stays small."""

from __future__ import annotations

from collections.abc import Sequence

from keyratio.kernel.counting.rows import LAST_KEY
from keyratio.storage.manifest import KINDS, LABELLED, REMAINDERS, TABLE, Manifest, Run
from keyratio.storage.snapshot import Snapshot, ranges_for
from keyratio.storage.staging import Blocks, RunWriter, Stage, size_of

OUTWEIGHED = 2.9  # a run is merged with all newer ones when they outweigh it by this factor
MOST_RUNS = 24
MOST_REPETITION = 1.4  # rows stored for each row that a full merge would leave
SAMPLE_BYTES = 32 << 10


def merge_due_runs(stage: Stage, manifest: Manifest) -> None:
    """Merge runs of the last commit's `manifest`, in place. Each step is published."""
    merged = False
    for kind in (REMAINDERS, LABELLED, TABLE):
        if (first := _first_due(stage, manifest, kind, manifest.runs[kind])) is not None:
            _merge(stage, manifest, kind, first, publish=True)
            merged = True
    stage.flush(manifest if merged else None)


def merge_spills(stage: Stage, manifest: Manifest, keep: set[int]) -> None:
    """Merge a draft's own runs, but for those in `keep`. No reader waits on them, so many may gather first."""
    for kind in (REMAINDERS, LABELLED, TABLE):
        runs = manifest.runs[kind]
        fixed = sum(run.id in keep for run in runs)
        gathered = MOST_RUNS if manifest.settings.max_ledger is None else 1
        if len(runs) - fixed > gathered and (first := _first_due(stage, manifest, kind, runs[fixed:])) is not None:
            _merge(stage, manifest, kind, fixed + first, publish=False)
    stage.flush()


def _first_due(stage: Stage, manifest: Manifest, kind: str, runs: Sequence[Run]) -> int | None:
    sizes = [run.nbytes for run in runs]
    if len(runs) > 1 and sum(sizes) > MOST_REPETITION * max(sizes):
        # Keys are uniform, so a sliver of the hash space shows how often the runs repeat one another.
        high = min(LAST_KEY, LAST_KEY // sum(sizes) * SAMPLE_BYTES)

        def repeats(snapshot: Snapshot) -> bool:
            stored = sum(len(snapshot.read(kind, 0, high, [run])) for run in runs)
            return stored > MOST_REPETITION * len(snapshot.read(kind, 0, high, runs))

        if stage.connection.read(repeats, manifest):
            return 0
    return first_outweighed(sizes)


def first_outweighed(sizes: Sequence[int]) -> int | None:
    for first in range(len(sizes) - 1):
        if sum(sizes[first + 1 :]) >= OUTWEIGHED * sizes[first]:
            return first
    return MOST_RUNS // 2 if len(sizes) > MOST_RUNS else None


def _merge(stage: Stage, manifest: Manifest, kind: str, first: int, *, publish: bool) -> None:
    """Free the inputs as the output grows, so that the file never holds both whole."""
    runs = manifest.runs[kind]
    inputs, output = runs[first:], RunWriter(stage, kind)
    stride = max(128 << 10, min(stage.budget.transaction, manifest.nbytes(*KINDS) // 16))

    def merge_range(snapshot: Snapshot, bounds: tuple[int, int]) -> Blocks:
        return output.encode(snapshot.read(kind, *bounds, inputs), *bounds)

    ranges = ranges_for(sum(run.nbytes for run in inputs), min(stage.budget.step, 2 * stride))
    for (_, high), blocks in zip(ranges, stage.map(manifest, merge_range, ranges, size_of), strict=True):
        output.extend(blocks)
        if high == LAST_KEY or stage.pending_bytes >= stride:
            stage.drop([run.id for run in runs[first:] if run.id != output.id], high)
            runs[first:] = [run.after(high) for run in inputs if run.high > high] + output.runs()
            if high < LAST_KEY:
                stage.flush(manifest if publish else None)
