"""The paper's tables and figures, ours beside its own."""

import os
import pickle
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from datasets import EVERY, LABELS, PAPER_KEPT, PAPER_SIZES, PARTS, counted, generated
from harness import RESULTS

import keyratio
from keyratio import estimators, plots
from keyratio.evaluation import evaluate
from keyratio.evaluation.measuring import retained_bytes

CUTOFF = 4000
TABLE_1 = [(200, 5000, (40, 40, 39.6)), (2, 50, (40, 0, 0)), (300, 5000, (60, 60, 59.6)), (3, 50, (60, 60, 20))]
TABLE_3 = {"left:LOC": "3.179 -> 0.823 s, 8,180 -> 854 KB", "left:ORG": "3.518 -> 0.836 s, 13,292 -> 1,015 KB"}


@pytest.fixture(scope="module", params=["generated", 1, 0.25])
def dataset(request, tmp_path_factory):
    if request.param == "generated":
        return generated()
    folder = request.config.getoption("--data") or Path(os.environ.get("KEYRATIO_CORPORA", ""), "reuters87")
    folder = request.config.invocation_params.dir / folder
    if not request.config.getoption("--data") and not folder.is_dir():
        pytest.skip("no real data: give --data, or set KEYRATIO_CORPORA")
    with chdir(tmp_path_factory.mktemp("counting")):
        return counted(folder, request.param)


def trained(dataset, label):
    store = keyratio.open(f"{label[5:]}.kr", "c")
    with store.batch() as batch:
        batch.add_counts(dataset.counts["train"][label], label)
        batch.add_counts(dataset.unlabelled("train", label))
    return store


def test_table_1(report):
    for f_nu, f_de, paper in TABLE_1:
        ours = tuple(
            estimate(f_nu, 10**4, f_de, 10**7) for estimate in (estimators.mle, estimators.threshold, estimators.l1)
        )
        assert ours == paper
        report(f"Table 1, f_nu = {f_nu}, f_de = {f_de}: mle, threshold, l1 = {ours}; paper {paper}")


def test_figure_1():
    k = np.arange(1, 61)
    counts = k, 10**4, 5 * k, 10**7
    curves = {
        "mle": estimators.mle(*counts),
        "threshold": estimators.threshold(*counts, 6),
        "l1": estimators.l1(*counts, 6),
    }
    assert curves["threshold"][5:7].tolist() == [0, 200]
    with plots.canvas(RESULTS / "figure1.png", "", 6, 3.4) as figure:
        axes = figure.subplots()
        for (name, curve), style in zip(curves.items(), (0, 2, 3), strict=True):
            axes.plot(k, curve, color=plots.COLOURS[style], linestyle=plots.DASHES[style], label=name)
        axes.set(xlabel="k, with f_nu = k and f_de = 5k", ylabel="estimated ratio", title="Figure 1, at θ = 6")
        axes.legend()


def test_tables_2_and_4(report, dataset):
    if dataset.name == "generated":
        report("The generated tables have the paper's statistics, so their key ratio holds by construction.")
    for part in PARTS:
        sizes = {label: (len(counts), counts.total()) for label, counts in dataset.counts[part].items()}
        assert dataset.name != "generated" or sizes == PAPER_SIZES[part]
        report(f"Table 2, {dataset.name}, {part}, (distinct, all): {sizes}; paper {[*PAPER_SIZES[part].values()]}")
    for label in LABELS:
        with trained(dataset, label) as store:
            every, kept = len(store.top(label, None, theta=0)), store.info().promoted
        assert dataset.name != "generated" or kept == PAPER_KEPT[label]
        paper = f"{PAPER_SIZES['train'][label][0]:,} -> {PAPER_KEPT[label]:,}"
        report(f"Table 4, {dataset.name}, {label}: {every:,} -> {kept:,} keys, 1/{every / kept:.1f}; paper {paper}")


def test_figure_3(report, dataset):
    with plots.canvas(RESULTS / f"figure3-{dataset.name}.png", dataset.name, 11, 5) as figure:
        for axes, label in zip(figure.subplots(1, 2), LABELS, strict=True):
            for part in ("dev", "test"):
                for name, counts in {
                    part: dataset.counts[part][label],
                    f"{part}-rest": dataset.unlabelled(part, label),
                }.items():
                    Path(name).write_text("".join(f"{key}\t{count}\n" for key, count in counts.items()), "utf-8")
            runs = {
                "θ = 2": {},
                "θ = 2, cut-off 2,000": {"cutoff": 2000},
                "tuned": {"dev": "dev", "dev_background": "dev-rest"},
            }
            with trained(dataset, label) as store:
                for name, options in runs.items():
                    results = evaluate(store, label, "test", background="test-rest", format="counts", **options)
                    aucs = ", ".join(
                        f"{r.estimator}{[*filter(None, (r.theta, r.lam))] or ''} {r.auc:.4f}" for r in results
                    )
                    report(f"Figure 3, {dataset.name}, {label}, {name}: {aucs}")
                    if not options:
                        plots.draw_curves(axes, results, f"{dataset.name}, {label}")
        figure.suptitle("Figure 3. The paper's order is l2 > l1 > threshold > mle")


class Dict:
    """The paper's own setting: ready-made counts in a dict, here loaded the quickest way, by pickle."""

    def __init__(self, store, label, theta):
        self.path, self.theta = Path(f"{theta}.pickle"), theta
        rows = store.top(label, None, theta=theta)
        self.path.write_bytes(pickle.dumps({" ".join(row.key): (row.f_nu, row.f_de) for row in rows}))
        _, n_nu, _, n_de = store.counts("a b", label)
        self.scale = n_de / n_nu

    def load(self):
        return pickle.loads(self.path.read_bytes())

    def walk(self, test):
        theta, scale = self.theta, self.scale
        scored = [((f_nu - theta) / f_de * scale, key) for key, (f_nu, f_de) in self.load().items() if key in test]
        return [score for score, _ in sorted(scored, reverse=True)[:CUTOFF]]

    def look_up(self, keys):
        counts, theta, scale = self.load(), self.theta, self.scale
        return [(found[0] - theta) / found[1] * scale if found else 0 for found in map(counts.get, keys)]


class Frozen:
    def __init__(self, store, label, theta):
        self.path, self.label = Path(f"{theta}.kr"), label
        store.set_theta(theta)
        store.freeze(self.path)

    def load(self):
        """With every block in its cache."""
        store = keyratio.open(self.path)
        store.ratios([row.key for row in store.top(self.label, None)], self.label)
        return store

    def walk(self, test):
        with keyratio.open(self.path) as store:
            return [score for key, score, _, _ in store.top(self.label, None) if key in test][:CUTOFF]

    def look_up(self, keys):
        with keyratio.open(self.path) as store:
            return store.ratios(keys, self.label)


@pytest.mark.parametrize("label", LABELS)
def test_table_3(race, report, dataset, label):
    with trained(dataset, label) as store:
        tables = {(kind, theta): kind(store, label, theta) for kind in (Frozen, Dict) for theta in (2, 0)}
        text_bytes = [len(" ".join(row.key).encode()) for row in store.top(label, None, theta=2)]
    keys = list(dataset.counts["test"][EVERY])
    test = {Dict: set(keys), Frozen: {tuple(key.split(" ")) for key in keys}}
    actions = {(*name, "walking"): lambda t=table: t.walk(test[type(t)]) for name, table in tables.items()}
    actions |= {(*name, "looking up"): lambda t=table: t.look_up(keys) for name, table in tables.items()}
    for _, theta, way in actions:
        assert np.allclose(actions[Frozen, theta, way](), actions[Dict, theta, way]())
    seconds = race(actions, 21)
    memory = {name: retained_bytes(table.load) for name, table in tables.items()}

    def target(limit):
        return {"at_most": limit} if dataset.name == "generated" else {}

    report(f"Table 3, {dataset.name}, {label}, θ = 0 -> 2; paper {TABLE_3[label]}")
    for kind in (Dict, Frozen):
        for way in ("walking", "looking up"):
            before, after = (1e3 * seconds[kind, theta, way] for theta in (0, 2))
            report(
                f"  {kind.__name__}, {way}, {before:.2f} -> {after:.2f} ms",
                after / before,
                **(target(1 / 4) if way == "walking" else {}),
            )
        before, after = (memory[kind, theta] / 1024 for theta in (0, 2))
        report(f"  {kind.__name__}, memory, {before:,.0f} -> {after:,.0f} KB", after / before, **target(1 / 10))
    report(
        "  frozen θ = 2 over the unpruned dict, time walking",
        seconds[Frozen, 2, "walking"] / seconds[Dict, 0, "walking"],
        **target(1 / 10),
    )
    report("  frozen θ = 2 over the unpruned dict, memory", memory[Frozen, 2] / memory[Dict, 0], **target(1 / 30))
    size = tables[Frozen, 2].path.stat().st_size
    report(
        f"  frozen file, {size / 1024:.0f} KB; bytes a key beyond its text and 32 KB",
        (size - 32768 - sum(text_bytes)) / len(text_bytes),
        **target(40),
    )
