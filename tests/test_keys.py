"""Normalised text, keys as people type them, integer tokens and weights."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import Model, kept, tidied, tokenise, write

import keyratio
from keyratio.settings import Settings


@given(st.lists(st.sampled_from([*"a1 ;m[’‘'\xad\x1bé“Иí", "\x1b[1;31m", "\x1b(B", "x" * 120])).map("".join))
def test_normalize(text):
    tokens = Settings.new().new_tokens(keep_text=True)
    tokens.add(text)
    assert list(tokens.words(0, tokens.count)) == tokenise(tidied(text))


def test_colour_codes_in_a_long_line_without_spaces(new_store):
    store = new_store(memory="64KB")
    store.add_files(write("a.log", "\x1b[1;31;4mabcde\x1b[0;1m東" * 5000), "x")
    Model().add("abcde東" * 5000, "x").assert_matches(store)


def test_normalize_is_saved(new_store):
    assert [new_store(**chosen).info().normalize for chosen in ({}, {"normalize": False}, {"tokenizer": "chars"})] == [
        True,
        False,
        False,
    ]
    new_store("off.kr", normalize=False).close()
    with pytest.raises(keyratio.UsageError, match="normalize=False"):
        keyratio.open("off.kr", normalize=True)


def test_keys_as_they_stood_in_the_text(new_store):
    store = new_store(ngrams="1-3", theta=0)
    with store.batch() as batch:
        batch.add("GET /login is well-known, don’t ask", "x")
    store.freeze("frozen.kr")
    keys = ["GET /login", "well-known", "well - known", "don’t ask"]
    with keyratio.open("frozen.kr") as frozen:
        for asked in (store, frozen):
            assert [asked.ratio(key, "x") for key in keys] == [1] * 4
            assert asked.ratios(pa.array(keys), "x").tolist() == [1] * 4
            assert asked.ratio(("well-known",), "x") == 0
            with pytest.raises(keyratio.UsageError, match=re.escape("['is', 'well', '-', 'known']")):
                asked.ratio("is well-known", "x")


def test_a_typed_phrase_is_no_silent_zero_beside_own_tokens(new_store):
    store = new_store(theta=0)
    with store.batch() as batch:
        batch.add("a well-known fact", "x")
        batch.add(["own-token", "here"], "x")
    assert store.ratios(["own-token here", "own-token there"], "x").tolist() == [1, 0]
    with pytest.raises(keyratio.UsageError, match=re.escape("['well', '-', 'known', 'fact']")):
        store.ratio("well-known fact", "x")


def test_own_tokens_are_never_split(new_store):
    store = new_store(theta=0)
    with store.batch() as batch:
        batch.add(["GET", "/login", "a", "-"], "x")
    assert store.ratios(["GET /login", "GET /logout", "a/b c"], "x").tolist() == [1, 0, 0]
    with store.batch() as batch:
        batch.add("go!", "x")
    assert store.ratios(["GET /login", "GET /logout", "go!"], "x").tolist() == [1, 0, 1]


def test_tokens_with_spaces_print_apart(cli, new_store):
    store = new_store(theta=0)
    with store.batch() as batch:
        for weight, key in enumerate([["a b", "c"], ["a", "b c"], ['["a', 'b","c"]']], 1):
            batch.add(key, "x", weight=weight)
    rows = cli("top", store.path, "x").stdout.splitlines()[1:]
    asked = cli("get", store.path, "x", *(row.split("\t")[0] for row in rows)).stdout.splitlines()[1:]
    assert [row.split("\t")[2] for row in asked] == ["3", "2", "1"]


def test_integer_tokens(new_store):
    store = new_store(theta=0)
    with store.batch() as batch:
        batch.add([7, "8"], "x")
        batch.add(np.array([7, 8]), "x")
        batch.add_many([[np.int32(7), 8]] * 300, "x")
        batch.add_many(pa.array([[7, 8]]), "x")
    assert kept(store, "x") == {("7", "8"): (303, 303)}
    assert store.ratios([(7, 8), "7 8", np.array([7, 8])], "x").tolist() == [1] * 3


@given(
    st.lists(st.tuples(st.text("ab \n", max_size=9), st.sets(st.sampled_from("xy")), st.integers(0, 40)), max_size=9)
)
def test_weights(tmp_path_factory, documents):
    model = Model()
    with keyratio.open(tmp_path_factory.mktemp("weights") / "s.kr", "c") as store:
        with store.batch() as batch:
            for text, labels, weight in documents:
                batch.add(text, labels, weight=weight)
                for _ in range(weight):
                    model.add(text, labels)
        model.assert_matches(store)


def test_large_and_bad_weights(new_store):
    store = new_store(memory="64KB")
    with store.batch() as batch:
        batch.add("a b " * 5000, "x", weight=10**12)
        for weight in (-1, 1.5, "2", 2**63):
            with pytest.raises(keyratio.UsageError, match="whole number"):
                batch.add("a b", weight=weight)
    assert store.counts("a b", "x").f_nu == 5000 * 10**12
    with pytest.raises(keyratio.UsageError, match="limit"), store.batch() as batch:
        batch.add("a b c d e", weight=2**62)


def test_labels_by_position_are_refused(store):
    with store.batch() as batch:
        for labels in (["x", "y"], np.array([0, 1]), pd.Series(["x", "y"])):
            with pytest.raises(keyratio.UsageError, match="labels="):
                batch.add_many(["a b", "c d"], labels)
        batch.add_many(["a b"], label=["x", "y"])
    Model().add("a b", ["x", "y"]).assert_matches(store)


def test_sentences_as_tokens_get_a_message(store, caplog):
    with store.batch() as batch:
        batch.add(["win some cash now", "see you very soon"])
    assert "whole sentences" in caplog.text


def test_awkward_label_columns(store):
    categories = [pa.array(pd.Categorical([f"{side}{at}" for at in range(100)])) for side in "ab"]
    with store.batch() as batch:
        batch.add_many(pa.array(["a b"] * 200), labels=pa.chunked_array(categories))
        batch.add_many(["a b"], labels=pl.Series([1], dtype=pl.Int128))
        batch.add_many(["a b"] * 2, labels=[0.0, -0.0])
        batch.add_many(["a b"], labels=pd.Series([0.1], dtype="float32"))
    assert store.labels[:4] == ["0", "0.1", "1", "a0"]
    assert len(store.labels) == 203
