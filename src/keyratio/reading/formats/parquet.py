"""Parquet, a batch of rows at a time. Messages number its rows as lines."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from keyratio.columns import Coded, Strings
from keyratio.errors import BadRecord
from keyratio.reading import fields
from keyratio.reading.formats import Format
from keyratio.reading.records import Chunk, Records
from keyratio.reading.stream import Position

if TYPE_CHECKING:
    from keyratio.reading.reader import Reader

_WORST_CASE_CHUNKS = 8


class Parquet(Format):
    def chunks(self, reader: Reader, start: Position, verify: bool) -> Iterator[Chunk | None]:
        stream, row = reader.stream, start.line
        if stream.pipe:
            raise reader.refuse("Parquet cannot be read from a pipe; give the file's path")
        stream.skip_to(2**63)  # rows lie all over the file, so its digest covers it whole
        whole = stream.position(settled=True)
        ending = os.pread(stream.file.fileno(), 4, max(whole.end - 4, 0))
        if reader.may_wait and stream.head.startswith(b"PAR1") and ending != b"PAR1":
            reader.waiting = "it has no Parquet footer yet"
            yield Chunk(None, Position())
            return
        try:
            file = pq.ParquetFile(stream.file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
            paths = fields.require_paths(all_names := tuple(file.schema_arrow.names), self.reading)
            names = list(all_names) if reader.whole_records else list({path[0] for path in paths if path})
            stop = reader.stop.line if reader.stop else file.metadata.num_rows + 1
            for batch in (
                () if reader.skimming else _batches(file, stream.file, names, row - 1, stop - 1, 3 * reader.size)
            ):
                load, row = partial(self.parse, batch, row), row + len(batch)
                yield Chunk(load, whole._replace(line=row), held_bytes=pa.total_allocated_bytes())
        except BadRecord as fault:
            raise reader.refuse(fault, 1) from None
        except (pa.ArrowException, OSError) as error:
            raise reader.refuse(f"not readable as Parquet ({str(error).strip()}); is it undamaged?", row) from None
        yield Chunk(None, whole._replace(line=stop))

    def parse(self, data: Any, line: int) -> Records:
        paths = fields.find_paths(tuple(data.schema.names), self.reading)
        text, label, tags, spans = (fields.arrow_column(data, path) for path in paths)
        try:
            if text is None or (spans is not None and (self.reading.spans_field or spans.type.num_fields)):
                raise BadRecord("spans, and faults, take a record at a time")
            labels = None if label is None else Coded.of_arrow(label)
            records = fields.arrow_records(text, tags, labels, line.__add__, self.reading)
        except BadRecord:
            records = fields.python_records(_as_dicts(data), line.__add__, self.reading)
        records.fields = partial(_as_dicts, data)
        return records


def _as_dicts(batch: Any) -> list[dict[str, Any]]:
    """Python has no nanoseconds, so such times become text."""
    columns = (
        column.cast("string") if getattr(column.type, "unit", "") == "ns" else column for column in batch.columns
    )
    return [
        dict(zip(batch.schema.names, row, strict=True)) for row in zip(*(c.to_pylist() for c in columns), strict=True)
    ]


def _batches(file: Any, source: Any, names: list[str], first: int, stop: int, size: int) -> Iterator[Any]:
    """Rows `first` to `stop`, about `size` bytes at a time. Batches start small, and follow the rows' size."""
    row = 0
    for group in range(file.num_row_groups):
        count = file.metadata.row_group(group).num_rows
        if row + count <= first or not count:
            row += count
            continue
        most = rows = count
        if count * file.metadata.row_group(group).total_byte_size > _WORST_CASE_CHUNKS * size:
            most = max(1, _WORST_CASE_CHUNKS * size // _longest_repeated(file, source, group, names))
            rows = min(most, 16)
        for batch in file.iter_batches(rows, [group], names, use_threads=False):
            if len(part := batch.slice(max(first - row, 0), max(stop - max(row, first), 0))):
                yield part
            if (row := row + len(batch)) >= stop:
                return
            rows = max(1, min(most, 8 * rows, size * len(batch) // (batch.get_total_buffer_size() + 1)))
            file.reader.set_batch_size(rows)


def _longest_repeated(file: Any, source: Any, group: int, names: list[str]) -> int:
    """A row of a few bits can stand for the longest string in its column's dictionary."""
    about = file.metadata.row_group(group)
    columns = [about.column(at) for at in range(about.num_columns)]
    coded = [
        c for c in columns if c.has_dictionary_page and c.physical_type == "BYTE_ARRAY" and c.path_in_schema in names
    ]
    bound = max((column.total_uncompressed_size for column in coded), default=1)
    if bound < 4096 or bound < 4 * about.num_rows // 1024:
        return bound
    flat = [column.path_in_schema for column in coded]
    probe = pq.ParquetFile(source, metadata=file.metadata, read_dictionary=flat, buffer_size=1 << 16, pre_buffer=False)
    firsts = next(probe.iter_batches(1, [group], flat, use_threads=False)).columns
    dictionaries = (Strings.of_arrow(column.dictionary) for column in firsts if hasattr(column, "dictionary"))
    return max((int((found.stops - found.starts).max(initial=1)) for found in dictionaries), default=1)
