import gzip
import os
import shutil
from pathlib import Path

import pytest
from reference import Log, Model, generated_lines, kept, write

import keyratio


def add(store, documents, label="x", **checkpoints):
    with store.batch() as batch:
        batch.add_many(documents, label)
        batch.checkpoints.update(checkpoints)
    return store


def test_a_key_below_theta_in_every_shard(new_store):
    keyratio.merge("out.kr", [add(new_store(), ["a b"] * 2, **{name: 2}) for name in ("p", "q")])
    merged = new_store("out.kr")
    assert kept(merged, "x") == {("a", "b"): (4, 4)}
    assert merged.checkpoints == {"p": 2, "q": 2}


def test_a_merge_equals_one_process(new_store):
    model, shards = Model((1, 2)), [new_store(ngrams=(1, 2)) for _ in range(4)]
    for at, (shard, labels) in enumerate(zip(shards, ["pq", "rqp", "r", ""], strict=True)):
        for label in [*labels, None]:
            lines = generated_lines(700, f"{at}{label}")
            shard.add_files(write(f"{at}{label}.txt", lines), label)
            model.add("\n".join(lines), label)
    keyratio.merge("out.kr", shards, memory="256KB")
    merged = new_store("out.kr")
    assert merged.add_files("0p.txt", "p").ngrams == 0
    model.assert_matches(merged)


def test_refusals(new_store):
    first, second = (add(new_store(name), ["a b"], offset=1) for name in ("a.kr", "b.kr"))
    first.freeze("frozen.kr")
    first.backup("backup.kr")
    shutil.copy("a.kr/data.mdb", write("copy.kr/data.mdb", ""))
    keyratio.merge("both.kr", [first, second])
    first.add_files(write("a.txt", "a b\n"))
    same_file = new_store()
    same_file.add_files("a.txt")
    refused = [
        (new_store(theta=3), "theta=2, but .* has theta=3"),
        (new_store(lowercase=True), "lowercase=False, but .* has lowercase=True"),
        ("frozen.kr", "is frozen"),
        (add(new_store(), [], offset=2), "checkpoint 'offset'"),
        (same_file, "would count twice"),
        *((name, "same shard") for name in ("a.kr", "backup.kr", "copy.kr", "both.kr")),
    ]
    for other, message in refused:
        with pytest.raises(keyratio.UsageError, match=message):
            keyratio.merge("out.kr", [first, other])
    with pytest.raises(keyratio.StoreError, match="no such store"):
        keyratio.open("out.kr")


@pytest.mark.parametrize("size", [1, 300])
@pytest.mark.parametrize("fate", ["grew", "was renamed", "was compressed", "was deleted"])
def test_shards_that_overlap_in_a_file(new_store, size, fate):
    log, shards, path = Log(), [new_store(), new_store()], "a.log"
    shards[0].add_files(log.append(path, size), "x")
    log.append(path, 1)
    if fate == "was renamed":
        os.rename("a.log", path := "b.txt")
    if fate == "was compressed":
        write(path := "a.log.gz", gzip.compress(Path("a.log").read_bytes()))
    shards[1].add_files(path, "x")
    if fate == "was deleted":
        os.remove(path)
    for order in (shards, shards[::-1]):
        with pytest.raises(keyratio.UsageError, match="would count twice"):
            keyratio.merge("out.kr", order)


def test_shards_of_one_path_with_different_lines(new_store):
    log, shards = Log(), [new_store() for _ in range(3)]
    for shard in shards:
        shard.add_files(log.append(write("a.log", ""), 200), "x")
    keyratio.merge("out.kr", shards)
    merged = new_store("out.kr")
    merged.add_files(log.append("a.log", 1), "x")
    log.assert_counted(merged)
