"""Records of every shape against the model: nested, differing, with spans, and with lists in cells."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import Model, kept, write

import keyratio
from keyratio import json_objects

words = st.text("ab'\"\\é😀,[\x7f\U000e0001", min_size=1, max_size=3)
sentences = st.lists(words, max_size=5)
formats = st.sampled_from(["jsonl", "json", "parquet", "csv"])


def save(records, path):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_struct_array(pa.array(records)), path)
    elif path.suffix == ".csv":
        pd.DataFrame(records).to_csv(path)
    elif path.suffix == ".json":
        write(path, json.dumps(records, indent=1, ensure_ascii=False))
    else:
        write(path, list(map(json.dumps, records)))
    return path


def assert_counted(model, records, format, **options):
    with (
        tempfile.TemporaryDirectory() as folder,
        keyratio.open(Path(folder, "s"), "c", theta=0, tokenizer="whitespace") as store,
    ):
        store.add_files(save(records, Path(folder, f"a.{format}")), **options)
        model.assert_matches(store)


@given(
    st.lists(
        st.tuples(
            sentences,
            st.sampled_from(["text", "Text", "tokens", "bare"]),
            st.booleans(),
            st.sampled_from(["label", "LABEL", "labels", "other"]),
            st.sampled_from(["x", ["x", "y"], 1, None, []]),
        ),
        max_size=8,
    ),
    st.sampled_from(["jsonl", "json"]),
)
def test_records_that_differ(choices, format):
    model, records = Model(tokenizer="whitespace").add("a b"), [{"text": "a b"}]
    for tokens, text_name, is_list, label_name, label in choices:
        text = tokens if is_list else "\t".join(tokens)
        records.append(text if text_name == "bare" else {text_name: text, label_name: label})
        is_labelled = label and text_name != "bare" and label_name != "other"
        model.add(tokens, (label if isinstance(label, list) else str(label)) if is_labelled else ())
    assert_counted(model, records, format)


messages = st.tuples(st.sampled_from(["user", "bot", None]), st.sampled_from(["en", "fr"]), st.none() | sentences)


@given(st.lists(st.none() | st.lists(messages, max_size=4), max_size=5), formats, st.booleans())
def test_conditions_choose_among_the_items_of_a_list(chats, format, as_tokens):
    model, records = Model(tokenizer="whitespace"), []
    for chat in [[("user", "en", ["a", "b"])], *chats]:
        items = chat and [
            {"role": role, "about": {"lang": lang}, "content": text if as_tokens or text is None else " ".join(text)}
            for role, lang, text in chat
        ]
        records.append({"chat": items})
        for role, lang, text in chat or ():
            model.add(text if text and (role, lang) == ("user", "en") else [], "en")
    options = {"text_field": "chat.content", "label_field": "chat.about.lang"}
    assert_counted(model, records, format, where=["chat.role=user", "chat.about.lang=en"], **options)


@given(
    st.lists(st.lists(st.tuples(words, st.sampled_from(["O", "S-X", "S-Y"])), max_size=6), max_size=5),
    formats,
    st.sampled_from(["spans", "entities", "label"]),
    st.sampled_from(["pair", "offsets", "list", "utf-16-le", "utf-8", "tags"]),
)
def test_mentions_however_they_are_written(tagged, format, field, style):
    def span(before, word, kind):
        start, end = len(before), len(before + word)
        if style.startswith("utf"):
            start, end = (len(text.encode(style)) // len("a".encode(style)) for text in (before, before + word))
            return {"start": start, "end": end, "label": kind, "text": word}
        return {
            "pair": {"span": [start, end], "type": kind},
            "offsets": {"start_offset": float(start), "end_offset": str(end), "label": kind},
            "list": [str(start), str(end), kind] if format == "parquet" else [start, end, kind],
        }[style]

    model, records = Model(tokenizer="whitespace"), []
    for pairs in [[("a", "O"), ("b", "O"), ("c", "S-X")], *tagged]:
        tokens, tags = [f"{word}{at}" for at, (word, _) in enumerate(pairs)], [tag for _, tag in pairs]
        model.add_tagged(tokens, tags, "both")
        if style == "tags":
            records.append({"tokens": tokens, "label" if field == "label" else "tags": tags})
            continue
        spans = [span(" ".join([*tokens[:at], ""]), tokens[at], tag[2:]) for at, tag in enumerate(tags) if tag != "O"]
        records.append({"text": " ".join(tokens), field: spans[::-1]})
    assert_counted(model, records, format, contexts="both")


@given(st.lists(st.lists(words | st.just("a b\n"), max_size=5), max_size=5))
@pytest.mark.parametrize(
    "spell", [repr, json.dumps, np.array, lambda tokens: [*np.array(tokens)], lambda tokens: ("a", *tokens)]
)
def test_lists_in_cells(spell, lists):
    model, records = Model(), []
    for tokens in [["a", "b"], *lists]:
        cell = spell(tokens)
        records.append({"tokens": str(cell), "label": "['x', 1.0, True, None]"})
        model.add(list(cell) if isinstance(cell, tuple) else tokens, ["x", "1", "true"])
    assert_counted(model, records, "csv")


def test_cells_that_only_look_like_lists(store):
    write("a.csv", ["text,label", "[1] a [2],[urgent]", "[3],[x]"])
    write("b.csv", ["tokens,label", *["\"['a', 'b']\",x"] * 40, "[a b],x"])
    store.add_files(["a.csv", "b.csv"])
    model = Model().add("[1] a [2]", "[urgent]").add("[3]", "[x]").add("a b\n" * 40, "x").add("[a b]", "x")
    assert {key: store.counts(key, "x").f_nu for key in model.labels["x"]} == model.labels["x"]
    assert store.info().labels["[urgent]"] == {2: 6}


def test_a_list_that_numpy_cut_short(store):
    pd.DataFrame({"tokens": [np.array(["a", "b"]), np.array(["c"] * 2000)]}).to_csv("a.csv")
    with pytest.raises(keyratio.InputError, match=r"a\.csv:3: NumPy cut a list short"):
        store.add_files("a.csv")


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_a_star_reaches_into_one_list(store, format):
    store.add_files(save([{"lines": [["a b", "c"], ["d"]]}] * 3, Path(f"a.{format}")), "x", text_field="lines.*")
    assert kept(store, "x") == {("a b", "c"): (3, 3)}


def test_records_that_are_left_out_need_no_text(store):
    store.add_files(write("a.jsonl", ['{"event": "login"}'] * 3), where="event=login2")
    store.add_files(write("b.jsonl", ['{"event": "login"}', '{"event": "post", "text": "a b"}']), where="event=post")
    assert store.info().totals == {2: 1}


def test_what_python_writes_and_json_forbids(store):
    lines = [
        '{"text": "a\tb\\n", "n": -Infinity}',
        '\ufeff{"text": "a\\u0020b", "other": "\\ud800"} ,',
        '{"text": NaN}',
    ]
    store.add_files(write("a.jsonl", lines))
    assert store.info().totals == {2: 2}


@pytest.mark.parametrize(
    "line", ['"a", "label": "x"', '{"text": "a"} {"text": "b"}', '["a"', '{"text": "a", "n": 1NaN}']
)
def test_lines_that_are_only_valid_together(store, line):
    with pytest.raises(keyratio.InputError, match=r"a\.jsonl:2: not valid JSON"):
        store.add_files(write("a.jsonl", ['{"text": "a b"}', line, '"b"]' if line == '["a"' else '"c"']))


@pytest.mark.parametrize("format", ["jsonl", "json", "csv"])
def test_good_records_are_not_parsed_one_by_one(store, monkeypatch, format):
    parsed, real = [], json_objects.raw_decode
    monkeypatch.setattr(json_objects, "raw_decode", lambda text: (parsed.append(text), real(text))[1])
    records = [{"text": f"é\t{n:04} b{' c' * 400}", "spans": [[7, 8, "X"]], "n": float("nan")} for n in range(2000)]
    if format != "csv":
        records += [{"Tokens": ["a", n], "label": ["x"]} for n in range(2000)] + [f"a {n}" for n in range(2000)]
    store.add_files(save(records, Path(f"a.{format}")))
    assert (store.info().labels["left:X"], len(parsed) < 50) == ({2: 2000}, True)


@pytest.mark.parametrize("format", ["jsonl", "parquet", "csv"])
def test_an_empty_field_gives_way(format):
    records = [
        {"text": "a b", "label": "x"},
        {"tokens": ["c", "d"], "labels": ["y"]},
        {"text": "e f g", "spans": [{"start": 4, "end": 5, "type": "P"}]},
        {"text": "h i j", "entities": [{"start": 4, "end": 5, "type": "P"}]},
    ]
    names = dict.fromkeys(name for record in records for name in record)
    model = Model().add("a b", "x").add("c d", "y")
    for tokens in ("efg", "hij"):
        model.add_tagged([*tokens], ["O", "O", "B-P"])
    assert_counted(model, [names | record for record in records], format)


def test_a_number_of_tokens_is_no_text(new_store):
    store = new_store(ngrams=1)
    store.add_files(write("a.csv", ["text,tokens", "a b,2", ",0"]))
    assert store.info().totals == {1: 2}


@pytest.mark.parametrize("name", ["tokens", "text"])
@pytest.mark.parametrize("place", [0, 50])
def test_a_broken_list_among_lists(store, name, place):
    rows = ["\"['a', 'b']\""] * 50
    write("a.csv", [name, *rows[:place], "\"['c', 'd\"", "e f", *rows[place:]])
    with pytest.raises(keyratio.InputError, match=rf"a\.csv:{place + 2}: the list .* cannot be read"):
        store.add_files("a.csv")
    assert store.add_files("a.csv", skip_bad=True).ngrams == 51


def test_arrays_and_objects_within_cells(new_store):
    records = [{"l": [["a", "b"], ["c"]], "d": {"t": "in old Kyoto"}, "spans": [{"span": [7, 12], "type": "X"}]}]
    pd.read_parquet(save(records, Path("a.parquet"))).to_csv("a.csv")
    assert "array(" in Path("a.csv").read_text()
    stores = [new_store(theta=0) for _ in range(2)]
    stores[0].add_files("a.csv", text_field="d.t")
    stores[1].add_files("a.csv", "x", text_field="l.*", spans_field="")
    assert (kept(stores[0], "left:X"), kept(stores[1], "x")) == ({("in", "old"): (1, 1)}, {("a", "b"): (1, 1)})


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.jsonl", '{"tokens": ["a", "b", "c"], "labels": [0, 0, 1]}', {"tags_field": "labels", "tag_names": "O,B-X"}),
        ("a.jsonl", '{"text": "a b c", "tokens": ["a", "b", "c"], "labels": ["O", "O", "B-X"]}', {}),
        ("a.csv", ["tokens,tags", *['"[""a"",""b"",""c""]","[""O"",""O"",""B-X""]"'] * 2], {}),
    ],
)
def test_tags_are_nothing_else(store, name, content, options):
    store.add_files(write(name, content), **options)
    assert store.labels == ["left:X"]


def test_a_records_spans_count_alike(new_store):
    spans = [{"start": at, "end": at + 1, "label": kind, "text": "a"} for at, kind in [(5, "P"), (7, "Q")]]
    store = new_store(theta=0, ngrams=1, tokenizer="whitespace")
    store.add_files(write("a.jsonl", json.dumps({"text": "😀😀 a a", "spans": spans})))
    assert (list(kept(store, "left:P")), list(kept(store, "left:Q"))) == ([("😀😀",)], [("a",)])


def test_times_under_several_names(store):
    lines = ['{"text": "a b", "At": "2027\\u002d01-01"}', '{"text": "a b"}', '{"text": "a b c", "at": 1800000000}']
    assert store.add_files(write("a.jsonl", lines), per="day", time_field="at", skip_bad=True).bad_records == 1
    assert list(store.periods) == ["2027-01-01", "2027-01-15"]


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_an_empty_list_gives_way(format):
    records = [
        {"text": "a b", "tokens": [], "ner_tags": [], "label": [], "labels": ["x"]},
        {"text": "c d e", "entities": [], "spans": [[4, 5, "P"]]},
        {"text": "f g h", "entities": {"urls": []}, "spans": [[4, 5, "P"]]},
        {"tokens": [*"ijk"], "ner_tags": [], "tags": ["O", "O", "B-P"]},
    ]
    model = Model().add("a b", "x")
    for tokens in ("cde", "fgh", "ijk"):
        model.add_tagged([*tokens], ["O", "O", "B-P"])
    assert_counted(model, records, format)


def test_labels_that_only_look_like_lists(store):
    labels = ["[0, 10)", "(0, 10]", "['90s] music", "[1,000-2,000]", '["x"] y']
    store.add_files(save([{"text": "a b", "label": label} for label in labels], Path("a.csv")))
    assert store.labels == sorted(labels)


def test_spaces_and_other_values_in_cells(store):
    write("a.csv", ["text, tokens, tags", "a b, , ", " , ['c'  'd'], ['O' 'O']"])
    write("b.csv", ["id,text", *["1,"] * 40, "2,\"['e', 'f']\""])
    save([{"m": [{"c": "g h", "v": np.array([0.5, 1e-9]), "at": pd.Timestamp(0, tz="UTC")}]}], Path("c.csv"))
    store.add_files(["a.csv", "b.csv"], "x")
    store.add_files("c.csv", "x", text_field="m.c")
    Model().add("a b\nc d\ne f\ng h", "x").assert_matches(store)


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_labels_that_differ_among_a_records_texts(store, format):
    path = save([{"m": [{"role": "user", "content": "a b"}, {"role": "bot", "content": "c d"}]}], Path(f"a.{format}"))
    with pytest.raises(keyratio.InputError, match=r":1: its texts differ in 'm\.role'.*--where m\.role="):
        store.add_files(path, text_field="m.content", label_field="m.role")
    store.add_files(path, text_field="m.content", label_field="m.role", where="m.role=bot")
    Model().add("c d", "bot").assert_matches(store)


def test_content_that_is_a_string_or_parts():
    messages = [{"content": [{"type": "text", "text": "a b"}, {"type": "image"}]}, {"content": "c d"}]
    assert_counted(Model().add("a b\nc d"), [{"m": messages}], "jsonl", text_field="m.content.text")


def test_labels_that_are_objects(store):
    path = save([{"text": "a b", "labels": [{"id": 1, "name": "bug"}]}], Path("a.jsonl"))
    with pytest.raises(keyratio.InputError, match=r"--label-field labels\.name"):
        store.add_files(path)
    assert store.add_files(path, label_field="labels.name").kinds[0].labels == ["bug"]
