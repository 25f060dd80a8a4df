"""A source that is being read: its dialect is settled, and its stream is cut into chunks of whole records."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

from keyratio.errors import BadRecord, Changed, InputError
from keyratio.reading.binaries import refuse_controls
from keyratio.reading.dialects import decide, format_for
from keyratio.reading.formats import Dialect, Format, last_line_end
from keyratio.reading.options import Reading
from keyratio.reading.records import MAX_RECORD, Chunk
from keyratio.reading.stream import HEAD_BYTES, Position, Stream
from keyratio.settings import Settings

_LINE_END = re.compile(rb"\r\n?|\n")


@dataclass
class Reader:
    """Use it in a `with` block."""

    stream: Stream
    reading: Reading
    settings: Settings
    size: int
    dialect: Dialect | None = None  # decided from the head, unless it is given
    stop: Position | None = None
    whole_records: bool = False  # never cut a long line
    skimming: bool = False  # only find where records end
    may_wait: bool = False  # leave a half-written last record for a later run
    waiting: str = ""  # why the rest was left

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, *_: object) -> None:
        self.stream.close()

    def refuse(self, cause: object, line: int | None = None) -> InputError:
        return InputError(f"{self.stream.name}:{line or self.stream.line}: {cause}")

    def settle_dialect(self) -> Format | None:
        """None if the head is too short to tell yet."""
        stream, head = self.stream, self.stream.head
        try:
            if not self.dialect:
                refuse_controls(head)
        except BadRecord as fault:
            raise self.refuse(fault, 1) from None
        try:
            self.dialect = decide(head, stream.name, self.reading, self.dialect)
        except BadRecord as fault:
            if not (self.may_wait and stream.ended and (stream.cut or (not last_line_end(head) and len(head) < 256))):
                raise self.refuse(fault, fault.line + 1) from None
            self.waiting = f"line 1: {stream.cut or f'it is half written, or else {fault}'}"
            return None
        return format_for(self.dialect, self.reading)

    def chunks(self, start: Position = Position(), *, verify: bool = False) -> Iterator[Chunk | None]:  # noqa: B008
        """From the first record or from `start`; None marks a pause. With `verify`, digests stay right."""
        self.stream.fill(HEAD_BYTES)
        while self.stream.paused and not _is_enough_to_decide(self.stream.buffer):
            yield None
            self.stream.fill(HEAD_BYTES)
        format = self.settle_dialect()
        yield from format.chunks(self, start, verify) if format else [Chunk(None, Position())]

    def go_to(self, start: Position, first_record: int, verify: bool) -> None:
        stream = self.stream
        if start.settled < max(first_record, 1):
            stream.skip_to(first_record)
            return
        if not verify:
            stream.jump_to(start)
        elif stream.digest_at(start.settled) != start.digest and start.settled == start.end:
            raise Changed.file(stream.name)
        stream.position(settled=True)

    def end_of_record(self, start: Position) -> Position | None:
        """Where the record that was open at `start` ends, if it does by now."""
        self.stream.fill(HEAD_BYTES)
        format, stream, counted = self.settle_dialect(), self.stream, start.end - start.settled
        if format is None or format.name == "counts":  # such a file is one record
            return None
        self.go_to(start, format.dialect["start"], True)
        stream.fill(counted + HEAD_BYTES)
        for line_end in islice(_LINE_END.finditer(stream.buffer, max(start.end - stream.offset - 1, 0)), 256):
            if size := format.complete(stream.buffer[: line_end.end() + line_end[0].endswith(b"\r")]):
                stream.take(size)
                return stream.position(settled=True) if stream.offset >= start.end else None
        return None

    def cut(self, format: Format) -> Iterator[Chunk | None]:
        """Chunks to the end of the input, and None whenever it pauses."""
        stream = self.stream
        usual = wanted = format.chunk_size(self.size, stream.head)
        while True:
            stream.fill(wanted)
            window = stream.buffer if len(stream.buffer) < 2 * wanted else stream.buffer[:wanted]
            line, taken, size = stream.line, stream.offset, format.complete(window)
            if stream.ended and len(window) == len(stream.buffer):
                yield self._last_chunk(format, size)
                return
            if size:
                yield Chunk(self._parser(format, stream.take(size), line), stream.position(settled=True))
            elif len(window) >= wanted:
                yield from format.long_record(self, window)
            wanted = usual if stream.offset > taken else max(wanted, min(2 * len(window), MAX_RECORD + 1))
            if stream.paused:
                yield None

    def _parser(self, format: Format, data: memoryview, line: int) -> partial | None:  # type: ignore[type-arg]
        return partial(format.records, data, line) if len(data) and not self.skimming else None

    def _last_chunk(self, format: Format, complete: int) -> Chunk:
        """The last whole records, and one that has no end unless it waits."""
        stream, line, buffer = self.stream, self.stream.line, self.stream.buffer
        if complete:
            stream.take(complete)
            stream.position(settled=True)
        if stream.buffer or stream.cut or not format.may_end_anywhere:
            complete += len(stream.take(0 if self.waits(format) else format.last(self, stream.buffer)))
        return Chunk(self._parser(format, memoryview(buffer)[:complete], line), stream.position(settled=False))

    def waits(self, format: Format) -> bool:
        """Whether what is left at the end of the input is for a later run."""
        stream = self.stream
        if stream.cut and not self.may_wait:
            raise self.refuse(f"{stream.cut}; is it complete?")
        if self.may_wait and (stream.cut or format.must_wait(stream.buffer)):
            self.waiting = f"line {stream.line}: {stream.cut or 'the last record is half written'}"
        return bool(self.waiting)


def _is_enough_to_decide(head: bytes) -> bool:
    """Whether a pipe has sent a whole line that is no comment."""
    return bool(re.search(rb"^[^#\s].*\n", head.replace(b"-DOCSTART-", b"#"), re.MULTILINE)) or head.count(b"\n") > 9
