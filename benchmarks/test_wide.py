"""Every command and public function, through Python and the command line, on text that nothing was tuned to.

Each is timed beside the fastest peer that does the same, or else beside the cost of reading its input. The report is
sorted by the gap. For a command, the other side also pays for starting Python and importing NumPy.
"""

import json
import os
import random
import re
import shutil
import sqlite3
import statistics
import subprocess
import sys
import time
import zlib
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import chdb
import fasttext
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import made
from harness import ENVIRONMENT, RESULTS, run

import keyratio
from keyratio import evaluation, plots
from keyratio.sklearn import RatioClassifier

SETTINGS = {"tokenizer": "whitespace", "ngrams": "1-3"}
FLAGS = "--tokenizer whitespace --ngrams 1-3"
# Lines, lines a document, and labels. With one label, every fifth record has it.
INPUTS = {"small": (2000, 1, 1), "large": (None, 1, 1), "1,000 labels": (None, 50, 1000)}
ROWS = []


def clickhouse(labels, source="'a.parquet'", kept="true"):
    """The keys with a count above 2 under a label, with their text. Of five ways tried, these two were the fastest."""
    mix = "(a, b) -> a * 2177342782468422677 + b"
    keys = f"""from (select ifNull(label, '') label, splitByChar(' ', assumeNotNull(text)) t,
        arrayMap(x -> xxh3(x), t) h1,
        arrayMap({mix}, arrayPopBack(h1), arrayPopFront(h1)) h2, arrayMap({mix}, arrayPopBack(h2), arraySlice(h1, 3)) h3
        from file({source}) where {kept})
        array join arrayConcat(h1, h2, h3) as k, arrayConcat(t, arrayPopBack(t), arrayPopBack(arrayPopBack(t))) as a,
        arrayConcat(arrayMap(x -> '', h1), arrayPopFront(t), arrayPopBack(arrayPopFront(t))) as b,
        arrayConcat(arrayMap(x -> '', arrayConcat(h1, h2)), arraySlice(t, 3)) as c"""
    one = f"""select anyIf(a, label != ''), anyIf(b, label != ''), anyIf(c, label != ''), countIf(label != '') nu,
        count() {keys} group by k having nu > 2"""
    many = f"""select any(a), any(b), any(c), groupArrayIf((y, n), n > 2) kept, sum(n) from (
        select k, toUInt16(substring(label, 2)) y, any(a) a, any(b) b, any(c) c, count() n {keys} group by k, y)
        group by k having notEmpty(kept)"""
    return chdb.query(one if labels == 1 else many, "Arrow")


def seconds(action, before):
    times = []
    while len(times) < 5 and sum(times) < 1.5:
        before()
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def read(*paths):
    for path in paths:
        with open(f"{path}/data.mdb" if os.path.isdir(path) else path, "rb") as file:
            while file.read(1 << 20):
                pass


def copy(path):
    with open(shutil.copy(f"{path}/data.mdb", "out.mdb"), "rb") as file:
        os.fsync(file.fileno())


def fresh(source=None):
    for name in ("out.kr", "out.mdb"):
        shutil.rmtree(name, ignore_errors=True) if os.path.isdir(name) else Path(name).unlink(missing_ok=True)
    if source:
        shutil.copytree(source, "out.kr")
    os.sync()


def writing(action, **settings):
    def write():
        with keyratio.open("out.kr", "c", **settings) as store:
            action(store)

    return write


def batching(action):
    def add(store):
        with store.batch() as batch:
            action(batch)

    return writing(add, **SETTINGS)


def prepare(lines, per_document, labels):
    every = re.sub("[\0-\x08\x0e-\x1f]", "?", made("manuals").read_text()).splitlines()[
        :lines
    ]  # a sheet cannot hold those
    texts = [" ".join(every[at : at + per_document]) for at in range(0, len(every), per_document)]
    codes = [zlib.crc32(text.encode()) % max(labels, 5) for text in texts]
    table = pd.DataFrame({"text": texts, "label": [f"l{code}" if code < labels else None for code in codes]})
    table["time"] = [f"2027-01-{1 + 30 * at // len(texts):02}" for at in range(len(texts))]
    table.to_parquet("a.parquet")
    table.to_json("a.jsonl", orient="records", lines=True, force_ascii=False)
    table.assign(text=table.text.str.replace("^=", "", regex=True))[:5000].to_excel("a.xlsx", index=False)
    table[:5000].to_parquet("b.parquet")
    for name, part in {"a.txt": texts, "first.txt": texts[::2], "second.txt": texts[1::2]}.items():
        Path(name).write_text("\n".join(part) + "\n")
    Path("fasttext.txt").write_text(
        "".join(f"__label__{label} {text}\n" for text, label in zip(texts, table.label, strict=True))
    )
    for name, options in {"live.kr": {}, "days.kr": {"per": "day", "time_field": "time"}}.items():
        with keyratio.open(name, "c", **SETTINGS) as store:
            store.add_files("a.parquet", **options)
    keyratio.open("live.kr").freeze("frozen.kr")
    with keyratio.open("other.kr", "c", **SETTINGS) as store:
        store.add_files("first.txt", "l0")
    keys = random.Random(0).choices(
        [" ".join(pair) for text in texts[::7] for pair in pairwise(text.split())], k=100_000
    )
    keyratio.open("live.kr").top(None, None).to_polars().drop("key").write_parquet("table.parquet")
    label = table.label.dropna().iloc[-1]
    return SimpleNamespace(
        table=table,
        texts=texts,
        keys=keys,
        label=label,
        labels=labels,
        key=keyratio.open("live.kr").top(label, order=2, words_only=True)[0].key,
    )


def counting(data):
    """Each work is its name, a function, a command, its peer's name, and any store that it starts from."""
    table, texts = data.table, data.texts
    words = [text.split() for text in texts]
    frequencies = pd.Series([word for some in words for word in some]).value_counts()
    frequencies.rename_axis("word").to_csv("counts.tsv", sep="\t", quoting=3, escapechar="\\")
    counts, tags = frequencies.to_dict(), [["B-X" if len(word) == 12 else "O" for word in some] for some in words]

    def add(name, path, peer="ClickHouse", label=None, settings=None, **options):
        given = options | (settings or {}) | ({"label": label} if label else {})
        flags = " ".join(f"--{option.replace('_', '-')} {value}" for option, value in given.items())
        action = writing(lambda store: store.add_files(path, label, **options), **SETTINGS | (settings or {}))
        return name, action, f"add out.kr {path} {FLAGS} {flags}", peer

    return [
        add("add, Parquet", "a.parquet"),
        add("add, JSON Lines", "a.jsonl"),
        add("add, text", "a.txt", label="x"),
        add("add, documents", "a.parquet", settings={"count": "documents"}),
        add("add, capped", "a.parquet", settings={"max_ledger": "8MB"}),
        add("add, by day", "a.parquet", per="day", time_field="time"),
        add("add, masked", "a.parquet", mask=r"\d+"),
        add("add, where", "a.jsonl", "ClickHouse, where", where=f"label={data.label}"),
        add("add, one file a document", "a.txt", label="x", unit="file"),
        add("add, fastText", "fasttext.txt"),
        add("add, xlsx", "a.xlsx", "ClickHouse, 5,000 rows"),
        add("add, URL", f"file://{os.path.abspath('a.parquet')}"),
        add("add, counts", "counts.tsv", "Polars, grouping counts", label="x"),
        (
            "add, nothing new",
            writing(lambda s: s.add_files("a.parquet")),
            "add out.kr a.parquet",
            "a commit",
            "live.kr",
        ),
        ("add_many", batching(lambda b: b.add_many(table.text, labels=table.label)), None, "ClickHouse"),
        ("batch.add", batching(lambda b: list(map(b.add, texts, table.label))), None, "ClickHouse"),
        (
            "batch.add, weights",
            batching(lambda b: [b.add(t, "x", weight=len(t) % 7) for t in texts]),
            None,
            "ClickHouse",
        ),
        ("add_tagged", batching(lambda b: list(map(b.add_tagged, words, tags))), None, "ClickHouse"),
        ("add_counts", batching(lambda b: b.add_counts(counts, "x")), None, "Polars, grouping counts"),
        (
            "build",
            lambda: keyratio.build("out.kr", "a.parquet", **SETTINGS),
            f"build out.kr a.parquet {FLAGS}",
            "ClickHouse",
        ),
        (
            "compare",
            lambda: keyratio.compare("first.txt", "second.txt", **SETTINGS),
            f"compare first.txt second.txt {FLAGS}",
            "ClickHouse",
        ),
        ("compare_texts", lambda: keyratio.compare_texts(texts[::2], texts[1::2], **SETTINGS), None, "ClickHouse"),
        ("compare, stores", lambda: keyratio.compare("live.kr", "other.kr"), "compare live.kr other.kr", "ClickHouse"),
        (
            "RatioClassifier.fit",
            lambda: RatioClassifier(**SETTINGS).fit(texts, table.label.fillna("")),
            None,
            "ClickHouse",
        ),
        ("remove", writing(lambda s: s.remove_files("a.parquet")), "remove out.kr a.parquet", "ClickHouse", "live.kr"),
        (
            "evaluate",
            lambda: evaluation.evaluate(keyratio.open("live.kr"), data.label, "a.parquet"),
            f"evaluate live.kr {data.label} a.parquet",
            "ClickHouse",
        ),
        ("bench", None, f"bench a.parquet --label {data.label} --thetas 2 {FLAGS}", "ClickHouse, three times"),
    ]


def upkeep(live):
    return [
        ("freeze", lambda: live.freeze("out.kr"), "freeze live.kr out.kr", "a commit"),
        ("backup", lambda: live.backup("out.kr"), "backup live.kr out.kr", "copying the store"),
        ("compact", lambda: keyratio.compact("out.kr"), "compact out.kr", "copying the store", "live.kr"),
        (
            "merge",
            lambda: keyratio.merge("out.kr", ["live.kr", "other.kr"]),
            "merge out.kr live.kr other.kr",
            "copying both stores",
        ),
        ("check", live.check, "check live.kr", "reading the store"),
        ("theta", writing(lambda s: s.set_theta(5)), "theta out.kr 5", "reading the store", "live.kr"),
        (
            "drop a period",
            writing(lambda s: s.drop(period="2027-01-01")),
            "drop out.kr --period 2027-01-01",
            "reading the store",
            "days.kr",
        ),
        ("info", lambda: (live.info(), live.files()), "info live.kr", "opening SQLite"),
    ]


def asking(data, name):
    store, label, key, column = keyratio.open(name), data.label, " ".join(data.key), pa.array(data.keys)
    on = f"{name} {label}"
    works = [
        (
            "ratio, 10,000 keys",
            lambda: [store.ratio(one, label) for one in data.keys[:10_000]],
            None,
            "SQLite, 10,000 keys",
        ),
        (
            "counts, 1,000 keys",
            lambda: [store.counts(one, label) for one in data.keys[:1000]],
            None,
            "SQLite, 1,000 keys",
        ),
        ("lookup, get", lambda: store.lookup([key], label), ["get", name, label, key], "opening SQLite"),
        ("profile", lambda: store.profile(key), ["get", name, "--all-labels", key], "opening SQLite"),
        ("ratios", lambda: store.ratios(column, label), None, "Polars, join"),
        ("top", lambda: store.top(label), f"top {on}", "Polars, top"),
        (
            "top, filtered",
            lambda: store.top(label, words_only=True, exclude_keys=r"\d", stats=True),
            rf"top {on} --words-only --exclude-keys \d --stats",
            "Polars, top",
        ),
        ("top, collapsed", lambda: store.top(label, collapse=True), f"top {on} --collapse", "Polars, top"),
        ("top, every label", store.top, f"top {name}", "Polars, top of each"),
        ("export, CSV", lambda: store.export(out="out.csv"), f"export {name} out.csv", "Polars, CSV"),
        ("export, Parquet", lambda: store.export(out="out.parquet"), f"export {name} out.parquet", "Polars, Parquet"),
        ("score", lambda: store.score(data.texts, label), f"score {on} a.jsonl --json", "fastText"),
        (
            "score, best 100",
            lambda: list(store.score_file("a.parquet", label, top=100)),
            f"score {on} a.parquet --top 100",
            "fastText",
        ),
        ("classify", lambda: store.classify(data.texts), f"classify {name} a.parquet", "fastText"),
        (
            "explain",
            lambda: store.explain(data.texts[0], label),
            ["explain", name, label, data.texts[0]],
            "opening SQLite",
        ),
    ]
    return [(f"{work[0]}, {name[:-3]}", *work[1:]) for work in works]


def over_time(data, live):
    days, label, key = keyratio.open("days.kr"), data.label, " ".join(data.key)
    return [
        (
            "top by g2",
            lambda: live.top(label, estimator="g2"),
            f"top live.kr {label} --estimator g2",
            "reading the store",
        ),
        (
            "top during",
            lambda: days.top(label, during="2027-01"),
            f"top days.kr {label} --during 2027-01",
            "reading the store",
        ),
        ("trending", lambda: days.trending(label), f"trending days.kr {label}", "Polars, top"),
        ("history", lambda: days.history(key, label), ["history", "days.kr", label, key], "opening SQLite"),
        (
            "examples",
            lambda: keyratio.examples(key, "a.txt", None, store=live),
            ["examples", key, "a.txt", "--all"],
            "grep",
        ),
        ("plot", lambda: plots.top(live.top(label), "out.png"), f"top live.kr {label} --plot out.png", "matplotlib"),
    ]


def peers_for(data):
    from matplotlib.figure import Figure

    table, label = pl.read_parquet("table.parquet"), data.label
    own, keys = table.filter(label=label), pl.DataFrame({"text": data.keys})
    db = sqlite3.connect("table.db")
    db.execute("create table counts (text, label, score, primary key (text, label)) without rowid")
    with db:
        db.executemany("insert into counts values (?, ?, ?)", table.select("text", "label", "score").rows())
    model = fasttext.train_supervised("fasttext.txt", wordNgrams=3, epoch=1, thread=2, verbose=0)

    def look_up(count, db=db):
        return [
            db.execute("select score from counts where text = ? and label = ?", (key, label)).fetchone()
            for key in data.keys[:count]
        ]

    def commit():
        with sqlite3.connect("out.mdb") as new:
            new.execute("create table one (cell)")

    def draw():
        (figure := Figure((6.5, 6.4), layout="constrained")).subplots().barh(own["text"][:20], own["score"][:20])
        figure.savefig("out.png", dpi=130)

    ranked = pl.scan_parquet("table.parquet").sort(
        "label", "score", "f_nu", "text", descending=[False, True, True, False]
    )
    return {
        "ClickHouse": lambda: clickhouse(data.labels),
        "ClickHouse, where": lambda: clickhouse(
            data.labels, "'a.jsonl', JSONEachRow, 'text String, label String'", f"label = '{label}'"
        ),
        "ClickHouse, 5,000 rows": lambda: clickhouse(data.labels, "'b.parquet'"),
        "ClickHouse, three times": lambda: [clickhouse(data.labels) for _ in range(3)],
        "Polars, grouping counts": lambda: (
            pl.read_csv("counts.tsv", separator="\t", quote_char=None)
            .group_by("word")
            .sum()
            .write_parquet("out.parquet")
        ),
        "Polars, join": lambda: keys.join(own, on="text", how="left", maintain_order="left")["score"].fill_null(0),
        "Polars, top": lambda: pl.scan_parquet("table.parquet").filter(label=label).top_k(20, by="score").collect(),
        "Polars, top of each": lambda: ranked.group_by("label").head(20).collect(),
        "Polars, CSV": lambda: ranked.sink_csv("out.csv"),
        "Polars, Parquet": lambda: ranked.sink_parquet("out.parquet"),
        "SQLite, 10,000 keys": lambda: look_up(10_000),
        "SQLite, 1,000 keys": lambda: look_up(1000),
        "opening SQLite": lambda: look_up(1, sqlite3.connect("table.db")),
        "a commit": commit,
        "fastText": lambda: model.predict(data.texts),
        "grep": lambda: subprocess.check_output(["grep", "-nF", "-e", " ".join(data.key), "a.txt"]),
        "matplotlib": draw,
        "copying the store": lambda: copy("live.kr"),
        "copying both stores": lambda: (copy("live.kr"), copy("other.kr")),
        "reading the store": lambda: read("live.kr"),
    }


@pytest.mark.parametrize("size", INPUTS)
def test_everything(report, size):
    data = prepare(*INPUTS[size])
    live, peers, only = keyratio.open("live.kr"), peers_for(data), os.environ.get("WORK", "")
    assert pa.ipc.open_file(clickhouse(data.labels).bytes()).read_all().num_rows == live.info().promoted
    program = str(Path(sys.executable).with_name("keyratio"))
    start_up = seconds(lambda: run(sys.executable, "-c", "import numpy"), int)
    works = counting(data) + upkeep(live) + asking(data, "live.kr") + asking(data, "frozen.kr") + over_time(data, live)
    theirs = {}
    for name, function, command, peer, *source in (
        work for work in works if work[0].startswith(tuple(only.split(";")))
    ):
        arguments = [program, *(command.split() if isinstance(command, str) else command or [])]
        ways = {
            "Python": function,
            "command": command
            and (
                lambda arguments=arguments: subprocess.run(arguments, check=True, env=ENVIRONMENT, stdout=-3, stderr=-3)
            ),
        }
        theirs[peer] = theirs.get(peer) or seconds(peers[peer], fresh)
        for way, action in ways.items():
            if action:
                ours, other = (
                    seconds(action, lambda source=source: fresh(*source)),
                    theirs[peer] + start_up * (way == "command"),
                )
                ROWS.append({"work": name, "input": size, "way": way, "seconds": ours, "peer": peer, "theirs": other})
    ROWS.sort(key=lambda row: row["theirs"] / row["seconds"])
    (RESULTS / "wide.json").write_text(json.dumps(ROWS))
    for row in (row for row in ROWS if row["input"] == size):
        times = f"{row['seconds'] * 1e3:,.2f} ms beside {row['theirs'] * 1e3:,.2f} ({row['peer']})"
        report(f"{size}, {row['way']}, {row['work']}: {times}; times theirs", row["seconds"] / row["theirs"])
