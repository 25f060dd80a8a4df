"""Counting beside the peers."""

import time
from pathlib import Path

import numpy as np
import pytest
from harness import MB, Job, assert_agree, clear
from jobs import count_pairs, token_lists

import keyratio
from keyratio.kernel.counting.rows import totalled
from keyratio.store import connection_of

NAMES = {
    "keyratio": "keyratio",
    "clickhouse": "ClickHouse",
    "polars": "Polars",
    "duckdb": "DuckDB",
    "counter": "Counter",
    "gensim": "gensim Phrases",
    "sqlite": "SQLite",
}


def size_of(files):
    return sum(path.stat().st_size for path in files)


def test_standard_job(race, report, standard):
    jobs = {tool: Job(tool, standard) for tool in NAMES}
    assert_agree(jobs.values())
    seconds = race({tool: jobs[tool] for tool in ("keyratio", "clickhouse", "polars", "duckdb")}, 15, clear)
    for tool, job in jobs.items():
        start = time.perf_counter()
        heap, rss = job.peaks()
        seconds.setdefault(tool, time.perf_counter() - start)  # the slow ones are timed once
        report(f"standard job, {NAMES[tool]}: {seconds[tool]:.2f} s, heap {heap:,.0f} MB, RSS {rss:,.0f} MB")
    ours, *peers = seconds.values()
    report("standard job, times the fastest peer", min(peers) / ours, at_least=2)


def test_tokenizers(race, report, standard, japanese):
    files = {"whitespace": standard, "words": standard, "Japanese": japanese}
    jobs = {name: Job("keyratio", files[name], tokenizer="words" if name == "Japanese" else name) for name in files}
    rates = {name: size_of(files[name]) / seconds for name, seconds in race(jobs, before=clear).items()}
    for name in ("words", "Japanese"):
        report(
            f"{name}, {rates[name] / MB:.0f} MB/s; share of whitespace's",
            rates[name] / rates["whitespace"],
            at_least=0.5,
        )


def test_half_labelled(race, report, half):
    jobs = {tool: Job(tool, half) for tool in ("keyratio", "clickhouse", "polars", "duckdb")}
    assert_agree(jobs.values())
    ours, *peers = race(jobs, before=clear).values()
    report(
        f"half labelled, {ours:.2f} s beside {min(peers):.2f}; times the fastest peer",
        min(peers) / ours,
        at_least=1.5,
    )


def test_threads(race, report, standard):
    def count(threads):
        with keyratio.open("live.kr", "c", tokenizer="whitespace", threads=threads) as store:
            store.add_files(standard[0], "x")
            store.add_files(standard[1])

    jobs = [Job("keyratio", standard, threads=threads) for threads in (2, 1)]
    assert_agree(jobs)
    two, one, two_inside, one_inside = race(
        dict(enumerate([*jobs, lambda: count(2), lambda: count(1)])), before=clear
    ).values()
    report("two threads against one, whole process", one / two, at_least=1.6)
    report("two threads against one, after start-up", one_inside / two_inside)


def test_add_in_a_loop(race, report, text):
    lists = list(token_lists(text))

    def add():
        with keyratio.open("live.kr", "c") as store, store.batch() as batch:
            for tokens in lists:
                batch.add(tokens)

    ours, theirs = race({"keyratio": add, "Counter": lambda: count_pairs(lists)}, 3, clear).values()
    with keyratio.open("live.kr") as store:
        assert store.info().totals[2] == sum(max(len(tokens) - 1, 0) for tokens in lists)
    report(f"batch.add(tokens), {ours:.2f} s beside {theirs:.1f}; times Counter.update", theirs / ours, at_least=10)


def test_conll(race, report, reuters):
    jobs = {tool: Job(f"conll_{tool}", [reuters / "train.conll.gz"]) for tool in ("keyratio", "clickhouse", "counter")}
    assert_agree(jobs.values())
    ours, fastest, plain = race(jobs, before=clear).values()
    report(f"Reuters CoNLL to a store: {ours:.2f} s, beside ClickHouse's {fastest:.2f} and plain Python's {plain:.2f}")


@pytest.mark.parametrize("memory", [64, 256])
def test_heap(report, standard, half, text, memory):
    one_line = Path.cwd().parent / "one-line.txt"
    one_line.write_bytes(text.read_bytes().replace(b"\n", b" "))
    cases = {
        "standard job": Job("keyratio", standard, k=20, memory=memory * MB),
        "one line": Job("keyratio", [standard[0], one_line], k=20, memory=memory * MB),
        "a table larger than the budget": Job("keyratio", half, k=20, memory=memory * MB, theta=0, ngrams="1-3"),
    }
    for name, job in cases.items():
        heap, rss = job.peaks()
        with keyratio.open("live.kr") as store:
            table = store.info().table_bytes / MB
        assert "larger" not in name or table > memory or size_of(half) < 100 * MB
        report(
            f"memory={memory}MB, {name} (table {table:.0f} MB, RSS {rss:.0f} MB); heap MB", heap, at_most=memory + 64
        )


def test_disk(report, standard):
    Job("keyratio", standard)()
    with keyratio.open("live.kr") as store, connection_of(store).snapshot() as snapshot:
        rows = totalled(*snapshot.ledger(0, 2**64 - 1))
        totals = rows.take(rows.labels == 0)
        size, occurrences = store.info().file_bytes, store.info().totals[2]
    assert np.sum(totals.counts) == occurrences
    report(f"live store, {size / MB:.1f} MB for {len(totals):,} bigrams; bytes each", size / len(totals), at_most=16)
