import gzip
import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import Model, contents, generated_lines, write

import keyratio
from keyratio.storage.checking import check

documents = st.tuples(
    st.text("ab ", min_size=3, max_size=9).map("a b {}".format), st.sampled_from([None, "p", ("p", "q")])
)


@given(st.lists(st.lists(st.tuples(documents, st.booleans()), max_size=8), max_size=4), st.sampled_from([None, "1MB"]))
def test_removing_documents_equals_never_adding_them(batches, max_ledger):
    held = []
    with tempfile.TemporaryDirectory() as folder, keyratio.open(Path(folder, "s"), "c", max_ledger=max_ledger) as store:
        for steps in batches:
            with store.batch() as batch:
                for document, removes in steps:
                    if removes and held:
                        batch.remove(*held.pop(len(document[0]) % len(held)))
                    else:
                        batch.add(*document)
                        held.append(document)
            model = Model()
            for document in held:
                model.add(*document)
            model.assert_matches(store)
        assert check(store.path) == []


@pytest.mark.parametrize(
    "change",
    [
        lambda batch: batch.remove("never added", "x"),
        lambda batch: batch.remove("a b"),
        lambda batch: batch.remove("c d", "x"),
        lambda batch: batch.remove("a b", "new"),
        lambda batch: [batch.remove("c d") for _ in range(2)],
        lambda batch: (batch.add("e f", "x"), batch.remove("e f")),
    ],
)
def test_taking_back_more_than_was_added(store, change):
    with store.batch() as batch:
        batch.add("a b", "x")
        batch.add("c d")
    with pytest.raises(keyratio.UsageError, match=r"more of .* than was added"), store.batch() as batch:
        change(batch)
    assert not batch.committed
    Model().add("a b", "x").add("c d").assert_matches(store)


def test_order_and_spills_do_not_matter(new_store):
    store, text = new_store(memory="64KB"), "\n".join(generated_lines(4000))
    with store.batch() as batch:
        batch.remove(text, "x")
        batch.add(text, "x")
        batch.add(text, "y")
    Model().add(text, "y").assert_matches(store)


def test_capped_stores(new_store):
    store = new_store(max_ledger="64KB")
    store.add_files(write("a.txt", [f"a w{n}" for n in range(1500)]), "x")
    assert store.remove_files("a.txt").ngrams == 1500
    assert store.info().exact
    store.add_files(write("b.txt", generated_lines(9000)), "x")
    with pytest.raises(keyratio.UsageError, match="folded"):
        store.remove_files("b.txt")
    with store.batch() as batch, pytest.raises(keyratio.UsageError, match="folded"):
        batch.remove("w1 w1", "x")


FILES = {
    "a.txt": (b"w1 w1\n\xff bad\nno end", {"label": "p", "skip_bad": True}),
    "b.txt": ("w1 w1 café\n".encode("utf-16"), {"label": ["q", "x"], "encoding": "utf-16"}),
    "c.data": ("w1 w1;r\nw1 w2;x\n", {"header": False, "text_field": "1", "label_field": "2"}),
    "d.conll": ("w1 O\nw1 B-X\nw1 O\nw2 O\n" * 4, {"contexts": "both"}),
    "e.tsv": ("w1 w1\t50\n", {"label": "x", "format": "counts", "total": 1000}),
    "f.parquet": (pd.DataFrame({"text": ["w1 w2"] * 5, "label": "x"}).to_parquet(), {}),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_goes_with_the_options_it_came_with(store, name):
    store.add_files(write("base.txt", generated_lines(20)), "x")
    before, (content, options) = contents(store), FILES[name]
    added = store.add_files(write(name, content), **options)
    os.rename(name, "moved")
    assert store.remove_files("moved").ngrams == added.ngrams > 0
    assert contents(store) == before
    os.rename("moved", name)
    assert store.add_files(name, **options).ngrams == added.ngrams


def test_every_counting_goes_and_no_more(store, cli):
    store.add_files(write("in/a.txt", "a b\n" * 3), "wrong")
    store.add_files("in", "right", again=True)
    store.close()
    write("in/a.txt.gz", gzip.compress(b"a b\n" * 4))
    os.remove("in/a.txt")
    write("in/new.txt", "never counted\n")
    assert "Took back 6 n-grams of 1 file" in cli("remove", store.path, "in").stderr
    with keyratio.open(store.path) as emptied:
        assert (contents(emptied), emptied.files()) == (({2: 0}, {}, 0, {}), [])


def test_copies(store):
    def counts():
        return Counter({row.key[0]: row.f_nu for row in store.top("x", None, estimator="mle")})

    store.add_files(write("a.log", "a a\nb b"), "x")
    store.add_files([write("a.log.1", "a a\nb bb\nc c\n"), write("a.log.2", "a a\n")], "x")
    assert counts() == Counter("abc")
    assert store.remove_files("a.log.2").copies == {"a.log.2": os.path.realpath("a.log.1")}
    store.remove_files("a.log.1")
    Model().add("a a\nb b", "x").assert_matches(store)
    shutil.copy("a.log", "a.log.3")
    store.add_files("a.log.3", "x")
    os.remove("a.log")
    assert store.remove_files("a.log.3").ngrams == 2


def test_refusals_change_nothing(store):
    store.add_files([write("a.txt", "a b\n"), write("b.txt", "c d\n")], "x")
    write("b.txt", "c e\n")
    for other, message in {"b.txt": "no longer holds", write("c.txt", "a b\n"): "has not counted"}.items():
        with pytest.raises(keyratio.InputError, match=message):
            store.remove_files(["a.txt", other])
    Model().add("a b\nc d", "x").assert_matches(store)
