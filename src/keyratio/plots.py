"""Pictures of results, with matplotlib. Each function writes one file, whose suffix picks the format."""

from __future__ import annotations

import logging
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from keyratio.errors import UsageError, import_extra
from keyratio.evaluation import Result, TradeOffs
from keyratio.querying.exporting import cell_text
from keyratio.querying.profiles import PeriodCounts
from keyratio.querying.ranking import Row
from keyratio.storage.connection import StrPath

__all__ = ["history", "rank_recall", "top", "trade_offs"]

# Okabe and Ito's colours, each with its own dashes, so that no line depends on hue.
COLOURS = ("#000000", "#E69F00", "#009E73", "#0072B2", "#CC79A7", "#D55E00")
DASHES = (":", "--", "-.", "-", (0, (5, 1, 1, 1, 1, 1)), (0, (1, 3)))
MOST_BARS = 100

_log = logging.getLogger("keyratio")


def require_plottable(path: StrPath) -> None:
    """Fail before the work, rather than after it."""
    formats = import_extra("matplotlib.backend_bases", "plots").FigureCanvasBase.get_supported_filetypes()
    if Path(path).suffix[1:].lower() not in formats:
        raise UsageError(f"{path}: cannot tell the picture's format; end the name in .png, .svg or .pdf")
    if not Path(path).parent.is_dir():
        raise UsageError(f"{path}: its folder does not exist; create it first")


def _fonts_for(text: str) -> list[str]:
    """The default font, and installed ones for any characters that it lacks."""
    fonts = import_extra("matplotlib.font_manager", "plots")
    families, missing = ["DejaVu Sans"], set(map(ord, text))
    missing -= fonts.get_font(fonts.findfont(families[0])).get_charmap().keys()
    # Asking the system finds fonts that were installed after matplotlib made its list.
    for file in (
        sorted(fonts.findSystemFonts(), key=lambda file: ("Regular" not in file, "Sans" not in file, file))
        if missing
        else ()
    ):
        if not missing:
            break
        try:
            font = fonts.get_font(file)
            if missing & font.get_charmap().keys():
                fonts.fontManager.addfont(file)
                families.append(font.family_name)
                missing -= font.get_charmap().keys()
        except (RuntimeError, OSError):
            continue  # such as a bitmap font
    if missing:
        _log.warning(
            "no installed font has %s; install one, such as Noto, or write an .svg",
            "".join(map(chr, sorted(missing)[:10])),
        )
    return families


@contextmanager
def canvas(path: StrPath, text: str, width: float, height: float) -> Iterator[Any]:
    """A figure that is saved when the block ends. `text` is the user's text that it will show."""
    require_plottable(path)
    style = {
        "font.family": _fonts_for(text),
        "text.parse_math": False,
        "text.usetex": False,
        "svg.fonttype": "none",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
    with import_extra("matplotlib", "plots").rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = import_extra("matplotlib.figure", "plots").Figure((width, height), layout="constrained")
        yield figure
        try:
            figure.savefig(path, dpi=130)
        except OSError as error:
            raise UsageError(f"{path}: cannot write it ({error.strerror}); check the folder") from None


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
    axes.set(title=title, xlabel="rank", ylabel="recall", xlim=(0, len(results[0].curve)), ylim=(0, None))
    axes.legend(loc="lower right")


def rank_recall(results: Sequence[Result], path: StrPath, label: str = "") -> None:
    """The curves of `evaluation.evaluate`."""
    with canvas(path, _short(label), 7, 4.5) as figure:
        draw_curves(figure.subplots(), results, _short(label))


def trade_offs(report: TradeOffs, path: StrPath, label: str = "") -> None:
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
            panels[1].legend(loc="lower right")
        figure.suptitle(_short(label))


def top(rankings: Mapping[str, Sequence[Row]], path: StrPath, estimator: str = "l1") -> None:
    """Bars for the first 100 rows of each ranking, by title. An infinite score is hatched."""
    shown = {title: rows[:MOST_BARS] for title, rows in rankings.items()}
    text = "".join([*map(_short, shown), *(_short(row.key) for rows in shown.values() for row in rows)])
    with canvas(path, text, 6.5 * len(shown), 1.4 + 0.25 * max(2, *map(len, shown.values()))) as figure:
        for axes, (title, rows) in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown.items(), strict=True):
            _draw_bars(axes, rows, estimator)
            axes.set_yticks(range(len(rows)), [_short(row.key) for row in rows])
            axes.set(title=_short(title), ylabel="key", ylim=(max(len(rows), 1) - 0.4, -0.6))
            axes.margins(x=0.22)


def history(rows: Sequence[PeriodCounts], path: StrPath, title: str = "") -> None:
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


def _draw_bars(axes: Any, rows: Sequence[Row], estimator: str) -> None:
    finite = [row.score for row in rows if row.score < math.inf]
    if finite:
        edge = 1.15 * max(*finite, 0) or 1
        lengths = [min(row.score, edge) for row in rows]
        notes = [f"{row.score:.4g}" if row.score < math.inf else f"∞ (seen {row.f_nu:,}×)" for row in rows]
    else:  # equal bars would say nothing
        lengths, notes = [row.f_nu for row in rows], [f"{row.f_nu:,}" for row in rows]
    bars = axes.barh(range(len(rows)), lengths, color=COLOURS[3])
    for bar in bars[: len(rows) - len(finite)]:
        bar.set(hatch="//", facecolor=COLOURS[1])
    axes.bar_label(bars, notes, padding=3, fontsize=8)
    axes.set_xlabel(f"score ({estimator})" if finite or not rows else "times seen (never in the denominator: score ∞)")
