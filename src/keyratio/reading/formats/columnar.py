"""Parquet and Arrow files, a batch of rows at a time. Messages number their rows as lines."""

from __future__ import annotations

import json
import mmap
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyarrow._parquet import ParquetReader  # pyarrow.parquet is slow to import, and offers no choice of memory pool

from keyratio.columns import Strings, arrow_bytes, is_list
from keyratio.errors import BadRecord
from keyratio.frames import Frame
from keyratio.kernel.memory import release_freed_memory
from keyratio.reading import fields, objects
from keyratio.reading.formats import Format
from keyratio.reading.records import Chunk, Records
from keyratio.reading.stream import Position

if TYPE_CHECKING:
    from keyratio.reading.formats.pages import Group
    from keyratio.reading.reader import Reader

Batches = Callable[[list[str], int, int, int], Iterator[Any]]  # of these columns, from a row to a row, of this size

_POOL = pa.system_memory_pool()
_WORST_CASE_CHUNKS = 8
_LARGEST_PAGE_CHUNKS = 12
_LEAST_ROW_BYTES = 96  # that a record takes in our own columns
_FEW_ROWS = 32


@dataclass(slots=True)
class _WholeFile:
    schema: Any
    paths: fields.FieldPaths
    batch: Any

    def __len__(self) -> int:
        return int(self.batch.get_total_buffer_size()) + _LEAST_ROW_BYTES * len(self.batch)

    def is_like(self, other: _WholeFile) -> bool:
        described = (self.schema.metadata or {}, other.schema.metadata or {})
        return bool(self.schema.equals(other.schema) and len({one.get(b"huggingface") for one in described}) == 1)


class Columnar(Format):
    """Rows lie all over such a file, so its digest covers it whole, and its progress is in rows."""

    chunks_at_once = 3

    def has_its_end(self, head: bytes, tail: bytes) -> bool:
        raise NotImplementedError

    def open(self, file: Any) -> tuple[Any, int, Batches]:
        """The schema, the number of rows, and a way to read them."""
        raise NotImplementedError

    def chunks(self, reader: Reader, start: Position, verify: bool) -> Iterator[Chunk | None]:
        stream, row, file = reader.stream, start.line, reader.stream.whole_file()
        whole = stream.position(settled=True)
        if reader.may_wait and not self.has_its_end(stream.head, stream.tail):
            reader.waiting = "it has no footer yet"
            yield Chunk(None, Position())
            return
        try:
            schema, count, batches = self.open(pa.BufferReader(stream.head) if whole.end == len(stream.head) else file)
            paths = fields.require_paths(tuple(schema.names), self.reading)
            names = schema.names if reader.whole_records else list({path[0] for path in paths.all})
            stop = reader.stop.line if reader.stop else count + 1
            for batch in () if reader.skimming else batches(names, row - 1, stop - 1, 3 * reader.size):
                load, row = partial(self._records, schema, paths, batch, row), row + len(batch)
                alone = (self, _WholeFile(schema, paths, batch)) if len(batch) == count else None
                yield Chunk(load, whole._replace(line=row), alone, 2 * _held_bytes())  # buffers grow by copying
        except BadRecord as fault:
            raise reader.refuse(fault, 1) from None
        except (pa.ArrowException, OSError) as error:
            cause = f"not readable as {self.name.title()} ({str(error).strip()}); is it undamaged?"
            raise reader.refuse(cause, row) from None
        finally:
            file.close() if file is not stream.file else None
        yield Chunk(None, whole._replace(line=stop))

    def records_of_files(self, files: list[_WholeFile]) -> Records:
        with suppress(pa.ArrowException):  # as when dictionaries cannot be unified
            if all(map(files[0].is_like, files)):
                batch = pa.concat_batches([file.batch for file in files], _POOL)
                return self._records(files[0].schema, files[0].paths, batch, 1)
        return Records.of_faults([(1, BadRecord("the files have to be read one by one"))])

    def _records(self, schema: Any, paths: fields.FieldPaths, batch: Any, line: int) -> Records:
        reading, classes = self.reading, _class_names(schema, paths.label)
        reading = replace(reading, tag_names=reading.tag_names or _class_names(schema, paths.tags))
        numbered = [
            f"{name}={number}"
            for name, path in paths.where.items()
            for number, value in enumerate(_class_names(schema, path))
            if value in reading.conditions[name]
        ]
        reading = replace(reading, where=(*reading.where, *numbered))
        others = (
            field.name for field in schema if field.name not in paths.tags and "O" in _class_names(schema, [field.name])
        )
        notes = [
            f"the field {name!r} holds tags, which were not used; to use them, pass --tags-field {name}"
            for name in others
        ]
        notes *= not paths.tags and reading.contexts != "none"
        if classes and not reading.class_names:
            notes.append(
                f"its labels are numbers, which it names {', '.join(classes[:4])}; to use those, pass --class-names"
            )

        def named(value: Any) -> Any:
            if isinstance(value, tuple):
                return [named(int(item)) for item in value]
            return value if type(value) is not int or value >= len(classes) else classes[value] if value >= 0 else None

        try:
            spans = fields.arrow_column(batch, paths.spans)[0]
            if spans is not None and (reading.spans_field or spans.type.num_fields):
                raise BadRecord("spans take a record at a time")
            records = fields.arrow_records(batch, paths, fields.arrow_coded(batch, paths.label), line.__add__, reading)
            fields.keep_where(
                records, {name: fields.arrow_coded(batch, path) for name, path in paths.where.items()}, reading
            )
        except BadRecord:
            records = objects.python_records(_fields(batch).dicts(), line.__add__, reading)
        if classes and reading.class_names and records.labels:
            records.labels = records.labels._replace(values=list(map(named, records.labels.values)))
            records.used["class_names"] = ""
        records.fields, records.notes = partial(_fields, batch), notes
        return self.finished(records)


class Parquet(Columnar):
    def has_its_end(self, head: bytes, tail: bytes) -> bool:
        return tail.endswith(b"PAR1") or not head.startswith(b"PAR1")

    def open(self, file: Any) -> tuple[Any, int, Batches]:
        if not isinstance(file, pa.NativeFile):  # through Python, each page would be held twice
            file = pa.OSFile(f"/dev/fd/{file.fileno()}", memory_pool=_POOL)
        opened = _opened(file)
        return opened.schema_arrow, opened.metadata.num_rows, partial(_batches, opened, file)


class Arrow(Columnar):
    """Arrow's file format, which Feather is, or its stream format, which Hugging Face's cache uses."""

    def has_its_end(self, head: bytes, tail: bytes) -> bool:
        return tail.endswith(b"ARROW1") or not head.startswith(b"ARROW1")

    def open(self, file: Any) -> tuple[Any, int, Batches]:
        is_read = isinstance(file, pa.BufferReader)
        data = file.read_buffer() if is_read else pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

        def opened() -> tuple[Any, Iterator[Any]]:
            if data[:6].to_pybytes() != b"ARROW1":
                return (stream := pa.ipc.open_stream(data)).schema, stream
            whole = pa.ipc.open_file(data)
            return whole.schema, map(whole.get_batch, range(whole.num_record_batches))

        def batches(names: list[str], first: int, stop: int, size: int) -> Iterator[Any]:
            for batch in opened()[1]:
                batch, first, stop = (
                    batch.select(names).slice(max(first, 0), max(stop - max(first, 0), 0)),
                    first - len(batch),
                    stop - len(batch),
                )
                rows = size * len(batch) // max(arrow_bytes(batch), _LEAST_ROW_BYTES * len(batch), 1) + 1
                yield from (batch.slice(at, rows) for at in range(0, len(batch), rows))

        schema, every_batch = opened()
        return schema, sum(map(len, every_batch)), batches


def _class_names(schema: Any, path: fields.Path) -> tuple[str, ...]:
    """Those that Hugging Face saved for a field of integers, or of lists of them."""
    with suppress(LookupError, TypeError, ValueError):
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][path[0]]
        while "names" not in feature:
            feature = feature[0] if isinstance(feature, list) else feature["feature"]
        return tuple(map(str, feature["names"]))
    return ()


def _held_bytes() -> int:
    """Pages, which are decompressed whole, come from the default pool whatever we choose."""
    return int(_POOL.bytes_allocated() + pa.total_allocated_bytes())


def _opened(source: Any, **options: Any) -> Any:
    """What is in memory already is read in place."""
    file, buffer_size = ParquetReader(_POOL), 0 if isinstance(source, pa.BufferReader) else 1 << 18
    file.open(source, buffer_size=buffer_size, pre_buffer=False, page_checksum_verification=True, **options)
    return file


def _fields(batch: Any) -> Frame:
    columns = (
        column.cast(_without_views(column.type)) if "_view" in str(column.type) else column for column in batch.columns
    )
    return Frame.of_columns(len(batch), batch.schema.names, columns)


def _without_views(kind: Any) -> Any:
    """Polars writes strings as views, which Arrow can neither pick from nor always save."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct(field.with_type(_without_views(field.type)) for field in kind)
    if hasattr(kind, "value_field"):
        return pa.large_list(_without_views(kind.value_type))
    return {"string_view": pa.large_string(), "binary_view": pa.large_binary()}.get(str(kind), kind)


def _batches(file: Any, source: Any, names: list[str], first: int, stop: int, size: int) -> Iterator[Any]:
    """Rows `first` to `stop`, about `size` bytes at a time."""
    row, columns = 0, [at for at, path in enumerate(file.column_paths) if path[0] in names]
    largest, unpacker = _LARGEST_PAGE_CHUNKS * size, None
    for group in range(file.num_row_groups):
        about, place, pages = file.metadata.row_group(group), (file, source, group), None
        if row + about.num_rows <= first or not about.num_rows:
            row += about.num_rows
            continue
        if any(about.column(at).total_uncompressed_size > largest for at in columns):
            from keyratio.reading.formats.pages import Unpacker

            is_coded = any("dictionary<" in str(field.type) for field in file.schema_arrow if field.name in names)
            unpacker = unpacker or Unpacker(source, file.metadata.schema, columns, largest, is_coded=is_coded)
            if (pages := unpacker.group(group)).unpacked:
                place = _opened(copy := pa.BufferReader(pa.py_buffer(pages.unpacked))), copy, 0
        for batch in _group_batches(*place, columns, size, pages):
            if len(part := batch.slice(max(first - row, 0), max(stop - max(row, first), 0))):
                yield part
            if (row := row + len(batch)) >= stop:
                return


def _group_batches(
    file: Any, source: Any, group: int, columns: list[int], size: int, pages: Group | None
) -> Iterator[Any]:
    """They start small, and follow the rows' size."""
    count, nbytes = (about := file.metadata.row_group(group)).num_rows, about.total_byte_size
    most = rows = left = count

    def allowed(wanted: int) -> int:
        return max(1, int(min(most, wanted, pages.rows_within(count - left, 4 * size) if pages else most)))

    if count * nbytes > _WORST_CASE_CHUNKS * size:
        most = size // _LEAST_ROW_BYTES + 1 if nbytes < count * size // _FEW_ROWS else size * count // nbytes + 1
        if most > _FEW_ROWS:
            most = min(most, _WORST_CASE_CHUNKS * size // _longest_repeated(file, source, group, columns) + 1)
        chunks = map(about.column, columns)  # in lists and deltas, a few bytes can stand for a row of any length
        rows = 1 if any(one.num_values > count or "DELTA_BYTE_ARRAY" in one.encodings for one in chunks) else _FEW_ROWS
    for batch in file.iter_batches(allowed(rows), [group], columns, use_threads=False):
        yield batch
        left -= len(batch)
        fitting = size * len(batch) // (batch.get_total_buffer_size() + 1)
        file.set_batch_size(allowed(min(8 * len(batch), fitting)))
        if _held_bytes() > _WORST_CASE_CHUNKS * size:  # large pages come and go
            pa.default_memory_pool().release_unused()
        if fitting < _FEW_ROWS:  # long rows leave the heap full of holes
            release_freed_memory()
    if left:  # Arrow can stop early with no error, as at an empty page
        raise OSError(f"only {count - left:,} of a group's {count:,} rows can be read")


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
