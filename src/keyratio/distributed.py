"""Counting on a Dask cluster.

Workers count files or ranges of files (`count_share`), and each hash range of their rows is summed on a
worker (`reduce_live`, `reduce_frozen`). These are plain functions of their arguments with no side effects,
so a task that runs twice still counts once. Only the driver touches LMDB.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

from keyratio.budget import DEFAULT_MEMORY, MB, Budget
from keyratio.errors import Error, InputError, UsageError, import_extra
from keyratio.jobs.building import Built, nothing_labelled, sources_of
from keyratio.kernel.rows import TOTAL, Rows, hash_ranges, merge
from keyratio.kernel.slabs import BUCKETS
from keyratio.labels import Labels
from keyratio.reading.options import ReadOptions
from keyratio.reading.reader import HEAD_BYTES
from keyratio.reading.source import Paths, sources_for
from keyratio.reading.stream import Position
from keyratio.settings import Orders, Settings, parse_size
from keyratio.storage.connection import StrPath, resolve
from keyratio.storage.creation import new_store
from keyratio.storage.draft import Draft, Step
from keyratio.storage.manifest import FILES, TABLE
from keyratio.store import Store
from keyratio.writing.ingestion import Added, missing_label_field, plan_visits
from keyratio.writing.intake import Intake, Work
from keyratio.writing.resuming import Note, Visit
from keyratio.writing.shards import Part, Relabelling, Shard, count_in_memory

__all__ = ["add_files", "build"]

DEFAULT_SPLIT = "64MB"
_INPUT_PER_PART = 8 * MB


@dataclass
class Share:
    """One task's input: all that is new in a file, or the range of it from `start` to the byte `stop`."""

    visit: Visit
    start: Position | None = None
    stop: int | None = None
    notes: dict[str, Note] = field(default_factory=dict)


def plan_file(visit: Visit, settings: Settings, split: int) -> list[Share]:
    """Cut a large file at record boundaries. Skimming it also gives the digest that a rerun checks."""
    if visit.size <= split or not visit.source.peek().splittable:
        return [Share(visit)]
    starts = [visit.start or Position()]
    skim = replace(visit)
    for work in filter(None, skim.work(settings, min(split, MB), skimming=True)):
        position = work.chunk.position
        if position and position.settled - starts[-1].settled >= split:
            starts.append(position)
    assert skim.last is not None
    stops = [*(start.settled for start in starts[1:]), skim.last.end]
    if skim.last == visit.start:
        return [Share(visit)]
    return [Share(visit, start, stop, _note(skim)) for start, stop in zip(starts, stops, strict=True)]


def _note(visit: Visit) -> dict[str, Note]:
    assert visit.last is not None
    return {Visit.name_of(visit.source.path): visit.note_at(visit.last)}


def count_share(share: Share, settings: Settings, memory: int, part_count: int) -> tuple[Any, ...]:
    """The map step: ((shard, file notes), part 0, part 1, ...)."""
    intake, visit = Intake(settings, Budget(memory, 1)), replace(share.visit)

    def in_range() -> Iterator[Work]:
        if share.start == (visit.start or Position()):
            yield from visit.withdrawal(settings, intake.chunk_size)
        with visit.source.open(settings, intake.chunk_size, end=share.stop) as opened:
            yield from (Work(visit.source, chunk) for chunk in filter(None, opened.chunks(share.start)))

    work = visit.work(settings, intake.chunk_size) if share.stop is None else in_range()
    shard, parts = count_in_memory(intake, work, part_count)
    return (shard, share.notes or _note(visit)), *parts


def reduce_live(relabelling: Relabelling, parts: Sequence[Part]) -> Part:
    return relabelling.combine(parts)


def reduce_frozen(relabelling: Relabelling, parts: Sequence[Part], floor: int) -> Rows:
    totals, labelled = relabelling.combine(parts)
    promoted = labelled.exceeding(floor)
    return merge([totals.among(promoted).as_label(TOTAL), labelled.among(promoted)])


def _item(result: tuple[Any, ...], index: int) -> Any:
    return result[index]


class _Job:
    """The map step, run to its end, and the reduce step on demand."""

    def __init__(self, client: Any, visits: list[Visit], settings: Settings, memory: int, split: int | str) -> None:
        for visit in visits:
            if visit.pipe:
                raise InputError(f"{visit.source.path}: workers cannot read a pipe; save it to a shared disk")
            visit.source = replace(visit.source, path=os.path.abspath(visit.source.path))
        self._client = client
        size = sum(visit.size for visit in visits) * len(settings.orders)
        self.ranges = hash_ranges(min(BUCKETS, max(4, 1 << (size // _INPUT_PER_PART).bit_length())))
        range_bytes = max(parse_size(split), 2 * HEAD_BYTES)
        plans = client.gather([self._submit(plan_file, visit, settings, range_bytes) for visit in visits])
        self._counted = [
            self._submit(count_share, share, settings, memory, len(self.ranges)) for plan in plans for share in plan
        ]
        results = client.gather([self._submit(_item, counted, 0) for counted in self._counted])
        self.shards: list[Shard] = [shard for shard, _ in results]
        self.notes = {name: note for _, notes in results for name, note in notes.items()}

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._client.submit(function, *arguments, pure=False)

    def reduced(self, reduce: Callable[..., Any], relabelling: Relabelling, *more: Any) -> Iterator[Any]:
        """A future for each hash range, in order, with only as many under way as keep the cluster busy."""
        ahead: deque[Any] = deque()
        window = 2 * sum(self._client.nthreads().values())
        for index in range(len(self.ranges)):
            parts = [self._submit(_item, counted, index + 1) for counted in self._counted]
            ahead.append(self._submit(reduce, relabelling, parts, *more))
            if len(ahead) > window:
                yield ahead.popleft()
        while ahead:
            yield ahead.popleft()


@contextmanager
def _connected(client: Any) -> Iterator[Any]:
    dask = import_extra("distributed", "dask")
    try:
        if not isinstance(client, str):
            yield client
            return
        try:
            own = dask.Client(client, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot reach a Dask scheduler at {client} ({error}); check the address") from None
        with own:
            yield own
    except (dask.KilledWorker, dask.CancelledError) as error:
        raise Error(f"the cluster gave up, and nothing was committed: {error}") from error


def add_files(
    client: Any,
    store: Store,
    paths: Paths,
    label: Labels = None,
    *,
    again: bool = False,
    split: int | str = DEFAULT_SPLIT,
    **options: Unpack[ReadOptions],
) -> Added:
    """`Store.add_files` on a cluster, as one commit. `client` is a Dask client or a scheduler's address.

    The driver and the workers must see the files at the same paths. A task counts about `split` bytes.
    """
    sources, added = sources_for(paths, label, options), Added()
    with store._writing(), _connected(client) as cluster:
        draft, before = Draft(store._connection, store._budget), store._connection.manifest().occurrences
        visits = plan_visits(store._connection, sources, again, added)
        if not visits:
            return added
        job = _Job(cluster, visits, draft.manifest.settings, store._budget.memory, split)
        relabelling = Relabelling(job.shards, draft.manifest.labels)
        if sources[0].reading.label_field and not relabelling.joint.labels and not draft.manifest.labels:
            raise missing_label_field(sources[0])
        futures = job.reduced(reduce_live, relabelling)
        steps = (Step(*bounds, future.result) for bounds, future in zip(job.ranges, futures, strict=True))
        draft.absorb(relabelling.contribution(steps))
        draft.publish({FILES: job.notes})
    added.files = {name: note["format"] for name, note in job.notes.items()}
    added.ngrams, added.bad_records = store._connection.manifest().occurrences - before, relabelling.joint.skipped
    return added


def build(
    client: Any,
    out: StrPath,
    files: Paths,
    label: Labels = None,
    *,
    background: Paths = (),
    theta: float | None = None,
    ngrams: Orders | None = None,
    tokenizer: str | None = None,
    lowercase: bool | None = None,
    memory: int | str = DEFAULT_MEMORY,
    split: int | str = DEFAULT_SPLIT,
    **options: Unpack[ReadOptions],
) -> Built:
    """`keyratio.build` on a cluster. Only promoted rows reach the driver, so no machine holds the ledger."""
    settings = Settings().given(theta=theta, ngrams=ngrams, tokenizer=tokenizer, lowercase=lowercase)
    budget = Budget.of(parse_size(memory), None)
    visits = [Visit(source, None) for side in sources_of(files, label, background, options) for source in side]
    with new_store(resolve(out), settings, frozen=True) as target, _connected(client) as cluster:
        job = _Job(cluster, visits, settings, budget.memory, split)
        relabelling = Relabelling(job.shards, {})
        joint, draft = relabelling.joint, Draft(target, budget)
        if not joint.labels:
            raise nothing_labelled([visit.source for visit in visits])
        draft.manifest = replace(draft.manifest, frozen=True, labels=dict(joint.labels), totals=dict(joint.totals))
        futures = job.reduced(reduce_frozen, relabelling, settings.floor)
        draft.write_run(TABLE, ((*bounds, future.result()) for bounds, future in zip(job.ranges, futures, strict=True)))
        draft.publish()
    return Built(draft.manifest.occurrences, draft.manifest.promoted, 1, bad_records=joint.skipped)
