"""The works of the wide benchmark: every command and public function."""

import os

import pandas as pd
import pyarrow as pa

import keyratio
from keyratio import evaluation, plots
from keyratio.sklearn import RatioClassifier

SETTINGS = {"tokenizer": "whitespace", "ngrams": "1-3"}
FLAGS = "--tokenizer whitespace --ngrams 1-3"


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
