"""The store against a Counter, whatever the batches, budgets, threads and reopens."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import Model, contents, generated_lines, kept, read_reuters, write

import keyratio
from keyratio.storage import environment
from keyratio.storage.checking import check

words = st.sampled_from(["a", "b", "A", "c", "é", "e\u0301", "東", "x y", ""])
labels = st.sampled_from([None, "p", "q", ("p", "r")])
tags = st.sampled_from(["O", "O", "B-X", "I-X", "I-Y", "E-X", "S-Y", "U-X", "L-Y", "M-X"])
additions = st.one_of(
    st.tuples(st.just("add"), st.lists(words, max_size=8), labels),
    st.tuples(st.just("add"), st.text("ab A.\né", max_size=20), labels),
    st.tuples(
        st.just("tagged"), st.lists(st.tuples(words, tags), max_size=8), st.sampled_from(["left", "right", "both"])
    ),
    st.tuples(st.just("bulk"), st.integers(0, 3), labels),
)
openings = st.tuples(
    st.lists(additions, max_size=6),
    st.sampled_from(["64KB", "256MB"]),
    st.integers(1, 3),
    st.sampled_from([None, None, 0, 1, 2.5, 4]),
    st.sampled_from([True, True, True, False]),
)
settings = st.fixed_dictionaries(
    {
        "ngrams": st.sampled_from([(2, 2), (1, 1), (1, 3), (2, 8)]),
        "tokenizer": st.sampled_from(["words", "whitespace", "chars"]),
        "lowercase": st.booleans(),
        "count": st.sampled_from(["occurrences", "documents"]),
    }
)


def apply(target, kind, content, extra):
    if kind == "tagged":
        target.add_tagged([word for word, _ in content], [tag for _, tag in content], contexts=extra)
    else:
        target.add("\n".join(generated_lines(60, content)) if kind == "bulk" else content, extra)


@given(settings, st.lists(openings, min_size=1, max_size=5))
def test_counts_equal_a_counter(settings, openings):
    model = Model(**settings)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "s.kr")
        for batch_content, memory, threads, theta, commits in openings:
            with keyratio.open(path, "c", memory=memory, threads=threads, **settings) as store:
                try:
                    with store.batch() as batch:
                        for addition in batch_content:
                            apply(batch, *addition)
                        if not commits:
                            raise InterruptedError
                    for addition in batch_content:
                        apply(model, *addition)
                except InterruptedError:
                    pass
                if theta is not None:
                    store.set_theta(theta)
                model.assert_matches(store)
        assert check(path) == []
        with keyratio.open(path) as store:
            store.freeze(Path(folder, "frozen.kr"))
        with keyratio.open(Path(folder, "frozen.kr")) as frozen:
            model.assert_matches(frozen)
            assert check(frozen.path) == []


@pytest.mark.parametrize(
    ("memory", "threads", "lines_a_batch"), [("64KB", 1, 9000), ("1MB", 3, 2500), ("256MB", 2, 45)]
)
def test_spills_merges_and_map_growth(new_store, monkeypatch, memory, threads, lines_a_batch):
    monkeypatch.setattr(environment, "FIRST_MAP_SIZE", 1 << 16)
    store, model = new_store(memory=memory, threads=threads, ngrams=(1, 2)), Model((1, 2))
    lines = [(line, [None, "p", None, "q"][at % 4]) for at, line in enumerate(generated_lines(9000))]
    for start in range(0, len(lines), lines_a_batch):
        with store.batch() as batch:
            for line, label in lines[start : start + lines_a_batch]:
                batch.add(line, label)
                model.add(line, label)
    model.assert_matches(store)


def test_labels_that_share_a_few_keys(store):
    with store.batch() as batch:
        batch.add_many(["a b c"] * 60_000, labels=[at % 20_000 for at in range(60_000)])
    assert [row[2:] for row in store.profile("b c")] == [(3, 6, 60_000, 120_000)] * 20_000


def test_many_labels(store):
    model = Model()
    with store.batch() as batch:
        for at, line in enumerate(generated_lines(1500)):
            batch.add(f"of the {line}", f"label {at % 400}")
            model.add(f"of the {line}", f"label {at % 400}")
    model.assert_matches(store)


@pytest.mark.parametrize("tokenizer", ["words", "whitespace", "chars"])
def test_one_long_line_equals_the_model(new_store, tokenizer):
    line = " ".join(generated_lines(4000)) + " " + "東京に住む。" * (10 if tokenizer == "whitespace" else 8000)
    stores = [new_store(memory="256KB", tokenizer=tokenizer, ngrams=(2, 3)) for _ in range(3)]
    model = Model((2, 3), tokenizer).add(line, "x")
    stores[0].add_files(write("line.txt", line), "x")
    stores[1].add_files(write("line.jsonl", f'{{"text": "{line}"}}'), "x")
    with stores[2].batch() as batch:
        batch.add(line, "x")
    model.assert_matches(stores[0])
    assert contents(stores[0]) == contents(stores[1]) == contents(stores[2])


def test_a_long_list_of_tokens(new_store):
    tokens, store = " ".join(generated_lines(3000)).split(), new_store(memory="64KB", ngrams=(1, 3))
    with store.batch() as batch:
        batch.add(tokens, "x")
    Model((1, 3)).add(tokens, "x").assert_matches(store)


def test_reuters(corpora, cli):
    train, model = corpora / "reuters87/train.conll.gz", Model()
    for tokens, tags in read_reuters(train):
        model.add_tagged(tokens, tags)
    cli("add", "s.kr", train)
    assert cli("top", "s.kr", "left:LOC").stdout.splitlines()[1].startswith("listed in\t")
    with keyratio.open("s.kr") as store:
        model.assert_matches(store)
        assert [len(kept(store, label)) for label in ("left:LOC", "left:ORG")] == [1772, 2455]
