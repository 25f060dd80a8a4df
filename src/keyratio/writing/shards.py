"""Joining counts that were made apart, each with its own label numbers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from keyratio.budget import Budget
from keyratio.kernel.rows import TOTAL, Rows, merge
from keyratio.labels import LabelIds
from keyratio.reading.understanding import Sample
from keyratio.settings import Settings
from keyratio.storage.draft import Contribution, Step
from keyratio.storage.manifest import add_totals, no_occurrences
from keyratio.threads import in_order
from keyratio.writing.intake import Intake
from keyratio.writing.visits import Span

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
            self.joint.skipped += shard.skipped
            self.joint.unmatched += shard.unmatched
        self.joint.totals = totals

    def combine(self, parts: Sequence[Part]) -> Part:
        """Sum one hash range, given each shard's part of it."""
        labelled = [rows.renumbered(table) for (_, rows), table in zip(parts, self._tables, strict=True)]
        return merge([totals for totals, _ in parts], labelled=False), merge(labelled)

    def contribution(self, steps: Iterable[Step]) -> Contribution:
        return Contribution(self.joint.labels, self.joint.totals, steps, self.joint.withdrawn, self.joint.provenance)


def count_in_memory(
    settings: Settings, budget: Budget, spans: Iterable[Span], part_count: int
) -> tuple[Shard, list[Part]]:
    """Count with no store, into a power of two of hash ranges. The rows are outside the memory budget."""
    shards: list[Shard] = []
    drained: list[list[Part]] = []

    def spill() -> None:
        fresh = intake.tally.drain(part_count)
        shards.append(Shard(fresh.labels, fresh.totals, fresh.withdrawn, fresh.provenance))
        drained.append(list(in_order(budget, lambda step: step.load(), fresh.steps)))

    intake = Intake(replace(settings, max_ledger=None), budget, {}, spill)
    skipped = intake.read(spans)
    spill()
    relabelling = Relabelling(shards, LabelIds({}))  # by name, so that a rerun numbers them alike
    joint = replace(
        relabelling.joint, skipped=skipped, unmatched=intake.unmatched, samples=intake.understood.summaries()
    )
    return joint, [relabelling.combine(parts) for parts in zip(*drained, strict=True)]
