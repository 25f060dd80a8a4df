"""A file or pipe as UTF-8 bytes, with the place reached and a digest of all before it."""

from __future__ import annotations

import os
import queue
import stat
import threading
import time
from collections.abc import Iterator
from io import FileIO
from itertools import chain
from typing import Any, NamedTuple

from xxhash import xxh3_64

from keyratio import remote
from keyratio.errors import BadRecord, Error, InputError
from keyratio.kernel.text.boundaries import count_lines
from keyratio.reading import decoding
from keyratio.reading.binaries import COLUMNAR_MAGICS, is_binary, refuse_binary
from keyratio.reading.options import Reading

STDIN = "-"
PAUSE_SECONDS = 0.1
HEAD_BYTES = 64 << 10
TAIL_BYTES = 1 << 10


class Position(NamedTuple):
    """How far a file has been counted. A last record with no end lies between `settled` and `end`."""

    settled: int = 0
    line: int = 1  # at `settled`
    end: int = 0
    digest: int | None = xxh3_64().intdigest()  # of the bytes before `end`, if it is known


def is_plain(start: bytes) -> bool:
    """Whether a UTF-8 file that starts so would pass through a stream unchanged."""
    return not (start.startswith(b"\0") or decoding.may_be_compressed(start) or is_binary(start))


class _Pump:
    """Reads a pipe in a thread, so that iteration can give None whenever the input pauses."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self.stopping = False
        self._arrived: queue.Queue[bytes | Exception | None] = queue.Queue(4)
        threading.Thread(target=self._pump, args=[blocks], daemon=True).start()

    def _pump(self, blocks: Iterator[bytes]) -> None:
        try:
            for block in blocks:
                self._arrived.put(block)
                if self.stopping:
                    return
            self._arrived.put(None)
        except Exception as error:
            self._arrived.put(error)

    def __iter__(self) -> _Pump:
        return self

    def __next__(self) -> bytes | None:
        try:
            item = self._arrived.get(timeout=PAUSE_SECONDS)
        except queue.Empty:
            return None
        if isinstance(item, bytes):
            return item
        raise item or StopIteration


class Stream:
    """Readers look at `buffer`, `fill` it and `take` whole records from its front.

    Offsets start after the `hole` of NULs that truncating a log under its writer leaves. `cut` says why the input
    stopped midway, if it did.
    """

    def __init__(
        self, path: str, reading: Reading, size: int, end: int | None = None, limit: int | None = None
    ) -> None:
        """`end` is an offset in the text, and `limit` one in the file."""
        self.name = "<stdin>" if path == STDIN else remote.without_secrets(path) if remote.is_url(path) else path
        self.buffer = self.head = self.tail = b""
        self.offset = self.hole = 0
        self.line = 1
        self.ended = self.paused = self.seekable = self._silent = False
        self.cut = ""
        self._end = end
        self._digest = xxh3_64()
        self._settled = 0, 1
        self.file: Any = (
            remote.open_url(path)
            if remote.is_url(path)
            else FileIO(0 if path == STDIN else path, closefd=path != STDIN)
        )
        status = os.fstat(self.file.fileno()) if isinstance(self.file, FileIO) else None
        self.inode = status.st_ino if status else 0
        self.pipe = path == STDIN or bool(status and not stat.S_ISREG(status.st_mode))
        blocks = self._text_blocks(reading, size, limit)
        self._blocks: Iterator[bytes | None] = _Pump(blocks) if self.pipe else blocks

    def _text_blocks(self, reading: Reading, size: int, limit: int | None) -> Iterator[bytes]:
        blocks = decoding.file_blocks(self.file, size, limit)
        head, decompressor = decoding.decompressor_for(blocks, self.name)
        blocks = chain([head], blocks)
        if decompressor:
            head, blocks = decoding.with_start(decoding.decompressed(blocks, decompressor, size))
        is_table, is_workbook = head.startswith(COLUMNAR_MAGICS), decoding.is_workbook(head, self.name)
        self.seekable = (
            bool(self.inode)
            and not (decompressor or is_workbook or self.pipe)
            and (is_table or reading.encoding == "utf-8")
        )
        if is_workbook:
            blocks = decoding.sheet_as_csv(blocks, reading.sheet)
        elif reading.sheet:
            raise BadRecord("it has no use for --sheet; leave that out")
        elif not is_table:
            refuse_binary(head)
            blocks = blocks if reading.encoding == "utf-8" else decoding.transcoded(blocks, reading.encoding)
        for block in blocks:
            text = block.lstrip(b"\0") if block[:1] != b"\0" or block != bytes(len(block)) else b""
            self.hole += len(block) - len(text)
            if text:
                yield text
                yield from blocks

    def close(self) -> None:
        if not self.pipe:  # a thread may be blocked on a pipe
            self.file.close()
            self._blocks = iter(())  # they refer to the stream, which would keep its buffers until a collection

    def wind_down(self) -> bool:
        """Take no more from a pipe, and say whether all that was taken has come through."""
        if not isinstance(self._blocks, _Pump):
            return True
        self._blocks.stopping = True
        return self._silent

    def bytes_read(self) -> int:
        """Of the file as it lies on disk."""
        return self.offset if not self.inode or self.pipe or self.file.closed else self.file.tell()

    def fill(self, size: int) -> None:
        """Read until the buffer holds `size` bytes, or the input ends or pauses."""
        self.paused = self._silent = False
        if self.ended or len(self.buffer) >= size:
            return
        parts, held = [self.buffer], len(self.buffer)
        deadline = time.monotonic() + PAUSE_SECONDS
        while held < size and not self.ended:
            try:
                block = next(self._blocks)
            except StopIteration:
                self.ended = True
                break
            except EOFError as error:
                self.ended, self.cut = True, str(error)
                break
            except Error as error:
                raise InputError(f"{self.name}: {error}") from None
            except Exception as error:  # each decompressor and codec has errors of its own
                line = self.line + sum(map(count_lines, parts))
                remedy = "check --encoding" if isinstance(error, UnicodeError) else "is it undamaged?"
                raise InputError(f"{self.name}:{line}: cannot read further ({error}); {remedy}") from None
            if block is None:
                self.paused = self._silent = True
                break
            if self._end is not None and self.offset + held + len(block) >= self._end:
                block, self.ended = block[: self._end - self.offset - held], True
            if self.offset + held == len(self.head) < HEAD_BYTES:
                self.head += block[: HEAD_BYTES - len(self.head)]
            parts.append(block)
            held += len(block)
            if self.pipe and time.monotonic() > deadline:  # a trickle must not wait for a full buffer
                self.paused = True
                break
        self.buffer = b"".join(filter(None, parts))

    def take(self, size: int) -> memoryview:
        # A view saves a copy, but keeps the whole buffer alive.
        data = memoryview(self.buffer if 2 * size > len(self.buffer) else self.buffer[:size])[:size]
        self.buffer = self.buffer[size:]
        self.offset += len(data)
        self.line += count_lines(data)
        self._digest.update(data)
        self.tail = (self.tail + data[-TAIL_BYTES:])[-TAIL_BYTES:]
        return data

    def skip_to(self, offset: int) -> None:
        while self.offset < offset and (self.buffer or not self.ended):
            self.fill(1)
            self.take(offset - self.offset)

    def whole_file(self) -> Any:
        """Read to the end, and give what was read as a file that can be read anywhere."""
        from tempfile import TemporaryFile

        file = self.file if self.seekable else TemporaryFile()  # noqa: SIM115
        while self.buffer or not self.ended:
            self.fill(1)
            data = self.take(len(self.buffer))
            file.write(data) if file is not self.file else None
        file.flush()
        return file

    def jump_to(self, position: Position) -> None:
        """Go to the start of a record without reading what lies before it. Digests then start there."""
        if self.seekable and not self.ended and position.settled > self.offset + len(self.buffer):
            self.file.seek(self.hole + position.settled)
            self.buffer, self.offset = b"", position.settled
        self.skip_to(position.settled)
        self.line, self._digest = position.line, xxh3_64()

    def digest_at(self, end: int) -> int | None:
        """Read on to `end`. None if the input stops before it."""
        self.skip_to(end)
        return self._digest.intdigest() if self.offset == end else None

    def position(self, *, settled: bool) -> Position:
        """The place reached. `settled` says that no later bytes can belong to a record already taken."""
        if settled:
            self._settled = self.offset, self.line
        return Position(*self._settled, self.offset, self._digest.intdigest())
