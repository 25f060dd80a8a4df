"""Parquet, a batch of rows at a time. Messages number its rows as lines."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyarrow._parquet import ParquetReader  # pyarrow.parquet is slow to import, and offers no choice of memory pool

from keyratio.columns import Coded, Strings, is_list
from keyratio.errors import BadRecord
from keyratio.reading import fields
from keyratio.reading.formats import Format
from keyratio.reading.records import Chunk, Records
from keyratio.reading.stream import Position

if TYPE_CHECKING:
    from keyratio.reading.reader import Reader

_POOL = pa.system_memory_pool()
_WORST_CASE_CHUNKS = 8
_LEAST_ROW_BYTES = 96  # that a record takes in our own columns
_FEW_ROWS = 32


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
            file = _opened(stream.file)
            paths = fields.require_paths(all_names := tuple(file.schema_arrow.names), self.reading)
            names = list(all_names) if reader.whole_records else list({path[0] for path in paths if path})
            stop = reader.stop.line if reader.stop else file.metadata.num_rows + 1
            for batch in (
                () if reader.skimming else _batches(file, stream.file, names, row - 1, stop - 1, 3 * reader.size)
            ):
                load, row = partial(self.parse, batch, row), row + len(batch)
                yield Chunk(load, whole._replace(line=row), held_bytes=2 * _held_bytes())  # buffers grow by copying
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


def _held_bytes() -> int:
    """Pages, which are decompressed whole, come from the default pool whatever we choose."""
    return int(_POOL.bytes_allocated() + pa.total_allocated_bytes())


def _opened(source: Any, **options: Any) -> Any:
    file = ParquetReader(_POOL)
    file.open(source, buffer_size=1 << 18, pre_buffer=False, page_checksum_verification=True, **options)
    return file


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
    row, columns = 0, [at for at, path in enumerate(file.column_paths) if path[0] in names]
    for group in range(file.num_row_groups):
        count = file.metadata.row_group(group).num_rows
        if row + count <= first or not count:
            row += count
            continue
        nbytes = file.metadata.row_group(group).total_byte_size
        most = rows = count
        if count * nbytes > _WORST_CASE_CHUNKS * size:
            most = size // _LEAST_ROW_BYTES + 1 if nbytes < count * size // _FEW_ROWS else size * count // nbytes + 1
            if most > _FEW_ROWS:
                most = min(most, _WORST_CASE_CHUNKS * size // _longest_repeated(file, source, group, columns) + 1)
            rows = min(most, _FEW_ROWS)
        for batch in file.iter_batches(rows, [group], columns, use_threads=False):
            if len(part := batch.slice(max(first - row, 0), max(stop - max(row, first), 0))):
                yield part
            if (row := row + len(batch)) >= stop:
                return
            rows = max(1, min(most, 8 * rows, size * len(batch) // (batch.get_total_buffer_size() + 1)))
            file.set_batch_size(rows)
            if _held_bytes() > _WORST_CASE_CHUNKS * size:  # very large pages come and go
                pa.default_memory_pool().release_unused()


def _longest_repeated(file: Any, source: Any, group: int, columns: list[int]) -> int:
    """A row of a few bits can stand for the longest string in its column's dictionary."""
    about = {at: file.metadata.row_group(group).column(at) for at in columns}
    coded = [at for at, column in about.items() if column.has_dictionary_page and column.physical_type == "BYTE_ARRAY"]
    longest = 1
    for at in coded:
        probe = _opened(source, metadata=file.metadata, read_dictionary=[at])
        first = next(probe.iter_batches(1, [group], [at], use_threads=False)).column(0)
        while first.type.num_fields:
            first = first.values if is_list(first) else first.field(0)
        found = Strings.of_arrow(getattr(first, "dictionary", first))
        longest = max(longest, int((found.stops - found.starts).max(initial=1)))
    return longest
