"""With count="documents", a key counts once in a document, however that arrives and however long it is."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reference import Model, contents, generated_lines, write

import keyratio

SETTINGS = {"ngrams": (1, 3), "count": "documents"}


def documents(separator=" "):
    """Short ones around some that no buffer holds."""
    sizes = [1, 3, 2500, 2, 1500, 900, *[4] * 300]
    return [separator.join(generated_lines(size, seed, 60)) for seed, size in enumerate(sizes)]


def model_of(texts, label="x"):
    model = Model(**SETTINGS)
    for text in texts:
        model.add(text, label)
    return model


@pytest.mark.parametrize("memory", ["256KB", "256MB"])
@pytest.mark.parametrize(
    "way", ["add", "tokens", "add_many", "lines", "paragraphs", "files", "jsonl", "parquet", "build"]
)
def test_every_way_of_counting(new_store, way, memory):
    texts, store = documents("\n" if way in ("add", "jsonl") else " "), new_store(memory=memory, threads=2, **SETTINGS)
    if way in ("add", "tokens", "add_many"):
        with store.batch() as batch:
            for text in [] if way == "add_many" else texts:
                batch.add(text.split() if way == "tokens" else text, "x")
            batch.add_many(texts if way == "add_many" else [], "x")
    elif way == "paragraphs":
        store.add_files(write("a.txt", "\n\n".join(documents("\n"))), "x", unit="paragraph")
    elif way == "files":
        store.add_files([write(f"in/{at}.txt", text) for at, text in enumerate(documents("\n"))], "x", unit="file")
    elif way == "jsonl":
        store.add_files(write("a.jsonl", [json.dumps({"text": text, "label": "x"}) for text in texts]), skip_bad=True)
    elif way == "parquet":
        pq.write_table(pa.table({"text": texts}), "a.parquet")
        store.add_files("a.parquet", "x")
    elif way == "build":
        keyratio.build("built.kr", write("a.txt", texts), "x", memory=memory, **SETTINGS)
        store = keyratio.open("built.kr")
    else:
        store.add_files(write("a.txt", texts), "x")
    model_of(texts).assert_matches(store)


def test_several_texts_of_one_record_are_one_document(new_store):
    store = new_store(**SETTINGS)
    store.add_files(write("a.csv", "title,body\na b,a b c\n"), "x", text_field=["title", "body"])
    model_of(["a b\na b c"]).assert_matches(store)


def test_the_contexts_of_a_long_sentence(new_store):
    tokens = " ".join(generated_lines(2000, 0, 30)).split()
    tags, model = (
        [["O", "O", "B-X", "O", "B-Y"][len(token) * at % 5] for at, token in enumerate(tokens)],
        Model(**SETTINGS),
    )
    store = new_store(memory="256KB", **SETTINGS)
    store.add_files(write("a.jsonl", [json.dumps({"tokens": tokens, "tags": tags})] * 2), contexts="both")
    for _ in range(2):
        model.add_tagged(tokens, tags, "both")
    model.assert_matches(store)


def test_weights_growth_and_removal(new_store):
    store, texts = new_store(memory="256KB", **SETTINGS), documents()
    with store.batch() as batch:
        for text in texts[:4]:
            batch.add(text, ["x", "y"], weight=3)
    before = contents(store)
    model_of(texts[:4] * 3, ["x", "y"]).assert_matches(store)
    store.add_files(write("a.txt", texts[2]), "x")
    store.add_files(write("a.txt", f"{texts[2]} {texts[4]}\n"), "x")  # the last line goes on
    model_of(texts[:4] * 3, ["x", "y"]).add(f"{texts[2]} {texts[4]}", "x").assert_matches(store)
    store.remove_files("a.txt")
    assert contents(store) == before


def test_it_is_a_saved_setting(cli):
    cli("add", "a.kr", write("a.txt", "ha ha ha\n"), "--count", "documents")
    cli("add", "b.kr", "a.txt")
    assert json.loads(cli("info", "a.kr", "--json").stdout)["totals"] == {"2": 1}
    assert "count=documents" in cli("merge", "c.kr", "a.kr", "b.kr", status=1).stderr
