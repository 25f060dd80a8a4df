"""The heap stays within `memory` + 64 MB on awkward input. Time is not judged, but quadratic time would not end."""

import json
import os
import random
import resource
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from reference import STRESS, generated_lines, write

import keyratio
from keyratio.budget import default_memory
from keyratio.ingest.tally import Tally
from keyratio.system import platform

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or "ASAN_OPTIONS" in os.environ, reason="reads the plain heap's size from /proc"
)


def run_within(memory, *arguments, status=0, stdin=None, program=("-m", "keyratio")):
    command = [sys.executable, *program, *arguments, "--memory", f"{memory}MB"]
    peak, deadline = 0, time.monotonic() + (300 if STRESS else 60)
    with subprocess.Popen(command, stdin=stdin, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            with suppress(OSError, IndexError):
                peak = max(peak, int(Path(f"/proc/{process.pid}/status").read_text().split("RssAnon:")[1].split()[0]))
            if peak > memory + 64 << 10 or time.monotonic() > deadline:
                process.kill()
            time.sleep(0.002)
        message = process.stderr.read()
    print(f"peak {peak >> 10} MB")
    assert (peak >> 10 < memory + 64, process.returncode) == (True, status), message
    return message


def total():
    with keyratio.open("s.kr") as store:
        return store.info().totals[2]


def words(count, seed=0):
    return " ".join(" ".join(generated_lines(count // 6, seed, 50_000)).split()[:count])


@pytest.mark.parametrize(("memory", "page_rows"), [(32, 16), (32, 1024), (256, 128), (256, 1024)])
def test_parquet_rows_of_100_kb(memory, page_rows):
    text = words(20_000)
    pq.write_table(pa.table({"text": [f"{n} {text}" for n in range(1800)]}), "a.parquet", write_batch_size=page_rows)
    run_within(memory, "add", "s.kr", "a.parquet", "--label", "x")
    assert total() == 1800 * 20_000


@pytest.mark.parametrize("shape", ["categorical", "skewed", "skewed in small pages", "tokens", "deltas"])
def test_parquet_rows_of_2_mb(shape):
    texts, short = [f"{n} {'x' * 40} " * 45_000 for n in range(50)], ["a b"] * 50_000 * ("skewed" in shape)
    column, options = {
        "categorical": lambda: (pa.array(texts).dictionary_encode(), {}),
        "skewed": lambda: (short + texts, {}),
        "skewed in small pages": lambda: (short + texts, {"use_dictionary": False, "write_batch_size": 1}),
        "tokens": lambda: (list(map(str.split, texts)), {}),
        "deltas": lambda: (texts[:1] * 50, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
    }[shape]()
    pq.write_table(pa.table({"text": column}), "a.parquet", **options)
    run_within(32, "add", "s.kr", "a.parquet")
    assert total() == 50 * 89_999 + len(short)


@pytest.mark.parametrize("name", ["a.feather", "a.parquet"])
def test_long_categories(name):
    table = pa.table({"text": pa.DictionaryArray.from_arrays([0] * 1500, ["abcdefghi " * 10_000])})
    (pq.write_table if "parquet" in name else pyarrow.feather.write_feather)(table, name)
    run_within(32, "add", "s.kr", name, "--mask", "zz")
    assert total() == 1500 * 9999


@pytest.mark.parametrize(
    ("codec", "options"), [("lz4", ["--mask", "zz"]), ("zstd", ["--text-field", "text", "--text-field", "title"])]
)
def test_feather_rows_of_100_kb(codec, options):
    text = words(20_000)
    table = pa.table({"text": [f"{n} {text}" for n in range(1500)], "title": ["a"] * 1500})
    pyarrow.feather.write_feather(table, "a.feather", codec)
    run_within(32, "add", "s.kr", "a.feather", *options)
    assert total() == 1500 * 20_000


@pytest.mark.parametrize("memory", [16, 64, 128])
def test_labelled_records_whose_keys_are_all_promoted(memory):
    choose, vocabulary = random.Random(0), [f"w{n}" for n in range(20_000)]
    tokens = [choose.choices(vocabulary, k=300) for _ in range(5000)] * 3
    texts = [" ".join(some) if at % 2 else None for at, some in enumerate(tokens)]
    pq.write_table(pa.table({"text": texts, "tokens": tokens, "labels": [["x", "y"]] * len(texts)}), "a.parquet")
    run_within(memory, "add", "s.kr", "a.parquet")
    assert total() == 299 * len(texts)


def test_highly_compressed_parquet():
    texts = pa.DictionaryArray.from_arrays([0] * 5000 + [1] * 300, ["a", " ".join(["b" * 99] * 30_000)])
    pq.write_table(pa.table({"text": texts}), "a.parquet", compression="zstd", store_schema=False)
    run_within(32, "add", "s.kr", "a.parquet")
    assert total() == 300 * 29_999


@pytest.mark.parametrize("row", ["a b c\tx\n", "a b c\n"])
def test_a_tsv_with_one_stray_quote(row):
    rows = (20 << 20) // len(row)
    write("a.tsv", "text\tlabel\n"[: 4 if "\t" not in row else 10] + f'\n"{row}' + row * rows)
    run_within(32, "add", "s.kr", "a.tsv")
    assert total() == 2 * rows + 3


def test_500_labels_on_a_record():
    labels = [f"l{n}" for n in range(500)]
    write("a.jsonl", [json.dumps({"text": words(count, count), "label": labels}) for count in (12_000, *[30] * 100)])
    run_within(32, "add", "s.kr", "a.jsonl")
    assert total() == 11_999 + 2900


def test_a_long_document_with_one_span():
    write("a.jsonl", [json.dumps({"text": "a b " * (1 << 20), "spans": [[4, 5, "X"]]})])
    run_within(32, "add", "s.kr", "a.jsonl", "--ngrams", "1-3")
    assert total() == (2 << 20) - 1


def test_a_document_whose_keys_outgrow_the_budget():
    write("a.txt", " ".join(map(str, [*range(5_000_000), 0, 1, 2])))
    run_within(32, "add", "s.kr", "a.txt", "--count", "documents")
    assert total() == 5_000_000


def test_records_shuffled_over_many_periods():
    hours = random.Random(0).choices(range(400), k=60_000)
    write("a.log", [f"{1_800_000_000 + 3600 * hour} l{hour % 2} a b c" for hour in hours])
    run_within(32, "add", "s.kr", "a.log", "--pattern", r"(?P<time>\d+) (?P<label>\w+) (?P<text>.*)", "--per", "hour")
    assert total() == 120_000


def test_a_cluster_task_whose_rows_outgrow_the_budget():
    write("a.txt", "\n".join(f"a{n} b{n} c{n} d{n}" for n in range(1_500_000)))
    task = """
from keyratio.distributed import Reading, Settings
from keyratio.jobs.cluster import FileRange, count_share
from keyratio.reading.source import Source
share = count_share([FileRange(Source.at("a.txt", Reading(("x",))))], Settings(), 32 << 20, 32)
assert sum(len(share.part(index)[1]) for index in range(32)) == 4_500_000
"""
    run_within(32, program=("-c", task))


def test_60000_labels_over_small_files():
    for number in range(300):
        write(f"in/{number}.csv", ["text,label", *(f"a b c,l{number * 200 + n}" for n in range(200))])
    run_within(64, "add", "s.kr", "in")
    assert total() == 120_000


def test_a_great_many_empty_cells():
    write("a.csv", ["text,label" + "," * 100_000, "a b,x" + "," * 100_000, "c d,x"])
    run_within(32, "add", "s.kr", "a.csv")
    assert total() == 2


def test_an_endless_token_in_a_pipe():
    with subprocess.Popen([sys.executable, "-c", "while 1: print(end='a' * 9999)"], stdout=-1, stderr=-3) as endless:
        assert "limit of 1 MiB" in run_within(32, "add", "s.kr", "-", status=1, stdin=endless.stdout)
        endless.kill()


def test_a_great_many_files():
    count = 50_000 if STRESS else 12_000
    for number in range(count):
        write(f"in/{number // 1000}/{number}.txt", f"file {number}\n")
    run_within(16, "add", "s.kr", "in")
    assert f"Nothing new in {count:,} files" in run_within(16, "add", "s.kr", "in")
    os.rename("in", "moved")
    run_within(16, "add", "s.kr", "moved", "--again")
    assert total() == 2 * count
    run_within(16, "compact", "s.kr")
    run_within(16, "remove", "s.kr", "moved")
    assert total() == 0
    run_within(16, "build", "frozen.kr", "moved", "--label", "x")


def test_the_list_of_files_takes_its_room_from_the_tally(new_store, monkeypatch):
    def first_spill(tiny_files):
        for number in range(tiny_files):
            write(f"in/{number}.txt", "a\n")
        sizes.clear()
        new_store(f"{tiny_files}.kr", memory="8MB").add_files("in")
        return sizes[0]

    sizes, drain = [], Tally.drain
    monkeypatch.setattr(Tally, "drain", lambda tally: (sizes.append(tally.nbytes), drain(tally))[1])
    write("in/large.txt", generated_lines(200_000))
    assert first_spill(0) - first_spill(500) > 1 << 19


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}, [2]),
        (
            "3:cpu,cpuacct:/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "100000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            [1],
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_a_containers_cpu_quota(membership, files, cores):
    for name, content in files.items():
        write(f"root/{name}", content)
    assert platform._quotas(Path(write("membership", [membership])), Path("root").absolute()) == cores


@pytest.mark.parametrize(
    ("membership", "files", "memory"),
    [
        ("0::/a/b", {"a/memory.max": str(256 << 20), "a/b/memory.max": "max"}, "96MB"),
        ("4:memory:/", {"memory/memory.limit_in_bytes": str(64 << 20)}, "16MB"),
        ("4:memory:/", {"memory/memory.limit_in_bytes": str(2**63 - 4096)}, "256MB"),
        ("0::/", {}, "256MB"),
    ],
)
def test_a_containers_memory_limit(membership, files, memory):
    for name, content in files.items():
        write(f"root/{name}", content)
    limits = platform._memory_limits(Path(write("membership", [membership])), Path("root").absolute())
    assert default_memory(min(limits, default=None)) == memory


@pytest.mark.parametrize("limit", [resource.RLIMIT_AS, resource.RLIMIT_DATA])
def test_running_out_of_memory_names_the_option(cli, limit):
    def add(*options, status):
        return cli("add", "s.kr", "a.txt", "--label", "x", "--ngrams", "1-8", *options, status=status, preexec_fn=lower)

    def lower():
        resource.setrlimit(limit, ((700 if limit == resource.RLIMIT_AS else 250) << 20,) * 2)

    write("a.txt", ["a b c d e f g h i j k l m n o p"] * 600_000)
    assert "pass a smaller --memory" in add("--memory", "4GB", status=1).stderr
    add("--memory", "32MB", status=0)
    with keyratio.open("s.kr") as store:
        assert store.counts("a b", "x").f_nu == 600_000


def test_a_consumers_journal_and_filter():
    consumer = """
import itertools, keyratio, random
rng = random.Random(0)
with keyratio.open("s.kr", "c", memory="32MB", theta=0) as store:
    for size in [100] * 400 + [3000] * 10 + [100] * 100 + [200_000]:
        with store.batch() as batch:
            for _ in range(size):
                batch.add(f"w{rng.randrange(9999)} w{rng.randrange(9999)} w{rng.randrange(99)} end", "xy"[size % 2])
        store.ratio("w1 w1", "x")
"""
    run_within(32, program=("-c", consumer))
    assert total() == 3 * 280_000
