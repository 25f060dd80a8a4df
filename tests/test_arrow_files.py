"""An Arrow file with large compressed batches is unpacked, and holds the same rows afterwards."""

import random
from io import BytesIO
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_pages import ROWS, SCHEMA

import keyratio
from keyratio.reading.formats import arrow


def saved(table, writer, codec):
    out = BytesIO()
    if writer.startswith("write"):
        getattr(pl.from_arrow(table), writer)(out, compression=codec or "uncompressed")
    else:
        with getattr(pa.ipc, writer)(out, table.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as file:
            file.write_table(table, 7)
    return out.getvalue()


WRITERS = ["new_file", "new_stream", "write_ipc", "write_ipc_stream"]


@given(ROWS, st.sampled_from(WRITERS), st.sampled_from(["lz4", "zstd", None]))
def test_the_same_rows(rows, writer, codec):
    table = pa.Table.from_pylist(rows, SCHEMA)
    table = table.append_column("kind", table["text"].dictionary_encode())
    data = arrow._unpacked(pa.py_buffer(saved(table, writer, codec)))
    assert (pa.ipc.open_stream if "stream" in writer else pa.ipc.open_file)(data).read_all().to_pylist() == (
        table.to_pylist()
    )
    assert all(arrow._unpacked_bytes(message) <= 0 for _, message in arrow._messages(data))


@pytest.mark.parametrize("writer", WRITERS)
def test_damage_gives_a_message(new_store, monkeypatch, writer):
    monkeypatch.setattr(arrow, "LARGEST_PAGE_CHUNKS", 0)
    data, choose, refused = saved(pa.table({"text": ["a b c"] * 20}), writer, "zstd"), random.Random(0), 0
    store = new_store()
    for number in range(100):
        place = choose.randrange(8, len(data))
        Path(f"{number}.arrow").write_bytes(data[:place] + choose.randbytes(1) + data[place + 1 :])
        try:
            store.add_files(f"{number}.arrow", again=True)
        except keyratio.InputError as error:
            refused += str(error).startswith(f"{number}.arrow:")
    assert 10 < refused < 100
