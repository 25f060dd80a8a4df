"""Parquet, in batches of a bounded size in bytes, which Arrow does not offer."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyarrow._parquet import ParquetReader  # pyarrow.parquet is slow to import, and offers no choice of memory pool

from keyratio.columns import Strings, is_list
from keyratio.reading.formats.columnar import (
    FEW_ROWS,
    LARGEST_PAGE_CHUNKS,
    LEAST_ROW_BYTES,
    POOL,
    Batches,
    Columnar,
    categories,
    held_bytes,
)

if TYPE_CHECKING:
    from keyratio.reading.formats.pages import Group, Unpacker

_WORST_CASE_CHUNKS = 8


class Parquet(Columnar):
    def has_its_end(self, head: bytes, tail: bytes) -> bool:
        return tail.endswith(b"PAR1") or not head.startswith(b"PAR1")

    def open(self, file: Any, size: int) -> tuple[Any, int, Batches]:
        if not isinstance(file, pa.NativeFile):  # through Python, each page would be held twice
            file = pa.OSFile(f"/dev/fd/{file.fileno()}", memory_pool=POOL)
        opened = _opened(file)
        return opened.schema_arrow, opened.metadata.num_rows, partial(_batches, opened, file, size)


def _opened(source: Any, **options: Any) -> Any:
    """What is in memory already is read in place."""
    file, buffer_size = ParquetReader(POOL), 0 if isinstance(source, pa.BufferReader) else 1 << 18
    file.open(source, buffer_size=buffer_size, pre_buffer=False, page_checksum_verification=True, **options)
    return file


def _batches(file: Any, source: Any, size: int, names: list[str], first: int, stop: int) -> Iterator[Any]:
    """Rows `first` to `stop`, about `size` bytes at a time."""
    row, columns = 0, [at for at, path in enumerate(file.column_paths) if path[0] in names]
    groups, largest = list(map(file.metadata.row_group, range(file.num_row_groups))), LARGEST_PAGE_CHUNKS * size
    sizes = [about.total_byte_size for about in groups]
    for group in (group for group, nbytes in enumerate(sizes) if not 0 < nbytes <= size // 4):
        sizes[group] = max((one.total_uncompressed_size for one in _column_chunks(file, group, columns)), default=0)
    most = max(sizes, default=0)
    if most > largest or (most > size // 4 and categories(file.schema_arrow)):
        from keyratio.reading.formats.pages import Unpacker

        unpacker = Unpacker(source, file.metadata.schema, columns, largest)
        file = _without_large_categories(file, source, unpacker, columns, size // 4)
    for group, about in enumerate(groups):
        place, pages = (file, source, group), None
        if row + about.num_rows <= first or not about.num_rows:
            row += about.num_rows
            continue
        if sizes[group] > largest and (pages := unpacker.group(group)).unpacked:
            place = _opened(copy := pa.BufferReader(pages.unpacked)), copy, 0
        for batch in _coalesced(_group_batches(*place, columns, size, pages), size // 4):
            if len(part := batch.slice(max(first - row, 0), max(stop - max(row, first), 0))):
                yield part
            if (row := row + len(batch)) >= stop:
                return


def _column_chunks(file: Any, group: int, columns: list[int]) -> list[Any]:
    """If their footer is damaged, reading no rows raises, whereas asking for them would abort the process."""
    next(file.iter_batches(0, [group], columns, use_threads=False), None)
    return list(map(file.metadata.row_group(group).column, columns))


def _without_large_categories(file: Any, source: Any, unpacker: Unpacker, columns: list[int], largest: int) -> Any:
    """Each batch of a column that was saved as categories would have a copy of them all."""
    coded = categories(schema := file.schema_arrow)
    owners = {at: file.column_paths[at][0] for at in columns}
    large = {name for at, name in owners.items() if name in coded and unpacker.largest_dictionary(at) > largest}
    if not large:
        return file
    plain = _opened(pa.BufferReader(unpacker.retyped(pa.schema([])))).schema_arrow
    mixed = pa.schema([other if own.name in large else own for own, other in zip(schema, plain, strict=True)])
    return _opened(source, metadata=_opened(pa.BufferReader(unpacker.retyped(mixed))).metadata)


def _coalesced(batches: Iterator[Any], least: int) -> Iterator[Any]:
    """One long string can keep all the batches around it short, and each chunk costs much the same."""
    held, nbytes = [], 0
    for batch in batches:
        held.append(batch)
        nbytes += batch.get_total_buffer_size() + LEAST_ROW_BYTES * len(batch)
        if nbytes >= least:
            yield from _as_one(held)
            held, nbytes = [], 0
    yield from _as_one(held)


def _as_one(batches: list[Any]) -> list[Any]:
    with suppress(pa.ArrowException):  # as when dictionaries cannot be unified
        return [pa.concat_batches(batches, POOL)] if batches[1:] else batches
    return batches


def _group_batches(
    file: Any, source: Any, group: int, columns: list[int], size: int, pages: Group | None
) -> Iterator[Any]:
    """They start small, and follow the rows' size."""
    count, nbytes = (about := file.metadata.row_group(group)).num_rows, about.total_byte_size
    most = rows = left = count

    def allowed(wanted: int) -> int:
        return max(1, int(min(most, wanted, pages.rows_within(count - left, 4 * size) if pages else most)))

    if count * nbytes > _WORST_CASE_CHUNKS * size:
        most = size // LEAST_ROW_BYTES + 1 if nbytes < count * size // FEW_ROWS else size * count // nbytes + 1
        if most > FEW_ROWS:
            most = min(most, _WORST_CASE_CHUNKS * size // _longest_repeated(file, source, group, columns) + 1)
        chunks = _column_chunks(file, group, columns)  # in lists and deltas, a few bytes can stand for any length
        rows = 1 if any(one.num_values > count or "DELTA_BYTE_ARRAY" in one.encodings for one in chunks) else FEW_ROWS
    for batch in file.iter_batches(allowed(rows), [group], columns, use_threads=False):
        yield batch
        left -= len(batch)
        fitting = size * len(batch) // (batch.get_total_buffer_size() + 1)
        file.set_batch_size(allowed(min(8 * len(batch), fitting)))
        if held_bytes() > _WORST_CASE_CHUNKS * size:  # large pages come and go
            pa.default_memory_pool().release_unused()
    if left:  # Arrow can stop early with no error, as at an empty page
        raise OSError(f"only {count - left:,} of a group's {count:,} rows can be read")


def _longest_repeated(file: Any, source: Any, group: int, columns: list[int]) -> int:
    """A row of a few bits can stand for the longest string in its column's dictionary."""
    about = dict(zip(columns, _column_chunks(file, group, columns), strict=True))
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
