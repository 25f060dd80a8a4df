import json
import os
import random
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import Model, generated_lines

import keyratio


def test_a_readers_cache_follows_small_commits(new_store):
    store, model, rng = new_store(), Model(), random.Random(0)
    with keyratio.open(store.path) as reader:
        for at, line in enumerate(generated_lines(600, vocabulary=12)):
            label = f"l{rng.randrange(1 + at // 5)}"
            with store.batch() as batch:
                batch.add(line, ["x", label], weight=(weight := rng.choice([1, 1, 1, 200])))
            for _ in range(weight):
                model.add(line, ["x", label])
            if at % 100 == 50:
                store.set_theta(rng.randrange(4))
            for key in list(model.total) if at % 7 < 3 or at % 100 == 0 else ():
                if rng.random() < 0.2:
                    assert reader.counts(key, label)[::2] == (model.labels[label][key], model.total[key])
                    assert (reader.ratio(key, label) > 0) == (model.labels[label][key] > store.theta)
        model.assert_matches(reader)
        assert reader.info().commit == 606


@pytest.fixture
def hosts(new_store):
    store, lines = new_store(memory="64KB"), generated_lines(3000, vocabulary=15)
    with store.batch() as batch:
        batch.add_many(lines, labels=[f"h{at % 40}" if at % 7 else None for at in range(3000)])
    return store


@pytest.mark.parametrize(
    "query", [{}, {"against": "rest"}, {"estimator": "g2", "against": "rest"}, {"theta": 0}], ids=str
)
def test_every_label_at_once(hosts, query):
    each = [(label, *row) for label in hosts.labels for row in hosts.top(label, None, **query)]
    assert hosts.top(k=None, **query) == list(hosts.ranked(**query)) == each
    assert hosts.top(k=2, **query) == [(label, *row) for label in hosts.labels for row in hosts.top(label, 2, **query)]
    keys, labels = [row[1] for row in each], [row[0] for row in each]
    assert hosts.ratios(keys, labels=pa.array(labels), **query).tolist() == [row[2] for row in each]
    profile = {row.label: (row.score, row[2:]) for row in hosts.profile("w1 w1", **query)}
    assert profile == {label: hosts.lookup(["w1 w1"], label, **query)[0][1:] for label in hosts.labels}


def test_missing_values_and_unknown_labels(hosts):
    ratio = hosts.ratio("w1 w1", "h1")
    for keys in (["w1 w1", None], pd.Series(["w1 w1", None]), pa.array(["w1 w1", None]), iter(["w1 w1", float("nan")])):
        assert hosts.ratios(keys, "h1").tolist() == [ratio, 0]
    assert hosts.ratios(["w1 w1"] * 2, labels=[None, "h1"]).tolist() == [0, ratio]
    assert hosts.ratios(["w1 w1"] * 2, labels=["h1", "nobody"]).tolist() == [ratio, 0]
    assert hosts.ratios(["w1 w1"], labels=["nobody"]).tolist() == [0]
    with pytest.raises(keyratio.UnknownLabelError):
        hosts.ratios(["w1 w1"], "nobody")
    with pytest.raises(keyratio.UsageError, match="differ in length"):
        hosts.ratios(["w1 w1"], labels=["h1", "h2"])


@pytest.mark.parametrize("column", [list, pa.array])
@pytest.mark.parametrize("times", [1, 20_000])
@pytest.mark.parametrize("query", [{}, {"estimator": "log_ratio"}], ids=str)
def test_keys_of_another_order(hosts, column, times, query):
    keys, ratio = ["w1", "w1 w1", "w1 " * 12, None] * times, hosts.ratio("w1 w1", "h1", **query)
    assert hosts.ratios(column(keys), "h1", **query).tolist() == [0, ratio, 0, 0] * times
    assert hosts.ratios(column(keys), labels=["h1"] * len(keys), **query).tolist() == [0, ratio, 0, 0] * times
    with pytest.raises(keyratio.UsageError, match="'w1' has 1 token"):
        hosts.ratios(column([None, "w1", "w1 w1 w1"] * times), "h1", **query)


PIECES = ["a", "B", "é", "e\u0301", "İ", "東", " ", " ", " ", "  ", "\t", "\u00a0", ".", "’", "'", "-", "1", "\u00ad"]


@given(
    st.lists(st.lists(st.sampled_from(PIECES), max_size=6).map("".join), min_size=1, max_size=30),
    st.sampled_from(["words", "whitespace"]),
    st.booleans(),
    st.booleans(),
)
def test_a_long_column_is_read_as_its_keys_are_one_by_one(keys, tokenizer, lowercase, has_own_tokens):
    def alone(key):
        with suppress(keyratio.UsageError):
            return store.ratio(key, "x")
        return 0

    options = {"theta": 0, "ngrams": (1, 2), "tokenizer": tokenizer, "lowercase": lowercase}
    with tempfile.TemporaryDirectory() as folder, keyratio.open(Path(folder, "s.kr"), "c", **options) as store:
        with store.batch() as batch:
            for at, key in enumerate(["a", *keys[::2]]):
                batch.add(key, "x", weight=at + 1)
                batch.add(key.split("-") if has_own_tokens else key, "x" if at % 2 else None)
        keys = ["a", *keys]
        for column in (list, pa.array, lambda values: pa.array(values).dictionary_encode()):
            assert store.ratios(column(keys * 600), "x").tolist() == list(map(alone, keys)) * 600
        tuples = [tuple(key.split("-")) for key in keys]
        assert store.ratios(tuples * 600, "x").tolist() == list(map(alone, tuples)) * 600


def test_every_label_on_the_command_line(hosts, cli):
    assert len(cli("top", hosts.path, "-k", 1).stdout.splitlines()) == 41
    assert len(cli("get", hosts.path, "--all-labels", "w1 w1").stdout.splitlines()) == 41
    cli("export", hosts.path, "all.parquet")
    table = pd.read_parquet("all.parquet")
    assert sorted(set(table["label"])) == hosts.labels
    assert table["text"].tolist() == list(map(" ".join, table["key"]))


def test_checkpoints_across_batches(store):
    with store.batch() as batch:
        batch.checkpoints.update(a=1, b=2, c=3)
    with suppress(KeyError), store.batch() as batch:
        batch.checkpoints["a"] = batch.checkpoints.pop("b")
        raise KeyError
    with store.batch() as batch:
        assert batch.checkpoints == {"a": 1, "b": 2, "c": 3}
        del batch.checkpoints["c"]
        with pytest.raises(keyratio.UsageError, match="a checkpoint is"):
            batch.checkpoints["d"] = "\ud800"
    assert store.checkpoints == {"a": 1, "b": 2}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_copies_agree_until_they_refresh(store):
    def publish():
        with store.batch() as batch:
            batch.add("a b", "x", weight=5)
        store.freeze("served.kr")

    publish()
    with keyratio.open("served.kr") as served:
        (wait, go), seen = os.pipe(), []
        if not (child := os.fork()):
            try:
                os.read(wait, 1)
                seen = [served.counts("a b", "x").f_nu, served.refresh(), served.counts("a b", "x").f_nu]
            finally:
                os._exit(seen != [5, True, 10])
        publish()
        os.write(go, b"x")
        assert os.waitpid(child, 0)[1] == 0
        assert [served.counts("a b", "x").f_nu, served.refresh(), served.refresh()] == [5, True, False]
        assert served.info().commit == store.info().commit == 2


def test_the_example_service():
    command = [sys.executable, Path(__file__).parent.parent / "examples/service.py", "s.kr", "0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as service:
        url, answer, deadline = service.stdout.readline().strip(), {}, time.monotonic() + 60
        print("ERROR disk full\n" * 4, file=service.stdin, flush=True)
        while not answer and time.monotonic() < deadline:
            time.sleep(0.05)
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with suppress(urllib.error.HTTPError), direct.open(f"{url}/?key=disk+full&label=ERROR") as response:
                answer = json.load(response)
    assert (answer["f_nu"], answer["ratio"], service.returncode) == (4, 0.5, 0)


@pytest.mark.parametrize("query", [{}, {"against": "rest", "theta": 4}], ids=str)
def test_very_many_keys_get_the_same_ratios_as_a_few(hosts, query):
    keys = [f"w{a} w{b}" for a in range(1, 12) for b in range(1, 12)]
    for label in hosts.labels[:2]:
        assert hosts.ratios(keys * 100, label, **query).tolist() == hosts.ratios(keys, label, **query).tolist() * 100
