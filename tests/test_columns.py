"""Batches of columns against the model, however they are cut, typed and sliced."""

import csv
import io
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import Model, contents, generated_lines, mentions, tidied, tokenise, write
from test_tokens import TRICKY

import keyratio
from keyratio.ingest.pipeline import Pipeline
from keyratio.storage.checking import check

texts = st.text(st.sampled_from(TRICKY.replace("Σ", "").replace("\0", "") + '"\\;{]'), max_size=150)


@pytest.fixture
def in_tiny_pieces(monkeypatch):
    """Buffers fill after a few tokens, so that most records are cut."""
    real = Pipeline.__post_init__
    monkeypatch.setattr(Pipeline, "__post_init__", lambda self: (real(self), setattr(self, "weight_limit", 16)))


@given(
    st.lists(st.tuples(texts, st.lists(st.sampled_from("pqr"), max_size=3)), max_size=6),
    st.sampled_from(["words", "whitespace", "chars"]),
    st.sampled_from([(1, 1), (2, 3), (8, 8)]),
    st.sampled_from(["jsonl", "json", "parquet", "csv", "python"]),
)
def test_any_records_in_any_format(in_tiny_pieces, records, tokenizer, ngrams, format):
    model, rows = Model(ngrams, tokenizer), [{"text": text, "label": labels} for text, labels in records]
    for row in rows:
        row["label"] = "".join(row["label"][:1]) if format == "csv" else row["label"]
        model.add(tidied(row["text"]) if tokenizer == "words" else row["text"], set(row["label"]))
    with tempfile.TemporaryDirectory() as folder:
        path, table = Path(folder, f"a.{format}"), io.StringIO()
        csv.writer(table).writerows([["text", "label"], *(row.values() for row in rows)])
        written = {"jsonl": list(map(json.dumps, rows)), "json": json.dumps(rows, indent=1), "csv": table.getvalue()}
        write(path, written.get(format, ""))
        if format == "parquet":
            pq.write_table(
                pa.Table.from_pylist(rows, pa.schema({"text": "string", "label": pa.list_(pa.string())})), path
            )
        with keyratio.open(Path(folder, "s"), "c", theta=0, ngrams=ngrams, tokenizer=tokenizer) as store:
            if format == "python":
                with store.batch() as batch:
                    batch.add_many([row["text"] for row in rows], labels=[row["label"] for row in rows])
            else:
                store.add_files(path)
            model.assert_matches(store)
        assert check(store.path) == []


@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from(["O", "O", "B-X", "I-X", "S-Y"])), max_size=90))
def test_contexts_survive_a_cut(in_tiny_pieces, pairs):
    tokens, tags, model = [token for token, _ in pairs], [tag for _, tag in pairs], Model((1, 8))
    model.add_tagged(tokens, tags, "both")
    spans = [[2 * start, 2 * stop - 1, kind] for start, stop, kind in mentions(tags)]
    with tempfile.TemporaryDirectory() as folder:
        for at, record in enumerate([{"tokens": tokens, "tags": tags}, {"text": " ".join(tokens), "spans": spans}]):
            with keyratio.open(Path(folder, f"{at}.kr"), "c", theta=0, ngrams=(1, 8)) as store:
                store.add_files(write(Path(folder, f"{at}.jsonl"), [json.dumps(record)]), contexts="both")
                model.assert_matches(store)


@pytest.mark.parametrize("way", ["txt", "jsonl", "tokens", "column", "add"])
def test_a_cut_after_long_tokens(new_store, way):
    """What a cut record carries over may by itself fill the buffer."""
    tokens = [letter * 100_000 for letter in "abcdefghijkl"] + ["m", "n"]
    store, text = new_store(memory="1MB", theta=0), " ".join(tokens)
    files = {"txt": text, "jsonl": json.dumps({"text": text}), "tokens": json.dumps({"tokens": tokens})}
    if way in files:
        store.add_files(write("a.txt" if way == "txt" else "a.jsonl", [files[way]]), "x")
    else:
        with store.batch() as batch:
            batch.add(text, "x") if way == "add" else batch.add_many(pa.array([text]), "x")
    Model().add(text, "x").assert_matches(store)


UNTIDY = {
    "a.csv": 'My title\n\ntext,id,label,,\n"a b\nc d",1,x,,\n,,,,\n\n e f,2, "y",,,,\ntext,id,label,,\ng h,3,1.0\n',
    "a.tsv": 'text\tlabel\n"a b\nc d"\tx\n\t\n e f\ty\t\ng h\t1\n',
    "a.jsonl": [
        '{"text": "a b\\nc d", "label": "x", "extra": {"text": [1]}}',
        "",
        '{"extra": 5, "label": ["y", null], "text": "e f"}',
        '{"text": "g h", "label": 1.0}',
        '{"text": null, "label": NaN}',
    ],
}


@pytest.mark.parametrize("name", UNTIDY)
def test_untidy_files_stay_on_the_fast_path(store, monkeypatch, name):
    monkeypatch.setattr("keyratio.reading.json_values.decoded", pytest.fail)  # only a value taken alone needs it
    store.add_files(write(name, UNTIDY[name]))
    Model().add("a b\nc d", "x").add("e f", "y").add("g h", "1").assert_matches(store)


def test_a_field_that_is_spelled_in_several_ways(store):
    lines = [{"text": "a b", "label": "x"}, {"Text": "a b", "Label": "x"}, {"tokens": ["a", "b"], "labels": ["x"]}]
    for count in (2, 3):
        store.add_files(write(f"{count}.jsonl", list(map(json.dumps, lines[:count]))))
    store.add_files(write("4.jsonl", [json.dumps({"text": "a b", name: "x"}) for name in ("label", "LABEL")]))
    assert store.counts("a b", "x").f_nu == 7


@pytest.mark.parametrize("suffix", ["txt", "jsonl", "csv", "conll"])
def test_many_small_files_with_a_bad_one(store, suffix):
    form = {"txt": "{} {}", "jsonl": '{{"text": "{} {}"}}', "csv": "text,id\n{} {},1", "conll": "{} O\n{} O"}[suffix]
    model = Model()
    for number in range(300):
        write(f"in/{number:03}.{suffix}", (form.format(f"a{number % 7}", "b") + "\n" * (number % 2)).encode())
        model.add(f"a{number % 7} b" * (number != 150), "x")
    write(f"in/150.{suffix}", form.format("a", "b").encode().replace(b"b", b"\xffb") + b"\n")
    with pytest.raises(keyratio.InputError, match=rf"^in/150\.{suffix}:\d: byte 0xff"):
        store.add_files("in", "x", interval=0)
    model.assert_matches(store)
    assert len(store.files()) == 299


COLUMNS = {
    "chunked": lambda values: pa.chunked_array([values[:7], values[7:]], pa.array(values).type),
    "sliced": lambda values: pa.array([*values[:3], *values]).slice(3),
    "dictionary": lambda values: pa.array(values).dictionary_encode(),
    "polars": pl.Series,
    "categories": lambda values: pd.Series(values, dtype="category"),
    "objects": lambda values: np.array(values, object),
    "view": lambda values: pa.array(values, pa.string_view() if isinstance(values[0], str) else None),
}


@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
@pytest.mark.parametrize("names", [("p", "q", None), (1, 2, None)])
def test_columns_of_every_kind(new_store, column, names):
    lines = [line if at % 11 != 5 else None for at, line in enumerate(generated_lines(3000))]
    labels, store, model = [names[at % 3] for at in range(3000)], new_store(memory="256KB"), Model()
    for line, label in zip(lines, labels, strict=True):
        model.add(line or "", ["all of them", *[str(label)] * (label is not None)])
    with store.batch() as batch:
        batch.add_many(column(lines), "all of them", labels=column(labels))
    model.assert_matches(store)
    keys, label = [" ".join(key) for key in model.total], str(names[0])
    assert store.ratios(column(keys), label).tolist() == store.ratios(keys, label).tolist()
    assert store.score(column(lines), label).tolist() == store.score(lines, label).tolist()


@pytest.mark.parametrize("column", [pa.array, pl.Series])
def test_columns_of_tokens(new_store, column):
    lists, stores = [*map(tokenise, generated_lines(2000)), None, []], [new_store(memory="256KB") for _ in range(2)]
    for store, documents in zip(stores, (lists, column(lists)), strict=True):
        with store.batch() as batch:
            batch.add_many(documents, "x")
    assert contents(stores[0]) == contents(stores[1])
    keys = [list(row.key) for row in store.top("x")]
    assert store.ratios(column(keys), "x").tolist() == store.ratios(keys, "x").tolist()


def test_masked_arrays_and_extension_types(store):
    with store.batch() as batch:
        batch.add_many(np.ma.array(["a b", "c d"], mask=[0, 1]), labels=pa.array([1, 0], pa.bool8()))
    assert store.counts("a b", True) == (1, 1, 1, 1)


def test_documents_before_a_failure_count_and_the_batch_goes_on(new_store):
    def failing():
        yield from lines
        raise InterruptedError

    lines, store = generated_lines(3000), new_store(memory="256KB")
    with store.batch() as batch:
        with pytest.raises(keyratio.InputError, match="document 3000: a token must be"):
            batch.add_many([*lines, ["a", None], "not this"], "x")
        with pytest.raises(InterruptedError):
            batch.add_many(failing(), "x")
    Model().add("\n".join(lines * 2), "x").assert_matches(store)


def test_long_keys_keep_their_text(new_store):
    store, tokens = new_store(theta=0, ngrams=(1, 3)), ["a" * 8190, "b", "c" * 70_000, "d"]
    with store.batch() as batch:
        batch.add(tokens, "x")
    Model((1, 3)).add(tokens, "x").assert_matches(store)
