import gzip
import uuid
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reference import Model, generated_lines, write

import keyratio


@pytest.fixture
def bucket():
    return f"memory://{uuid.uuid4().hex}"


def upload(url, content):
    with fsspec.open(url, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)


def test_a_web_file_counts_once_as_it_grows(store, web):
    lines = generated_lines(20_000)
    for stop in (8000, 8000, 20_000):
        write("site/a.txt", lines[:stop])
        store.add_files(f"{web}/a.txt", "x")
        Model().add("\n".join(lines[:stop]), "x").assert_matches(store)
    assert store.add_files("site/a.txt", "x", if_copy="skip").ngrams == 0


def test_formats_on_the_web(store, web):
    write("site/a.jsonl.gz", gzip.compress(b'{"text": "a b", "label": "x"}\n'))
    pq.write_table(pa.table({"text": ["c d"], "label": ["y"]}), "site/b.parquet")
    store.add_files([f"{web}/a.jsonl.gz?key=secret", f"{web}/b.parquet"])
    Model().add("a b", "x").add("c d", "y").assert_matches(store)
    assert not any(b"secret" in file.read_bytes() for file in store.path.iterdir())
    with pytest.raises(keyratio.InputError, match="not found"):
        store.add_files(f"{web}/missing.txt")


def test_names_in_a_web_folder(store, web):
    write("site/out/label=a b/p.csv", ["text", "win cash"])
    write("site/out/_committed", "not data")
    write("site/out/so old/p.csv", ["text", "not this"])
    store.add_files(f"{web}/out/", exclude="so old")
    Model().add("win cash", "a b").assert_matches(store)


def test_a_remote_folder(store, bucket):
    upload(f"{bucket}/spam/a.txt", "win cash\n")
    upload(f"{bucket}/ham/b.txt", "see you\n")
    for _ in range(2):
        store.add_files(bucket, label_from="folder")
    upload(f"{bucket}/ham/b.txt", "see you\nvery soon\n")
    store.add_files(bucket, label_from="folder")
    Model().add("win cash", "spam").add("see you\nvery soon", "ham").assert_matches(store)
    store.remove_files(f"{bucket}/ham")
    Model().add("win cash", "spam").assert_matches(store)


def test_outputs(store, bucket):
    upload(f"{bucket}/a.txt", "a b\n" * 3)
    store.add_files(f"{bucket}/a.txt", "x")
    store.freeze(f"{bucket}/frozen.kr")
    keyratio.build(f"{bucket}/built.kr", f"{bucket}/a.txt", "x")
    store.export("x", f"{bucket}/top.tsv")
    memory = fsspec.filesystem("memory")
    assert memory.cat_file(f"{bucket}/top.tsv").splitlines()[1].startswith(b"a b\t")
    for name in ("frozen.kr", "built.kr"):
        Path(name).write_bytes(memory.cat_file(f"{bucket}/{name}"))
        with keyratio.open(name) as frozen:
            Model().add("a b\n" * 3, "x").assert_matches(frozen)
    store.freeze(f"{bucket}/frozen.kr")
    with pytest.raises(keyratio.UsageError, match="left alone"):
        store.freeze(f"{bucket}/a.txt")
