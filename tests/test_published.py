"""Files as they are published. All are made up."""

import io
import json
import re
import shlex
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from reference import Model, generated_lines, kept, write

import keyratio

MAIL = [("spam", "win cash now"), ("ham", "see you soon"), ("spam", "win cash today")]
TABLE = {"label": [label for label, _ in MAIL], "text": [text for _, text in MAIL]}
TOKENS, TAGS, TAG_NAMES = ["based", "in", "Kyoto"], ["O", "O", "B-LOC"], ["O", "B-PER", "B-LOC"]


def model_of(records, **settings):
    model = Model(**settings)
    for label, text in records:
        model.add(text, label)
    return model


def tagged():
    model = Model()
    model.add_tagged(TOKENS, TAGS)
    return model


def jsonl(*records):
    return list(map(json.dumps, records))


@pytest.fixture
def read(new_store):
    def read_files(paths, ngrams=2, **options):
        store = new_store(theta=0, ngrams=ngrams)
        store.add_files(paths, **options)
        return store

    return read_files


def mail(template):
    return [template.replace("LABEL", label).replace("TEXT", text) for label, text in MAIL]


TURNS = '{"label": "LABEL", "turns": [{"by": "user", "said": "TEXT"}, {"by": "bot", "said": "SAID"}]}'


@pytest.mark.parametrize(
    ("name", "lines", "options"),
    [
        ("a.txt", mail("__label__LABEL TEXT"), {}),
        ("a.txt", mail("__label__LABEL\xa0TEXT"), {}),
        ("a.txt", mail("TEXT __label__LABEL"), {"format": "fasttext"}),
        ("a.csv", ["v1,v2,,", *mail("LABEL,TEXT,,")], {"text_field": "v2", "label_field": "v1"}),
        ("a.csv", ["Text,", ",", "text,label", *mail("TEXT,LABEL")], {}),
        ("a.csv", ["Tokens", "", "text,label", *mail("TEXT,LABEL")], {}),
        ("a.log", ["start", *mail("12:00 [LABEL] TEXT")], {"pattern": r"\[(?P<label>\w+)\] (?P<text>.*)"}),
        ("a.log", mail("\x1b[31mLABEL\x1b[0m TEXT"), {"pattern": r"^(?P<label>\w+) (?P<text>.*)"}),
        ("a.jsonl", mail('{"label": "LABEL", "text": "\\u001b[31mTEXT"}'), {"mask": r"\d+"}),
        (
            "a.log",
            ["db x no way", *mail("web LABEL TEXT")],
            {"pattern": r"(?P<app>\w+) (?P<label>\w+) (?P<text>.*)", "where": {"app": "web"}},
        ),
        ("a.jsonl", [*mail('{"label": "LABEL", "text": "TEXT", "ok": true}'), '{"text": "a b"}'], {"where": "ok=true"}),
        ("a.csv", ["label,text,n", "x,a b,1", *mail("LABEL,TEXT,2.0")], {"where": ["n=2", "n=3"]}),
        ("a.jsonl", mail(TURNS), {"text_field": "turns.said"}),
        ("a.jsonl", mail(TURNS.replace("SAID", "a b")), {"text_field": "turns.said", "where": "turns.by=user"}),
        ("a.csv", ["title,body,label", *mail("hello,TEXT,LABEL")], {"text_field": ["title", "body"]}),
    ],
)
def test_labelled_records(read, name, lines, options):
    store = read(write(name, lines), **options)
    model_of(MAIL).assert_matches(store)
    store.remove_files(name)
    assert store.info().totals == {2: 0}


@pytest.mark.parametrize(
    ("name", "lines", "options"),
    [
        ("a.csv", ["tokens,ner_tags", f'"{TOKENS}","{TAGS}"'], {}),
        ("a.csv", ["tokens,tags", f'"{[*map(np.str_, TOKENS)]}","{tuple(TAGS)}"'], {}),
        ("a.csv", ["tokens,ner_tags", "['based' 'in' 'Kyoto'],[0 0 2]"], {"tag_names": TAG_NAMES}),
        ("a.jsonl", jsonl({"tokens": TOKENS, "ner_tags": [0, 0, 2]}), {"tag_names": ",".join(TAG_NAMES)}),
        ("a.jsonl", jsonl({"text": "based in Kyoto", "label": [[9, 14, "LOC"]]}), {}),
        ("a.jsonl", jsonl({"tokens": TOKENS, "labels": TAGS}), {}),
        ("a.conllu", [f"{at + 1}\t{word}" + "\t_" * 7 + f"\tname={TAGS[at]}" for at, word in enumerate(TOKENS)], {}),
    ],
)
def test_tags(read, name, lines, options):
    tagged().assert_matches(read(write(name, lines), **options))


def test_spans_in_utf16_units(read):
    record = {"text": "😀 😀 based in Kyoto", "spans": [{"start": 15, "end": 20, "label": "LOC", "text": "Kyoto"}]}
    assert list(kept(read(write("a.jsonl", jsonl(record))), "left:LOC")) == [("based", "in")]


def test_class_names_in_parquet(read):
    features = {
        "ner_tags": {"feature": {"names": TAG_NAMES, "_type": "ClassLabel"}, "_type": "Sequence"},
        "label": {"names": ["old", "new"], "_type": "ClassLabel"},
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(
        pa.table({"tokens": [TOKENS], "ner_tags": [[0, 0, 2]], "label": [1]}, metadata=metadata), "a.parquet"
    )
    assert read("a.parquet").labels == ["1", "left:LOC"]
    assert read("a.parquet", class_names=True).labels == ["left:LOC", "new"]
    assert read("a.parquet", class_names=True, where="label=new").labels == ["left:LOC", "new"]


def test_workbooks_and_arrow_files(read):
    book = openpyxl.Workbook()
    for row in [["Inbox, March"], [], ["Label", "Text"], *MAIL]:
        book.active.append(row)
    book.save("a.xlsx")
    pyarrow.feather.write_feather(pa.table(TABLE), "a.feather")
    with pa.ipc.new_stream("a.arrow", pa.table(TABLE).schema) as stream:
        stream.write_table(pa.table(TABLE))
    pl.DataFrame(TABLE).write_ipc("b.arrow")
    for name in ("a.xlsx", "a.feather", "a.arrow", "b.arrow"):
        store = read(name)
        assert store.add_files(name).ngrams == 0
        model_of(MAIL).assert_matches(store)


def test_tsv_as_pandas_quotes_it(read):
    records = [("spam", "win\tcash\nnow"), ("ham", "see you\nsoon\tenough\tfor us"), ("spam", "a b")]
    pd.DataFrame(records, columns=["label", "text"]).to_csv("a.tsv", sep="\t", index=False)
    model_of(records).assert_matches(read("a.tsv"))


def test_quotes_that_may_enclose_rows_get_a_note(store):
    added = store.add_files(write("a.tsv", ["label\ttext", 'spam\t"win cash', 'ham\tsee you"']))
    assert "quotes were read as text" in added.notes[0]


def test_a_page_that_fails_its_checksum(read):
    pq.write_table(pa.table(TABLE), "a.parquet", compression="none", write_page_checksum=True, write_statistics=False)
    write("a.parquet", Path("a.parquet").read_bytes().replace(b"cash now", b"cash new"))
    with pytest.raises(keyratio.InputError, match="undamaged"):
        read("a.parquet")


def test_a_folder_that_spark_wrote(read):
    pyarrow.dataset.write_dataset(
        pa.table(TABLE), "out", format="parquet", partitioning=["label"], partitioning_flavor="hive"
    )
    write("out/_SUCCESS", "")
    write("out/_temporary/part-0.parquet", Path("out/label=spam/part-0.parquet").read_bytes() + b"x")
    model_of(MAIL).assert_matches(read("out"))
    model_of(MAIL[1:2]).assert_matches(read("out", where="label=ham"))


def test_small_parquet_files_of_differing_shapes(read):
    records = [(f"l{at % 7}", line) for at, line in enumerate(generated_lines(300))]
    for at, (label, text) in enumerate(records):
        table = pd.DataFrame({"text": [text], "label": pd.Categorical([label]) if at // 40 % 2 else [label]})
        table.to_parquet(write(f"in/{at:03}.parquet", ""))
    model_of(records).assert_matches(read("in"))


def test_labels_from_folders_and_globs(read):
    for at, (label, text) in enumerate(MAIL):
        write(f"in/{label}/{at}.txt", [text])
    write("in/README.md", "about these")
    write("in/old/9.txt", "not these")
    model_of(MAIL).assert_matches(read("in", label_from="folder", include="*.txt", exclude="old"))


@pytest.mark.parametrize("memory", ["64KB", "256MB"])
@pytest.mark.parametrize("unit", ["paragraph", "file"])
def test_units_of_a_file_that_grows(new_store, unit, memory):
    store, lines = new_store(memory=memory), generated_lines(3000)
    text = "".join(line + "\n" * (1 + (at % 7 == 0)) for at, line in enumerate(lines))
    for stop in (text.index("\n", 5000) + 1, 40_003, len(text)):
        store.add_files(write("a.txt", text[:stop]), "x", unit=unit)
    documents = text.split("\n\n") if unit == "paragraph" else [text]
    model_of(("x", document.replace("\n", " ")) for document in documents).assert_matches(store)


def test_masks_and_unmatched_lines(store):
    lines = [*(f"INFO job {at} on 0x{at:04x} done" for at in range(5000)), "  at line 3"]
    added = store.add_files(write("a.log", lines), pattern=r"^(?P<label>[A-Z]+) (?P<text>.*)", mask=[r"0x\w+", r"\d+"])
    model_of([("INFO", "job □ on □ done")] * 5000).assert_matches(store)
    assert added.unmatched == 1


@pytest.mark.parametrize(
    ("name", "lines", "records"),
    [
        ("a.txt", [f"{label}\t{text}" for label, text in MAIL], MAIL),
        ("a.txt", ["label,text", *(f"{label},{text}" for label, text in MAIL)], MAIL),
        ("a.log", mail('{"at": "2027-01-01 12:00:00 +0000 UTC", "label": "LABEL", "msg": "TEXT"}'), MAIL),
        ("a.jsonl", jsonl(*({"label": label, "turns": [{"said": text}]} for label, text in MAIL)), MAIL),
        ("a.csv", ["label,body", *(f"{label},{text}" for label, text in MAIL)], MAIL),
        ("a.txt", ["the 60", "of 30", "and 0"], [(None, ["the"])] * 60 + [(None, ["of"])] * 30),
        ("a.txt", ["  60 200", "  30 404", "   0 500"], [(None, ["200"])] * 60 + [(None, ["404"])] * 30),
        ("a.txt", ["1\tthe\t60", "2\tof\t30"], [(None, ["the"])] * 60 + [(None, ["of"])] * 30),
        ("a.txt", ["#Types: 2", "1\t60\tthe\t", "2\t30\tof\t"], [(None, ["the"])] * 60 + [(None, ["of"])] * 30),
    ],
)  # fmt: skip
def test_the_first_remedy_works(cli, name, lines, records):
    refusal = cli("add", "refused.kr", write(name, lines), status=1).stderr
    remedy = shlex.split(re.search(r"--.*?(?=, or |\. |$)", refusal.splitlines()[-1])[0])
    cli("add", "s.kr", name, "--theta", 0, *remedy)
    with keyratio.open("s.kr") as store:
        model_of(records, ngrams=store.info().ngrams).assert_matches(store)


@pytest.mark.parametrize(
    "options",
    [
        {"label_field": "kind"},
        {"tags_field": "tags"},
        {"text_field": ["text", "title"]},
        {"where": "kind=a"},
        {"tag_names": "O"},
        {"unit": "file"},
        {"token_column": 1},
        {"header": False},
        {"sheet": "one"},
        {"total": 9},
        {"class_names": True},
        {"contexts": "both"},
    ],
    ids=str,
)
def test_an_option_is_used_or_refused(read, options):
    store = read(write("first.jsonl", jsonl({"text": "a b", "label": "x"})))
    write("a.jsonl", jsonl({"text": "c d", "label": "x"}))
    for action in (store.add_files, lambda path, **how: keyratio.build("out.kr", path, **how)):
        with pytest.raises(keyratio.Error):
            action("a.jsonl", **options)
    assert store.info().totals == {2: 1}
    assert not Path("out.kr").exists()


def test_uniq_output_with_numbers_for_keys(read):
    store = read(write("a.txt", ["     50 200", "      9 404"]), ngrams=1, format="counts", label="x")
    assert kept(store, "x") == {("200",): (50, 50), ("404",): (9, 9)}
    assert store.counts(200, "x").f_nu == 50


@pytest.mark.parametrize("top", [["word,count,"], ["Report,", "", "Word,Count"], ["sep=,", "word,count,remarks"]])
def test_untidy_tables_of_counts(read, top):
    store = read(write("a.csv", [*top, "the,60,", "of,30,"]), ngrams=1, label="x")
    assert kept(store, "x") == {("the",): (60, 60), ("of",): (30, 30)}


def test_a_partition_gives_the_time(store):
    for day in ("2027-01-31", "2027-02-01", "2027-02-02", "soon"):
        write(f"out/label=a/Day={day}/part-0.csv", ["text,id", "a b,1"])
    with pytest.raises(keyratio.InputError, match=r"Day=soon/part-0.csv: the time 'soon' is neither"):
        store.add_files("out", per="month", time_field="day")
    assert [(row.period, row.f_nu) for row in store.history("a b", "a")] == [("2027-01", 1), ("2027-02", 2)]
    assert store.add_files("out", per="month", time_field="day", skip_bad=True).ngrams == 0
    write("out/label=a/Day=2027-03-01/part-0.csv", ["text,id", "a b,1"])
    store.add_files("out/label=a/Day=2027-03-01", "a", per="month", time_field="day")
    assert store.add_files("out", per="month", time_field="day", where="day=2027-03-01").ngrams == 0
    assert store.history("a b", "a")[-1][:3] == ("2027-03", 1, 1)


def test_text_that_is_taken_for_conll_has_a_way_out(store):
    with pytest.raises(keyratio.InputError, match="If this is not CoNLL, pass --format text"):
        store.add_files(write("blood.txt", ["Ann O", "Bob A", "Cy B", "Di O", "Ed O"]))
    assert store.add_files("blood.txt", format="text").ngrams == 5


def test_archives_are_refused_by_name(store):
    with tarfile.open("a.tar.gz", "w:gz") as tar:
        tar.add(write("a.txt", "a b"))
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write("a.txt")
    for name, what in [
        ("a.tar.gz", "a tar archive"),
        ("a.zip", "a zip archive"),
        (write("a.pdf", "%PDF-1.4"), "a PDF"),
    ]:
        with pytest.raises(keyratio.InputError, match=f"{name}: it is {what}"):
            store.add_files(name, encoding="latin-1")
    with pytest.raises(keyratio.UsageError, match="give its path"):
        store.add_files(io.StringIO("a b"))


def test_what_was_understood(store):
    write("a.csv", ["kind;body", *(f"{label};{text}" for label, text in MAIL)])
    [kind] = store.add_files("a.csv", text_field="body", label_field="kind", dry_run=True).kinds
    assert (kind.format, kind.labels) == ("csv", ["ham", "spam"])
    assert kind.fields == {"text": "body", "label": "kind", "separator": ";"}
    assert kind.first == [{"tokens": text.split(), "labels": [label]} for label, text in MAIL]


def test_doubts_are_noted(store):
    added = store.add_files(write("a.jsonl", jsonl({"tokens": TOKENS, "ner": TAGS})))
    assert "--tags-field ner" in added.notes[0]
    added = store.add_files(write("a.csv", ["word,count", "a b,6", "c d,3", "grand total,9"]))
    assert added.ngrams == 9


def test_listed_keys_that_the_tokenizer_cannot_make(caplog):
    write("a.txt", ["a well-known fact"] * 3)
    write("b.csv", ["word,count", "well-known,500", "fact,100", "other,900"])
    result = keyratio.compare("a.txt", "b.csv", ngrams=1, b_options={"format": "counts", "total": 100_000})
    assert [row.key for row in result.b] == [("other",)]
    assert "1 listed key" in caplog.text


@pytest.mark.parametrize("other", ["SPAM", "spam.", "ｓｐａｍ"])
def test_labels_that_look_alike_are_pointed_out(store, other):
    [note] = store.add_files(write("a.csv", f"text,label\na b,spam\nb c,{other}\nc d,ham\nd e,HAM2\n")).notes
    assert (f"'{other}'" in note, "'spam'" in note, len(store.labels)) == (True, True, 4)
