"""What each work of the wide benchmark is timed beside, by name."""

import os
import shutil
import sqlite3
import subprocess

import chdb
import fasttext
import polars as pl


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


def read(*paths):
    for path in paths:
        with open(f"{path}/data.mdb" if os.path.isdir(path) else path, "rb") as file:
            while file.read(1 << 20):
                pass


def copy(path):
    with open(shutil.copy(f"{path}/data.mdb", "out.mdb"), "rb") as file:
        os.fsync(file.fileno())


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
