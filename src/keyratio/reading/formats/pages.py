"""Parquet pages that are too large for the heap.

Writers end a page only every thousand rows or so, and Arrow holds a page up to three times while it decompresses it.
It reads an uncompressed page in place, so such a row group is unpacked into a mapped temporary file.
"""

from __future__ import annotations

from array import array
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from io import BytesIO
from itertools import chain, islice, repeat
from typing import IO, Any, NamedTuple
from zlib import crc32

import cramjam
import numpy as np
from numpy.typing import NDArray

from keyratio.kernel.text.boundaries import fewest_to_fill
from keyratio.reading.formats.columnar import mapped, room_to_unpack
from keyratio.reading.formats.thrift import Struct, varint
from keyratio.system.platform import zeroed_memory

# The numbers of fields and values in parquet.thrift.
_ROW_GROUPS, _METADATA, _KEY, _VALUE, _COLUMNS, _GROUP_BYTES, _ABOUT = 4, 5, 1, 2, 1, 2, 3
_TYPE, _CODEC, _CHUNK_BYTES, _PACKED_CHUNK_BYTES, _DATA_AT, _DICTIONARY_AT = 1, 4, 6, 7, 9, 11
_BYTES, _PACKED_BYTES, _CRC, _V1, _DICTIONARY, _V2 = 2, 3, 4, 5, 7, 8
_VALUES, _V1_ENCODING, _V1_DEFINITIONS, _V1_REPETITIONS = 1, 2, 3, 4
_V2_ENCODING, _V2_DEFINITION_BYTES, _V2_REPETITION_BYTES, _V2_IS_PACKED = 4, 5, 6, 7
_BYTE_ARRAY, _UNCOMPRESSED, _PLAIN, _RLE, _BY_DICTIONARY = 6, 0, 0, 3, (2, 8)
_CODECS: dict[int, Callable[[Any, Any], int]] = {
    1: cramjam.snappy.decompress_raw_into,
    2: cramjam.gzip.decompress_into,
    4: cramjam.brotli.decompress_into,
    6: cramjam.zstd.decompress_into,
    7: lambda packed, out: cramjam.lz4.decompress_block_into(packed, out, len(out)),
}
_MOST_GROWTH = 8  # of a dictionary's pages, when their strings are written out

_Headers = list[tuple[Struct, int]]


class _Page(NamedTuple):
    header: Struct
    parts: Iterable[memoryview]
    longest: int = 0  # of its strings, if that is known


class Group(NamedTuple):
    """`paces` has, for each column with a value a row, the rows and the bytes that come before each of its pages."""

    unpacked: Any
    paces: list[NDArray[np.int64]]

    def rows_within(self, row: int, nbytes: int) -> float:
        """From a row on, so that a batch is cut short where long rows suddenly begin."""
        stops = (np.interp(np.interp(row, rows, sizes) + nbytes, sizes, rows) for rows, sizes in self.paces)
        return float(min(stops, default=np.inf)) - row + 1


class Unpacker:
    """For one file, which Arrow has opened."""

    def __init__(self, source: Any, schema: Any, columns: list[int], largest: int) -> None:
        self._source, self._largest = source, largest
        self._columns = {at: schema.column(at) for at in columns}

    @cached_property
    def _footer(self) -> Struct:
        end = self._source.size() - 8
        size = int.from_bytes(self._source.read_at(4, end), "little")
        return Struct(BytesIO(self._source.read_at(size, end - size)).read)

    def group(self, number: int) -> Group:
        """Its columns are unpacked into a file of their own if any of their pages is larger than `largest`."""
        with _explained():
            return self._group(self._footer[_ROW_GROUPS][1][number])

    def largest_dictionary(self, column: int) -> int:
        with _explained():
            chunks = (group[_COLUMNS][1][column][_ABOUT] for group in self._footer[_ROW_GROUPS][1])
            firsts = (header for chunk in chunks for header, _ in islice(self._headers(chunk), 1))
            return max((int(header[_BYTES]) for header in firsts if _DICTIONARY in header), default=0)

    def retyped(self, schema: Any) -> bytes:
        """Replace the Arrow schema that the file was saved with, and give a file of just the new footer."""
        with _explained():
            for entry in self._footer[_METADATA][1]:
                if entry[_KEY] == b"ARROW:schema":
                    entry[_VALUE] = b64encode(schema.serialize())
            return b"PAR1" + _ending(self._footer)

    def _group(self, group: Struct) -> Group:
        chunks = {at: group[_COLUMNS][1][at][_ABOUT] for at in self._columns}
        headers = {at: list(self._headers(chunk)) for at, chunk in chunks.items()}
        weights = {at: [(_values(header), header[_BYTES]) for header, _ in headers[at]] for at in chunks}
        is_large = any(size > self._largest for pages in weights.values() for _, size in pages)
        unpacked = None
        if is_large and all(chunk[_CODEC] in (_UNCOMPRESSED, *_CODECS) for chunk in chunks.values()):
            with room_to_unpack() as out:
                out.write(b"PAR1")
                weights = {at: self._write(out, chunks[at], headers[at], self._columns[at]) for at in chunks}
                group[_GROUP_BYTES], footer = out.tell(), copy(self._footer)
                footer[_ROW_GROUPS] = footer[_ROW_GROUPS][0], [group]
                out.write(_ending(footer))
                unpacked = mapped(out)
        flat = (pages for at, pages in weights.items() if not self._columns[at].max_repetition_level)
        return Group(unpacked, [np.cumsum([(0, 0), *(page for page in pages if page[0])], 0).T for pages in flat])

    def _write(self, out: IO[bytes], chunk: Struct, headers: _Headers, column: Any) -> list[tuple[int, int]]:
        """Return each page's number of values, and its bytes if they were all as long as its longest ones."""
        start, weights, room = out.tell(), [], self._largest // 2
        chunk.pop(_DICTIONARY_AT, None)
        for header, parts, longest in self._pages(chunk, headers, column):
            size = header[_PACKED_BYTES] = header[_BYTES]
            if _DICTIONARY in header:
                chunk[_DICTIONARY_AT], chunk.kinds[_DICTIONARY_AT] = start, chunk.kinds[_DATA_AT]
            elif not longest and size > room and chunk[_TYPE] == _BYTE_ARRAY and _encoding(header) == _PLAIN:
                [page] = parts
                longest = room // fewest_to_fill(page[_level_bytes(header, page, column) or 0 :], room)
            out.writelines(chain([bytes(header)], parts))
            weights.append((_values(header), max(size, longest * _values(header))))
        chunk[_CODEC], chunk[_DATA_AT] = _UNCOMPRESSED, start
        chunk[_CHUNK_BYTES] = chunk[_PACKED_CHUNK_BYTES] = out.tell() - start
        return weights

    def _headers(self, chunk: Struct) -> Iterator[tuple[Struct, int]]:
        """Each with the offset of its page."""
        at = min(filter(None, [chunk.get(_DICTIONARY_AT), chunk[_DATA_AT]]))
        end = at + chunk[_PACKED_CHUNK_BYTES]
        while at < end:
            self._source.seek(at)
            header, start = Struct(self._source.read), self._source.tell()
            if not start <= (at := start + header[_PACKED_BYTES]) <= self._source.size():
                raise ValueError("it runs past the end of the file")
            yield header, start

    def _pages(self, chunk: Struct, headers: _Headers, column: Any) -> Iterator[_Page]:
        pages = (self._decompressed(chunk[_CODEC], header, start) for header, start in headers)
        if chunk[_TYPE] == _BYTE_ARRAY and _DICTIONARY in (first := headers[0][0]) and first[_BYTES] > self._largest:
            coded = [at for at, (header, _) in enumerate(headers) if at and _encoding(header) in _BY_DICTIONARY]
            held = list(islice(pages, max(coded, default=0) + 1))
            yield from _written_out(held, column) or held
            held.clear()
        yield from pages

    def _decompressed(self, codec: int, header: Struct, start: int) -> _Page:
        packed = memoryview(zeroed_memory(header[_PACKED_BYTES]))
        self._source.seek(start)
        self._source.readinto(packed)
        if _CRC in header and header.pop(_CRC) & 0xFFFFFFFF != crc32(packed):
            raise ValueError("it does not match its checksum")
        if codec == _UNCOMPRESSED or not header.get(_V2, {}).get(_V2_IS_PACKED, True):
            return _Page(header, [packed])
        page, levels = memoryview(zeroed_memory(header[_BYTES])), _v2_level_bytes(header)
        page[:levels] = packed[:levels]
        if levels < len(page) and _CODECS[codec](packed[levels:], page[levels:]) != len(page) - levels:
            raise ValueError("it is shorter than its header says")
        return _Page(header, [page])


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (LookupError, ValueError, TypeError, RecursionError, cramjam.DecompressionError) as error:
        raise OSError(f"a page is damaged: {error}") from None


def _ending(footer: Struct) -> bytes:
    return (data := bytes(footer)) + len(data).to_bytes(4, "little") + b"PAR1"


def _encoding_field(header: Struct) -> tuple[Struct, int]:
    return (header[_V2], _V2_ENCODING) if _V2 in header else (header[_V1], _V1_ENCODING)


def _encoding(header: Struct) -> int:
    layout, field = _encoding_field(header)
    return int(layout[field])


def _values(header: Struct) -> int:
    """With the nulls."""
    return int((header.get(_V2) or header.get(_V1) or {}).get(_VALUES, 0))


def _level_bytes(header: Struct, page: memoryview, column: Any) -> int | None:
    """What comes before the values. None if it is in an encoding that writers gave up in 2014."""
    size = _v2_level_bytes(header)
    levels = {_V1_REPETITIONS: column.max_repetition_level, _V1_DEFINITIONS: column.max_definition_level}
    for field in filter(levels.get, () if _V2 in header else levels):
        if header[_V1][field] != _RLE:
            return None
        size += 4 + int.from_bytes(page[size : size + 4], "little")
    return size


def _v2_level_bytes(header: Struct) -> int:
    return int(header[_V2][_V2_DEFINITION_BYTES] + header[_V2][_V2_REPETITION_BYTES]) if _V2 in header else 0


def _written_out(pages: list[_Page], column: Any) -> list[_Page] | None:
    """The same rows without their dictionary, which Arrow would copy. None if they repeat too much for that."""
    (about, [dictionary], _), *pages = pages
    bounds = array("q", [0])
    while bounds[-1] < len(dictionary):
        bounds.append(bounds[-1] + 4 + int.from_bytes(dictionary[bounds[-1] : bounds[-1] + 4], "little"))
    sizes, changes = np.diff(bounds), []

    def strings(runs: list[tuple[Any, int]]) -> Iterator[memoryview]:
        for indices, times in runs:
            for index in indices.tolist():
                yield from repeat(dictionary[bounds[index] : bounds[index + 1]], times)

    for at, (header, [page], _) in enumerate(pages):
        if _encoding(header) in _BY_DICTIONARY:
            if (start := _level_bytes(header, page, column)) is None:
                return None
            runs = list(_index_runs(bytes(page[start:]), _values(header), len(sizes)))
            size = start + sum(int(sizes[indices].sum()) * times for indices, times in runs)
            longest = max((int(sizes[indices].max(initial=1)) for indices, _ in runs), default=1)
            changes.append((at, size, _Page(header, chain([page[:start]], strings(runs)), longest)))
    if sum(size for _, size, _ in changes) >= min(_MOST_GROWTH * about[_BYTES], 1 << 31):
        return None
    for at, size, changed in changes:
        pages[at], header = changed, changed.header
        layout, field = _encoding_field(header)
        layout[field], header[_BYTES] = _PLAIN, size
    return pages


def _index_runs(data: bytes, most: int, entries: int) -> Iterator[tuple[Any, int]]:
    """Indices, and how often each is repeated. They end at one that is out of range, which can only be padding."""
    stream = BytesIO(data)
    width = int.from_bytes(stream.read(1))
    while most > 0 and stream.tell() < len(data):
        count, is_packed = divmod(varint(stream.read), 2)
        if is_packed:
            count, times = min(8 * count, most), 1
            packed = np.frombuffer(stream.read(-(-count // 8) * width), np.uint8)
            bits = np.unpackbits(packed, bitorder="little")
            count = min(count, len(bits) // width) if width else count
            indices = bits[: count * width].reshape(count, width) @ (1 << np.arange(width))
        else:
            indices, times = np.array([int.from_bytes(stream.read(-(-width // 8)), "little")]), min(count, most)
        is_good = np.logical_and.accumulate(indices < entries)
        yield indices[is_good], times
        most = most - len(indices) * times if is_good.all() else 0
