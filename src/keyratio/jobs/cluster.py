"""One job's tasks on a Dask cluster.

Workers count files or ranges of files (`count_share`), and each hash range of their rows is summed on a
worker (`reduce_live`, `reduce_frozen`). These are plain functions of their arguments with no side effects,
so a task that runs twice still counts once.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

from keyratio.budget import MB, Budget
from keyratio.errors import Changed, InputError
from keyratio.ingest.shards import Part, Relabelling, Shard, Share
from keyratio.kernel.counting.rows import TOTAL, Rows, hash_ranges, table_of
from keyratio.kernel.counting.slabs import BUCKETS
from keyratio.labels import LabelIds
from keyratio.reading.source import FileStat
from keyratio.reading.stream import HEAD_BYTES
from keyratio.reading.understanding import Understood
from keyratio.remote import is_url
from keyratio.settings import Settings, parse_size
from keyratio.storage.contributions import Contribution, Step
from keyratio.tracking.bookmark import Bookmark
from keyratio.tracking.task import Failed, FileRange, Reached, ReadTask

_INPUT_PER_PART = 8 * MB
_FILE_WEIGHT = 16 << 10  # opening one costs as much as counting these bytes


def survey(read: ReadTask, settings: Settings, split: int) -> tuple[Bookmark, list[list[FileRange]]] | InputError:
    """The bookmark that counting a file will leave, and the ranges of each of its tasks.

    Fixing them first makes a task give the same counts whenever it runs, though the file may grow meanwhile.
    """
    source, bookmark, earlier, _ = read
    cuts = [bookmark.position]
    for event in read.events(settings, min(split, MB), skimming=True):
        if isinstance(event, Failed):
            return event.error
        if isinstance(event, Reached):
            bookmark = event.bookmark
            if bookmark.position.end - cuts[-1].settled >= split and bookmark.position.settled == bookmark.position.end:
                cuts.append(bookmark.position)
    if bookmark.position == read.bookmark.position:
        settled, _, end, _ = bookmark.position
        if read.reads_on and settled < end:  # its last record is as it was, so there is no need to take it back
            return bookmark, []
        return bookmark, [list(earlier)] if earlier else []
    try:
        splittable = len(cuts) > 1 and source.peek().is_splittable and source.is_seekable()
        ends = pairwise([*(cuts if splittable else cuts[:1]), bookmark.position])
        ranges = [FileRange(source, bookmark.dialect, start, stop) for start, stop in ends if start != stop]
        tasks = [[part.on_its_own() if splittable else part] for part in ranges]
    except InputError as error:
        return error
    return bookmark, [[*earlier, *tasks[0]], *tasks[1:]]


def survey_all(reads: list[ReadTask], settings: Settings, split: int) -> list[Any]:
    return [survey(read, settings, split) for read in reads]


def count_share(ranges: list[FileRange], settings: Settings, memory: int, part_count: int) -> Share | InputError:
    try:
        return Share(settings, Budget(memory, 1), ranges, part_count)
    except InputError as error:
        return error


def reduce_live(relabelling: Relabelling, parts: Sequence[Part]) -> Part:
    return relabelling.combine(parts)


def reduce_frozen(relabelling: Relabelling, parts: Sequence[Part], floor: int) -> Rows:
    return table_of(*relabelling.combine(parts), floor)


def _of_share(function: Callable[..., Part], share: Share | InputError, *arguments: Any) -> Part:
    """A task that Dask runs again, after losing a worker, may find that its file has changed."""
    if isinstance(share, InputError):
        raise InputError(f"{str(share).removesuffix('; try again')}, so nothing was committed; run the same again")
    return function(share, *arguments)


def _summary(result: Share | InputError) -> Shard | InputError:
    return result.shard if isinstance(result, Share) else result


class _Held(NamedTuple):
    """One task's result, which stays on the cluster, and what it says of itself."""

    future: Any
    shard: Shard
    workers: list[str]


@dataclass
class _File:
    read: ReadTask
    bookmark: Bookmark
    shares: list[_Held] = field(default_factory=list)
    error: InputError | None = None
    tasks: list[list[FileRange]] = field(default_factory=list)

    @property
    def weight(self) -> int:
        """Its bytes that are left to count. Only the survey tells those of a compressed file."""
        end = max(self.bookmark.position.end, self.read.source.stat.size)
        if not self.read.reads_on:
            return _FILE_WEIGHT + end
        return _FILE_WEIGHT + end - self.read.bookmark.position.end


_Task = tuple[list[_File], list[FileRange]]


def _in_batches(files: list[_File], most: int) -> Iterator[list[_File]]:
    """A task costs milliseconds, so small files share one. They are read alike, and so are refused alike."""
    batch, weight = list[_File](), 0
    for file in files:
        if batch and (weight + file.weight > most or file.read.source.reading != batch[0].read.source.reading):
            yield batch
            batch, weight = [], 0
        batch.append(file)
        weight += file.weight
    if batch:
        yield batch


def _as_one_task(files: list[_File]) -> _Task:
    return files, [part for file in files for part in file.tasks[0]]


class Job:
    """The map step, run to its end, and the reduce step on demand."""

    def __init__(self, client: Any, reads: list[ReadTask], settings: Settings, memory: int, split: int | str) -> None:
        self._client = client
        size = sum(read.source.stat.size for read in reads) * len(settings.orders)
        self.hash_ranges = hash_ranges(min(BUCKETS, max(4, 1 << (size // _INPUT_PER_PART).bit_length())))
        self.files = [_File(read, read.bookmark) for read in reads]
        range_bytes, threads = max(parse_size(split), 2 * HEAD_BYTES), sum(client.nthreads().values())
        weight = sum(file.weight for file in self.files)
        in_batches = partial(_in_batches, most=min(range_bytes, weight // max(threads, 1) + 1))
        surveys = [
            self._submit(survey_all, [_for_workers(file.read) for file in files], settings, range_bytes)
            for files in in_batches(self.files)
        ]
        for file, plan in zip(self.files, chain.from_iterable(client.gather(surveys)), strict=True):
            if isinstance(plan, InputError) or not file.read.source.is_in_place():
                file.error = plan if isinstance(plan, InputError) else Changed.file(file.read.source.path)
            else:
                file.bookmark, file.tasks = plan
        tasks = [([file], ranges) for file in self.files if len(file.tasks) > 1 for ranges in file.tasks]
        tasks += map(_as_one_task, in_batches([file for file in self.files if len(file.tasks) == 1]))
        while tasks:
            tasks = self._count(tasks, settings, memory)

    def _count(self, tasks: list[_Task], settings: Settings, memory: int) -> list[_Task]:
        """Return the halves of each batch that has a bad file, to try again."""
        futures = [self._submit(count_share, ranges, settings, memory, len(self.hash_ranges)) for _, ranges in tasks]
        results = self._client.gather([self._submit(_summary, future) for future in futures])
        holders, again = self._client.who_has(futures), list[_Task]()
        for (files, _), future, result in zip(tasks, futures, results, strict=True):
            if not isinstance(result, InputError):
                held = _Held(future, result, list(holders.get(future.key, ())))
                for file in files:
                    file.shares.append(held)
            elif middle := len(files) // 2:
                again += map(_as_one_task, (files[:middle], files[middle:]))
            else:
                files[0].error = files[0].error or result
        return again

    @property
    def shares(self) -> list[_Held]:
        return list({id(share): share for file in self.files if not file.error for share in file.shares}.values())

    def refuse_unused_options(self, understood: Understood) -> list[str]:
        """Return the notes for the user."""
        notes = [note for share in self.shares for sample in share.shard.samples for note in understood.see(sample)]
        for file in self.files:
            if file.shares:
                file.error = file.error or understood.refusal(file.read.source)
        return notes

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._client.submit(function, *arguments, pure=False)

    def _beside(self, share: _Held, function: Callable[..., Part], *arguments: Any) -> Any:
        """Left to itself, Dask takes these for a job's first tasks, and copies the whole share to any idle worker."""
        where = {"workers": share.workers, "allow_other_workers": True} if share.workers else {}
        return self._client.submit(_of_share, function, share.future, *arguments, pure=False, **where)

    def reduced(self, reduce: Callable[..., Any], relabelling: Relabelling, *more: Any) -> Iterator[Any]:
        """A future for each hash range, in order, with only as many under way as keep the cluster busy."""
        ahead: deque[Any] = deque()
        window = 2 * sum(self._client.nthreads().values())
        shares = self.shares
        for index in range(len(self.hash_ranges)):
            parts = [self._beside(share, Share.part, index) for share in shares]
            ahead.append(self._submit(reduce, relabelling, parts, *more))
            if len(ahead) > window:
                yield ahead.popleft()
        while ahead:
            yield ahead.popleft()

    def periods(self, ids: LabelIds) -> Iterator[tuple[str, Contribution]]:
        """Each is cut into hash ranges by its share of the job."""
        held = self.shares
        every = sum(sum(share.shard.totals[TOTAL]) for share in held)
        for name in sorted({name for share in held for name in share.shard.periods}):
            shares = [share for share in held if name in share.shard.periods]
            relabelling, steps = Relabelling([share.shard.periods[name] for share in shares], ids), []
            count = len(self.hash_ranges) * abs(sum(relabelling.joint.totals[TOTAL])) // (abs(every) + 1) + 1
            for bounds in hash_ranges(min(count, len(self.hash_ranges))):
                parts = [self._beside(share, Share.in_period, name, *bounds) for share in shares]
                steps.append(Step(*bounds, self._submit(reduce_live, relabelling, parts).result))
            yield name, relabelling.contribution(steps)


def _for_workers(read: ReadTask) -> ReadTask:
    source = read.source
    if source.pipe:
        raise InputError(f"{source.path}: workers cannot read a pipe; save it to a shared disk")
    stat = FileStat.of(size=source.stat.size, changed=1)
    source = source._replace(path=source.path if is_url(source.path) else os.path.abspath(source.path), stat=stat)
    earlier = [part._replace(source=source._replace(reading=part.source.reading)) for part in read.ranges]
    return read._replace(source=source, ranges=earlier)
