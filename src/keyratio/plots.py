"""Pictures of results, with matplotlib. Each function returns its figure, and saves it if it is given a path."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

from keyratio.drawing import COLOURS, DASHES, canvas, label_points, require_plottable
from keyratio.evaluation import Result, TradeOffs
from keyratio.formatting.cells import cell_text
from keyratio.jobs.comparing import Comparison
from keyratio.querying.profiles import PeriodCounts
from keyratio.querying.results import Row
from keyratio.storage.connection import StrPath

__all__ = ["compare", "frequencies", "history", "rank_recall", "require_plottable", "top", "trade_offs"]

GREY = "#999999"
SIDE_COLOURS = COLOURS[3], COLOURS[5]
MOST_BARS = 100
MOST_LABELS = 20  # on each side of a scatter


def _short(value: object, limit: int = 45) -> str:
    text = cell_text(value)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def draw_curves(axes: Any, results: Sequence[Result], title: str) -> None:
    for result, colour, dashes in zip(results, COLOURS, DASHES, strict=False):
        parameters = "".join(
            f", {name} = {value:g}" for name, value in (("θ", result.theta), ("λ", result.lam)) if value is not None
        )
        name = f"{result.estimator}{parameters}: AUC {result.auc:.3f}"
        axes.plot(range(1, len(result.curve) + 1), result.curve, color=colour, linestyle=dashes, label=name)
    if chance := results[0].chance:
        axes.plot(
            range(1, len(chance.curve) + 1),
            chance.curve,
            color=GREY,
            linewidth=1,
            label=f"chance: AUC {chance.auc:.3f}",
        )
    axes.set(title=title, xlabel="rank", ylabel="recall", xlim=(0, len(results[0].curve)), ylim=(0, None))
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2, fontsize="small")  # curves fill the axes


def rank_recall(results: Sequence[Result], path: StrPath | None = None, label: str = "") -> Any:
    """The curves of `evaluation.evaluate`."""
    with canvas(path, _short(label), 7, 5.2) as figure:
        draw_curves(figure.subplots(), results, _short(label))
    return figure


def trade_offs(report: TradeOffs, path: StrPath | None = None, label: str = "") -> Any:
    """Each cost, and the AUC, against θ."""
    thetas, ratios = [row.theta for row in report.thresholds], list(map(report.ratios, report.thresholds))
    costs = {
        "keys": "keys kept",
        "memory_bytes": "memory",
        "disk_bytes": "size on disk",
        "rank_seconds": "ranking time",
    }
    with canvas(path, _short(label), 6.5 if report.chosen is None else 10, 4.2) as figure:
        panels = figure.subplots(1, 1 if report.chosen is None else 2, squeeze=False)[0]
        for (name, words), colour, dashes in zip(costs.items(), COLOURS, DASHES, strict=False):
            panels[0].plot(
                thetas,
                [ratio[name] for ratio in ratios],
                color=colour,
                linestyle=dashes,
                marker=".",
                label=words,
            )
        panels[0].set(xlabel="θ", ylabel="share of the cost at θ = 0", ylim=(0, None), xticks=thetas)
        panels[0].legend()
        if report.chosen is not None:
            panels[1].plot(thetas, [row.auc for row in report.thresholds], color=COLOURS[3], marker="o")
            panels[1].axvline(report.chosen, color=COLOURS[5], linestyle="--", label=f"chosen: θ = {report.chosen:g}")
            panels[1].set(xlabel="θ", ylabel="AUC of l1", ylim=(0, None), xticks=thetas)
            panels[1].legend(loc="best")
        figure.suptitle(_short(label))
    return figure


def top(
    rankings: Mapping[str, Sequence[Row]] | Sequence[Row], path: StrPath | None = None, estimator: str = "l1"
) -> Any:
    """Bars for the first 100 rows of a ranking, or of each by title, on one scale. An infinite score is hatched."""
    shown = {
        title: rows[:MOST_BARS]
        for title, rows in (rankings if isinstance(rankings, Mapping) else {"": rankings}).items()
    }
    text = "".join([*map(_short, shown), *(_short(row.key) for rows in shown.values() for row in rows)])
    finite = [row.score for rows in shown.values() for row in rows if row.score < math.inf]
    height = max(2, *map(len, shown.values()))
    with canvas(path, text, 6.5 if len(shown) == 1 else 5.5 * len(shown), 1.4 + 0.25 * height) as figure:
        panels = figure.subplots(1, len(shown), squeeze=False, sharex=True)[0]
        for axes, colour, (title, rows) in zip(panels, cycle([*SIDE_COLOURS, COLOURS[2]]), shown.items(), strict=False):
            _draw_bars(axes, rows, estimator, colour, 1.15 * max(*finite, 0) or 1 if finite else None)
            axes.set_yticks(range(len(rows)), [_short(row.key) for row in rows])
            axes.set(title=_short(title), ylim=(height - 0.4, -0.6))
            axes.margins(x=0.3)
    return figure


def compare(result: Comparison, path: StrPath | None = None, names: tuple[str, str] = ("a", "b")) -> Any:
    """The keys that are typical of each side."""
    return top({f"A: {names[0]}": result.a, f"B: {names[1]}": result.b}, path, result.estimator)


def frequencies(result: Comparison, path: StrPath | None = None, names: tuple[str, str] = ("a", "b")) -> Any:
    """The commonest and the typical keys by their rates on the two sides. A rate of 0 stands at the edge."""
    every = [rate for pair in result.rates.values() for rate in pair if rate] or [1]
    zero, most = 10 ** math.floor(math.log10(min(every) / 2)), 3 * max(every)
    places = {key: (a or zero, b or zero) for key, (a, b) in result.rates.items()}
    sides = list(zip(map(_short, names), (result.a, result.b), SIDE_COLOURS, "o^", strict=True))
    labels = [
        (*places[rows[rank].key], _short(rows[rank].key, 25), colour)
        for rank in range(MOST_LABELS)
        for _, rows, colour, _ in sides
        if rank < len(rows)
    ]
    with canvas(path, "".join([*names, *(label[2] for label in labels)]), 7.5, 7.5) as figure:
        axes, ticks = figure.subplots(), [zero * 10**power for power in range(int(math.log10(most / zero)) + 1)]
        axes.plot([zero, most], [zero, most], color=GREY, linewidth=0.8, linestyle="--", label="equally frequent")
        axes.scatter(
            [a for a, _ in places.values()], [b for _, b in places.values()], 6, GREY, alpha=0.35, linewidths=0
        )
        for name, rows, colour, marker in sides:
            xs, ys = ([places[row.key][axis] for row in rows] for axis in (0, 1))
            axes.scatter(xs, ys, 22, colour, marker=marker, label=f"typical of {name}")
        axes.set(xscale="log", yscale="log", xlim=(zero / 3, most), ylim=(zero / 3, most))
        for axis, (name, *_) in zip((axes.xaxis, axes.yaxis), sides, strict=True):
            axis.set_ticks(ticks, ["0", *(f"{tick:,.10g}" for tick in ticks[1:])])
            axis.set_ticks([], minor=True)
            axis.set_label_text(f"per million in {name}")
        axes.legend(loc="upper left")
        label_points(axes, labels)
    return figure


def history(rows: Sequence[PeriodCounts], path: StrPath | None = None, title: str = "") -> Any:
    """A key's count and rate in each period."""
    names, places = [_short(row.period, 20) for row in rows], range(len(rows))
    with canvas(path, "".join([_short(title, 70), *names]), 8, 5) as figure:
        counts, rates = figure.subplots(2, sharex=True)
        counts.bar(places, [row.f_nu for row in rows], color=COLOURS[3])
        counts.set(ylabel="occurrences", title=_short(title, 70))
        counts.yaxis.get_major_locator().set_params(integer=True)
        # A period without the label has no rate.
        rates.plot(
            places,
            [100 * row.rate if row.n_nu else math.nan for row in rows],
            color=COLOURS[5],
            marker="o",
            markersize=3,
            clip_on=False,
        )
        rates.set(ylabel="% of the label's n-grams", xlabel="period", ylim=(0, None))
        shown = slice(None, None, len(rows) // 13 + 1)
        rates.set_xticks(places[shown], names[shown], rotation=35, ha="right")
    return figure


def _draw_bars(axes: Any, rows: Sequence[Row], estimator: str, colour: str, edge: float | None) -> None:
    """An infinite score reaches the `edge`. With none, all are infinite, and counts are drawn instead."""
    lengths = [row.f_nu if edge is None else min(row.score, edge) for row in rows]
    notes = [f"{row.score:.4g} ({row.f_nu:,}×)".replace("inf", "∞") for row in rows]
    bars = axes.barh(range(len(rows)), lengths, color=colour)
    for bar in bars[: sum(row.score == math.inf for row in rows)]:
        bar.set(hatch="//")
    axes.bar_label(bars, notes, padding=3, fontsize=8)
    axes.set_xlabel(
        "times seen (never in the denominator)" if rows and edge is None else f"score ({estimator}), and times seen"
    )
