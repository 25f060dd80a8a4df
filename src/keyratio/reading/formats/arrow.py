"""Arrow's file format, which Feather is, and its stream format, which Hugging Face's cache uses."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa

from keyratio.columns import arrow_bytes
from keyratio.reading.formats.columnar import (
    LARGEST_PAGE_CHUNKS,
    LEAST_ROW_BYTES,
    Batches,
    Columnar,
    mapped,
    room_to_unpack,
)

_MAGIC = b"ARROW1"
_CODECS = ("lz4", "zstd")
_NOT_COMPRESSED = struct.pack("<q", -1)  # in place of a buffer's size
# The numbers of fields in Arrow's flatbuffers: of a footer, a message, a dictionary batch and a record batch.
_DICTIONARIES, _RECORD_BATCHES = 2, 3
_HEADER, _BODY_BYTES = 2, 3
_DATA = 1
_BUFFERS, _COMPRESSION = 2, 3


class Arrow(Columnar):
    def has_its_end(self, head: bytes, tail: bytes) -> bool:
        return tail.endswith(_MAGIC) or not head.startswith(_MAGIC)

    def open(self, file: Any, size: int) -> tuple[Any, int, Batches]:
        data = file.read_buffer() if isinstance(file, pa.BufferReader) else mapped(file)

        def opened() -> tuple[Any, Iterator[Any]]:
            if not _is_file(data):
                return (stream := pa.ipc.open_stream(data)).schema, stream
            whole = pa.ipc.open_file(data)
            return whole.schema, map(whole.get_batch, range(whole.num_record_batches))

        def batches(names: list[str], first: int, stop: int) -> Iterator[Any]:
            for batch in opened()[1]:
                if max(first, 0) < min(stop, len(batch)):
                    (wanted := batch.select(names)).validate(full=True)  # Arrow trusts a file's offsets
                    yield from _sliced(wanted.slice(max(first, 0), stop - max(first, 0)), size)
                first, stop = first - len(batch), stop - len(batch)

        schema = opened()[0]  # which also verifies a footer
        if any(_unpacked_bytes(message) > LARGEST_PAGE_CHUNKS * size for _, message in _messages(data)):
            data = _unpacked(data)
        return schema, sum(map(len, opened()[1])), batches


def _sliced(batch: Any, size: int) -> Iterator[Any]:
    rows = size * len(batch) // max(arrow_bytes(batch), LEAST_ROW_BYTES * len(batch), 1) + 1
    return (batch.slice(at, rows) for at in range(0, len(batch), rows))


def _is_file(data: Any) -> bool:
    return bool(data[:6].to_pybytes() == _MAGIC)


def _number(data: Any, at: int, kind: str = "i") -> int:
    return int(struct.unpack_from(f"<{kind}", data, at)[0])


def _field(data: Any, table: int, number: int) -> int:
    """Where a flatbuffer's table has a field, or 0."""
    slots, slot = table - _number(data, table), 4 + 2 * number
    offset = _number(data, slots + slot, "H") if slot < _number(data, slots, "H") else 0
    return offset and table + offset


def _child(data: Any, table: int, number: int) -> int:
    at = table and _field(data, table, number)
    return at and at + _number(data, at)


def _entries(data: Any, vector: int, width: int) -> range:
    return range(vector + 4, vector + 4 + width * (vector and _number(data, vector)), width)


def _footer(data: Any) -> Any:
    return data[len(data) - 10 - _number(data, len(data) - 10) :]


def _messages(data: Any) -> Iterator[tuple[int, Any]]:
    """Each with its place in the footer, if there is one. Some writers' files cannot be read as a stream."""
    if not _is_file(data):
        yield from ((0, message) for message in pa.ipc.MessageReader.open_stream(data))
        return
    footer = _footer(data)
    for field in (_DICTIONARIES, _RECORD_BATCHES):
        for block in _entries(footer, _child(footer, _number(footer, 0), field), 24):
            yield block, next(pa.ipc.MessageReader.open_stream(data[_number(footer, block, "q") :]), None)


def _packed_buffers(message: Any) -> tuple[str, dict[int, Any]]:
    """A message's codec, and its buffers by their place in its metadata. It has none unless it is compressed."""
    if message is None:
        raise OSError("a batch is missing")
    about = message.metadata
    batch = _child(about, _number(about, 0), _HEADER) * (message.type in ("record batch", "dictionary"))
    batch = _child(about, batch, _DATA) if message.type == "dictionary" else batch
    if not (compression := _child(about, batch, _COMPRESSION)):
        return "", {}
    places = _entries(about, _child(about, batch, _BUFFERS), 16)
    buffers = {at: message.body.slice(*struct.unpack_from("<qq", about, at)) for at in places}
    codec = _field(about, compression, 0)
    return _CODECS[bool(codec and about[codec])], buffers


def _unpacked_bytes(message: Any) -> int:
    return sum(_number(buffer, 0, "q") for buffer in _packed_buffers(message)[1].values() if len(buffer) >= 8)


def _unpacked(data: Any) -> Any:
    """Arrow would decompress a batch whole on the heap. From a temporary file, it reads one in place."""
    footer = bytearray(_footer(data) if _is_file(data) else b"")
    with room_to_unpack() as out:
        out.write(_MAGIC + bytes(2) if footer else b"")
        for block, message in _messages(data):
            written = _write_unpacked(out, message)
            struct.pack_into("<qi4xq", footer, block, *written) if footer else None
        out.write(footer)
        return mapped(out)


def _write_unpacked(out: IO[bytes], message: Any) -> tuple[int, int, int]:
    """Return where the message starts, and the sizes of its metadata and of its body."""
    (codec, buffers), about = _packed_buffers(message), bytearray(message.metadata)
    about += bytes(-len(about) % 8)
    start = out.tell()
    body = out.seek(start + 8 + len(about))
    out.write(b"" if buffers else message.body or b"")
    for place, buffer in buffers.items():
        first = out.tell()
        if len(buffer) >= 8:
            _write_buffer(out, buffer, codec)
        struct.pack_into("<qq", about, place, first - body, out.tell() - first)
        out.write(bytes(-out.tell() % 8))
    stop = out.tell()
    if buffers:
        struct.pack_into("<q", about, _field(about, _number(about, 0), _BODY_BYTES), stop - body)
    out.seek(start)
    out.write(struct.pack("<ii", -1, len(about)) + about)
    out.seek(stop)
    return start, body - start, stop - body


def _write_buffer(out: IO[bytes], buffer: Any, codec: str) -> None:
    size, stream, written = _number(buffer, 0, "q"), pa.BufferReader(buffer[8:]), 0
    stream = pa.CompressedInputStream(stream, codec) if size >= 0 else stream
    out.write(_NOT_COMPRESSED)
    while not 0 <= size < written and (block := stream.read(1 << 18)):
        written += out.write(block)
    if size not in (-1, written):
        raise OSError("a buffer is not of its stated size")
