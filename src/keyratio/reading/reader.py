"""The interface that every format implements."""

from __future__ import annotations

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from keyratio.errors import Changed, InputError
from keyratio.reading.options import Reading
from keyratio.reading.records import MAX_RECORD, RECORD_TOO_LONG, Chunk, Record
from keyratio.reading.stream import HEAD_BYTES, Position, Stream
from keyratio.settings import Settings


def last_line_end(data: bytes) -> int:
    """A final CR is left, since its LF may be on the way."""
    newline = data.rfind(b"\n")
    return max(newline, data.rfind(b"\r", newline + 1, len(data) - 1)) + 1


def ends_midway(data: bytes) -> bool:
    """Whether the bytes stop inside a character."""
    return codecs.utf_8_decode(data[-4:], "replace", False)[1] < len(data[-4:])


def decoded_lines(data: bytes) -> list[str]:
    return [line.decode("utf-8", "surrogateescape") for line in data.splitlines(keepends=True)]


def encoded_size(lines: Sequence[str]) -> int:
    """The bytes that `decoded_lines` made these from."""
    return len("".join(lines).encode("utf-8", "surrogateescape"))


@dataclass
class Reader:
    """Made while `stream.buffer` holds the file's head. `chunks` may start at any record."""

    stream: Stream
    reading: Reading
    settings: Settings
    size: int
    whole_records: bool = False  # never cut a long document
    skimming: bool = False  # only find where records end
    may_wait: bool = False  # leave a half-written last record for a later run
    stop: Position | None = None
    waiting: str = ""  # why the rest was left

    in_bulk = False  # whether a chunk's records stay one piece of bytes
    splittable = False  # whether finding the ends of records is much cheaper than reading them
    too_long = RECORD_TOO_LONG

    def __post_init__(self) -> None:
        """Learn what there is to learn from the head."""

    def complete(self, data: bytes) -> int:
        """The length of the complete records at the start of `data`."""
        return last_line_end(data)

    def parse(self, line: int, data: bytes) -> list[Record]:
        raise NotImplementedError

    def head_lines(self) -> list[str]:
        head = self.stream.buffer[:HEAD_BYTES]
        if len(head) == HEAD_BYTES:
            head = head[: last_line_end(head) or None]
        return decoded_lines(head)

    def refuse(self, cause: str, line: int | None = None) -> InputError:
        return InputError(f"{self.stream.name}:{line or self.stream.line}: {cause}")

    def resume(self, start: Position, *, verify: bool) -> None:
        """Go to a record. With `verify`, what comes before is read, so that digests stay right."""
        if start.settled > self.stream.offset:
            if verify:
                if self.stream.digest_at(start.settled) != start.digest and start.settled == start.end:
                    raise Changed.file(self.stream.name)
            else:
                self.stream.jump_to(start)
            self.stream.position(settled=True)

    def chunks(self) -> Iterator[Chunk | None]:
        """Chunks to the end of the input, and None whenever it pauses."""
        stream, wanted = self.stream, self.size
        while True:
            stream.fill(wanted)
            window = stream.buffer if len(stream.buffer) < 2 * wanted else stream.buffer[:wanted]
            line, taken = stream.line, stream.offset
            if size := self.complete(window):
                data = stream.take(size)
                yield Chunk([] if self.skimming else self.parse(line, data), stream.position(settled=True))
            elif stream.ended and len(window) == len(stream.buffer):
                yield from self.last_record()
                return
            elif len(window) >= wanted:
                yield from self.long_record(window)
            wanted = self.size if stream.offset > taken else max(wanted, min(2 * len(window), MAX_RECORD + 1))
            if stream.paused:
                yield None

    def half_written(self, tail: bytes) -> bool:
        """Whether the last record has a fault that more bytes could cure."""
        return False

    def waits(self) -> bool:
        """Whether what is left at the end of the input is for a later run."""
        stream = self.stream
        if stream.cut and not self.may_wait:
            raise self.refuse(f"{stream.cut}; is it complete?")
        if self.may_wait and (stream.cut or ends_midway(stream.buffer) or self.half_written(stream.buffer)):
            self.waiting = f"line {stream.line}: {stream.cut or 'the last record is half written'}"
        return bool(self.waiting)

    def last_record(self) -> Iterator[Chunk]:
        line, data = self.stream.line, self.stream.take(0 if self.waits() else len(self.stream.buffer))
        records = self.parse(line, data) if data and not self.skimming else []
        yield Chunk(records, self.stream.position(settled=False))

    def long_record(self, window: bytes) -> Iterator[Chunk | None]:
        """Called when the window holds only the start of a record."""
        if len(window) > MAX_RECORD:
            raise self.refuse(self.too_long)
        yield from ()
