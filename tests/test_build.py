import json
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import contents, generated_lines, write

import keyratio
from keyratio.storage.checking import check

sentences = st.lists(st.tuples(st.sampled_from("aab"), st.sampled_from(["O", "O", "B-X", "I-X", "B-Y"])), max_size=9)


def assert_equals_add_then_freeze(folder, files, background, settings, label=None, **options):
    built = keyratio.build(Path(folder, "built.kr"), files, label, background=background, **settings, **options)
    with keyratio.open(Path(folder, "live.kr"), "c", **settings) as live:
        live.add_files(files, label, **options)
        live.add_files(background)
        live.freeze(Path(folder, "frozen.kr"))
    with keyratio.open(Path(folder, "built.kr")) as ours, keyratio.open(Path(folder, "frozen.kr")) as theirs:
        assert contents(ours) == contents(theirs)
        for label in ours.labels:
            keys, other = [row.key for row in ours.top(label, None)], ours.labels[0]
            for key in keys[:50]:
                assert ours.counts(key, label, against=other) == theirs.counts(key, label, against=other)
        assert check(ours.path) == []
    return built


@given(
    st.lists(st.tuples(sentences, st.sampled_from([None, "p", "left:X", "right:Y"])), max_size=25),
    st.sampled_from([(1, 8), (2, 2), (2, 4)]),
    st.sampled_from([0, 1, 2.5]),
    st.sampled_from(["occurrences", "documents"]),
)
def test_it_equals_add_then_freeze(records, ngrams, theta, count):
    lines = [
        json.dumps({"tokens": [token for token, _ in pairs], "tags": [tag for _, tag in pairs], "label": label})
        for pairs, label in [*records, ([], "p")]
    ]
    with tempfile.TemporaryDirectory() as folder:
        files, background = write(Path(folder, "a.jsonl"), lines), write(Path(folder, "b.txt"), "a a b a\nb a\n")
        assert_equals_add_then_freeze(
            folder, files, background, {"ngrams": ngrams, "theta": theta, "count": count}, contexts="both"
        )


def test_spilling_and_pruning():
    files, background = write("a.txt", generated_lines(6000)), write("b.txt", generated_lines(9000, 1))
    settings = {"ngrams": (1, 6), "memory": "512KB"}
    pruned = assert_equals_add_then_freeze(".", files, background, settings, "x")
    unpruned = keyratio.build("all.kr", files, "x", theta=0, **settings)
    assert pruned.peak_candidates < unpruned.peak_candidates / 3
    assert sorted(os.listdir()) == ["a.txt", "all.kr", "b.txt", "built.kr", "frozen.kr", "live.kr"]


def test_a_count_table_may_list_a_pattern_without_its_parts():
    files = [write("a.txt", "a b c\na b c\n"), write("b.csv", "key,count\na b c,1\nd e f,9\n")]
    assert assert_equals_add_then_freeze(".", files, [], {"ngrams": (1, 3)}, "x").promoted == 2


def test_reuters(corpora):
    assert_equals_add_then_freeze(".", corpora / "reuters87/dev.conll.gz", [], {"ngrams": (1, 8)}, contexts="both")


def test_input_that_cannot_be_reread_or_changes_is_refused(cli):
    assert "cannot be read twice" in cli("build", "out.kr", "-", "--label", "x", input="a b", status=1).stderr
    assert "pass --label" in cli("build", "out.kr", write("a.txt", "a b\n"), status=1).stderr
    with pytest.raises(keyratio.InputError, match="changed between passes"):
        keyratio.build("out.kr", "a.txt", "x", progress=lambda *_: write("a.txt", "a c\n"))
    assert os.listdir() == ["a.txt"]
