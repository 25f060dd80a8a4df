"""Parquet and Arrow files, a batch of rows at a time. Messages number their rows as lines."""

from __future__ import annotations

import json
import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from keyratio.errors import BadRecord
from keyratio.frames import Frame
from keyratio.kernel.memory import release_freed_memory
from keyratio.reading import fields
from keyratio.reading.assembling import records_of
from keyratio.reading.formats import Format, Whole
from keyratio.reading.records import Chunk, Records
from keyratio.reading.stream import Position
from keyratio.values import ArrowValues, Table

if TYPE_CHECKING:
    from keyratio.reading.reader import Reader

Batches = Callable[[list[str], int, int], Iterator[Any]]  # of these columns, from a row to a row

_DAMAGE = (pa.ArrowException, OSError, IndexError, UnicodeError)
POOL = pa.system_memory_pool()
LARGEST_PAGE_CHUNKS = 12  # that may be decompressed on the heap
FEW_ROWS = 32
LEAST_ROW_BYTES = 96  # that a record takes in our own columns


@dataclass(slots=True)
class _WholeFile:
    schema: Any
    paths: fields.FieldPaths
    batch: Any
    category_bytes: int

    def __len__(self) -> int:
        return int(self.batch.get_total_buffer_size()) + self.category_bytes + LEAST_ROW_BYTES * len(self.batch)

    def is_like(self, other: _WholeFile) -> bool:
        described = (self.schema.metadata or {}, other.schema.metadata or {})
        return bool(self.schema.equals(other.schema) and len({one.get(b"huggingface") for one in described}) == 1)


class Columnar(Format):
    """Rows lie all over such a file, so its digest covers it whole, and its progress is in rows."""

    chunks_at_once = 3

    def has_its_end(self, head: bytes, tail: bytes) -> bool:
        raise NotImplementedError

    def open(self, file: Any, size: int) -> tuple[Any, int, Batches]:
        """The schema, the number of rows, and a way to read them in batches of about `size` bytes."""
        raise NotImplementedError

    def chunks(self, reader: Reader, start: Position, verify: bool) -> Iterator[Chunk | None]:
        stream, row, file = reader.stream, start.line, reader.stream.whole_file()
        whole = stream.position(settled=True)
        spare = reader.size * len(reader.settings.orders) >> 17  # Arrow itself fills a small budget
        size = reader.size * min(self.chunks_at_once, max(1, spare))
        if reader.may_wait and not self.has_its_end(stream.head, stream.tail):
            reader.waiting = "it has no footer yet"
            yield Chunk(None, Position())
            return
        try:
            source = pa.BufferReader(stream.head) if whole.end == len(stream.head) else file
            schema, count, batches = self.open(source, size)
            paths = fields.require_paths(tuple(schema.names), self.reading)
            names = schema.names if reader.whole_records else paths.columns
            stop = reader.stop.line if reader.stop else count + 1
            parts = () if reader.skimming else batches(names, row - 1, stop - 1)
            coded = categories(schema).intersection(names)
            for batch, _ in (one for part in parts for one in _by_decoded_size(part, coded, size)):
                load, row = partial(self._records, schema, paths, batch, row), row + len(batch)
                yield Chunk(load, whole._replace(line=row), 4 * held_bytes())  # allocators keep far more
                if len(batch) < min(FEW_ROWS, count):  # long rows leave the heap full of holes
                    release_freed_memory()
        except BadRecord as fault:
            raise reader.refuse(fault, 1) from None
        except _DAMAGE as error:
            cause = f"not readable as {self.name.title()} ({str(error).strip()}); is it undamaged?"
            raise reader.refuse(cause, row) from None
        finally:
            file.close() if file is not stream.file else None
        yield Chunk(None, whole._replace(line=stop))

    def whole(self, data: bytes, size: int) -> Whole | None:
        if not self.has_its_end(data, data):
            return None
        with suppress(BadRecord, *_DAMAGE):
            schema, count, batches = self.open(pa.BufferReader(data), size)
            paths = fields.require_paths(tuple(schema.names), self.reading)
            for part in batches(paths.columns, 0, count):
                batch, nbytes = _by_decoded_size(part, categories(schema).intersection(paths.columns), size)[0]
                return (
                    Whole(_WholeFile(schema, paths, batch, nbytes), len(data), count + 1)
                    if len(batch) == count
                    else None
                )
        return None

    def records_of_files(self, files: list[_WholeFile]) -> Records:
        with suppress(pa.ArrowException):  # as when dictionaries cannot be unified
            if all(map(files[0].is_like, files)):
                batch = pa.concat_batches([file.batch for file in files], POOL)
                return self._records(files[0].schema, files[0].paths, batch, 1)
        return Records.of_faults([(1, BadRecord("the files have to be read one by one"))])

    def _records(self, schema: Any, paths: fields.FieldPaths, batch: Any, line: int) -> Records:
        reading, classes, tags = self.reading, _class_names(schema, paths.labels), [path[0] for path in paths.tags]
        reading = replace(reading, tag_names=reading.tag_names or _class_names(schema, paths.tags))
        numbered = [
            f"{name}={number}"
            for name in reading.conditions
            for number, value in enumerate(_class_names(schema, fields.paths_among([name], schema.names)))
            if value in reading.conditions[name]
        ]
        reading = replace(reading, where=(*reading.where, *numbered))
        others = (name for name in schema.names if name not in tags and "O" in _class_names(schema, [[name]]))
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
            return value if type(value) is not int or value >= len(classes) else classes[value] if value >= 0 else None

        table = Table({name: ArrowValues(batch.column(name)) for name in paths.columns}, len(batch))
        records = records_of(table, table.names, {}, line.__add__, reading)
        if classes and reading.class_names and records.labels:
            records.labels = records.labels._replace(values=list(map(named, records.labels.values)))
            records.used["class_names"] = ""
        records.fields, records.notes = partial(_fields, batch), notes
        return self.finished(records)


def _class_names(schema: Any, paths: list[fields.Path]) -> tuple[str, ...]:
    """Those that Hugging Face saved for the first of the fields, if it has integers or lists of them."""
    with suppress(LookupError, TypeError, ValueError):
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][paths[0][0]]
        while "names" not in feature:
            feature = feature[0] if isinstance(feature, list) else feature["feature"]
        return tuple(map(str, feature["names"]))
    return ()


def categories(schema: Any) -> set[str]:
    return {field.name for field in schema if "dictionary<" in str(field.type)}


def _by_decoded_size(batch: Any, coded: set[str], size: int) -> list[tuple[Any, int]]:
    """A category takes a few bytes in a batch, and its whole string once it is read. Each part has those bytes."""
    if not coded:
        return [(batch, 0)]
    lengths = np.zeros(len(batch), np.int64)
    for column in (column for name, column in zip(batch.schema.names, batch.columns, strict=True) if name in coded):
        column.validate(full=True)  # Arrow does not check that the codes are in it
        if (values := ArrowValues(column)).is_text:
            strings = values.strings({})
            lengths += strings.stops - strings.starts
    cuts = [0, *(np.flatnonzero(np.diff(np.cumsum(lengths) // size)) + 1).tolist(), len(batch)]
    return [(batch.slice(start, stop - start), int(lengths[start:stop].sum())) for start, stop in pairwise(cuts)]


@contextmanager
def room_to_unpack() -> Iterator[IO[bytes]]:
    from tempfile import TemporaryFile

    try:
        with TemporaryFile() as file:
            yield file
    except OSError as error:
        cause = f"its large parts cannot be unpacked ({error.strerror}); set TMPDIR to a folder with more room"
        raise BadRecord(cause) if error.errno else error from None


def mapped(file: IO[bytes]) -> Any:
    """Its bytes as an Arrow buffer, which is not on the heap."""
    file.flush()
    return pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def held_bytes() -> int:
    """Pages, which are decompressed whole, come from the default pool whatever we choose."""
    return int(POOL.bytes_allocated() + pa.total_allocated_bytes())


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
