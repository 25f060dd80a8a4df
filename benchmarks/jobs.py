"""One counting job in a process of its own: python jobs.py TOOL '[arguments]' '{options}' [--digest]

A tool counts all bigrams in one pass that keeps all counts, from a labelled and an unlabelled text, or from records.
It returns a function that lists (first, second, f_nu, f_de) for each key and label with f_nu > 2; that runs only for
--digest, so no tool is timed on converting its own result type. Where ClickHouse is spared the keys' text, as on the
standard job, it lists the two counts alone.
"""

import json
import os
import sys
from collections import Counter
from itertools import islice, pairwise

THETA = 2


def flat(rows):
    return lambda: [(*row.key, row.f_nu, row.f_de) for row in rows]


def keyratio(labelled, unlabelled, tokenizer="whitespace", freeze=False, k=None, **options):
    import keyratio

    with keyratio.open("live.kr", "c", tokenizer=tokenizer, **options) as store:
        store.add_files(labelled, "x")
        store.add_files(unlabelled)
        if freeze:
            store.freeze("frozen.kr")
        return flat(store.top("x", k))


def keyratio_labelled(*paths):
    import keyratio

    with keyratio.open("live.kr", "c", tokenizer="whitespace") as store:
        store.add_files(paths, "x")
        return flat(store.top("x"))


def keyratio_records(path, per=None, time_field=None, **options):
    import keyratio

    with keyratio.open("live.kr", "c", tokenizer="whitespace", **options) as store:
        store.add_files(path, per=per, time_field=time_field)
        return flat([row for label in store.labels for row in store.top(label, None)])


def in_clickhouse(path):
    """A file or folder as a table, with its schema given so that none is inferred."""
    name = os.listdir(path)[0] if os.path.isdir(path) else path
    format = {
        "txt": "LineAsString",
        "log": "LineAsString",
        "jsonl": "JSONEachRow",
        "csv": "CSVWithNames",
        "parquet": "Parquet",
    }
    kind = name.removesuffix(".gz").rpartition(".")[2]
    schema = "text String" if kind in ("txt", "log") else "text String, label String"
    return f"file('{path}{'/*' * os.path.isdir(path)}', {format[kind]}, '{schema}')"


def ask_clickhouse(sql):
    import chdb

    result = chdb.query(sql, "JSONCompactEachRow")
    return lambda: [
        [int(cell) if at > len(row) - 3 else cell for at, cell in enumerate(row)] for row in rows_of(result)
    ]


def rows_of(result):
    return map(json.loads, result.bytes().splitlines())


KEYS = "arrayMap((a, b) -> a * 2177342782468422677 + b, arrayPopBack(h), arrayPopFront(h))"


def clickhouse_sparse(rows):
    return ask_clickhouse(f"""
        select sum(y) nu, count() de from (select y, arrayMap(x -> xxh3(x), splitByChar(' ', text)) h from {rows})
        array join {KEYS} as k group by k having nu > {THETA}""")


def clickhouse(labelled, unlabelled):
    sides = f"select 1 y, text from {in_clickhouse(labelled)} union all select 0, text from {in_clickhouse(unlabelled)}"
    return clickhouse_sparse(f"({sides})")


def clickhouse_records(path):
    return clickhouse_sparse(f"(select label != '' y, text from {in_clickhouse(path)})")


LOG_PATTERN = r"^(?P<time>\S+) (?:(?P<label>ERROR)|[A-Z]+) (?P<text>.*)"  # both tools count errors alone


def keyratio_log(path):
    import keyratio

    with keyratio.open("live.kr", "c", tokenizer="whitespace") as store:
        store.add_files(path, pattern=LOG_PATTERN)
        return flat(store.top("ERROR", None))


def clickhouse_log(path):
    groups = f"extractGroups(text, $${LOG_PATTERN}$$) g from {in_clickhouse(path)}"
    return clickhouse_sparse(f"(select g[2] = 'ERROR' y, g[3] text from (select {groups}) where notEmpty(g))")


def clickhouse_labelled(path):
    """Labels are l0 to l19. One table of keys holds a count for each, which beats grouping by key and label."""
    return ask_clickhouse(f"""
        select a, b, nu, de from (
            select any(first) a, any(second) b, countResample(0, 20, 1)(y) counts, count() de
            from (select toUInt8(substring(label, 2)) y, splitByChar(' ', text) t, arrayMap(x -> xxh3(x), t) h
                  from {in_clickhouse(path)})
            array join {KEYS} as k, arrayPopBack(t) as first, arrayPopFront(t) as second
            group by k having de > {THETA})
        array join arrayFilter(n -> n > {THETA}, counts) as nu""")


def build(labelled, unlabelled, **options):
    import keyratio

    keyratio.build("frozen.kr", labelled, "x", background=unlabelled, tokenizer="whitespace", **options)
    with keyratio.open("frozen.kr") as store:
        return flat(store.top("x", None))


def polars(labelled, unlabelled):
    import polars as pl

    def bigrams(path):
        lines = pl.scan_csv(path, has_header=False, separator="\t", quote_char=None, schema={"line": pl.String})
        tokens = lines.with_row_index().select("index", a=pl.col("line").str.split(" ")).explode("a")
        mixed = pl.col("hash") * pl.lit(0x9E3779B97F4A7C15, pl.UInt64) + pl.col("hash").shift(-1)
        pairs = tokens.with_columns(hash=pl.col("a").hash()).with_columns(b=pl.col("a").shift(-1), key=mixed)
        return pairs.filter(pl.col("index") == pl.col("index").shift(-1))

    others = bigrams(unlabelled).group_by("key").len("others").collect(engine="streaming")
    own = bigrams(labelled).group_by("key").agg(pl.col("a").first(), pl.col("b").first(), f_nu=pl.len())
    joined = own.filter(pl.col("f_nu") > THETA).join(others.lazy(), on="key", how="left")
    result = joined.select("a", "b", "f_nu", f_de=pl.col("f_nu") + pl.col("others").fill_null(0))
    return result.collect(engine="streaming").rows


def duckdb(labelled, unlabelled):
    import duckdb

    bigrams = """(
        select unnest(t[:-2]) a, unnest(t[2:]) b from (
            select string_split(line, ' ') t from read_csv(
                '{}', columns={{'line': 'varchar'}}, delim=E'\\t', quote='', escape='', auto_detect=false)))"""
    duckdb.sql(f"""
        set preserve_insertion_order = false;
        create table result as
        with others as (select hash(a, b) h, count(*) n from {bigrams.format(unlabelled)} group by h),
        own as (select a, b, count(*) f_nu from {bigrams.format(labelled)} group by a, b having f_nu > {THETA})
        select a, b, f_nu, f_nu + coalesce(n, 0) from own left join others on h = hash(a, b)""")
    return duckdb.table("result").fetchall


def token_lists(path):
    with open(path, encoding="utf-8") as lines:
        yield from map(str.split, lines)


def count_pairs(lists):
    counts = Counter()
    for tokens in lists:
        counts.update(pairwise(tokens))
    return counts


def counter(labelled, unlabelled):
    own, others = count_pairs(token_lists(labelled)), count_pairs(token_lists(unlabelled))
    rows = [(*key, count, count + others[key]) for key, count in own.items() if count > THETA]
    return lambda: rows


def sqlite(labelled, unlabelled):
    import sqlite3

    db = sqlite3.connect("counts.db")
    db.execute("pragma cache_size = -262144")
    db.execute("create table counts (a, b, f_nu, f_de, primary key (a, b)) without rowid")
    upsert = "insert into counts values (?, ?, ?, ?) on conflict do update set f_nu = f_nu + ?3, f_de = f_de + ?4"
    with db:
        for path, weight in ((labelled, 1), (unlabelled, 0)):
            lists = token_lists(path)
            while some := list(islice(lists, 20_000)):
                db.executemany(upsert, ((*key, weight * count, count) for key, count in count_pairs(some).items()))
    rows = db.execute(f"select * from counts where f_nu > {THETA}").fetchall()
    return lambda: rows


def gensim(labelled, unlabelled):
    from gensim.models.phrases import Phrases

    own, others = (Phrases(token_lists(path), delimiter=" ").vocab for path in (labelled, unlabelled))
    rows = [
        (*key.split(), count, count + others.get(key, 0)) for key, count in own.items() if count > THETA and " " in key
    ]
    return lambda: rows


def conll_keyratio(path):
    import keyratio

    with keyratio.open("live.kr", "c") as store:
        store.add_files(path)
        return flat(store.top("left:LOC", None))


def conll_clickhouse(path):
    return ask_clickhouse(f"""
        select a, b, countIf(next = 'B-LOC') nu, count() de from (
            select arrayFilter(line -> line != '', splitByChar('\\n', sentence)) lines,
                   arrayMap(line -> substringIndex(line, '\\t', 1), lines) t,
                   arrayMap(line -> substringIndex(line, '\\t', -1), lines) tags
            from (select arrayJoin(splitByString('\\n\\n', raw)) sentence from file('{path}', RawBLOB, 'raw String')))
        array join arrayPopBack(t) as a, arrayPopFront(t) as b,
                   arrayResize(arraySlice(tags, 3), greatest(length(t), 1) - 1) as next
        group by a, b having nu > {THETA}""")


def conll_counter(path):
    import gzip

    total, left, tokens = Counter(), {}, []
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        for line in lines:
            token, _, tag = line.partition("\t")
            if not tag or token == "-DOCSTART-":
                total.update(pairwise(tokens))
                tokens = []
                continue
            if tag[0] == "B" and len(tokens) > 1:
                left.setdefault(tag[2:-1], []).append((tokens[-2], tokens[-1]))
            tokens.append(token)
    total.update(pairwise(tokens))
    counts = {kind: Counter(keys) for kind, keys in left.items()}
    rows = [(*key, count, total[key]) for key, count in counts["LOC"].items() if count > THETA]
    return lambda: rows


if __name__ == "__main__":
    listing = globals()[sys.argv[1]](*json.loads(sys.argv[2]), **json.loads(sys.argv[3]))
    if "--digest" in sys.argv:
        import hashlib

        with open("/proc/self/io") as io:
            written = int(io.read().partition("wchar:")[2].split()[0])
        rows = sorted(map(tuple, listing()))
        digests = (hashlib.sha256(repr(some).encode()).hexdigest() for some in (rows, sorted(row[-2:] for row in rows)))
        has_text = all(len(row) > 2 for row in rows)
        print(json.dumps({"digest": next(digests), "counts": next(digests), "has_text": has_text, "written": written}))
