"""Building a frozen store in passes over files, so that theta prunes from the start.

Level passes count the labelled side alone, one order at a time, and note the survivors in a filter. The
last pass counts everything, but only for keys that the filter passes. A stranger that slips through is
counted in full and then pruned like any other key, so the result is exact.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Unpack

from keyratio.budget import DEFAULT_MEMORY, Budget
from keyratio.errors import InputError
from keyratio.ingest.pipeline import Counted
from keyratio.ingest.report import Gauge, Progress
from keyratio.ingest.tally import Reduced
from keyratio.ingest.writer import Writer
from keyratio.kernel.counting.rows import TOTAL
from keyratio.kernel.counting.sieving import NEEDS_PREFIX, NEEDS_SUFFIX, Candidates, Sieve, Survivors
from keyratio.labels import Labels
from keyratio.reading.discovery import Paths, find_sources
from keyratio.reading.options import Reading, ReadOptions
from keyratio.reading.source import Source
from keyratio.reading.source_list import SourceList
from keyratio.reading.understanding import Understood
from keyratio.remote import local_or_uploaded
from keyratio.settings import SettingOptions, Settings, parse_size, take
from keyratio.storage import copying
from keyratio.storage.connection import LMDB_MAGIC, Connection, StrPath, resolve
from keyratio.storage.creation import require_room, scratch_store
from keyratio.system.scratch import Spool
from keyratio.tracking.distinct import distinct_ranges
from keyratio.tracking.task import FileRange

NOTHING_LABELLED = "nothing in the input has a label, so no key can be kept; pass --label or --label-field"


@dataclass
class Built:
    """What `build` did. `peak_candidates` is the most labelled patterns held at once, survivors included."""

    ngrams: int = 0
    promoted: int = 0
    passes: int = 0
    peak_candidates: int = 0
    bad_records: int = 0
    unmatched: int = 0
    notes: list[str] = field(default_factory=list)


class BuildOptions(SettingOptions, ReadOptions, total=False):
    pass


def sources_of(files: Paths, label: Labels, background: Paths, options: ReadOptions) -> tuple[SourceList, SourceList]:
    """Files that may carry labels, and background files that count towards the total alone."""
    reading = Reading.of(label, options)
    unlabelled = replace(reading, labels=(), label_field="", label_from=None, contexts="none")
    main, others = find_sources(files, reading), find_sources(background, unlabelled)
    for source in others:
        if main.at(source.real):
            raise InputError(f"{source.real} is also in the background, and would count twice; list it once")
    return main, others


def build(
    out: StrPath,
    files: Paths,
    label: Labels = None,
    *,
    background: Paths = (),
    memory: int | str = DEFAULT_MEMORY,
    threads: int | None = None,
    progress: Progress | None = None,
    **options: Unpack[BuildOptions],
) -> Built:
    """Write the frozen store that adding `files` under `label`, adding `background` and freezing would."""
    settings = Settings.new(**take(options, SettingOptions))
    sources = Spool(chain(*sources_of(files, label, background, options)))
    for source in sources:
        if source.pipe:
            raise InputError(f"{source.path}: a pipe cannot be read twice; save it to a file, or use `keyratio add`")
    with local_or_uploaded(out, replaces=LMDB_MAGIC) as local:
        require_room(resolve(local), frozen=True)
        return Builder(resolve(local), settings, Budget.of(parse_size(memory), threads), progress).run(sources)


def _needed_parts(label: str) -> int:
    """The shorter patterns that occur under this label wherever a pattern does."""
    side = label.partition(":")[0] if ":" in label else ""
    return {"left": NEEDS_SUFFIX, "right": NEEDS_PREFIX}.get(side, NEEDS_SUFFIX | NEEDS_PREFIX)


class Builder:
    def __init__(self, out: Path, settings: Settings, budget: Budget, progress: Progress | None = None) -> None:
        self._out, self._settings = out, settings
        self._filter_limit = budget.memory // 4
        self._budget = replace(budget, memory=budget.memory - self._filter_limit)
        self._built = Built()
        self._labels: dict[str, int] = {}
        self._filter: Survivors | None = None
        self._survivors = 0
        self._has_lists = False
        self._gauge, self._understood = Gauge(progress), Understood()

    def run(self, sources: Iterable[Source]) -> Built:
        ranges = distinct_ranges(sources, self._settings)
        labelled = Spool(part for part in ranges if part.source.reading.may_label)
        unlabelled = Spool(part for part in ranges if not part.source.reading.may_label)
        low, high = self._settings.ngrams
        sizes = [sum(part.source.stat.size for part in side) for side in (labelled, unlabelled)]
        self._gauge.all_bytes = sizes[0] * (high - low + 2) + sizes[1]
        for order in self._settings.orders:
            before = self._survivors
            self._mine(labelled, order)
            if self._survivors == before and not self._has_lists:
                break
        if not self._labels:
            self._understood.require_used(sources)
            raise InputError(NOTHING_LABELLED)
        with scratch_store(self._out, self._settings) as store:
            self._count(store, Spool(chain(labelled, unlabelled)), self._filter, (low, high))
            self._understood.require_used(sources)
            manifest = store.manifest()
            self._built.ngrams, self._built.promoted = manifest.occurrences, manifest.promoted
            copying.freeze(store, self._out, self._budget)
        return self._built

    def _mine(self, ranges: Iterable[FileRange], order: int) -> None:
        # A frequency list may list a pattern without its parts, so with one, no level prunes the next.
        only = None if self._has_lists else self._filter
        parts = [0] * (max(self._labels.values(), default=0) + 1)
        for name, label in self._labels.items():
            parts[label] = _needed_parts(name)
        with scratch_store(self._out, self._settings) as store:
            candidates = self._count(store, ranges, Candidates(only, parts), (order, order))
            self._built.peak_candidates = max(self._built.peak_candidates, self._survivors + candidates)
            with store.snapshot() as snapshot:
                manifest = snapshot.manifest
                if self._filter is None:
                    most = sum(max(counts) for label, counts in manifest.totals.items() if label != TOTAL) // (
                        self._settings.floor + 1
                    )
                    wanted = 4 * most * (len(self._settings.orders) - 1) + 16 * manifest.promoted
                    self._filter = Survivors(min(wanted + 1024, self._filter_limit))
                for _, rows in snapshot.scan(self._settings.floor, self._budget.step):
                    above = (rows.counts > self._settings.floor) & (rows.labels != TOTAL)
                    self._filter.add(rows.keys[above], rows.labels[above])
                    self._survivors += int(above.sum())

    def _count(
        self, store: Connection, ranges: Iterable[FileRange], sieve: Sieve | None, orders: tuple[int, int]
    ) -> int:
        """One pass into a scratch store. Return the number of labelled rows that it drained."""
        writer = Writer(store, self._budget)
        with writer.turn(sieve, orders, self._labels):
            writer.pipeline.read(ranges, self._see)
            self._built.bad_records, self._built.unmatched = (
                writer.pipeline.understood.skipped,
                writer.pipeline.understood.unmatched,
            )
            writer.spill(keep_ledger=False)
            writer.commit()
        self._gauge.end_file()
        for source in (part.source for part in ranges):
            if not source.is_unchanged():
                raise InputError(f"{source.path}: it changed between passes; build from files that stay as they are")
        self._labels |= store.manifest().labels.flat()
        self._built.passes += 1
        return writer.labelled_rows

    def _see(self, counted: Counted) -> None:
        self._has_lists |= any(isinstance(entry.counts, Reduced) for entry in counted.entries)
        self._built.notes += self._understood.see(counted.sample)
        self._gauge.see(counted)
