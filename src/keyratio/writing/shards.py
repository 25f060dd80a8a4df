"""Joining counts that were made apart, each with its own label numbers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from keyratio.kernel.rows import TOTAL, Rows, merge
from keyratio.labels import LabelIds
from keyratio.storage.draft import Contribution, Step
from keyratio.storage.manifest import add_totals, no_occurrences
from keyratio.writing.intake import Intake, Work

Part = tuple[Rows, Rows]  # total rows and labelled rows


@dataclass
class Shard:
    """What a set of counts says of itself."""

    labels: Mapping[str, int]
    totals: Mapping[int, list[int]]
    withdrawn: frozenset[str] = field(default_factory=frozenset)
    skipped: int = 0


class Relabelling:
    """One numbering of labels for several shards, and their summed totals."""

    def __init__(self, shards: Sequence[Shard], known: Mapping[str, int]) -> None:
        ids = LabelIds(known)
        self._tables = []
        self.joint = Shard({name: ids[name] for shard in shards for name in sorted(shard.labels)}, {})
        totals = {TOTAL: no_occurrences()}
        for shard in shards:
            table = np.zeros(max(shard.labels.values(), default=0) + 1, np.uint16)
            table[list(shard.labels.values())] = [ids[name] for name in shard.labels]
            self._tables.append(table)
            for label, counts in shard.totals.items():
                add_totals(totals, int(table[label]), counts)
            self.joint.withdrawn |= shard.withdrawn
            self.joint.skipped += shard.skipped
        self.joint.totals = totals

    def combine(self, parts: Sequence[Part]) -> Part:
        """Sum one hash range, given each shard's part of it."""
        labelled = [rows.renumbered(table) for (_, rows), table in zip(parts, self._tables, strict=True)]
        return merge([totals for totals, _ in parts], labelled=False), merge(labelled)

    def contribution(self, steps: Iterable[Step]) -> Contribution:
        return Contribution(self.joint.labels, self.joint.totals, steps, self.joint.withdrawn)


def count_in_memory(intake: Intake, work: Iterable[Work | None], part_count: int) -> tuple[Shard, list[Part]]:
    """Count with no store, into a power of two of hash ranges. The rows are outside the memory budget."""
    shards: list[Shard] = []
    drained: list[list[Part]] = []

    def spill() -> None:
        fresh = intake.tally.drain(part_count)
        shards.append(Shard(fresh.labels, fresh.totals, fresh.withdrawn))
        drained.append(list(intake.budget.map(lambda step: step.load(), fresh.steps)))

    skipped = intake.read(work, spill)
    spill()
    relabelling = Relabelling(shards, {})  # by name, so that a rerun numbers them alike
    relabelling.joint.skipped = skipped
    return relabelling.joint, [relabelling.combine(parts) for parts in zip(*drained, strict=True)]
