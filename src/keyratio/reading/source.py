"""Finding input files, and opening each with its reader."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from keyratio.errors import BadRecord, InputError
from keyratio.labels import Labels
from keyratio.reading.formats import choose_format, reader_class
from keyratio.reading.options import Reading, ReadOptions
from keyratio.reading.reader import HEAD_BYTES, Reader
from keyratio.reading.records import Chunk, Document, Fault, split_document
from keyratio.reading.stream import STDIN, Position, Stream
from keyratio.settings import Settings

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath]

_BOM = b"\xef\xbb\xbf"


def find_files(paths: Paths) -> list[str]:
    """Each file once. Folders are walked in order of name, without hidden files or stores."""
    found: dict[str, str] = {}
    for path in [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]:
        try:
            files = list(_walk(path)) if path != STDIN and os.path.isdir(path) else [path]
            if not files:
                raise InputError(f"{path}: the folder holds no files; check the path")
            for file in files:
                if file != STDIN:
                    os.stat(file)
                found.setdefault(os.path.realpath(file), file)
        except OSError as error:
            raise unreadable(error) from None
    return list(found.values())


def _walk(folder: str) -> Iterator[str]:
    entries = sorted((entry for entry in os.scandir(folder) if entry.name[0] != "."), key=lambda entry: entry.name)
    if not any(entry.name == "data.mdb" for entry in entries):
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _walk(entry.path)
            elif entry.is_file() and not entry.name.endswith(".kr"):
                yield entry.path


def unreadable(error: OSError) -> InputError:
    return InputError(f"{error.filename}: {error.strerror}; check the path and its permissions")


@dataclass(frozen=True)
class Source:
    """A file, and how to read it."""

    path: str
    reading: Reading

    def open(
        self,
        settings: Settings,
        size: int,
        *,
        end: int | None = None,
        whole_records: bool = False,
        skimming: bool = False,
    ) -> Opened:
        """Read in chunks of about `size` bytes, as if the file stopped at `end`."""
        try:
            stream = Stream(self.path, self.reading.encoding, max(size, HEAD_BYTES), end)
        except OSError as error:
            raise unreadable(error) from None
        return Opened(Reader(stream, self.reading, settings, size, whole_records, skimming))

    def peek(self) -> Opened:
        """A file opened just far enough to know its format, and closed again."""
        with self.open(Settings(), HEAD_BYTES) as opened:
            opened.stream.fill(HEAD_BYTES)
            opened.choose_format()
            return opened


def sources_for(paths: Paths, label: Labels, options: ReadOptions) -> list[Source]:
    reading = Reading.of(label, options)
    return [Source(path, reading) for path in find_files(paths)]


class Opened:
    """A source that is being read. Use it in a `with` block."""

    def __init__(self, probe: Reader) -> None:
        self.stream = probe.stream
        self.format = ""
        self._probe = probe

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
        self.format = choose_format(self._probe)
        head = self.stream.buffer[:HEAD_BYTES]
        if self.format != "parquet" and 8 * head.count(b"\0") > len(head):  # UTF-16 can pass for UTF-8
            raise self._probe.refuse(
                "it is full of NUL bytes, so it is not UTF-8 text; for UTF-16, pass --encoding utf-16", 1
            )
        if self._probe.reading.total is not None and self.format != "counts":
            raise self._probe.refuse("--total is for a table of counts; add --format counts")

    def _reader(self) -> Reader:
        self.choose_format()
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
        reader = self._reader()
        if start:
            reader.resume(start, verify=verify)
        for chunk in reader.chunks():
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
            yield Chunk(chunk.records[start:at])
            start = at + 1
            try:
                pieces = list(split_document(record, reader.size, reader.settings))
            except BadRecord as error:
                yield Chunk([Fault(record.line, (), str(error))])
            else:
                yield from (Chunk([piece]) for piece in pieces)
    yield Chunk(chunk.records[start:], chunk.position, chunk.tables)
