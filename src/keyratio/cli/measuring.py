"""Commands that measure ranking quality and cost."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import keyratio
from keyratio import estimators
from keyratio.cli import options
from keyratio.cli.helping import command
from keyratio.cli.output import on_terminal, say, show, size

if TYPE_CHECKING:
    from keyratio.evaluation import TradeOffs


@command("mail.kr spam test.jsonl --dev dev.jsonl")
@click.argument("store")
@click.argument("label")
@click.argument("test", nargs=-1, required=True, metavar="TEST...")
@options.files("--dev", "Tune theta and lambda on this set.")
@options.files("--background", "Test text without the label, when TEST is plain text.")
@options.files("--dev-background", "The same for --dev.")
@options.cutoff
@options.against
@options.during
@options.reading
@options.plot
@options.as_json
def evaluate(store: str, label: str, test: tuple[str, ...], plot: str | None, as_json: bool, **rest: Any) -> None:
    """Measure how well each estimator ranks LABEL's keys in held-out data.

    TEST holds tagged sentences, labelled records, or plain text that all carries LABEL.
    """
    from keyratio import evaluation

    plots = options.plots_for(plot)
    with keyratio.open(store) as opened:
        results = evaluation.evaluate(opened, label, test, **options.given(rest))
    if left_out := sorted(set(estimators.RATIOS) - {result.estimator for result in results}):
        say(f"{' and '.join(left_out)} need the counts below theta, which only an exact live store has.")
    if plots:
        plots.rank_recall(results, plot, label)
    names = ["estimator", "theta", "lam", "auc", "recall", "precision", "average_precision"]
    show(names, [[getattr(result, name) for name in names] for result in (*results, results[0].chance)], as_json)


def _numbers(_: click.Context, __: click.Parameter, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter("give numbers separated by commas, such as 1,2,5") from None


@command("train.jsonl --label spam --test test.jsonl")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--label", required=True, metavar="L", help="The label to study. Plain-text files all carry it.")
@options.background
@options.files("--test", "Held-out data, for AUC.")
@options.files("--test-background", "Test text without the label, when --test is plain text.")
@click.option("--thetas", callback=_numbers, metavar="T,T,...", help="The sweep.  [default: 0,1,2,3,4,5,9]")
@click.option(
    "--keep",
    type=float,
    default=0.95,
    show_default=True,
    metavar="SHARE",
    help="Mark the largest theta that keeps this share of the best AUC.",
)
@options.cutoff
@options.settings
@click.option("--max-ledger", metavar="SIZE", help="The capped store's cap.  [default: a quarter of the exact ledger]")
@options.resources
@options.reading
@options.plot
@options.as_json
def bench(files: tuple[str, ...], label: str, plot: str | None, as_json: bool, **rest: Any) -> None:
    """Measure what each threshold saves and loses on your own data.

    Also compares live, capped and built stores, at --theta.
    """
    from keyratio import evaluation

    plots = options.plots_for(plot)
    report = evaluation.trade_offs(files, label, **options.given(rest))
    if plots:
        plots.trade_offs(report, plot, label)
    if on_terminal(as_json):
        _show_tables(report)
    else:
        rows = [
            {
                "mode": "frozen",
                **vars(row),
                **{f"{name}_ratio": ratio for name, ratio in report.ratios(row).items()},
                "chosen": row.theta == report.chosen,
            }
            for row in report.thresholds
        ] + [vars(mode) for mode in report.modes]
        names = list(dict.fromkeys(name for row in rows for name in row))
        show(names, [[row.get(name) for name in names] for row in rows], as_json)
    if report.chosen is not None:
        say(f"* theta={report.chosen:g} is the largest that keeps {rest['keep']:.0%} of the best AUC.")


def _show_tables(report: TradeOffs) -> None:
    def milliseconds(seconds: float) -> str:
        return f"{1000 * seconds:,.1f} ms"

    writers = ["{:,}".format, size, size, milliseconds, milliseconds, "{:.4f}".format]
    rows = []
    for row in report.thresholds:
        cells = [
            "" if (value := vars(row)[name]) is None else write(value) + ("" if ratio is None else f" {ratio:.2f}×")
            for (name, ratio), write in zip(report.ratios(row).items(), writers, strict=True)
        ]
        rows.append([f"{row.theta:g}{'*' * (row.theta == report.chosen)}", *cells])
    show(
        ["θ", "keys", "memory", "disk", "load", "ranking", "AUC"],
        rows,
        False,
        title="The frozen store at each θ, and its ratio to θ = 0",
    )
    print()
    show(
        ["store", "counting", "peak RSS", "disk", "exact", "AUC"],
        [
            [
                mode.mode,
                f"{mode.count_seconds:.2f} s",
                size(mode.peak_rss_bytes),
                size(mode.disk_bytes),
                mode.exact,
                mode.auc,
            ]
            for mode in report.modes
        ],
        False,
        title=f"Counting (θ does not shrink a live store; the cap is {size(report.max_ledger)})",
    )
