"""A consumer's commits and the look-ups beside them, against durable counters that do the same."""

import gc
import multiprocessing
import os
import random
import shutil
import statistics
import time
from collections import Counter
from contextlib import ExitStack, closing
from functools import partial
from itertools import count, pairwise

import inputs
import pandas as pd
import pytest
from consumers import LABELS, ClickHouse, Keyratio, Redis, SQLite, messages_of
from harness import DATA, clear

import keyratio

FIRST = 100_000  # messages, which are in before the clock starts
TURNS = 20


@pytest.fixture(scope="module")
def messages(text):
    found = messages_of(text.read_bytes())
    gc.freeze()  # or each full collection would walk them, on some commit's time
    return found


@pytest.fixture
def large_store(text):
    def make(out):
        with keyratio.open(out, "n", tokenizer="whitespace") as store, store.batch() as batch:
            for copy in inputs.large_copies(text):
                lines, labels = zip(*messages_of(copy), strict=True)
                batch.add_many(lines, labels=labels)

    return shutil.copytree(inputs.made(DATA / f"{text.stem}-{text.stat().st_size}-large.kr", make), "large.kr")


def warmed(counter, messages):
    for at in range(0, FIRST, 10_000):
        counter.commit(messages[at : at + 10_000], at + 10_000)
    return counter


def commit_times(counter, messages, start, stop, size):
    for at in range(start, stop, size):
        batch, started = messages[at : at + size], time.perf_counter()
        counter.commit(batch, at + size)
        yield time.perf_counter() - started


@pytest.mark.parametrize(
    ("size", "ours", "theirs", "target"),
    [
        (1, 100_000, {"Redis": 100_000, "SQLite": 100_000, "ClickHouse": 2_000}, 1.5),
        (100, 800_000, {"Redis": 800_000, "SQLite": 100_000, "ClickHouse": 400_000}, 3),
        (10_000, 800_000, {"Redis": 200_000, "SQLite": 200_000, "ClickHouse": 800_000}, 3),
    ],
)
def test_commits(report, messages, large_store, size, ours, theirs, target):
    """A slow peer gets fewer messages, which spares it a larger store."""
    makers = {
        "keyratio": Keyratio,
        "with periods": lambda: Keyratio("periods.kr", lambda offset: f"{offset // 100_000:03}"),
        "on the large store": lambda: Keyratio(large_store),
        **{peer.__name__: peer for peer in (Redis, SQLite, ClickHouse)},
    }
    shares = {name: min(theirs.get(name, ours), len(messages) - FIRST) // size // TURNS * size for name in makers}
    with ExitStack() as held:
        counters = {name: warmed(held.enter_context(closing(make())), messages) for name, make in makers.items()}
        times = {name: [] for name in counters}
        for turn in range(TURNS):
            for name, counter in counters.items():
                os.sync()
                start = FIRST + turn * shares[name]
                times[name] += commit_times(counter, messages, start, start + shares[name], size)
        for name in counters.keys() - {"on the large store"}:
            sent = messages[: FIRST + TURNS * shares[name]]
            model = Counter(label for line, label in sent for pair in pairwise(line.split()) if pair == ("of", "the"))
            assert counters[name].counts("of the", "l3") == (model["l3"], model.total())
    rates = {name: size * len(seconds) / sum(seconds) for name, seconds in times.items()}
    report(f"{size:,} a commit, messages a second: " + ", ".join(f"{name} {rates[name]:,.0f}" for name in rates))
    report("over the fastest peer", rates["keyratio"] / max(rates[name] for name in theirs), at_least=target)
    for name in ("with periods", "on the large store"):
        report(f"{name}, over the plain case", rates[name] / rates["keyratio"], at_least=0.5)
    slowest = 1e3 * max(times["on the large store"])
    report("the slowest commit on the large store, in ms", slowest, at_most=100 if size < 10_000 else None)


def write_until(stop, kind, messages, size):
    with closing(kind()) as counter:
        for at in count(FIRST, size):
            if stop.is_set():
                return
            start = at % len(messages)
            counter.commit(messages[start : start + size], at)


@pytest.mark.parametrize("size", [1, 100])
def test_look_ups_beside_a_writer(report, messages, size):
    """The writer is another process, which commits as fast as it can. SQLite is spared the totals."""
    rng, context = random.Random(0), multiprocessing.get_context("fork")
    pairs = [" ".join(pair) for line, _ in messages[:FIRST:7] for pair in pairwise(line.split())]
    questions = [(rng.choice(pairs), rng.choice(LABELS)) for _ in range(200_000)]
    for kind in (Keyratio, SQLite):
        warmed(kind(), messages).close()

    def microseconds(kind):
        writer = context.Process(target=write_until, args=(stop := context.Event(), kind, messages, size))
        writer.start()
        time.sleep(0.5)
        with closing(keyratio.open("live.kr") if kind is Keyratio else SQLite()) as reader:
            ask = reader.ratio if kind is Keyratio else reader.counts
            if kind is SQLite:
                reader.db.execute("pragma mmap_size = 1000000000")
            started = time.perf_counter()
            for key, label in questions:
                ask(key, label)
            spent = time.perf_counter() - started
        stop.set()
        writer.join()
        assert writer.exitcode == 0
        return 1e6 * spent / len(questions)

    rounds = [[microseconds(Keyratio), microseconds(SQLite)] for _ in range(5)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    report(f"ratio beside commits of {size}, {ours:.1f} µs beside {theirs:.1f}; times SQLite", theirs / ours, 1.5)


def test_labels_that_share_their_keys(race, report):
    """As the logs of many hosts do."""
    line, lines = "connection from peer closed after a timeout of thirty seconds", 400_000

    def add(labels, from_a_file=False):
        with keyratio.open(f"{labels}.kr", "c") as store:
            if from_a_file:
                store.add_files(files[labels])
            else:
                with store.batch() as batch:
                    batch.add_many([line] * lines, labels=columns[labels])

    def commit(store, labels):
        for number in range(5_000):
            with store.batch() as batch:
                batch.add(line, f"host{rng.randrange(labels)}")
                batch.checkpoints["offset"] = number

    columns = {labels: [f"host{at % labels}" for at in range(lines)] for labels in (50_000, 10)}
    files = {
        labels: inputs.made(
            DATA / f"{labels}-hosts.jsonl", partial(inputs.save, pd.DataFrame({"text": line, "label": column}))
        )
        for labels, column in columns.items()
    }
    ways = {"add_many": False, "a file": True}
    times = race({(way, labels): partial(add, labels, ways[way]) for way in ways for labels in columns}, 5, clear)
    for way in ways:
        what = f"{lines:,} equal lines under 50,000 labels, from {way}, {times[way, 50_000]:.2f} s; over 10 labels"
        report(what, times[way, 50_000] / times[way, 10], at_most=3)
    seconds, rng = {}, random.Random(0)
    for labels in columns:
        shutil.rmtree(f"{labels}.kr", ignore_errors=True)
        add(labels)
    with keyratio.open("50000.kr", "c") as wide, keyratio.open("10.kr", "c") as narrow:
        for _ in range(5):
            for labels, store in ((50_000, wide), (10, narrow)):
                started = time.perf_counter()
                commit(store, labels)
                seconds[labels] = seconds.get(labels, 0) + time.perf_counter() - started
    report(
        f"a commit of such a line, {seconds[50_000] * 40:.0f} µs; over 10 labels",
        seconds[50_000] / seconds[10],
        at_most=2,
    )
