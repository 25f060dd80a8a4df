"""What periods cost, and look-ups and small commits in a store that is busy, wide or old."""

import shutil
from itertools import count, cycle, islice, pairwise

import inputs
import pandas as pd
import pytest
from harness import DATA, Job, clear
from jobs import token_lists

import keyratio


def in_periods(text, periods):
    """The standard job's records, spread evenly over some days, each with a time of its own."""

    def make(out):
        table = pd.read_parquet(inputs.records(text, "parquet"))
        table["time"] = pd.Timestamp("2027-01-01") + pd.to_timedelta(table.index * (periods / len(table)), "D")
        table.to_parquet(out)

    return inputs.made(DATA / f"{text.stem}-{text.stat().st_size}-{periods}-days.parquet", make)


def test_counting_with_100_periods(race, report, text):
    path = in_periods(text, 100)
    jobs = {
        "periods": Job("keyratio_records", [path], per="day", time_field="time"),
        "none": Job("keyratio_records", [path]),
    }
    ours, plain = race(jobs, 5, clear).values()
    report(f"counting with 100 periods, {ours:.2f} s; over none", ours / plain, at_most=1.5)


def test_dropping_one_of_30(race, report, text):
    table = pd.read_parquet(path := in_periods(text, 30))
    table[table["time"] >= "2027-01-02"].to_parquet("rest.parquet")

    def add(name, path):
        with keyratio.open(name, "c", tokenizer="whitespace") as store:
            store.add_files(path, per="day", time_field="time")

    def drop():
        with keyratio.open("copy.kr", "c") as store:
            store.drop(period="2027-01-01")

    def fresh():
        for name in ("copy.kr", "rest.kr"):
            shutil.rmtree(name, ignore_errors=True)
        keyratio.open("whole.kr").backup("copy.kr")

    add("whole.kr", path)
    ours, recount = race({"drop": drop, "recount": lambda: add("rest.kr", "rest.parquet")}, 3, fresh).values()
    report(f"dropping the oldest of 30 periods, {ours:.3f} s; over recounting the rest", ours / recount, at_most=0.1)


@pytest.mark.parametrize("days", [300, 30])
def test_a_sliding_window(report, text, days):
    """The text starts again after some `days`. After 30, every window holds the same counts."""
    lines, sizes = cycle(islice(token_lists(text), 1000 * days)), []
    with keyratio.open("live.kr", "c") as store:
        for day in range(300):
            with store.batch(period=f"{day:03}") as batch:
                batch.add_many(list(islice(lines, 1000)), labels=islice(cycle([None] * 9 + ["x"]), 1000))
            store.drop(before=f"{max(day - 29, 0):03}")
            sizes.append(store.info().file_bytes)
    report(
        f"30 periods kept, of {days} that differ: the file after 300, {sizes[-1] / 2**20:.1f} MB; over that after 60",
        sizes[-1] / sizes[59],
        at_most=1.1,
    )


@pytest.fixture
def messages(text):
    return [tokens for tokens in islice(token_lists(text), 0, None, 97) if len(tokens) > 1]


def committer(store, messages, label="x", period=None, checkpoint=False):
    """A function that commits 200 messages, one at a time."""
    numbers = count()

    def commit():
        for number in islice(numbers, 200):
            with store.batch(period=period) as batch:
                batch.add(messages[number % len(messages)], label(number) if callable(label) else label)
                if checkpoint:
                    batch.checkpoints["c1"] = number

    return commit


@pytest.mark.parametrize(("what", "many"), [("labels", 50_000), ("checkpoints", 20_000)])
def test_small_commits_in_a_wide_store(race, report, messages, what, many):
    contenders = {}
    for size in (many, 2):
        with (store := keyratio.open(f"{size}.kr", "c")).batch() as batch:
            labels = size if what == "labels" else 2
            batch.add_many(list(islice(cycle(messages), 50_000)), labels=[at % labels for at in range(50_000)])
            batch.checkpoints.update({f"c{at}": at for at in range(size if what == "checkpoints" else 0)})
        contenders[size] = committer(
            store, messages, lambda at, labels=labels: at * 7919 % labels, None, what == "checkpoints"
        )
    ours, narrow = race(contenders, 5).values()
    report(f"a commit of one message at {many:,} {what}, {ours * 5:.2f} ms; over that at 2", ours / narrow, at_most=2)


@pytest.mark.parametrize("work", ["look-ups", "small commits"])
def test_1000_periods(race, report, messages, work):
    keys, contenders = [" ".join(pair) for tokens in messages for pair in pairwise(tokens)][:100_000], {}
    for periods in (1000, 1):
        store = keyratio.open(f"{periods}.kr", "c")
        for at in range(1000):
            with store.batch(period=f"{at % periods:04}") as batch:
                batch.add_many(messages[at::1000], "x")
        contenders[periods] = committer(store, messages, period=store.periods[-1])
        if work == "look-ups":
            contenders[periods] = lambda store=store: [store.ratio(key, "x") for key in keys]
    ours, one = race(contenders, 5).values()
    report(f"{work} at 1,000 periods, over 1", ours / one, at_most=1.2)
