import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import Model, generated_lines, write
from sklearn.metrics import average_precision_score

import keyratio
from keyratio import plots
from keyratio.evaluation import evaluate, rank_recall, trade_offs

REUTERS = {
    "left:LOC": ([0.3102, 0.3710, 0.2830, 0.2854, 0.2896], 0.3216),
    "left:ORG": ([0.2606, 0.3294, 0.2804, 0.2860, 0.2924], 0.3009),
}


@pytest.mark.parametrize("label", REUTERS)
def test_reuters(corpora, store, label):
    train, dev, test = (corpora / f"reuters87/{part}.conll.gz" for part in ("train", "dev", "test"))
    store.add_files(train)
    assert [result.auc for result in evaluate(store, label, test)] == pytest.approx(REUTERS[label][0], abs=0.0002)
    precisions = {result.estimator: result.average_precision for result in evaluate(store, label, test)}
    assert label != "left:LOC" or [precisions["l1"], precisions["l2"]] == pytest.approx([0.195, 0.056], abs=0.001)
    tuned = {result.estimator: result for result in evaluate(store, label, test, dev=dev)}
    assert tuned["l1"].theta == tuned["threshold"].theta == 1
    assert tuned["l1"].auc == pytest.approx(REUTERS[label][1], abs=0.0002)


@given(st.lists(st.tuples(st.sampled_from([0, 1, np.inf]), st.booleans()), max_size=4))
def test_ties_give_the_mean_over_every_order(pairs):
    pairs = [*pairs, (0, True)]
    orders = [sorted(order, key=lambda pair: -pair[0]) for order in itertools.permutations(pairs)]
    hits = np.mean([np.cumsum([correct for _, correct in order]) for order in orders], axis=0)
    assert rank_recall(*zip(*pairs, strict=True), len(pairs)) == pytest.approx(hits / hits[-1])


def test_the_right_answers_cannot_leak_into_the_order(store):
    store.add_files(write("train.txt", "nothing alike\n"), "x")
    test, background = write("a.txt", [f"a b{n}" for n in range(10)]), write("b.txt", [f"c d{n}" for n in range(90)])
    for result in evaluate(store, "x", test, background=background, cutoff=50):
        assert result.curve == pytest.approx(np.arange(1, 51) / 100)
        assert result.precision == pytest.approx(0.1)


@pytest.fixture
def labelled():
    def records(seed):
        for at, line in enumerate(generated_lines(1500, seed, 200)):
            yield {"text": line if at % 3 else line.replace("w1", "s1"), "label": "other" if at % 3 else "地名 $x$"}

    return [write(f"{seed}.jsonl", list(map(json.dumps, records(seed)))) for seed in range(2)]


def test_labelled_text_equals_scoring_every_key(store, labelled, cli):
    train, test = labelled
    store.add_files(train)
    model = Model()
    for record in map(json.loads, Path(test).read_text().splitlines()):
        model.add(record["text"], record["label"])
    keys, label = list(model.total), "地名 $x$"
    printed = cli("evaluate", store.path, label, test, "--cutoff", 300, "--json", "--plot", "a.svg").stdout
    *rows, chance = map(json.loads, printed.splitlines())
    own = model.labels[label]
    assert (len(rows), chance["estimator"]) == (5, "chance")
    assert chance["auc"] == pytest.approx(150.5 / len(keys))
    assert chance["average_precision"] == pytest.approx(own.total() / model.total.total())
    for row in rows:
        scores = store.ratios(keys, label, estimator=row["estimator"])
        weights = [own[key] for key in keys] + [model.total[key] - own[key] for key in keys]
        truth = [1] * len(keys) + [0] * len(keys)
        assert row["average_precision"] == pytest.approx(
            average_precision_score(truth, [*scores, *scores], sample_weight=weights)
        )
        assert row["auc"] == pytest.approx(rank_recall(scores, [key in own for key in keys], 300).mean())
    assert label in Path("a.svg").read_text()


def test_during_some_periods(labelled, new_store):
    whole, part = new_store(), new_store()
    for path in labelled:
        whole.add_files(path, period=path)
    part.add_files(labelled[0])
    assert evaluate(whole, "other", labelled[1], during=labelled[0]) == evaluate(part, "other", labelled[1])


def test_a_test_set_that_cannot_tell_is_refused(store, labelled):
    store.add_files(labelled[0])
    with pytest.raises(keyratio.InputError, match="add a background"):
        evaluate(store, "other", write("a.txt", "a b"))
    with pytest.raises(keyratio.InputError, match="no n-gram has the label"):
        evaluate(store, "other", write("a.csv", "text,label\na b,x\n"))


def test_trade_offs(labelled, store):
    store.add_files(labelled[0])
    report = trade_offs(labelled[0], "other", test=labelled[1], thetas=[2, 50], cutoff=300, keep=0.7)
    assert [row.keys for row in report.thresholds] == [len(store.top("other", None, theta=t)) for t in (0, 2, 50)]
    assert 0 < report.ratios(report.thresholds[1])["memory_bytes"] < 1
    assert report.chosen == 2
    live, capped, built = report.modes
    assert live.auc == built.auc == report.thresholds[1].auc
    assert (live.exact, capped.exact) == (True, False)
    plots.trade_offs(report, "a.png", "$^$ 東京")
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
