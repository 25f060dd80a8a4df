"""The standard text in every format and from Python, beside ClickHouse, which is the fastest peer on each."""

from functools import partial

import inputs
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from harness import RESULTS, Job, assert_agree, clear

import keyratio
from keyratio import plots

FORMATS = {"text": "txt", "JSON Lines": "jsonl", "CSV": "csv", "Parquet": "parquet"}
SECONDS = {}


@pytest.fixture(scope="module", autouse=True)
def chart():
    yield
    with plots.canvas(RESULTS / "speed.png", "", 7.5, 0.34 * len(SECONDS) + 1.1) as figure:
        axes = figure.subplots()
        for at, (tool, colour) in enumerate({"keyratio": plots.COLOURS[3], "ClickHouse": "#999999"}.items()):
            places = [row + 0.4 * at - 0.2 for row in range(len(SECONDS))]
            bars = axes.barh(places, [pair[at] for pair in SECONDS.values()], 0.4, color=colour, label=tool)
            axes.bar_label(bars, fmt="{:.2f}", padding=3, fontsize=8)
        axes.set_yticks(range(len(SECONDS)), list(SECONDS))
        axes.invert_yaxis()
        axes.margins(x=0.1, y=0.02)
        axes.set_xlabel("seconds, whole process (less is better)")
        axes.set_title("Counting the bigrams of 19.5M tokens exactly")
        axes.legend(loc="upper right", frameon=False)


@pytest.fixture
def against_clickhouse(race, report):
    def run(name, ours, theirs, target, rounds=9):
        assert_agree([ours, theirs])
        SECONDS[name] = mine, peers = list(race({"keyratio": ours, "ClickHouse": theirs}, rounds, clear).values())
        report(f"{name}, {mine:.2f} s beside {peers:.2f}; times ClickHouse", peers / mine, at_least=target)

    return run


@pytest.mark.parametrize(
    ("format", "packing"),
    [
        (format, packing)
        for packing in ("", ", gzipped", ", 10,000 files")
        for format in FORMATS
        if (format, packing) != ("Parquet", ", gzipped")  # it is compressed already
    ],
)
def test_the_standard_job(against_clickhouse, text, standard, format, packing):
    files, tool = (standard, "") if format == "text" else ([inputs.records(text, FORMATS[format])], "_records")
    if "gzipped" in packing:
        files = list(map(inputs.gzipped, files))
    if "files" in packing:
        counts = [inputs.SMALL_FILES] if tool else [inputs.SMALL_FILES // 50, inputs.SMALL_FILES * 49 // 50]
        files = list(map(inputs.in_small_files, files, counts))
    jobs = Job(f"keyratio{tool}", files), Job(f"clickhouse{tool}", files)
    if "files" in packing:
        against_clickhouse(format + packing, *jobs, 1.25, 5)
    else:
        against_clickhouse(format + packing, *jobs, 1.5 if tool or packing else 2)


@pytest.mark.parametrize(("labelling", "name"), [("full", "short records"), ("long", "long documents")])
def test_every_record_labelled(against_clickhouse, text, labelling, name):
    files = [inputs.records(text, "parquet", labelling)]
    jobs = Job("keyratio_records", files), Job("clickhouse_labelled", files)
    against_clickhouse(f"Parquet, 20 labels, {name}", *jobs, 1.25, 5)


def test_log_lines_by_a_pattern(against_clickhouse, standard):
    files = [inputs.as_log(*standard)]
    against_clickhouse("log lines, by a pattern", Job("keyratio_log", files), Job("clickhouse_log", files), 1.5)


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_nested_records(race, report, text, suffix):
    def count(shape):
        options = {"text_field": "messages.content", "where": "messages.role=user"} if shape == "chats" else {}
        with keyratio.open("live.kr", "c", tokenizer="whitespace") as store:
            totals.add(store.add_files(paths[shape], **options).ngrams)

    paths, totals = {shape: inputs.nested(text, suffix, shape) for shape in ("flat", "chats", "spans", "tags")}, set()
    seconds = race({shape: partial(count, shape) for shape in paths}, 7, clear)
    assert len(totals) == 1
    for shape in [*paths][1:]:
        what = f"{shape} in {suffix}: {seconds[shape]:.2f} s beside {seconds['flat']:.2f}; over flat records' time"
        report(what, seconds[shape] / seconds["flat"])


def test_add_many(race, report, text, standard):
    def count(add):
        with keyratio.open("live.kr", "c", tokenizer="whitespace") as store:
            add(store)
            outcomes.add((store.info().promoted, store.info().totals[2]))

    def of(table):
        def add(store):
            with store.batch() as batch:
                batch.add_many(table["text"], labels=table["label"])

        return lambda: count(add)

    path, outcomes = inputs.records(text, "parquet"), set()
    tables = {"Arrow": pq.read_table(path), "Polars": pl.read_parquet(path), "pandas": pd.read_parquet(path)}
    tables["list"] = tables["Arrow"].to_pydict()
    from_files = {
        "file": lambda: count(lambda store: (store.add_files(standard[0], "x"), store.add_files(standard[1])))
    }
    seconds = race(from_files | {name: of(table) for name, table in tables.items()}, 9, clear)
    assert len(outcomes) == 1
    for name in tables:
        what = f"add_many, {name}: {seconds[name]:.2f} s beside {seconds['file']:.2f}; over the text file's time"
        report(what, seconds[name] / seconds["file"], at_most=1)
