"""Joining counts that were made apart, each with its own label numbers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from keyratio.budget import Budget
from keyratio.kernel.counting.rows import TOTAL, Rows, merge
from keyratio.labels import LabelIds
from keyratio.periods import NO_PERIOD
from keyratio.reading.understanding import Sample
from keyratio.settings import Settings
from keyratio.storage.contributions import Contribution, Step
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


def count_in_memory(
    settings: Settings, budget: Budget, spans: Iterable[Span], part_count: int
) -> tuple[Shard, list[Part], dict[str, Part]]:
    """Count with no store, into a power of two of hash ranges, and by period. The rows are outside the budget."""
    drained: dict[str, list[tuple[Shard, list[Part]]]] = defaultdict(list)

    def spill() -> None:
        whole = intake.tally.drain(part_count)
        for name, fresh in chain([(NO_PERIOD, whole)], whole.periods):
            shard = Shard(
                fresh.labels, fresh.totals, fresh.withdrawn, fresh.provenance, withdraws_outside=fresh.withdraws_outside
            )
            drained[name].append((shard, list(in_order(budget, lambda step: step.load(), fresh.steps))))

    def joined(name: str) -> tuple[Shard, list[Part]]:
        shards, parts = zip(*drained.pop(name), strict=True)
        relabelling = Relabelling(shards, ids)
        return relabelling.joint, [relabelling.combine(some) for some in zip(*parts, strict=True)]

    intake = Intake(replace(settings, max_ledger=None), budget, LabelIds({}), spill)
    intake.read(spans)
    understood, ids = intake.understood, LabelIds({})  # numbered anew by name, so that a rerun numbers them alike
    spill()
    joint, parts = joined(NO_PERIOD)
    periods = {name: joined(name) for name in list(drained)}
    joint = replace(joint, skipped=understood.skipped, unmatched=understood.unmatched, samples=understood.summaries())
    joint.periods = {name: shard for name, (shard, _) in periods.items()}
    return joint, parts, {name: whole for name, (_, [whole]) in periods.items()}
