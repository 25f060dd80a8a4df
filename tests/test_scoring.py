"""Scores and classes, against the formula in plain Python."""

import json
import math
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reference import Model, generated_lines, write
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import keyratio
from keyratio.sklearn import RatioClassifier

TRAIN = [
    (line.replace("w1", f"s{at % 4}"), ["a", "b", ("a", "c"), None][at % 4])
    for at, line in enumerate(generated_lines(900, 0, 300))
]
TEST = [line.replace("w1", f"s{at % 4}") for at, line in enumerate(generated_lines(200, 1, 400))]


def log_odds(model, text, label, smoothing=0.5):
    keys, own, total = set(model.keys(text)), model.totals(model.labels[label]), model.totals(model.total)
    weight = 0
    for key in (key for key in keys if any(counts[key] > 2 for counts in model.labels.values())):
        f_nu, n_nu, n_de = model.labels[label][key], own[len(key)], total[len(key)] - own[len(key)]
        epsilon = smoothing / min(n_nu, n_de)
        weight += math.log((f_nu / n_nu + epsilon) / ((model.total[key] - f_nu) / n_de + epsilon))
    return weight, len(keys), math.log(sum(own.values()) / (sum(total.values()) - sum(own.values())))


@pytest.fixture
def trained(new_store):
    store, model = new_store("s.kr", ngrams=(1, 2)), Model((1, 2))
    with store.batch(period="1") as batch:
        for text, label in TRAIN:
            batch.add(text, label)
            model.add(text, label)
    return store, model


@pytest.fixture
def mail(store):
    with store.batch() as batch:
        batch.add_many(["win cash now"] * 5, "spam")
        batch.add_many(["see you soon", "win cash"] * 5, "ham")
    return store


def test_scores_follow_the_formula_however_they_are_asked(trained):
    store, model = trained
    texts = [*TEST[:40], " ".join(TEST), "\n".join(TEST[:3])]
    expected = [math.exp(weight / (size + 30)) for weight, size, _ in (log_odds(model, text, "a") for text in texts)]
    store.freeze("frozen.kr")
    with keyratio.open("frozen.kr") as frozen:
        one_by_one = [frozen.score([text], "a")[0] for text in texts]  # at first, without the whole table
        assert frozen.score(texts * 400, "a").tolist() == one_by_one * 400 == pytest.approx(expected * 400)
    assert store.score(texts, "a", during="1").tolist() == store.score(pa.array(texts), "a").tolist() == one_by_one
    assert store.score(["", None, "never seen"], "a").tolist() == [0, 0, 1]
    assert store.score([], "a").tolist() == store.classify([]) == []


def test_classes_follow_the_formula(trained):
    store, model = trained
    texts = [*TEST[:60], " ".join(TEST * 3), ""]
    odds = [{label: sum(log_odds(model, text, label, 0.25)[::2]) for label in "abc"} for text in texts]
    best = [max(each, key=each.get) for each in odds]
    assert [store.classify([text])[0] for text in texts] == best == store.classify(texts * 100)[: len(texts)]
    assert len(set(best)) > 1
    margins = [sorted(each.values())[-1] - sorted(each.values())[-2] for each in odds]
    rows = list(store.classify_file(write("a.txt", texts)))
    assert [row["predicted"] for row in rows] == best
    assert [row["margin"] for row in rows] == pytest.approx(margins, abs=1e-3)


@pytest.mark.parametrize("estimator", keyratio.estimators.NAMES)
def test_an_estimator_gives_its_mean(trained, estimator):
    store, model = trained
    means = [store.ratios(model.keys(text), "a", estimator=estimator).mean() for text in TEST]
    assert store.score(TEST, "a", estimator=estimator).tolist() == pytest.approx(means)
    assert sum(item.share for item in store.explain(TEST[0], "a", estimator=estimator)) == pytest.approx(means[0])


def test_means_are_finite(mail):
    assert mail.ratio("cash now", "spam", against="ham") == math.inf
    low, high, none = mail.score(["win cash", "cash now", "never seen"], "spam", against="ham", estimator="l1")
    assert 0 == none < low < high < math.inf


def test_explanations_add_up(mail):
    text = "win cash now or win cash"
    evidence = mail.explain(text, "spam")
    assert [(item.key, item.occurrences) for item in evidence] == [(("cash", "now"), 1), (("win", "cash"), 2)]
    assert math.exp(sum(item.share for item in evidence)) == pytest.approx(mail.score([text], "spam")[0])
    assert mail.explain("", "spam") == []


def test_records_keep_their_fields(mail, cli):
    records = [{"id": 1, "text": "win\u2028cash", "meta": {"a": [1], "b": math.nan}}, {"text": "", "score": "=mine"}]
    write("a.jsonl", [json.dumps(record, ensure_ascii=False) + " " for record in records])
    printed, score = cli("score", mail.path, "spam", "a.jsonl", "--json").stdout, mail.score(["win cash"], "spam")[0]
    assert list(map(json.loads, printed.splitlines())) == [
        records[0] | {"meta": {"a": [1], "b": None}, "keyratio_score": score, "matches": 1, "ngrams": 1},
        records[1] | {"keyratio_score": 0, "matches": 0, "ngrams": 0},
    ]
    assert cli("classify", mail.path, "a.jsonl").stdout.splitlines()[2].split("\t")[:5] == ["", "", "", "'=mine", "ham"]
    printed = cli("score", mail.path, "spam", "-", input="cash now\n\nx y\n").stdout
    assert [line.split("\t")[:2] + line.split("\t")[4:5] for line in printed.splitlines()] == [
        ["file", "line", "matches"],
        ["<stdin>", "1", "1"],
        ["<stdin>", "2", "0"],
        ["<stdin>", "3", "0"],
    ]
    (sentence,) = mail.score_file(write("a.conll", "-DOCSTART- O\n\nwin O\ncash B-X\n"), "spam")
    assert (sentence["line"], sentence["text"], sentence["matches"]) == (3, "win cash", 1)
    (paragraph,) = mail.score_file(write("a.txt", "\n\nwin\ncash\n\n"), "spam", unit="paragraph")
    assert (paragraph["line"], paragraph["text"], paragraph["matches"]) == (3, "win\ncash", 1)


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
@pytest.mark.parametrize("out", ["out.jsonl", "out.parquet"])
def test_selecting_documents(trained, cli, name, out):
    table = pd.DataFrame({"id": [f"n{at}" for at in range(20_000)], "text": TEST * 100})
    write(
        name,
        {"a.jsonl": table.to_json(orient="records", lines=True), "a.csv": table.to_csv(index=False)}.get(name)
        or table.to_parquet(),
    )
    table["score"] = trained[0].score(table.text, "a")
    for option, value, expected in [
        ("--top", 250, table.sort_values("score", ascending=False, kind="stable")[:250]),
        ("--min-score", 1.1, table[table.score >= 1.1]),
    ]:
        cli("score", "s.kr", "a", name, option, value, "--out", out, "--memory", "4MB")
        found = pq.read_table(out).to_pylist() if "parquet" in out else list(map(json.loads, open(out)))  # noqa: SIM115
        assert [(row["id"], row["text"], row["score"]) for row in found] == list(expected.itertuples(index=False))


def test_fields_that_come_late_or_change_their_type_reach_parquet(mail):
    files = [
        write("a.jsonl", '{"text": "a b", "id": 1, "n": 1}'),
        write("b.jsonl", '{"text": "", "id": "x", "n": 0.5, "more": {}}'),
    ]
    assert mail.score_file(files, "spam").write("out.parquet") == 2
    found = pq.read_table("out.parquet").to_pydict()
    assert (found["id"], found["n"], found["more"]) == (["1", "x"], [1, 0.5], [None, "{}"])


def test_columns_that_share_a_name_or_have_none_are_kept(mail):
    [row] = mail.score_file(write("a.csv", "text,note,note,note.1,,,\nwin cash,a,b,c,d,e,\n"), "spam")
    assert list(row.items())[1:-3] == [("note", "a"), ("note.2", "b"), ("note.1", "c"), ("", "d"), (".1", "e")]


@pytest.mark.parametrize("selection", [{"top": 1}, {"min_score": 99}, {"top": 1, "min_score": 99}, {"top": 0}])
def test_a_selection_keeps_the_columns_and_their_types(mail, selection):
    kinds = {"when": pa.timestamp("ns", "UTC"), "small": pa.int32(), "large": pa.uint64()}
    table = pa.table({"text": ["see you", "cash now"]} | {name: pa.array([1, 2], kind) for name, kind in kinds.items()})
    pq.write_table(table, "a.parquet")
    count = mail.score_file("a.parquet", "spam", **selection).write("out.parquet")
    assert pq.read_table("out.parquet").select(table.column_names) == table.slice(1, count)
    mail.score_file("a.parquet", "spam", **selection).write("out.csv")
    assert list(pd.read_csv("out.csv").columns) == [*table.column_names, "score", "matches", "ngrams"]


@pytest.mark.parametrize("out", ["out.jsonl", "out.csv", "out.parquet"])
def test_an_arrow_file_that_polars_wrote(mail, out):
    texts = ["cash now", "see you", "win cash now"]
    table = pl.DataFrame(
        {"text": texts, "parts": [[text] for text in texts], "kind": pl.Series(texts, dtype=pl.Categorical)}
    )
    table.write_ipc("a.arrow")
    read = {"out.jsonl": pl.read_ndjson, "out.csv": pl.read_csv, "out.parquet": pl.read_parquet}[out]
    for selection, expected in [({}, texts), ({"top": 2}, texts[::-2])]:
        mail.score_file("a.arrow", "spam", **selection).write(out)
        assert read(out)["text"].to_list() == read(out)["kind"].to_list() == expected


def test_the_best_of_files_with_different_fields(mail):
    files = [write("a.csv", "text,id\n" + "see you,1\ncash now,2\n"), write("b.jsonl", '{"text": "cash now", "n": 3}')]
    rows = list(mail.score_file(files, "spam", top=2))
    assert [(row.get("id"), row.get("n"), row["text"]) for row in rows] == [
        ("2", None, "cash now"),
        (None, 3, "cash now"),
    ]


def test_csv_keeps_a_texts_lines(mail):
    texts = ["win\ncash", "a\rb", "a\r\nb\tc", "a\\nb"]
    pq.write_table(pa.table({"text": texts}), "a.parquet")
    mail.score_file("a.parquet", "spam").write("out.csv")
    assert pd.read_csv("out.csv").text.tolist() == texts


def test_a_label_that_everything_carries_is_never_chosen(new_store):
    store = new_store("s.kr", theta=0, ngrams=1)
    with store.batch() as batch:
        batch.add_many(["aa bb", "cc dd"], labels=[["spam", "mail"], ["ham", "mail"]])
    assert store.classify(["aa bb", "cc"]) == ["spam", "ham"]


def test_a_class_of_another_type_is_refused():
    model = RatioClassifier(theta=0).fit(["aa", "bb"], [0, 1])
    with pytest.raises(ValueError, match="Mix of label"):
        model.partial_fit(["zz"], ["x"])
    assert model.predict(["aa", "bb"]).tolist() == [0, 1]


def test_a_bad_record_comes_after_those_before_it(mail):
    rows = mail.score_file(write("a.jsonl", ['{"text": "a b"}', " ", "{", '{"text": "c d"}']), "spam")
    assert next(rows)["text"] == "a b"
    with pytest.raises(keyratio.InputError, match=r"a\.jsonl:3"):
        next(rows)
    assert [row["text"] for row in mail.score_file("a.jsonl", "spam", skip_bad=True)] == ["a b", "c d"]


@pytest.mark.parametrize(("name", "auc", "accuracy"), [("rt-polarity", 0.851, 0.766), ("trec", 0.964, 0.870)])
def test_quality(corpora, new_store, name, auc, accuracy):
    store, test = (
        new_store(ngrams=(1, 2), lowercase=True),
        pd.read_json(corpora / f"classes/{name}.test.jsonl", lines=True, dtype=str),
    )
    store.add_files(corpora / f"classes/{name}.train.jsonl")
    assert (
        np.mean([roc_auc_score(test.label == label, store.score(test.text, label)) for label in store.labels])
        > auc - 0.005
    )
    assert np.mean(store.classify(test.text) == test.label) > accuracy - 0.005


def test_the_classifier_is_the_store(new_store):
    texts, classes = [text for text, _ in TRAIN], np.array(["all", "", "c", "rest"] * 225)
    fitted, in_parts = RatioClassifier().fit(texts, classes), RatioClassifier()
    for value in "c", "rest", "", "all":
        in_parts = pickle.loads(pickle.dumps(in_parts.partial_fit(np.array(texts)[classes == value], [value] * 225)))
    with (store := new_store(ngrams=(1, 2))).batch() as batch:
        batch.add_many(texts, labels=[f"<{value}>" for value in classes])
    assert [f"<{value}>" for value in fitted.predict(TEST)] == store.classify(TEST)
    assert in_parts.decision_function(TEST) == pytest.approx(fitted.decision_function(TEST), abs=1e-3)
    assert not hasattr(clone(fitted), "classes_")
    assert Counter(fitted.fit(["a b"] * 3, [7] * 3).predict(TEST)) == {7: 200}


def test_the_classifier_in_a_pipeline_and_a_search():
    texts, classes = pd.DataFrame({"text": [text for text, _ in TRAIN]}), [at % 4 == 0 for at in range(900)]
    search = GridSearchCV(
        make_pipeline(FunctionTransformer(), RatioClassifier()),
        {"ratioclassifier__theta": [2, 500]},
        scoring="roc_auc",
        cv=2,
        n_jobs=2,
    )
    assert search.fit(texts, classes).best_params_ == {"ratioclassifier__theta": 2}
    assert (search.predict(TEST) == (search.decision_function(TEST) > 0)).all()
