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
from keyratio.kernel.counting.rows import TOTAL, Rows, hash_ranges, table_of
from keyratio.kernel.counting.slabs import BUCKETS
from keyratio.labels import LabelIds
from keyratio.reading.source import Stamp
from keyratio.reading.stream import HEAD_BYTES
from keyratio.reading.understanding import Understood
from keyratio.remote import is_url
from keyratio.settings import Settings, parse_size
from keyratio.storage.contributions import Contribution, Step
from keyratio.writing.bookmarks import Bookmark
from keyratio.writing.shards import Part, Relabelling, Shard, Share
from keyratio.writing.visits import Failed, Reached, Span, Visit

_INPUT_PER_PART = 8 * MB
_FILE_WEIGHT = 16 << 10  # opening one costs as much as counting these bytes


def survey(visit: Visit, settings: Settings, split: int) -> tuple[Bookmark, list[list[Span]]] | InputError:
    """The bookmark that counting a file will leave, and the spans of each of its tasks.

    Fixing them first makes a task give the same counts whenever it runs, though the file may grow meanwhile.
    """
    source, bookmark, mending = visit
    cuts = [bookmark.position]
    for event in visit.events(settings, min(split, MB), skimming=True):
        if isinstance(event, Failed):
            return event.error
        if isinstance(event, Reached):
            bookmark = event.bookmark
            if bookmark.position.end - cuts[-1].settled >= split and bookmark.position.settled == bookmark.position.end:
                cuts.append(bookmark.position)
    if bookmark.position == visit.bookmark.position:
        return bookmark, [list(mending)] if mending else []
    try:
        splittable = len(cuts) > 1 and source.peek().is_splittable and source.is_plain()
        ends = pairwise([*(cuts if splittable else cuts[:1]), bookmark.position])
        spans = [Span(source, bookmark.dialect, start, stop) for start, stop in ends if start != stop]
        tasks = [[span.on_its_own() if splittable else span] for span in spans]
    except InputError as error:
        return error
    return bookmark, [visit.withdrawal + tasks[0], *tasks[1:]]


def survey_all(visits: list[Visit], settings: Settings, split: int) -> list[Any]:
    return [survey(visit, settings, split) for visit in visits]


def count_share(spans: list[Span], settings: Settings, memory: int, part_count: int) -> Share | InputError:
    try:
        return Share(settings, Budget(memory, 1), spans, part_count)
    except InputError as error:
        return error


def reduce_live(relabelling: Relabelling, parts: Sequence[Part]) -> Part:
    return relabelling.combine(parts)


def reduce_frozen(relabelling: Relabelling, parts: Sequence[Part], floor: int) -> Rows:
    return table_of(*relabelling.combine(parts), floor)


def _summary(result: Share | InputError) -> Shard | InputError:
    return result.shard if isinstance(result, Share) else result


class _Held(NamedTuple):
    """One task's result, which stays on the cluster, and what it says of itself."""

    future: Any
    shard: Shard
    workers: list[str]


@dataclass
class _File:
    visit: Visit
    bookmark: Bookmark
    shares: list[_Held] = field(default_factory=list)
    error: InputError | None = None
    tasks: list[list[Span]] = field(default_factory=list)

    @property
    def weight(self) -> int:
        """Its bytes that are left to count. Only the survey tells those of a compressed file."""
        end = max(self.bookmark.position.end, self.visit.source.stamp.size)
        return _FILE_WEIGHT + end - self.visit.bookmark.position.end


_Task = tuple[list[_File], list[Span]]


def _bundled(files: list[_File], most: int) -> Iterator[list[_File]]:
    """A task costs milliseconds, so small files share one. They are read alike, and so are refused alike."""
    bundle, weight = list[_File](), 0
    for file in files:
        if bundle and (weight + file.weight > most or file.visit.source.reading != bundle[0].visit.source.reading):
            yield bundle
            bundle, weight = [], 0
        bundle.append(file)
        weight += file.weight
    if bundle:
        yield bundle


def _as_one_task(files: list[_File]) -> _Task:
    return files, [span for file in files for span in file.tasks[0]]


class Job:
    """The map step, run to its end, and the reduce step on demand."""

    def __init__(self, client: Any, visits: list[Visit], settings: Settings, memory: int, split: int | str) -> None:
        self._client = client
        size = sum(visit.source.stamp.size for visit in visits) * len(settings.orders)
        self.ranges = hash_ranges(min(BUCKETS, max(4, 1 << (size // _INPUT_PER_PART).bit_length())))
        self.files = [_File(visit, visit.bookmark) for visit in visits]
        range_bytes, threads = max(parse_size(split), 2 * HEAD_BYTES), sum(client.nthreads().values())
        weight = sum(file.weight for file in self.files)
        bundled = partial(_bundled, most=min(range_bytes, weight // max(threads, 1) + 1))
        surveys = [
            self._submit(survey_all, [_for_workers(file.visit) for file in files], settings, range_bytes)
            for files in bundled(self.files)
        ]
        for file, plan in zip(self.files, chain.from_iterable(client.gather(surveys)), strict=True):
            if isinstance(plan, InputError) or not file.visit.source.is_in_place():
                file.error = plan if isinstance(plan, InputError) else Changed.file(file.visit.source.path)
            else:
                file.bookmark, file.tasks = plan
        tasks = [([file], spans) for file in self.files if len(file.tasks) > 1 for spans in file.tasks]
        tasks += map(_as_one_task, bundled([file for file in self.files if len(file.tasks) == 1]))
        while tasks:
            tasks = self._count(tasks, settings, memory)

    def _count(self, tasks: list[_Task], settings: Settings, memory: int) -> list[_Task]:
        """Return the halves of each bundle that has a bad file, to try again."""
        futures = [self._submit(count_share, spans, settings, memory, len(self.ranges)) for _, spans in tasks]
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
                file.error = file.error or understood.refusal(file.visit.source)
        return notes

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._client.submit(function, *arguments, pure=False)

    def _beside(self, share: _Held, function: Callable[..., Part], *arguments: Any) -> Any:
        """Left to itself, Dask takes these for a job's first tasks, and copies the whole share to any idle worker."""
        where = {"workers": share.workers, "allow_other_workers": True} if share.workers else {}
        return self._client.submit(function, share.future, *arguments, pure=False, **where)

    def reduced(self, reduce: Callable[..., Any], relabelling: Relabelling, *more: Any) -> Iterator[Any]:
        """A future for each hash range, in order, with only as many under way as keep the cluster busy."""
        ahead: deque[Any] = deque()
        window = 2 * sum(self._client.nthreads().values())
        shares = self.shares
        for index in range(len(self.ranges)):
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
            count = len(self.ranges) * abs(sum(relabelling.joint.totals[TOTAL])) // (abs(every) + 1) + 1
            for bounds in hash_ranges(min(count, len(self.ranges))):
                parts = [self._beside(share, Share.in_period, name, *bounds) for share in shares]
                steps.append(Step(*bounds, self._submit(reduce_live, relabelling, parts).result))
            yield name, relabelling.contribution(steps)


def _for_workers(visit: Visit) -> Visit:
    source = visit.source
    if source.pipe:
        raise InputError(f"{source.path}: workers cannot read a pipe; save it to a shared disk")
    stamp = Stamp.of(size=source.stamp.size, changed=1)
    source = source._replace(path=source.path if is_url(source.path) else os.path.abspath(source.path), stamp=stamp)
    mending = [span._replace(source=source._replace(reading=span.source.reading)) for span in visit.mending]
    return Visit(source, visit.bookmark, mending)
