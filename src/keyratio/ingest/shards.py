"""Joining counts that were made apart, each with its own label numbers."""

from __future__ import annotations

import mmap
import pickle
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from tempfile import TemporaryFile

import numpy as np

from keyratio.budget import Budget
from keyratio.ingest.pipeline import Pipeline
from keyratio.kernel.counting.rows import TOTAL, Rows, merge
from keyratio.labels import LabelIds
from keyratio.periods import NO_PERIOD
from keyratio.reading.understanding import Sample
from keyratio.settings import Settings
from keyratio.storage.contributions import Contribution, Step
from keyratio.storage.manifest import add_totals, no_occurrences
from keyratio.threads import in_order
from keyratio.tracking.task import FileRange

Part = tuple[Rows, Rows]  # remainders and labelled rows


@dataclass
class Shard:
    """What a set of counts says of itself."""

    labels: Mapping[str, int]
    totals: Mapping[int, list[int]]
    withdrawn: frozenset[int] = frozenset()
    provenance: int = 0
    skipped: int = 0
    unmatched: int = 0
    samples: Sequence[Sample] = ()
    periods: Mapping[str, Shard] = field(default_factory=dict)  # the parts of it that are in periods
    withdraws_outside: bool = False


class Relabelling:
    """One numbering of labels for several shards, and their summed totals."""

    def __init__(self, shards: Sequence[Shard], ids: LabelIds) -> None:
        self._tables = []
        self.joint = Shard({name: ids[name] for shard in shards for name in sorted(shard.labels)}, {})
        totals = {TOTAL: no_occurrences()}
        for shard in shards:
            table = np.zeros(max(shard.labels.values(), default=0) + 1, np.uint16)
            table[list(shard.labels.values())] = [ids[name] for name in shard.labels]
            self._tables.append(table)
            for label, counts in shard.totals.items():
                add_totals(totals, int(table[label]), counts)
            self.joint.withdrawn |= {int(table[label]) for label in shard.withdrawn}
            self.joint.provenance |= shard.provenance
            self.joint.withdraws_outside |= shard.withdraws_outside
            self.joint.skipped += shard.skipped
            self.joint.unmatched += shard.unmatched
        self.joint.totals = totals

    def combine(self, parts: Sequence[Part]) -> Part:
        """Sum one hash range, given each shard's part of it."""
        labelled = [rows.renumbered(table) for (_, rows), table in zip(parts, self._tables, strict=True)]
        return merge([totals for totals, _ in parts], labelled=False), merge(labelled)

    def contribution(self, steps: Iterable[Step], periods: Iterable[tuple[str, Contribution]] = ()) -> Contribution:
        joint = self.joint
        return Contribution(
            joint.labels, joint.totals, steps, joint.withdrawn, joint.provenance, periods, joint.withdraws_outside
        )


class Share:
    """The counts of some file ranges, made with no store, in a power of two of hash ranges.

    Rows past a quarter of the budget wait in a temporary file.
    """

    def __init__(self, settings: Settings, budget: Budget, ranges: Iterable[FileRange], part_count: int) -> None:
        drained: dict[str, list[Shard]] = defaultdict(list)
        self._parts: dict[str, list[list[Part | slice]]] = defaultdict(list)
        self._nbytes = 0

        def keep(part: Part) -> Part | slice:
            self._nbytes += part[0].nbytes + part[1].nbytes
            if 4 * self._nbytes <= budget.memory:
                return part
            start = file.tell()
            pickle.dump(part, file, pickle.HIGHEST_PROTOCOL)
            return slice(start, file.tell())

        def spill() -> None:
            whole = pipeline.tally.drain(part_count)
            for name, fresh in chain([(NO_PERIOD, whole)], whole.periods):
                shard = Shard(fresh.labels, fresh.totals, fresh.withdrawn, fresh.provenance)
                drained[name].append(replace(shard, withdraws_outside=fresh.withdraws_outside))
                self._parts[name].append(list(map(keep, in_order(budget, lambda step: step.load(), fresh.steps))))

        with TemporaryFile() as file:
            pipeline = Pipeline(replace(settings, max_ledger=None), budget, LabelIds({}), spill)
            pipeline.read(ranges)
            spill()
            file.flush()
            self._pickled = np.frombuffer(
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.tell() else b"", np.uint8
            )
        understood, ids = pipeline.understood, LabelIds({})  # numbered anew by name, so that a rerun numbers them alike
        self._joining = {name: Relabelling(shards, ids) for name, shards in drained.items()}
        self.shard = replace(
            self._joining[NO_PERIOD].joint,
            skipped=understood.skipped,
            unmatched=understood.unmatched,
            samples=understood.summaries(),
            periods={name: joining.joint for name, joining in self._joining.items() if name != NO_PERIOD},
        )

    def __sizeof__(self) -> int:
        """Dask brings the work to a large result, and not the result to the work."""
        return self._nbytes

    def part(self, index: int) -> Part:
        return self._joining[NO_PERIOD].combine([self._loaded(parts[index]) for parts in self._parts[NO_PERIOD]])

    def in_period(self, name: str, low: int, high: int) -> Part:
        return self._joining[name].combine(
            [
                (remainders.between(low, high), labelled.between(low, high))
                for remainders, labelled in (self._loaded(whole) for [whole] in self._parts[name])
            ]
        )

    def _loaded(self, part: Part | slice) -> Part:
        loaded: Part = pickle.loads(self._pickled[part].data) if isinstance(part, slice) else part
        return loaded
