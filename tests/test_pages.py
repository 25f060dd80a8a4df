"""A Parquet row group with large pages is unpacked, and holds the same rows afterwards."""

import errno
import random
from io import BytesIO
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import generated_lines

import keyratio
from keyratio.kernel.text.boundaries import fewest_to_fill
from keyratio.reading.formats import pages, parquet
from keyratio.reading.formats.thrift import Struct

TEXTS = st.none() | st.sampled_from(["", "a", "b c", "é" * 40]) | st.text("xyz ", max_size=30)
ROWS = st.lists(
    st.fixed_dictionaries({"text": TEXTS, "tokens": st.none() | st.lists(TEXTS, max_size=4), "n": st.integers(0, 3)}),
    min_size=1,
    max_size=60,
)
SCHEMA = pa.schema({"text": pa.string(), "tokens": pa.list_(pa.string()), "n": pa.int64()})
CODECS = ["none", "snappy", "gzip", "brotli", "zstd", "lz4"]


def unpacked_rows(data, columns=(0, 1, 2)):
    file, rows = pq.ParquetFile(BytesIO(data)), []
    unpacker = pages.Unpacker(pa.BufferReader(data), file.metadata.schema, list(columns), -1)
    for group in range(file.num_row_groups):
        copy = pq.ParquetFile(pa.BufferReader(unpacker.group(group).unpacked))
        assert {copy.metadata.row_group(0).column(at).compression for at in columns} == {"UNCOMPRESSED"}
        rows += copy.read([SCHEMA.names[at] for at in columns], use_threads=False).to_pylist()
    return rows


@given(
    ROWS,
    st.fixed_dictionaries(
        {
            "compression": st.sampled_from(CODECS),
            "data_page_version": st.sampled_from(["1.0", "2.0"]),
            "version": st.sampled_from(["1.0", "2.6"]),
            "use_dictionary": st.booleans(),
            "dictionary_pagesize_limit": st.sampled_from([20, 1 << 20]),
            "data_page_size": st.sampled_from([64, 1 << 20]),
            "write_batch_size": st.integers(1, 40),
            "row_group_size": st.integers(5, 60),
            "write_page_checksum": st.booleans(),
            "write_page_index": st.booleans(),
        }
    ),
)
def test_as_arrow_writes_them(rows, options):
    pq.write_table(pa.Table.from_pylist(rows, SCHEMA), out := BytesIO(), **options)
    assert unpacked_rows(out.getvalue()) == rows
    assert unpacked_rows(out.getvalue(), [1]) == [{"tokens": row["tokens"]} for row in rows]


@given(ROWS, st.sampled_from(["uncompressed", *CODECS[1:]]))
def test_as_polars_writes_them(rows, codec):
    frame = pl.from_arrow(pa.Table.from_pylist(rows, SCHEMA))
    frame.write_parquet(out := BytesIO(), compression=codec, row_group_size=25)
    assert unpacked_rows(out.getvalue()) == rows


@given(st.lists(st.integers(0, 40), min_size=1), st.integers(0, 150))
def test_the_fewest_strings_that_fill_some_room(sizes, room):
    data = b"".join(size.to_bytes(4, "little") + bytes(size) for size in sizes)
    runs = (sizes[first:stop] for stop in range(1, len(sizes) + 1) for first in range(stop))
    fewest = min((len(run) for run in runs if sum(run) + 4 * len(run) > room), default=len(sizes))
    assert fewest_to_fill(data, room) == fewest


def test_a_footer_is_written_back_as_it_was_read():
    pq.write_table(pa.table({f"c{n}": [n, -n / 2] for n in range(20)}), out := BytesIO())
    data = out.getvalue()
    footer = Struct(BytesIO(data[-8 - int.from_bytes(data[-8:-4], "little") :]).read)
    again = data + bytes(footer) + len(bytes(footer)).to_bytes(4, "little") + b"PAR1"
    assert pq.read_metadata(BytesIO(again)).to_dict()["row_groups"] == pq.read_metadata(out).to_dict()["row_groups"]


@pytest.fixture
def lines(monkeypatch):
    monkeypatch.setattr(parquet, "LARGEST_PAGE_CHUNKS", 0)
    lines = generated_lines(3000)
    table = pa.table({"text": lines, "label": ["x", None, "y"] * 1000})
    pq.write_table(table, "a.parquet", row_group_size=1300, dictionary_pagesize_limit=999, write_page_checksum=True)
    return lines


def test_they_count_as_their_text_does(new_store, lines):
    ours, plain = new_store("a.kr", theta=0), new_store("b.kr", theta=0)
    ours.add_files("a.parquet")
    with plain.batch() as batch:
        batch.add_many(lines, labels=["x", None, "y"] * 1000)
    assert ours.top("x", None) == plain.top("x", None) != []


def test_damage_is_refused_or_changes_nothing(new_store, lines):
    data, choose, totals, remedies = Path("a.parquet").read_bytes(), random.Random(0), [], set()
    for number, at in enumerate([None, *range(5, 30), *choose.sample(range(len(data) // 2), 20)]):
        damaged = bytearray(data)
        if at:
            damaged[at] ^= 1 << choose.randrange(8)
        Path(f"{number}.parquet").write_bytes(damaged)
        try:
            totals.append(new_store(f"{number}.kr").add_files(f"{number}.parquet").ngrams)
        except keyratio.InputError as error:
            remedies.add(str(error).rpartition("; ")[2])
    assert (set(totals), remedies) == ({totals[0]}, {"is it undamaged?"})


def test_rows_that_arrow_passes_over_are_missed_aloud(new_store):
    table = pa.table({"tokens": pa.array([None], pa.list_(pa.string()))})
    pq.write_table(table, "a.parquet", data_page_size=1, write_batch_size=1)
    if pq.ParquetFile("a.parquet").read().num_rows:
        pytest.skip("this Arrow writes no empty page, or reads past it")
    with pytest.raises(keyratio.InputError, match="only 0 of a group's 1 rows can be read"):
        new_store().add_files("a.parquet")


@pytest.mark.parametrize("is_coded", [False, True])
def test_one_long_row_among_short_ones(new_store, is_coded):
    texts = pa.array([*(f"a b {n}" for n in range(3000)), "c d " * 700_000])
    table = pa.table(
        {
            "text": texts.dictionary_encode() if is_coded else texts,
            "at": pa.array(range(3001), pa.timestamp("us", "Asia/Tokyo")),
            "kind": pa.array(["p", None, "q"] * 1000 + ["p"]).dictionary_encode(),
        }
    )
    pq.write_table(table, "a.parquet")
    batches = parquet.Parquet({"format": "parquet"}, None).open(pa.OSFile("a.parquet"), 1 << 18)[2]
    assert sum(1 for _ in batches(["text"], 0, 3001)) < 20
    store = new_store(memory="16MB")
    store.add_files("a.parquet", label_field="kind")
    store.score_file("a.parquet", "p").write("out.parquet")
    scored = pq.read_table("out.parquet")
    assert scored.select(table.column_names).to_pylist() == table.to_pylist()
    assert scored["at"].type == table["at"].type


@pytest.mark.parametrize("rows", [1, 3000])
def test_damage_to_the_footer_gives_a_message(new_store, rows):
    store = new_store(memory="1MB")
    pq.write_table(pa.table({"text": [["a", str(n)] for n in range(rows)]}), "a.parquet", store_schema=False)
    data, refused = Path("a.parquet").read_bytes(), 0
    for place in range(len(data) - 8 - int.from_bytes(data[-8:-4], "little"), len(data) - 8):
        Path(f"{place}.parquet").write_bytes(data[:place] + bytes([data[place] ^ 2]) + data[place + 1 :])
        try:
            store.add_files(f"{place}.parquet", dry_run=True)
        except keyratio.InputError as error:
            refused += str(error).startswith(f"{place}.parquet:")
    assert refused > 20


def test_a_full_temporary_folder(new_store, lines, monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tempfile.TemporaryFile", full)
    with pytest.raises(keyratio.InputError, match=r"a.parquet:1: .*No space left on device\); set TMPDIR"):
        new_store().add_files("a.parquet")
