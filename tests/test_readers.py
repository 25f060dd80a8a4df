import bz2
import gzip
import json
import lzma
import os
from itertools import pairwise

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from reference import Model, contents, generated_lines, kept, mentions, tokenise, write

import keyratio
from keyratio.reading.options import Reading
from keyratio.reading.source import Source
from keyratio.settings import Settings

TEXT = "café au lait\nnaïve au lait\n"
RECORDS = [("spam", 'win "cash", now'), ("ham", "see you\nsoon enough"), (None, "no label here")]
CSV = 'label,text\nspam,"win ""cash"", now"\nham,"see you\nsoon enough"\n,no label here\n'
JSON = [{"label": label, "text": text} for label, text in RECORDS]
JSONL = "".join(json.dumps(record) + "\n" for record in JSON)
CONLL = "#\tO\n1\tO\nin\tO\nNew\tB-LOC\nYork\tI-LOC"
CONLLU = "# text = # 1 in New York\n1-2\t#1" + "\t_" * 8 + "\n" + "".join(
    f"{at}\t{token}\t_\t_\t_\t_\t0\tdep\t_\t{misc}\n"
    for at, token, misc in [
        (1, "#", "_"), (2, "1", "SpaceAfter=No"), (2.1, "is", "_"), (3, "in", "NE=O"),
        (4, "New", "A=b|NE=B-LOC"), (5, "York", "NE=L-LOC|A=b"),
    ]
)  # fmt: skip


@pytest.fixture
def read(new_store):
    def read_file(name, content, label=None, **options):
        store = new_store(theta=0)
        store.add_files(write(name, content), label, **options)
        return store

    return read_file


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.txt", "\ufeff" + TEXT.replace("\n", "\r\n"), {}),
        ("a.txt", TEXT.replace("\n", "\r"), {}),
        ("a.txt", TEXT + "\0", {}),
        ("a", "\n\n" + TEXT.strip(), {}),
        ("a.txt.gz", gzip.compress(TEXT.encode(), mtime=0), {}),
        ("a.bz2", bz2.compress(TEXT.encode()), {}),
        ("a.xz", lzma.compress(TEXT[:5].encode()) + bytes(8) + lzma.compress(TEXT[5:].encode()), {}),
        ("a.txt", TEXT.encode("cp1252"), {"encoding": "cp1252"}),
        ("a.txt", TEXT.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_plain_text(read, name, content, options):
    Model().add(TEXT, "x").assert_matches(read(name, content, "x", **options))


def test_folders_and_zstandard(new_store):
    store = new_store("corpus/s.kr")
    write("corpus/deep/a.txt", TEXT)
    write("corpus/.hidden", "not this")
    write("corpus/b.zst", zstandard.compress(TEXT.encode()))
    store.add_files(["corpus", "corpus/b.zst"], "x")
    Model().add(TEXT * 2, "x").assert_matches(store)


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", CSV, {}),
        ("a.csv", "\ufeff" + CSV.replace("\n", "\r\n").strip(), {}),
        ("a.csv", "Mail text\n\n" + CSV.replace("label,text", " Label , TEXT") + ",\n\n", {}),
        ("a.csv", 'sep=;\nlabel;text\nspam;"win ""cash"", now"\n;\nham;"see you\nsoon enough"\n;no label here', {}),
        ("a.tsv", 'label\ttext\nspam\twin "cash", now\nham\t"see you\nsoon enough"\n\tno label here\n', {}),
        ("a.txt", CSV.replace("label,text", "class,body"), {"text_field": "body", "label_field": "class"}),
        ("a.csv", CSV.partition("\n")[2], {"header": False, "text_field": "2", "label_field": "1"}),
        ("a.jsonl", JSONL, {}),
        ("a.json", "\n" + JSONL.replace("\n", "\r\n\r\n"), {}),
        ("a.log", JSONL, {}),
        ("a.json", json.dumps(JSON), {}),
        ("a.jsonl", json.dumps(JSON, indent=2), {}),
        ("a.json", "\n".join(json.dumps(record, indent=1) for record in JSON), {}),
        ("a.jsonl", [json.dumps({"m": record}) for record in JSON], {"text_field": "m.text", "label_field": "m.label"}),
    ],
)
def test_records(read, name, content, options):
    model = Model()
    for label, text in RECORDS:
        model.add(text, label)
    model.assert_matches(read(name, content, **options))


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.json", "a.jsonl", "a.parquet"])
def test_records_across_chunks(new_store, name):
    texts = [line.replace(" w1 ", ' "é",\n') for line in generated_lines(4000)]
    frame, model = pd.DataFrame({"text": texts, "label": [at % 3 for at in range(4000)]}), Model()
    for at, text in enumerate(texts):
        model.add(text, str(at % 3))
    if name == "a.parquet":
        frame.to_parquet(name)
    elif "json" in name:
        frame.to_json(name, orient="records", lines=name.endswith("l"), force_ascii=False)
    else:
        frame.to_csv(name, sep="\t" if name == "a.tsv" else ",")
    store = new_store(memory="256KB")
    store.add_files(name)
    model.assert_matches(store)


def test_stray_quotes_in_tsv_swallow_no_rows(read):
    store = read("a.tsv", 'label\ttext\nx\t"a b\ny\tc d\nx\te f"\n')
    assert store.info().labels == {"x": {2: 4}, "y": {2: 1}}


def test_a_stray_quote_in_the_last_row_of_a_tsv(read):
    store = read("a.tsv", 'text\tlabel\na b\tx\n"c\ty\n')
    assert store.info().labels == {"x": {2: 1}, "y": {2: 1}}
    store.add_files(write("a.tsv", 'text\tlabel\na b\tx\n"c\ty\nd e f\ty\n'))
    assert store.info().labels == {"x": {2: 1}, "y": {2: 3}}


def test_a_sheets_bad_record_is_named_by_its_row(store):
    pd.DataFrame({"text": ["a\nb\nc", "d"], "label": ["x", "all"]}).to_excel("a.xlsx", startrow=2, startcol=1)
    with pytest.raises(keyratio.InputError, match=r"a\.xlsx:5: 'all' cannot be a label"):
        store.add_files("a.xlsx")


def test_labels_as_spreadsheets_write_them(read):
    store = read("a.csv", ["text,label", *(f"a b,{label}" for label in ("1", "1.0", "1.0E+00", "TRUE", "NaN", "1.10"))])
    assert store.info().labels == {"1": {2: 3}, "1.10": {2: 1}, "true": {2: 1}}


def test_labels_of_every_type(read):
    labels = ["a", 1, 1.0, 2.5, True, ["a", "b", "a"], [], None, ""]
    store = read("a.jsonl", [json.dumps({"text": "x y", "label": label}) for label in labels] + ['{"text": "x y"}'])
    assert {name: totals[2] for name, totals in store.info().labels.items()} == {
        "a": 2,
        "1": 2,
        "2.5": 1,
        "true": 1,
        "b": 1,
    }
    assert store.counts("x y", 1) == (2, 2, 10, 10)
    assert store.counts("x y", True).f_nu == 1


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.conll", CONLL, {}),
        ("a.txt", "-DOCSTART- -X- O O\n\n" + CONLL.replace("\t", " NN  B-NP ") + "\n \t \n", {}),
        ("a.tsv", "A title\n\nToken\tTag\n" + CONLL.replace("\n", "\t\r\n"), {}),
        ("a.csv", "# sent_id = 1\n# text = Vitamin O\n" + CONLL.replace("I-", "E-"), {}),
        ("a", CONLL.replace("B-", "I-").replace("in\t", "in\tIN\t"), {}),
        ("a.iob2", "# id = 1\n" + "".join(f"{n}\t{line}\t-\t-\n" for n, line in enumerate(CONLL.split("\n"), 1)), {}),
        ("a.conll", CONLL.replace("\n", "\tB-X\n") + "\tO", {"tag_column": 2}),
        ("a.txt", CONLLU, {}),
        ("a.txt", ["O\t-DOCSTART-", *("\t".join(line.split()[::-1]) for line in CONLL.splitlines())], {}),
        (
            "a.jsonl",
            json.dumps({"tokens": ["#", "1", "in", "New", "York"], "ner_tags": ["O", "O", "O", "B-LOC", "I-LOC"]}),
            {},
        ),
        ("a.json", json.dumps([{"text": "#1 inNew York", "entities": [{"span": [5, 13], "type": "LOC"}]}]), {}),
        ("a.jsonl", json.dumps({"text": "# 1 in New York", "spans": [[7.0, "15", " LOC"]]}), {}),
    ],
)
def test_tagged(read, name, content, options):
    store = read(name, content, **options)
    assert (store.info().totals, store.labels) == ({2: 4}, ["left:LOC"])
    assert kept(store, "left:LOC") == {("1", "in"): (1, 1)}


def test_nested_mentions_share_a_context_once(read):
    store = read("a.jsonl", json.dumps({"text": "at the New York Times", "spans": [[7, 15, "X"], [6, 21, "X"]]}))
    assert kept(store, "left:X") == {("at", "the"): (1, 1)}


def test_right_contexts(read):
    store = read("a.conll", "a B-X\nb S-X\nc O\nd O\n\ne B-Y\nf O\n\ng O\nh O\n", contexts="right")
    assert kept(store, "right:X") == {("b", "c"): (1, 1), ("c", "d"): (1, 1)}
    assert kept(store, "right:Y") == {}


@pytest.mark.parametrize(
    "text", ["make a U-turn\n", "send an E-mail\nbuy a T-shirt\n", "O Romeo\nO Juliet\n", "1 2 3\n"]
)
def test_prose_is_not_taken_for_tags(store, text):
    assert store.add_files(write("a.txt", text)).files == {"a.txt": "text"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", 'of the\t5000\n" he\t2\n'),
        ("a.csv", 'Frequency list\n\nKey,Count\nof the,"5,000"\n""" he",2\n'),
        ("a.csv", 'rank;freq;bigram\r\n1;5000;of the\r\n2;2;""" he"\r\n'),
        ("a.tsv", 'of the\t5.000E+03\n" he\t２\n'),
        ("a.txt", '   5000 of the\n      2 " he\n'),
        ("a.tsv", 'w1\tw2\tn\nof\tthe\t4000\n"\the\t2\nof\tthe\t1000'),
    ],
)
def test_count_tables(read, name, content):
    store = read(name, content, "x", format="counts", total=10**6)
    assert kept(store, "x") == {("of", "the"): (5000, 5000), ('"', "he"): (2, 2)}
    assert store.info().totals == {2: 10**6}


BAD_LINES = [
    ("a.txt", b"a b\nc \xff d\ne f\n", {}, r"a.txt:2: byte 0xff .*--encoding"),
    ("a.txt", b"a b\r\n" + b"x" * (3 << 20) + b"\r\ne f\n", {}, "a.txt:2: .*limit of 1 MiB"),
    ("a.conll", "a O\nb O\n\nc O\nd LOC\n\ne O\nf O\n", {}, "a.conll:5: 'LOC' is not a tag"),
    ("a.conll", "a O\nb O\n\nc\n\ne O\nf O\n", {}, "a.conll:4: 'c' lacks"),
    ("a.jsonl", '{"text": "a b"}\n{"text": \n{"text": "e f"}', {}, "a.jsonl:2: not valid JSON"),
    (
        "a.jsonl",
        '{"text": "a b"}\n{"body": "c"}\n{"text": "e f"}',
        {},
        "a.jsonl:2: no field 'text'.*'body'.*--text-field",
    ),
    ("a.jsonl", '{"text": "a b"}\n' + "[" * 100_000 + '\n{"text": "e f"}', {}, "a.jsonl:2: .*nests too deeply"),
    ("a.jsonl", '"a b"\n{"text": "c d", "label": "all"}\n"e f"', {}, "a.jsonl:2: 'all' cannot be a label"),
    ("a.jsonl", '"a b"\n{"n": ' + "1" * 5000 + '}\n"e f"', {}, "a.jsonl:2: no field 'text'"),
    ("a.jsonl", '"a b"\n{"text": "c \\ud800"}\n"e f"', {}, "a.jsonl:2: .*surrogate"),
    ("a.json", '["a b",\n{"text": "c", "spans": [[0, 5, "X"]]},\n"e f"]', {}, "a.json:2: .*within the text"),
    ("a.csv", 'text,label\n"a b\n",\nc, d,x\ne f,\n', {}, "a.csv:4: the row has 3 cells"),
    ("a.csv", 'text\na b\n"c" d\ne f\n', {}, "a.csv:3: a quote is misplaced"),
    ("a.tsv", "a b\t1\nc d\t1.5\ne f\t1\n", {"format": "counts"}, "a.tsv:2: .*not a whole number"),
    ("a.csv", "key,count\na b,1\nc,5,000\ne f,1\n", {}, "a.csv:3: .*more cells"),
    ("a.tsv", "a b\t1\nc\t1\ne f\t1\n", {"format": "counts"}, "a.tsv:2: .*1 token"),
]


@pytest.mark.parametrize(("name", "content", "options", "message"), BAD_LINES, ids=range(len(BAD_LINES)))
def test_a_bad_record_stops_the_run_or_is_skipped(store, name, content, options, message):
    with pytest.raises(keyratio.InputError, match=message):
        store.add_files(write(name, content), **options)
    assert store.info().totals == {2: 0}
    added = store.add_files(name, skip_bad=True, **options)
    assert (added.bad_records, added.ngrams) == (1, 2)


BAD_FILES = [
    ("a.txt", "a b".encode("utf-16"), {}, "--encoding utf-16"),
    ("a.gz", gzip.compress(b"a b\n" * 99)[:-8] + bytes(8), {}, "a.gz:.*undamaged"),
    ("a.bz2", bz2.compress(b"a b\n") + b"BZh9 damaged stream", {}, "a.bz2:.*undamaged"),
    ("a.csv", "id,body\n1,a b\n", {}, "a.csv:1: no field 'text'.*'id', 'body'"),
    ("a.csv", "text,class\na b,x\n", {"label_field": "klass"}, "no field 'klass'"),
    ("a.csv", "text,Text\na,b\n", {}, "two columns"),
    ("a.jsonl", '{"text": "a b", "class": "x"}\n', {"label_field": "klass"}, "no record has a label in 'klass'"),
    ("a.json", '[{"text": "a b"},\n{"text" "c d"}]', {}, "a.json:2: not valid JSON"),
    ("a.jsonl", '{"text": "' + "a " * (9 << 20), {}, "a.jsonl:1: .*limit of 16 MiB"),
    ("a.txt", "1 a O O\n2 b B-X B-Y\n", {}, "columns 3 and 4 .*--tag-column"),
    ("a.txt", "in,O\nNew,B-LOC\n", {}, "tabs or spaces"),
    ("a.txt", '"in"\t"O"\n"New"\t"B-LOC"\n', {}, "is not a tag"),
    ("a.parquet", "not parquet", {}, "not readable as Parquet"),
    ("a.tsv", "a b\t5\n", {"format": "counts", "total": 4}, "below the sum"),
]


@pytest.mark.parametrize(("name", "content", "options", "message"), BAD_FILES, ids=range(len(BAD_FILES)))
def test_a_bad_file_is_refused(store, name, content, options, message):
    with pytest.raises(keyratio.InputError, match=message):
        store.add_files(write(name, content), **options)
    assert store.info().totals == {2: 0}


def test_the_label_limit(store):
    with pytest.raises(keyratio.InputError, match=r"a\.csv:\d+: .*limit of 65,535"):
        store.add_files(write("a.csv", ["text,label", *(f"a,{n}" for n in range(70_000))]))


@pytest.mark.parametrize("column", [list, iter, pd.Series, lambda c: pd.Series(c, dtype="string"), pl.Series, pa.array])
def test_columns_with_missing_values(new_store, column):
    store = new_store(theta=0)
    with store.batch() as batch:
        batch.add_many(column(["a b", None, "c d", "e f"]), labels=column(["x", "x", None, "y"]))
    Model().add("a b", "x").add("c d").add("e f", "y").assert_matches(store)


@pytest.mark.parametrize("column", [pl.Series, pa.array, lambda lists: pa.array(lists).to_pandas()])
def test_columns_of_token_lists(store, column):
    with store.batch() as batch:
        batch.add_many(column([["a b", "c"], None] * 3), labels=column([["x", "y"], None] * 3))
    assert kept(store, "y") == {("a b", "c"): (3, 3)}


def test_parquet_with_tags(store):
    pq.write_table(pa.table({"tokens": [["a", "b", "c"]] * 3, "ner_tags": [["O", "O", "B-X"]] * 3}), "a.parquet")
    store.add_files("a.parquet")
    assert kept(store, "left:X") == {("a", "b"): (3, 3)}


CORPORA = {
    "reuters87/train.conll.gz": (83364, 2215840, 119219),
    "reuters87/dev.conll.gz": (8033, 212334, 11355),
    "reuters87/test.conll.gz": (8875, 236933, 12895),
    "wnut17/wnut17train.conll": (3394, 62730, 1975),
    "wnut17/emerging.dev.conll": (1009, 15733, 836),
    "wnut17/emerging.test.annotated": (1287, 23394, 1079),
    "wikigold/wikigold.conll.txt": (1696, 39007, 3558),
    "uner-en-ewt/en_ewt-ud-dev.iob2": (2001, 25149, 966),
    "uner-en-ewt/en_ewt-ud-test.iob2": (2077, 25097, 1088),
    "ud-ja-gsd-ne/train.bio": (7050, 168333, 10924),
    "ud-ja-gsd-ne/dev.bio": (507, 12287, 795),
    "ud-ja-gsd-ne/test.bio": (543, 13034, 609),
    "ud-ja-gsd-ne/ja_gsd-ud-dev.ne.conllu": (507, 12287, 795),
    "ud-ja-gsd-ne/ja_gsd-ud-test.ne.conllu": (543, 13034, 609),
}


def batches_of(path):
    with Source.at(os.fspath(path), Reading()).open(Settings(), 1 << 18) as reader:
        return [chunk.load() for chunk in reader.chunks() if chunk.load]


@pytest.mark.parametrize("name", CORPORA)
def test_corpora(corpora, new_store, name):
    store = new_store(ngrams=(1, 2))
    store.add_files(corpora / name)
    totals = store.info().totals
    found = sum(
        len(mentions([batch.tags[mark] for mark in batch.marks[first:stop]]))
        for batch in batches_of(corpora / name)
        for first, stop in pairwise(batch.texts.bounds)
    )
    assert (totals[1] - totals[2], totals[1], found) == CORPORA[name]


def test_the_same_corpus_in_two_formats(corpora, new_store):
    stores = [new_store(theta=0) for _ in range(2)]
    stores[0].add_files(corpora / "ud-ja-gsd-ne/dev.bio")
    stores[1].add_files(corpora / "ud-ja-gsd-ne/ja_gsd-ud-dev.ne.conllu")
    assert contents(stores[0]) == contents(stores[1])


def test_stockmark(corpora, new_store):
    path, store, model = corpora / "stockmark-ja/ner.json", new_store(tokenizer="chars"), Model(tokenizer="chars")
    batches = batches_of(path)
    assert sum(batch.texts.size for batch in batches) == 5343
    assert sum(len(piece.decode()) for batch in batches for piece in batch.texts.strings.each()) == 308374
    assert sum(batch.tags[mark][0] == "<" for batch in batches for mark in batch.marks if mark >= 0) == 13185
    for record in json.loads(path.read_text()):
        model.add(record["text"])
        for entity in record["entities"]:
            before = tokenise(record["text"][: entity["span"][0]], "chars")
            model.labels[f"left:{entity['type']}"].update([tuple(before[-2:])] * (len(before) > 1))
    store.add_files(path)
    model.assert_matches(store)
