"""A file or pipe as UTF-8 bytes, with the place reached and a digest of all before it."""

from __future__ import annotations

import codecs
import os
import queue
import stat
import threading
import time
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

from xxhash import xxh3_64

from keyratio.errors import InputError
from keyratio.kernel.splitting import count_lines

STDIN = "-"
PAUSE_SECONDS = 0.1
PLAIN_SUFFIXES = (
    ".txt",
    ".log",
    ".conll",
    ".conllu",
    ".bio",
    ".ndjson",
    ".csv",
    ".tsv",
    ".json",
    ".jsonl",
    ".parquet",
)


class Position(NamedTuple):
    """How far a file has been counted. A last record with no end lies between `settled` and `end`."""

    settled: int = 0
    line: int = 1  # at `settled`
    end: int = 0
    digest: int = xxh3_64().intdigest()  # of the bytes before `end`


def is_pipe(path: str) -> bool:
    return path == STDIN or not stat.S_ISREG(os.stat(path).st_mode)


def _blocks(file: BinaryIO, plain: bool, size: int, encoding: str) -> Iterator[bytes]:
    with file:
        source = file
        if not plain:
            from xopen import xopen  # takes as long to import as 10 MB take to count

            source = xopen(file, "rb", threads=0)
        # A byte that does not decode stays invalid, so that it is reported with its line.
        decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
        read: Callable[[int], bytes] = getattr(source, "read1" if not file.seekable() else "read")
        while block := read(size):
            yield block if encoding == "utf-8" else decoder.decode(block).encode("utf-8", "surrogateescape")
        yield decoder.decode(b"", True).encode("utf-8", "surrogateescape")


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
    """Readers look at `buffer`, `fill` it and `take` whole records from its front."""

    def __init__(self, path: str, encoding: str, size: int, end: int | None = None) -> None:
        self.name = "<stdin>" if path == STDIN else path
        self.buffer = b""
        self.offset = 0
        self.line = 1
        self.ended = False
        self.paused = False
        self._end = end
        self._digest = xxh3_64()
        self._settled = Position()
        self.pipe = is_pipe(path)
        self._file = open(0 if path == STDIN else path, "rb", closefd=path != STDIN)  # noqa: SIM115
        self.seekable = path.lower().endswith(PLAIN_SUFFIXES) and encoding == "utf-8" and not self.pipe
        blocks = _blocks(self._file, path.lower().endswith(PLAIN_SUFFIXES), size, encoding)
        self._blocks: Iterator[bytes | None] = _Pump(blocks) if self.pipe else blocks
        self._silent = False

    def close(self) -> None:
        if not self.pipe:  # a thread may be blocked on a pipe
            self._file.close()

    def wind_down(self) -> bool:
        """Take no more from a pipe, and say whether all that was taken has come through."""
        if not isinstance(self._blocks, _Pump):
            return True
        self._blocks.stopping = True
        return self._silent

    def bytes_read(self) -> int:
        """Of the file as it lies on disk."""
        return self.offset if self.pipe or self._file.closed else self._file.tell()

    def fill(self, size: int) -> None:
        """Read until the buffer holds `size` bytes, or the input ends or pauses."""
        parts, held = [self.buffer], len(self.buffer)
        self.paused = self._silent = False
        deadline = time.monotonic() + PAUSE_SECONDS
        while held < size and not self.ended:
            try:
                block = next(self._blocks)
            except StopIteration:
                self.ended = True
                break
            except Exception as error:  # each decompressor and codec has errors of its own
                line = self.line + sum(map(count_lines, parts))
                remedy = "check --encoding" if isinstance(error, UnicodeError) else "is it complete and undamaged?"
                raise InputError(f"{self.name}:{line}: cannot read further ({error}); {remedy}") from None
            if block is None:
                self.paused = self._silent = True
                break
            if self._end is not None and self.offset + held + len(block) >= self._end:
                block, self.ended = block[: self._end - self.offset - held], True
            parts.append(block)
            held += len(block)
            if self.pipe and time.monotonic() > deadline:  # a trickle must not wait for a full buffer
                self.paused = True
                break
        self.buffer = b"".join(parts)

    def take(self, size: int) -> bytes:
        data, self.buffer = self.buffer[:size], self.buffer[size:]
        self.offset += len(data)
        self.line += count_lines(data)
        self._digest.update(data)
        return data

    def skip_to(self, offset: int) -> None:
        while self.offset < offset and (self.buffer or not self.ended):
            self.fill(1)
            self.take(offset - self.offset)

    def jump_to(self, position: Position) -> None:
        """Go to the start of a record without reading what lies before it. Digests then mean nothing."""
        if self.seekable and not self.ended and position.settled > self.offset + len(self.buffer):
            self._file.seek(position.settled)
            self.buffer, self.offset = b"", position.settled
        self.skip_to(position.settled)
        self.line = position.line

    def position(self, *, settled: bool) -> Position:
        """The place reached. `settled` says that no later bytes can belong to a record already taken."""
        if settled:
            self._settled = Position(self.offset, self.line)
        return self._settled._replace(end=self.offset, digest=self._digest.intdigest())
