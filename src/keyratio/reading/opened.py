"""A source that is being read."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from keyratio.errors import BadRecord, InputError
from keyratio.reading.formats import choose_format, reader_class
from keyratio.reading.reader import Reader, last_line_end
from keyratio.reading.records import Chunk, Document, Fault, first_fault, split_document
from keyratio.reading.stream import HEAD_BYTES, Position

Dialect = dict[str, Any]

_BOM = b"\xef\xbb\xbf"


class Opened:
    """A source that is being read. Use it in a `with` block."""

    def __init__(self, probe: Reader, dialect: Dialect | None) -> None:
        self.stream = probe.stream
        self.format: str = dialect["format"] if dialect else ""
        self._probe = self._reader = probe

    @property
    def dialect(self) -> Dialect:
        return {"format": self.format}

    @property
    def waiting(self) -> str:
        return self._reader.waiting

    def __enter__(self) -> Opened:
        return self

    def __exit__(self, *_: object) -> None:
        self.stream.close()

    @property
    def splittable(self) -> bool:
        """Whether ranges of it can be read on their own, at no great cost."""
        return self.stream.seekable and reader_class(self.format).splittable

    def choose_format(self) -> None:
        if self.stream.buffer.startswith(_BOM):
            self.stream.take(len(_BOM))
        self.format = self.format or choose_format(self._probe)
        head = self.stream.buffer[:HEAD_BYTES]
        if self.format != "parquet" and 8 * head.count(b"\0") > len(head):  # UTF-16 can pass for UTF-8
            raise self._probe.refuse(
                "it is full of NUL bytes, so it is not UTF-8 text; for UTF-16, pass --encoding utf-16", 1
            )
        if self._probe.reading.total is not None and self.format != "counts":
            raise self._probe.refuse("--total is for a table of counts; add --format counts")

    def _new_reader(self) -> Reader:
        kind = reader_class(self.format)
        # A record's fields take far more memory as Python objects than in the file.
        shared: dict[str, Any] = vars(self._probe) | {"size": self._probe.size // (1 if kind.in_bulk else 4)}
        return kind(**shared)

    def chunks(self, start: Position | None = None, *, verify: bool = False) -> Iterator[Chunk | None]:
        """From the first record or from `start`; None marks a pause. With `verify`, digests stay right."""
        stream = self.stream
        stream.fill(HEAD_BYTES)
        while stream.paused and not _enough_to_choose(stream.buffer):
            yield None
            stream.fill(HEAD_BYTES)
        self.choose_format()
        try:
            reader = self._reader = self._new_reader()
        except InputError:
            if not (self._probe.may_wait and stream.ended and (stream.cut or not last_line_end(stream.head))):
                raise
            self._probe.waiting = f"line 1: {stream.cut or 'it is half written'}"
            yield Chunk([], Position())
            return
        if start:
            reader.resume(start, verify=verify)
        for chunk in reader.chunks():
            if chunk and self.format in ("json", "jsonl"):
                chunk.has_label_field = reader._picker.found_label  # type: ignore[attr-defined]
            if chunk is None or reader.whole_records or reader.in_bulk:
                yield chunk
            else:
                yield from _cut_long_documents(chunk, self._probe)


def _enough_to_choose(head: bytes) -> bool:
    """Whether a pipe has sent a whole line that is no comment."""
    return bool(re.search(rb"^[^#\s].*\n", head.replace(b"-DOCSTART-", b"#"), re.MULTILINE)) or head.count(b"\n") > 9


def _cut_long_documents(chunk: Chunk, reader: Reader) -> Iterator[Chunk]:
    start = 0
    for at, record in enumerate(chunk.records):
        if isinstance(record, Document) and len(record.content) > reader.size:
            yield Chunk(chunk.records[start:at], has_label_field=False)
            start = at + 1
            try:
                pieces = list(split_document(record, reader.size, reader.settings))
            except BadRecord as error:
                yield Chunk([Fault(record.line, (), str(error))])
            else:
                fault = first_fault(pieces, reader.settings) if reader.reading.skip_bad else None
                yield from (Chunk([piece], has_label_field=False) for piece in ([fault] if fault else pieces))
    yield Chunk(chunk.records[start:], chunk.position, chunk.tables, chunk.has_label_field)
