"""Questions about one label of a store that has the standard text under 20."""

import random
from functools import cache
from itertools import islice, pairwise

import duckdb
import inputs
import polars as pl
import pyarrow as pa
import pytest
from harness import MB
from jobs import token_lists

import keyratio


@pytest.fixture(scope="module")
def new_store(text, tmp_path_factory):
    @cache
    def made(tokenizer):
        path = tmp_path_factory.mktemp("rankings") / "live.kr"
        with keyratio.open(path, "c", tokenizer=tokenizer) as store:
            store.add_files(inputs.records(text, "parquet", "full"))
        return keyratio.open(path)

    return made


@pytest.fixture
def store(new_store):
    return new_store("whitespace")


def test_rankings(race, report, store):
    contenders = {
        "top 20": lambda: store.top("l3"),
        "top 20 by g2": lambda: store.top("l3", estimator="g2"),
        "top 20 by mle": lambda: store.top("l3", estimator="mle"),
        "export as CSV": lambda: store.export("l3", "out.csv"),
        "export as Parquet": lambda: store.export("l3", "out.parquet"),
    }
    for name, seconds in race(contenders).items():
        report(f"{name}, a label of {len(store.top('l3', None)):,} keys, ms", seconds * 1e3)


@pytest.mark.parametrize("count", [100_000, 1_000_000])
@pytest.mark.parametrize("tokenizer", ["whitespace", "words"])
def test_ratios_beside_a_join(race, report, new_store, text, tokenizer, count):
    """The keys are a sample of the text's own. The peers hold the label's finished scores in memory."""
    store = new_store(tokenizer)
    with keyratio.open("sample.kr", "c", tokenizer=tokenizer, theta=0) as sample:
        with sample.batch() as batch:
            batch.add_many(map(" ".join, islice(token_lists(text), 0, None, 37)), "x")
        pairs = [" ".join(row.key) for row in sample.top("x", None) for _ in range(row.f_nu)]
    keys, table = pa.array(random.Random(0).choices(pairs, k=count)), store.top("l3", None).to_polars()
    table, asked, db = table.select("text", "score"), pl.DataFrame({"text": keys}), duckdb.connect()
    for name, frame in {"scores": table, "asked": asked.with_row_index()}.items():
        db.from_arrow(frame.to_arrow()).create(name)
    query = "select coalesce(score, 0) score from asked left join scores using (text) order by index"
    contenders = {
        "keyratio": lambda: store.ratios(keys, "l3"),
        "Polars": lambda: asked.join(table, "text", "left", maintain_order="left")["score"].fill_null(0).to_numpy(),
        "DuckDB": lambda: db.sql(query).fetchnumpy()["score"],
    }
    assert len({tuple(ask()) for ask in contenders.values()}) == 1
    seconds = race(contenders, 21)
    times = ", ".join(f"{name} {took * 1e3:.1f} ms" for name, took in seconds.items())
    ours = seconds.pop("keyratio")
    report(f"ratios of {count:,} keys, {tokenizer}, {times}; times Polars", seconds["Polars"] / ours, at_least=1.5)


def test_disk(report, store, text):
    keys = len({pair for tokens in token_lists(text) for pair in map(hash, pairwise(tokens))})
    size = store.info().file_bytes
    report(f"20 labels, {keys:,} keys in {size / MB:.0f} MB; bytes a key", size / keys, at_most=30)
