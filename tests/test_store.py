import math
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from reference import Model, generated_lines, kept, key_hash, write

import keyratio
from keyratio.budget import Budget
from keyratio.kernel.counting.rows import Rows
from keyratio.querying import lookup
from keyratio.reading.records import Frequencies


def add(store, *documents, label="x"):
    with store.batch() as batch:
        batch.add_many(documents, label)


@pytest.fixture
def mail(store):
    add(store, *["win cash now"] * 5, *["see you now"] * 3, "rare pair", label="spam")
    add(store, *["see you soon"] * 10, "win cash", label="ham")
    add(store, "see you", "plain text", label=None)
    return store


@pytest.mark.parametrize("step", [1, -1])
def test_a_rare_key_survives_the_smallest_budget(new_store, step):
    filler = [f"u{n} v{n}" for n in range(20_000)]
    store = new_store(memory="64KB")
    add(store, *["x y", *filler[:7000], "x y", *filler[7000:], "x y", "x y"][::step])
    assert kept(store, "x") == {("x", "y"): (4, 4)}


def test_promotion_across_a_reopen(new_store):
    with new_store("s.kr") as store:
        add(store, "a b", "a b")
        assert (store.top("x"), store.ratio("a b", "x")) == ([], 0)
    store = new_store("s.kr")
    add(store, "a b")
    assert kept(store, "x") == {("a", "b"): (3, 3)}


@pytest.mark.parametrize(
    ("documents", "expected"),
    [
        (["a b\nc d"], {("a", "b"): 1, ("c", "d"): 1}),
        (["a b", "c d"], {("a", "b"): 1, ("c", "d"): 1}),
        (["ha ha ha"], {("ha", "ha"): 2}),
        (["plan b works"], {("plan", "b"): 1, ("b", "works"): 1}),
        ([["東京", "に", "住む"]], {("東京", "に"): 1, ("に", "住む"): 1}),
        (["café x", "cafe\u0301 x", ["cafe\u0301", "x"]], {("café", "x"): 3}),
        ([["a b", "c"], ["a", "b c"]], {("a b", "c"): 1, ("a", "b c"): 1}),
    ],
)
def test_counting_cases(new_store, documents, expected):
    store = new_store(theta=0)
    add(store, *documents)
    assert {row.key: row.f_nu for row in store.top("x")} == expected
    assert store.info().totals == {2: sum(expected.values())}


def test_counts_do_not_depend_on_the_hash_seed(cli):
    cli("add", "s.kr", write("a.txt", "a b\n" * 3), "--label", "x", env=os.environ | {"PYTHONHASHSEED": "1"})
    got = cli("get", "s.kr", "x", "a b", env=os.environ | {"PYTHONHASHSEED": "2"})
    assert got.stdout.splitlines()[1].split("\t")[2:] == ["3"] * 4


def test_large_counts(store):
    for _ in range(2):
        with store.batch() as batch:
            batch.add_counts({"a b": 2**53 + 1, ("c", "d"): np.int64(2**32)}, "x")
    assert kept(store, "x") == {("a", "b"): (2**54 + 2,) * 2, ("c", "d"): (2**33,) * 2}
    with pytest.raises(keyratio.Error, match="limit"), store.batch() as batch:
        batch.add_counts({"a b": 2**63 - 1})


def test_a_reference_list(store):
    with store.batch() as batch:
        batch.add_counts({("of", "the"): 5}, total=1000)
        batch.add_counts({("of", "the"): 4}, "x", total=100)
    assert store.counts("of the", "x", against="rest") == (4, 100, 5, 1000)
    assert store.ratio("of the", "x", against="rest") == 4.0


@pytest.mark.parametrize(
    ("counts", "total", "cause"),
    [
        ({"a b": -1}, None, "whole"),
        ({"a b": 1.5}, None, "whole"),
        ({"a": 1}, None, "1 token"),
        ({"a b": 5}, 4, "below"),
    ],
)
def test_bad_counts_add_nothing(store, counts, total, cause):
    with store.batch() as batch, pytest.raises(keyratio.InputError, match=cause):
        batch.add_counts({"c d": 1} | counts, "x", total)
    assert store.info().totals == {2: 0}


def test_denominators(mail):
    assert mail.counts("see you", "spam") == (3, 17, 14, 40)
    assert mail.counts("see you", "spam", against="rest") == (3, 17, 11, 23)
    assert mail.counts("see you", "spam", against="ham") == (3, 17, 10, 21)
    assert mail.counts("plain text", "spam") == (0, 17, 1, 40)
    assert mail.counts("never seen", "spam") == (0, 17, 0, 40)


@pytest.mark.parametrize("estimator", keyratio.estimators.NAMES)
@pytest.mark.parametrize("asked", [None, "rest", "ham"])
def test_every_query_agrees_with_the_pure_estimator(mail, estimator, asked):
    against = asked or ("rest" if estimator in ("g2", "log_ratio") else "all")
    keys = ["win cash", ("cash", "now"), ["see", "you"], "rare pair", "you soon", "plain text", "never seen"]
    query = {"estimator": estimator, "against": asked}
    expected = [getattr(keyratio.estimators, estimator)(*mail.counts(key, "spam", against=against)) for key in keys]
    assert mail.ratios(keys, "spam", **query).tolist() == expected
    assert [mail.ratio(key, "spam", **query) for key in keys] == expected
    assert all(row.score == mail.ratio(row.key, "spam", **query) for row in mail.top("spam", **query))


def test_infinity_ranks_first_and_ties_go_by_count_then_key(mail):
    rows = mail.top("spam", against="ham")
    assert [row.key for row in rows] == [("cash", "now"), ("you", "now"), ("win", "cash"), ("see", "you")]
    assert rows[0].score == rows[1].score == math.inf


def test_top_and_ranked_share_one_order_in_any_memory(new_store):
    store = new_store(theta=0, ngrams=(1, 2), memory="64KB")
    add(store, *generated_lines(3000), "w1\x01 w", "w1 w")
    add(store, *generated_lines(500, 1), label=None)
    rows = store.top("x", None)
    assert rows == sorted(rows, key=lambda row: (-row.score, -row.f_nu, row.key)) == list(store.ranked("x"))
    assert [store.top("x", k) for k in (0, 1, 700)] == [[], rows[:1], rows[:700]]
    assert store.top("x", None, order=1) == [row for row in rows if len(row.key) == 1]
    assert store.top("x", None, min_count=4) == [row for row in rows if row.f_nu >= 4]
    assert store.top("x", None, contains="w1") == [row for row in rows if "w1" in row.key]


def test_look_ups_in_a_table_larger_than_the_cache(new_store, monkeypatch):
    monkeypatch.setattr(Budget, "cache", 20_000)
    monkeypatch.setattr(lookup, "_LEDGER_KEYS", 500)
    store, lines = new_store(theta=1, ngrams=(1, 3), memory="1MB"), generated_lines(5000)
    for part in (lines[:4500], lines[4500:]):
        add(store, *part)
    model = Model((1, 3)).add("\n".join(lines), "x")
    spelled = [" ".join(key) if at % 3 else f" {'  '.join(key)}\t" for at, key in enumerate(model.total)]
    assert [(key, counts.f_nu) for key, _, counts in store.lookup(spelled, "x")] == list(model.total.items())


def test_keys_get_the_stores_rules(new_store):
    words, chars = new_store(lowercase=True, theta=0), new_store(tokenizer="chars", theta=0)
    add(words, "Café Noir")
    add(chars, "東京")
    assert words.ratio("CAFE\u0301  noir", "x") == words.ratio(("CAFÉ", "NOIR"), "x") == 1
    assert chars.ratio("東京", "x") == chars.ratio("東 京", "x") == 1


@pytest.mark.parametrize("count", [1, 5])
def test_a_collision_never_passes_for_another_key(store, count):
    with store.batch() as batch:
        impostor = Rows(
            np.array([key_hash(["a", "b"])], np.uint64),
            np.array([count]),
            np.zeros(1, np.uint16),
            np.array([0, 3]),
            np.frombuffer(b"c\xffd", np.uint8),
        )
        batch._add_frequencies(Frequencies(("x",), impostor, [0, 0, count, 0, 0, 0, 0, 0, 0]))
    assert store.counts("a b", "x")[::2] == (0, 0)
    assert store.ratio("a b", "x", estimator="mle") == 0


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda s: s.ratio("a b", "spma"), "no label 'spma'; it has 'ham', 'spam'"),
        (lambda s: s.ratio("a b", "spam", against="eggs"), "no label 'eggs'"),
        (lambda s: s.ratio("a b c", "spam"), "3 tokens, but the store counts ngrams=2"),
        (lambda s: s.ratio("", "spam"), "0 tokens"),
        (lambda s: s.ratio("a " * 20, "spam"), "20 tokens"),
        (lambda s: s.ratios(["a", "b"], "spam"), "'a' has 1 token"),
        (lambda s: s.ratios("a b", "spam"), "put it in a list"),
        (lambda s: s.ratio(5.5, "spam"), "a key must be"),
        (lambda s: s.ratio("a b", "spam", estimator="l3"), "choose from"),
        (lambda s: s.top("spam", -1), "k must be"),
        (lambda s: s.top("spam", order=3), "order 3"),
        (lambda s: s.top("spam", thetta=3), "unknown option 'thetta'"),
    ],
)
def test_bad_questions(mail, ask, message):
    assert mail.ratio("win cash", "spam") > 0
    with pytest.raises(keyratio.UsageError, match=message):
        ask(mail)


def test_a_frozen_store_answers_exactly_or_refuses(mail):
    mail.freeze("small.kr")
    with keyratio.open("small.kr") as frozen:
        assert frozen.top("spam", against="ham", theta=3) == mail.top("spam", against="ham", theta=3)
        assert frozen.top("spam", estimator="g2", min_count=3) == mail.top("spam", estimator="g2", min_count=3)
        assert frozen.counts("win cash", "ham") == mail.counts("win cash", "ham")
        assert (frozen.counts("rare pair", "spam"), frozen.ratio("rare pair", "spam")) == (None, 0)
        for query in ({"estimator": "mle"}, {"estimator": "l2"}, {"estimator": "g2"}, {"theta": 1}):
            for ask in (frozen.top, lambda label, **query: frozen.ratio("win cash", label, **query)):
                with pytest.raises(keyratio.UsageError, match="is frozen"):
                    ask("spam", **query)
        assert "frozen" in repr(frozen)
    with pytest.raises(keyratio.UsageError, match="frozen"):
        keyratio.open("small.kr", "c")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"theta": 3}, "theta=1, not theta=3"),
        ({"ngrams": 2}, "ngrams=1-3, not ngrams=2"),
        ({"tokenizer": "words"}, "tokenizer=chars, not tokenizer=words"),
        ({"lowercase": False}, "lowercase=True, not lowercase=False"),
    ],
)
def test_saved_settings(new_store, given, message):
    new_store("s.kr", theta=1, ngrams=(1, 3), tokenizer="chars", lowercase=True).close()
    with pytest.raises(keyratio.UsageError, match=message):
        keyratio.open("s.kr", "c", **given)
    assert new_store("s.kr").info().ngrams == (1, 3)


@pytest.mark.parametrize(
    "bad",
    [{"theta": -1}, {"ngrams": 9}, {"ngrams": (3, 2)}, {"tokenizer": str.split}, {"memory": 256}, {"threads": 0}],
)
def test_bad_settings_create_nothing(bad):
    with pytest.raises(keyratio.UsageError):
        keyratio.open("s.kr", "c", **bad)
    assert os.listdir() == []


def test_a_path_that_holds_something_else_is_left_alone(mail):
    write("notes.txt", "mine")
    write("folder/notes.txt", "mine")
    write("empty", "")
    for path in ("notes.txt", "folder", "empty"):
        for action in (lambda p: keyratio.open(p, "c"), mail.freeze, mail.backup, lambda p: keyratio.merge(p, [mail])):
            with pytest.raises(keyratio.StoreError):
                action(path)
    with pytest.raises(keyratio.StoreError, match="already exists"):
        mail.freeze(mail.path)
    assert {str(path): path.read_text() for path in Path().rglob("*") if path.is_file() and ".kr" not in str(path)} == {
        "notes.txt": "mine",
        "folder/notes.txt": "mine",
        "empty": "",
    }


def test_misuse(mail):
    with mail.batch() as batch:
        with pytest.raises(keyratio.UsageError, match="already open"), mail.batch():
            pass
        for bad in (lambda: batch.add("a b", "all"), lambda: batch.add(["a", 1.5]), lambda: batch.add("a \ud800")):
            with pytest.raises(keyratio.InputError):
                bad()
        with pytest.raises(keyratio.InputError, match="one tag for each"):
            batch.add_tagged(["a", "b"], ["O"])
        with pytest.raises(keyratio.InputError, match="'LOC' is not a tag"):
            batch.add_tagged(["a", "b"], ["O", "LOC"])
        for documents, labels in ((["a"], []), ([], ["x"])):
            with pytest.raises(keyratio.UsageError, match="differ in length"):
                batch.add_many(documents, labels=labels)
    assert mail.info().totals == {2: 40}
    with pytest.raises(keyratio.UsageError, match="has ended"):
        batch.add("a b")
    with keyratio.open(mail.path) as reader, pytest.raises(keyratio.UsageError, match="open it with 'c'"):
        add(reader, "a b")
    assert mail.ratio("win cash", "spam") > 0
    mail.close()
    with pytest.raises(keyratio.UsageError, match="closed"):
        mail.ratio("win cash", "spam")


def test_a_call_that_fails_halfway_spoils_its_batch(new_store):
    store = new_store(memory="64KB")
    with (
        pytest.raises(keyratio.UsageError, match="halfway"),
        store.batch() as batch,
        pytest.raises(keyratio.InputError),
    ):
        batch.add(["a"] * 50_000 + ["b" * (2 << 20)])
    assert store.info().totals == {2: 0}


def test_threads_share_a_batch(new_store):
    store, lines = new_store(memory="256KB"), generated_lines(2000)
    with store.batch() as batch:
        threads = [threading.Thread(target=batch.add_many, args=(lines, "x")) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    Model().add("\n".join(lines * 4), "x").assert_matches(store)


def test_counting_text_and_asking_load_nothing_heavy():
    heavy = {"click", "rich", "matplotlib", "pyarrow", "pandas", "polars", "dask", "distributed", "sklearn", "fsspec"}
    write("a.txt", "a b\n" * 3)
    program = f"""if True:
        import sys, keyratio
        with keyratio.open("s.kr", "c") as store:
            store.add_files("a.txt", "x")
            with store.batch() as batch:
                batch.add_many(["c d"] * 300)
            store.top("x"), store.ratios(["a b"], "x"), store.score(["a b"], "x"), store.classify(["a b"])
        print({heavy} & set(sys.modules), "numpy" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set() True\n"
