"""Rankings that people would publish: defaults, filters, statistics, comparisons and examples."""

import json
import math
import os
import re

import polars as pl
import pytest
from reference import generated_lines, write
from scipy import stats

import keyratio
from keyratio import estimators, plots

SLOGAN = "win the big prize , claim the reward today"


@pytest.fixture
def mail(new_store):
    store = new_store("s.kr", ngrams=(1, 2))
    with store.batch() as batch:
        batch.add_many(["The cash !", "don’t wait", "code 42", "東京"] * 9 + generated_lines(300), "spam")
        batch.add_many(generated_lines(900, 1), "ham")
    return store


def keys(rows):
    return [" ".join(row.key) for row in rows]


def test_separate_samples_and_empty_denominators(mail, new_store):
    with pytest.raises(keyratio.UsageError, match="two separate samples"):
        mail.top("spam", estimator="g2", against="all")
    with (alone := new_store(ngrams=(1, 2), theta=0)).batch() as batch:
        batch.add("a b", "x")
    for ask in (
        lambda: alone.top(against="rest"),
        lambda: alone.top("x", stats=True),
        lambda: alone.ratio("a", "x", estimator="log_ratio"),
        lambda: alone.score(["a"], "x"),
    ):
        with pytest.raises(keyratio.UsageError, match="denominator is empty"):
            ask()
    assert alone.counts("a", "x", against="rest") == (1, 2, 0, 0)
    with alone.batch() as batch:
        batch.add("a")
    with pytest.raises(keyratio.UsageError, match=r"order 2.*--order"):
        alone.top("x", against="rest")
    assert keys(alone.top("x", against="rest", order=1)) == ["b", "a"]


@pytest.mark.parametrize(
    ("filters", "keeps"),
    [
        ({"words_only": True}, lambda text: "!" not in text),
        ({"stopwords": ["the", "don't", "W1"]}, lambda text: not {"The", "don't", "w1"} & set(text.split())),
        ({"stopwords": "stop.txt"}, lambda text: not {"The", "don't", "w1"} & set(text.split())),
        ({"exclude_keys": [r"\d", re.compile("^the ", re.I)]}, lambda text: not re.search(r"\d|^The ", text)),
        ({"contains": "don’t"}, lambda text: "don't" in text),
        ({"contains": "cash!"}, lambda text: text == "cash !"),
    ],
)
def test_filters(mail, filters, keeps):
    write("stop.txt", '\ufeff# wait is kept\r\nthe | an article, like cash\r\n"don’t",W1\r\n')
    every = mail.top("spam", None)
    expected = [row for row in every if keeps(" ".join(row.key))]
    assert 0 < len(expected) < len(every)
    assert list(mail.ranked("spam", **filters)) == mail.top("spam", None, **filters) == expected
    assert (
        mail.top("spam", 3, **filters)
        == expected[:3]
        == [row[1:] for row in mail.top(None, 3, **filters) if row.label == "spam"]
    )


@pytest.mark.parametrize("ngrams", [(2, 2), (1, 3), (3, 3)])
@pytest.mark.parametrize("words_only", [False, True])
def test_fragments_of_one_phrase_take_one_row(new_store, ngrams, words_only):
    with (store := new_store(ngrams=ngrams)).batch() as batch:
        batch.add_many([SLOGAN] * 40 + ["free gift card"] * 40 + ["see the doctor"] * 12, "x")
        batch.add_many(generated_lines(500))
    rows = store.top("x", 20, collapse=True, words_only=words_only)
    assert sorted(row.f_nu for row in rows if row.key != ("the",)) == [12, 40, 40]
    assert list(store.ranked("x", collapse=True, words_only=words_only)) == rows
    assert store.top("x", 2, collapse=True, words_only=words_only) == rows[:2]


def test_a_common_word_joins_no_phrases(store):
    with store.batch() as batch:
        batch.add_many([f"{side}" for n in range(6) for side in (f"a{n} the", f"the b{n}")] * 5, "x")
    assert len(store.top("x", collapse=True)) == 12


@pytest.mark.parametrize("against", [None, "rest", "ham"])
def test_statistics_agree_with_scipy(mail, against):
    for row in mail.top("spam", 500, stats=True, against=against)[::7]:
        a, n, b, m = mail.counts(row.key, "spam", against="rest")
        test = stats.chi2_contingency([[a, n - a], [b, m - b]], correction=False, lambda_="log-likelihood")
        assert (abs(row.g2), row.p) == pytest.approx((test.statistic, test.pvalue))
        assert (row.per_million, row.other_per_million) == pytest.approx((1e6 * a / n, 1e6 * b / m))
        # SciPy takes whole counts. Doubling them makes room for the halves, and halves the variance.
        risk = stats.contingency.relative_risk(2 * a + 1, 2 * n + 1, 2 * b + 1, 2 * m + 1)
        interval = risk.confidence_interval(2 * stats.norm.cdf(stats.norm.ppf(0.975) * math.sqrt(2)) - 1)
        assert row[-3:] == pytest.approx(list(map(math.log2, (risk.relative_risk, *interval))))


def test_a_trend_is_tested_against_the_other_periods(store, cli):
    for period, text in (("1", "a b"), ("2", "c d")):
        with store.batch(period) as batch:
            batch.add_many([text] * 5 + ["e f !"] * 3, "x")
    [row] = store.trending("x", 1, estimator="g2")
    assert row.score == store.trending("x", 1, stats=True)[0].g2 == estimators.g2(5, 11, 0, 11)
    assert "!" not in cli("trending", store.path, "x", "--words-only", "--stats").stdout


def test_a_ranking_larger_than_memory(new_store):
    store = new_store(theta=0, memory="64KB")
    store.add_files(
        write("a.csv", ["text,label", *(f"{line},{at % 3}" for at, line in enumerate(generated_lines(4000)))])
    )
    assert list(store.ranked()) == store.top(None, None)


@pytest.fixture
def sides():
    return ["win cash !"] * 5 + ["see you"] * 3, ["see you"] * 8


def test_compare_is_against_both_and_without_punctuation(sides, cli):
    a, b = write("a.txt", sides[0]), write("b.csv", ["text,label", *(f"{text},x" for text in sides[1])])
    result = keyratio.compare(a, b)
    assert result.a == [(("win", "cash"), estimators.l1(5, 13, 5, 21), 5, 5)]
    assert result.b == [(("see", "you"), estimators.l1(8, 8, 11, 21), 8, 11)]
    assert keyratio.compare_texts(pl.Series(sides[0]), sides[1]) == result
    printed = cli(
        "compare", a, b, "--json", "--against", "rest", "--punctuation", "--plot", "a.png", "--scatter", "b.svg"
    ).stdout
    assert [json.loads(line)["score"] for line in printed.splitlines()] == ["Infinity", "Infinity", 3.25]
    printed = cli("compare", a, write("list.tsv", "win cash\t5\n"), "--b-total", 1300, "--against", "rest").stdout
    assert "a\twin cash\t60.0\t5\t5" in printed
    assert sorted(os.listdir()) == ["a.png", "a.txt", "b.csv", "b.svg", "list.tsv"]


@pytest.mark.parametrize("saved", ["['the', 'w1']", "{'the', 'w1'}", '["the", "w1"]', ",word\n0,the\n1,w1\n"])
def test_stop_words_as_programs_save_them(store, saved):
    with store.batch() as batch:
        batch.add_many(["the end", "w1 end", "1 end"] * 3, "x")
    assert keys(store.top("x", stopwords=write("stop.txt", saved))) == ["1 end"]
    assert store.top("x", min_count=10**30) == []


def test_compare_names_the_side_that_lacks_an_order():
    files = write("a.txt", "a b\n" * 3), write("b.txt", "a\nc\n" * 3)
    with pytest.raises(keyratio.InputError, match=r"^b\.txt: no n-grams of order 2"):
        keyratio.compare(*files, ngrams=(1, 2))
    assert keys(keyratio.compare(*files, ngrams=(1, 2), order=1).b) == ["c"]
    with pytest.raises(keyratio.UsageError, match=r"^the comparison has no keys of order 3"):
        keyratio.compare(*files, ngrams=1, order=3)


def test_compare_takes_stores(new_store, caplog):
    texts = generated_lines(400), [line.replace("w2", "W2") for line in generated_lines(400, 1)]
    stores = [new_store(name, ngrams=(1, 2), theta=9) for name in ("a.kr", "b.kr")]
    for store, lines in zip(stores, texts, strict=True):
        with store.batch() as batch:
            batch.add_many(lines, labels=[["p"], ["p", "q"]] * 200)
    expected = keyratio.compare_texts(*texts, None, ngrams=(1, 2))
    assert (
        keyratio.compare("a.kr", stores[1], None)
        == keyratio.compare(write("a.txt", texts[0]), "b.kr", None)
        == expected
    )
    with pytest.raises(keyratio.UsageError, match="count both sides alike"):
        keyratio.compare("a.kr", "b.kr", lowercase=True)
    new_store("c.kr", ngrams=(1, 2)).add_files(write("b.txt", texts[1]))
    assert keyratio.compare("a.txt", "c.kr", None).a == expected.a
    assert "keeps no text" in caplog.text


def test_plots_need_no_path_and_share_their_scale(sides):
    result = keyratio.compare_texts(*sides)
    left, right = plots.compare(result).axes
    assert left.get_xlim() == right.get_xlim()
    assert left.patches[0].get_facecolor() != right.patches[0].get_facecolor()
    assert {"win cash", "see you"} <= {text.get_text() for text in plots.frequencies(result).axes[0].texts}
    assert plots.top(result.a)._repr_png_().startswith(b"\x89PNG")
    assert os.listdir() == []


def test_examples_show_the_text_as_it_stood(new_store, cli):
    store = new_store("s.kr", lowercase=True)
    write("a.txt", "nothing\nIt is WELL-known, they say; well\n- known\n\nthe swell-known")
    assert keyratio.examples("well-known", "a.txt", store=store, width=2) == [
        ("a.txt", 2, "It is", "WELL-known", ", they")
    ]
    assert [row.line for row in keyratio.examples("well - known", "a.txt", store="s.kr", unit="paragraph")] == [2, 2]
    assert keyratio.examples("known", "a.txt", None, unit="file")[1].line == 3
    write("a.jsonl", ['{"text": "x"}', '{"tokens": ["a", "well-known", "b"]}', '{"text": "私は東京に住む"}'])
    assert keyratio.examples("well-known", "a.jsonl") == [("a.jsonl", 2, "a", "well-known", "b")]
    assert cli("examples", "東 京", "a.jsonl").stdout.splitlines()[1] == "a.jsonl\t3\t私は\t東京\tに住む"
    assert keyratio.examples(("in", "Kyoto"), write("a.conll", "a O\n\nbased O\nin O\nKyoto B-LOC\n"))[0].line == 4
    assert "--store s.kr" in cli("examples", "s.kr", "a.txt", status=1).stderr


def test_n_starts_afresh_and_only_over_a_store(mail):
    mail.add_files(write("a.txt", "a b\n" * 3), "x")
    mail.freeze("frozen.kr")
    with keyratio.open("s.kr") as reader:
        assert reader.ratio("a b", "x")
        with keyratio.open("s.kr", "n", ngrams=2, theta=0) as fresh:
            assert (fresh.labels, fresh.files(), reader.labels) == ([], [], [])
            assert fresh.add_files("a.txt", "x").ngrams == 3
        assert reader.counts("a b", "x") == (3, 3, 3, 3)
    with pytest.raises(keyratio.UsageError, match="closed"), mail.batch():
        pass
    for path in ("s.kr", "frozen.kr", "new.kr"):
        with keyratio.open(path, "n") as fresh:
            assert fresh.info().file_bytes < 64 << 10
    for path in ("a.txt", os.path.dirname(write("folder/mine.txt", "mine"))):
        with pytest.raises(keyratio.StoreError, match="left as it is"):
            keyratio.open(path, "n")
    assert os.path.getsize("a.txt") + os.path.getsize("folder/mine.txt") == 16
