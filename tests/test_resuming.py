import gzip
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import Model, contents, generated_lines, write

import keyratio
from keyratio.storage.checking import check

GROWING = {
    "a.txt": ("a b\na b\na b\na bc d\r\na b c\n\na b", "x", {}),
    "a.conll": ("a O\nb O\nc B-LOC\n\n" * 3 + "a O\nb O\nc B-LOCAL\nd O\n\na O\nb O\n", None, {}),
    "a.csv": ('text,label\na b,x\na b,x\na b,x\na b,xy\n"a b\nc d",x\n', None, {}),
    "a.jsonl": ('{"text": "a b"}\n' * 4, "x", {}),
    "a.tsv": ("a b\t1\nc d\t31\na b\t20\n", "x", {"format": "counts", "total": 100}),
}


@given(st.sampled_from(sorted(GROWING)), st.sets(st.integers(20, 100), min_size=1, max_size=5), st.booleans())
def test_a_file_that_grows_anywhere_counts_as_the_final_file(name, percents, compressed):
    text, label, options = GROWING[name]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name + ".gz" * compressed)
        with keyratio.open(Path(folder, "grown"), "c") as grown, keyratio.open(Path(folder, "once"), "c") as once:
            for percent in sorted({*percents, 100}):
                data = text[: len(text) * percent // 100].encode()
                write(path, gzip.compress(data) if compressed else data)
                grown.add_files(path, label, skip_bad=True, **options)
            once.add_files(path, label, **options)
            assert contents(grown) == contents(once)
            assert check(grown.path) == []


def test_a_long_unfinished_line_that_grows(new_store):
    line, store = " ".join(generated_lines(5000)), new_store(memory="256KB")
    for end in (len(line) // 2 + 1, len(line)):
        store.add_files(write("a.txt", line[:end]), "x")
    Model().add(line, "x").assert_matches(store)


def test_a_json_array_that_grows(store):
    for count in (2, 5, 5):
        store.add_files(write("a.json", json.dumps([{"text": "a b"}] * count, indent=1)), "x")
    assert store.counts("a b", "x").f_nu == 5


def test_finished_rewritten_and_relabelled_files(cli):
    cli("add", "s.kr", write("a.txt", "a b\nc d"), "--label", "x")
    for _ in range(2):
        assert "Nothing new" in cli("add", "s.kr", "./a.txt", "--label", "x").stderr
        os.utime("a.txt")
    assert "--change-options" in cli("add", "s.kr", "a.txt", "--label", "y", status=1).stderr
    for other in ("a b\nc e", "a b\n"):
        assert "rewritten" in cli("add", "s.kr", write("a.txt", other), "--label", "x", status=1).stderr
    cli("add", "s.kr", "a.txt", "--label", "x", "--again")
    with keyratio.open("s.kr") as store:
        assert store.counts("a b", "x") == (2, 3, 2, 3)


def test_repairing_a_bad_line_resumes(new_store):
    lines, store = generated_lines(6000), new_store(memory="256KB")
    good = "\n".join(lines).encode()
    at = good.index(b"\n", len(good) * 3 // 4)
    with pytest.raises(keyratio.InputError, match=f"a.txt:{good.count(10, 0, at) + 1}: "):
        store.add_files(write("a.txt", good[:at] + b"\xff" + good[at:]), "x")
    assert store.info().totals[2] > 0
    store.add_files(write("a.txt", good), "x")
    Model().add(good.decode(), "x").assert_matches(store)


def test_naming_the_encoding_resumes(new_store):
    text, store = "\n".join([*generated_lines(6000), "café noir"]), new_store(memory="256KB")
    with pytest.raises(keyratio.InputError, match="--encoding"):
        store.add_files(write("a.txt", text.encode("cp1252")), "x")
    store.add_files("a.txt", "x", encoding="cp1252")
    Model().add(text, "x").assert_matches(store)


@pytest.mark.parametrize("name", ["a.txt", "a.csv.gz", "a.json", "a.parquet"])
def test_stopping_and_resuming(new_store, name):
    lines, store = generated_lines(9000), new_store(memory="1MB", threads=1)
    frame = pd.DataFrame({"text": lines})
    writers = {
        "a.csv.gz": frame.to_csv,
        "a.parquet": frame.to_parquet,
        "a.json": lambda n: frame.to_json(n, orient="records"),
    }
    writers.get(name, lambda name: write(name, lines))(name)
    for runs in range(1, 100):  # noqa: B007
        stop = threading.Event()
        if not store.add_files(name, "x", stop=stop, progress=lambda *_, stop=stop: stop.set()).ngrams:
            break
    assert 2 < runs < 99
    Model().add("\n".join(lines), "x").assert_matches(store)


def test_checkpoints_commit_with_the_counts(store):
    with store.batch() as batch:
        batch.checkpoints.update({"orders/3": 1200, "gone": b"x"})
    with pytest.raises(InterruptedError), store.batch() as batch:  # noqa: PT012
        batch.checkpoints["orders/3"] += 1
        raise InterruptedError
    with store.batch() as batch:
        del batch.checkpoints["gone"]
        batch.checkpoints["id"] = pd.Series([7])[0]
        with pytest.raises(keyratio.UsageError, match="a checkpoint is"):
            batch.checkpoints["big"] = 2**64
        assert "id" not in store.checkpoints
    assert store.checkpoints == {"id": 7, "orders/3": 1200}


def total_of(path):
    try:
        with keyratio.open(path) as store:
            return store.info().totals[2]
    except keyratio.StoreError:
        return 0


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("interval", ["0.1", "1000"])
def test_a_pipe_commits_when_it_pauses_and_stops_cleanly(number, interval):
    command = [sys.executable, "-m", "keyratio", "add", "s.kr", "-", "--interval", interval]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"a b\n" * 100_000)  # returns once most of it has been read
        if interval == "0.1":
            wait_until(lambda: total_of("s.kr") == 100_000)
        process.stdin.write(b"c d\nunfinished line")
        time.sleep(0.5)
        process.send_signal(number)
        assert process.wait(30) == 128 + number
        assert b"Stopped at a commit" in process.stderr.read()
    assert total_of("s.kr") == 100_001


def test_a_bad_line_in_a_pipe_keeps_what_came_before(cli):
    failed = cli("add", "s.kr", "-", input="a b\nc d\ne \udcff\nf g\n", errors="surrogateescape", status=1)
    assert "<stdin>:3: byte 0xff" in failed.stderr
    assert "before it is counted" in failed.stderr
    assert total_of("s.kr") == 2


def test_a_pipe_may_be_compressed_and_tagged():
    command = [sys.executable, "-m", "keyratio", "add", "s.kr", "-"]
    subprocess.run(command, input=gzip.compress(b"a O\nb O\nc B-X\n"), check=True)
    with keyratio.open("s.kr") as store:
        assert store.counts("a b", "left:X") == (1, 1, 1, 2)
