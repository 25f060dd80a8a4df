"""What each threshold, and each way of counting, costs and keeps on the user's own data."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Unpack

from keyratio.budget import DEFAULT_MEMORY, Budget
from keyratio.errors import UsageError
from keyratio.evaluation.measuring import in_child, median_seconds, retained_bytes
from keyratio.evaluation.recall import DEFAULT_CUTOFF, HeldOut, Trial, labelled_sources
from keyratio.ingest.ingestion import Ingestion
from keyratio.jobs.building import Builder, BuildOptions
from keyratio.labels import Label
from keyratio.reading.discovery import Paths
from keyratio.reading.source import Source
from keyratio.reading.source_list import SourceList
from keyratio.replacing import scratch_folder
from keyratio.settings import SMALLEST_SIZE, SettingOptions, Settings, non_negative, parse_size, take
from keyratio.storage import copying
from keyratio.store import Store, connection_of, open, writer_of

DEFAULT_THETAS = (0, 1, 2, 3, 4, 5, 9)
DEFAULT_KEEP = 0.95
COMPARED = ("keys", "memory_bytes", "disk_bytes", "load_seconds", "rank_seconds", "auc")


@dataclass(frozen=True)
class Threshold:
    """A store frozen at one θ. `keys` are the label's; the other figures cover all the store's labels."""

    theta: float
    keys: int
    memory_bytes: int  # heap after each of the label's keys has been looked up
    disk_bytes: int
    load_seconds: float  # to open it and answer one key
    rank_seconds: float  # to rank up to the cut-off
    auc: float | None


@dataclass(frozen=True)
class Mode:
    """One way of counting the files: live, capped or built."""

    mode: str
    count_seconds: float
    peak_rss_bytes: int
    disk_bytes: int
    exact: bool
    auc: float | None


@dataclass(frozen=True)
class TradeOffs:
    """`chosen` is the largest θ that keeps the wanted share of the best AUC; None without a test set."""

    thresholds: list[Threshold]
    modes: list[Mode]
    chosen: float | None
    max_ledger: int

    def ratios(self, threshold: Threshold) -> dict[str, float | None]:
        """Each figure over its value at θ = 0."""
        base = vars(self.thresholds[0])
        return {name: vars(threshold)[name] / base[name] if base[name] else None for name in COMPARED}


def trade_offs(
    files: Paths,
    label: Label,
    *,
    background: Paths = (),
    test: Paths = (),
    test_background: Paths = (),
    thetas: Iterable[float] = DEFAULT_THETAS,
    keep: float = DEFAULT_KEEP,
    cutoff: int = DEFAULT_CUTOFF,
    max_ledger: int | str | None = None,
    memory: int | str = DEFAULT_MEMORY,
    threads: int | None = None,
    **options: Unpack[BuildOptions],
) -> TradeOffs:
    """Sweep `thetas`, and compare the three ways of counting at `theta`, in a temporary folder.

    `max_ledger` defaults to a quarter of the exact ledger's size.
    """
    if not 0 < keep <= 1:
        raise UsageError(f"the share of AUC to keep must be above 0 and at most 1, not {keep}")
    sweep = sorted({0.0, *map(non_negative, thetas)})
    settings = Settings.new(**take(options, SettingOptions))
    cap = settings.given(max_ledger=max_ledger).max_ledger
    budget = Budget.of(parse_size(memory), threads)
    sources = labelled_sources(files, label, background, options)
    test_sources = labelled_sources(test, label, test_background, options) if test else []
    with scratch_folder() as folder:
        costs = {"live": in_child(partial(_count, folder / "live", sources, settings, budget))}
        with open(folder / "live", memory=budget.memory) as live:
            live.top(label, 0)
            held_out = HeldOut.read(live, label, test_sources) if test else None
            measure = _Measure(label, held_out, cutoff, budget)
            thresholds = [measure.threshold(live, value, folder / "frozen") for value in sweep]
            cap = cap or max(SMALLEST_SIZE, live.info().ledger_bytes // 4)
        costs["capped"] = in_child(partial(_count, folder / "capped", sources, settings.given(max_ledger=cap), budget))
        costs["built"] = in_child(partial(_build, folder / "built", sources, settings, budget))
        modes = [measure.mode(folder / mode, *cost) for mode, cost in costs.items()]
    aucs = {row.theta: row.auc for row in thresholds if row.auc is not None}
    chosen = max((value for value, auc in aucs.items() if auc >= keep * max(aucs.values())), default=None)
    return TradeOffs(thresholds, modes, chosen, cap)


def _count(path: Path, sources: Sequence[Source], settings: Settings, budget: Budget) -> None:
    choices: dict[str, Any] = vars(settings) | asdict(budget)
    with open(path, "c", **choices) as store:
        Ingestion(writer_of(store)).run(SourceList.of(sources))


def _build(path: Path, sources: Sequence[Source], settings: Settings, budget: Budget) -> None:
    Builder(path, settings, budget).run(sources)


@dataclass
class _Measure:
    label: Label
    held_out: HeldOut | None
    cutoff: int
    budget: Budget

    def _auc(self, store: Store) -> float | None:
        if self.held_out is None:
            return None
        return Trial(store, self.label, "all", self.held_out).run("l1", store.theta, None, self.cutoff).auc

    def threshold(self, live: Store, theta: float, path: Path) -> Threshold:
        copying.freeze(connection_of(live), path, self.budget, theta)
        any_key = ("the",) * live.info().ngrams[0]

        def load() -> None:
            with open(path) as store:
                store.ratio(any_key, self.label)

        keys = 0

        def load_all() -> Store:
            nonlocal keys
            keys = 0
            store = open(path, memory=self.budget.memory)
            rows = store.ranked(self.label)
            while some := [row.key for row in islice(rows, 10_000)]:
                keys += len(store.lookup(some, self.label))
            return store

        load_seconds, memory = median_seconds(load), retained_bytes(load_all)
        with open(path) as frozen:
            rank_seconds = median_seconds(lambda: frozen.top(self.label, self.cutoff))
            return Threshold(
                theta, keys, memory, frozen.info().file_bytes, load_seconds, rank_seconds, self._auc(frozen)
            )

    def mode(self, path: Path, seconds: float, peak: int) -> Mode:
        with open(path) as store:
            info = store.info()
            return Mode(path.name, seconds, peak, info.file_bytes, info.exact, self._auc(store))
