"""Plain text: a record is a line, a paragraph or the whole file, of any length."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from keyratio.columns import Strings, Texts, bounds_of
from keyratio.errors import BadRecord
from keyratio.frames import Frame
from keyratio.kernel.counting.ngrams import KeySet
from keyratio.kernel.counting.rows import Integers
from keyratio.kernel.text import boundaries
from keyratio.kernel.text.splitting import last_boundary
from keyratio.kernel.text.tokens import MAX_TOKEN, TOKEN_TOO_LONG
from keyratio.reading.formats import UP_TO_BLANK_LINE, Format, lines_before
from keyratio.reading.records import Chunk, Records
from keyratio.settings import Settings

if TYPE_CHECKING:
    from keyratio.reading.reader import Reader

_LINE_END = rb"(?:\r\n|\n|\r(?!\n))"
_ENDS = {"line": re.compile(rb"[\r\n]"), "paragraph": re.compile(rb"%s(?:[ \t]*%s)+" % (_LINE_END, _LINE_END))}
_LINE_ENDS_AS_SPACES = bytes.maketrans(b"\r\n", b"  ")

Piece = tuple[bytes, Sequence[str]] | BadRecord | None  # text with the tokens before it, a fault, or a pause


class Text(Format):
    is_splittable = True
    between_files = b"\n\n"

    def complete(self, data: bytes) -> int:
        if self.reading.unit == "line":
            return super().complete(data)
        match = UP_TO_BLANK_LINE.match(data) if self.reading.unit == "paragraph" else None
        return match.end() if match else 0

    def _first_end(self, data: bytes) -> int | None:
        if self.reading.unit == "file" or (b"\n" not in data and b"\r" not in data):
            return None
        match = _ENDS[self.reading.unit].search(data)
        return match.start() if match else None

    def _unwrapped(self, data: Any) -> Any:
        return data if self.reading.unit == "line" else bytes(data).translate(_LINE_ENDS_AS_SPACES)

    def parse(self, data: Any, line: int) -> Records:
        if self.reading.unit == "line":  # line ends break n-grams anyway, so the kernel takes all as one text
            lines = partial(self._lines, data, line)
            return Records(_one_text(data), line.__add__, singly=lines)
        breaks = _ENDS["paragraph"].finditer(data) if self.reading.unit == "paragraph" else ()
        edges = [0, *(edge for match in breaks for edge in match.span()), len(data)]
        starts, stops = (
            np.array([pair for pair in zip(edges[::2], edges[1::2], strict=True) if pair[0] < pair[1]], np.int64)
            .reshape(-1, 2)
            .T.copy()
        )
        return self._documents(Strings(data, starts, stops), line + lines_before(data, starts))

    def records_of_files(self, files: list[bytes]) -> Records:
        if self.reading.unit != "file":
            return super().records_of_files(files)
        ends = bounds_of(np.array(list(map(len, files))))
        return self.finished(self._documents(Strings(b"".join(files), ends[:-1], ends[1:]), np.ones(len(files), int)))

    def _lines(self, data: Any, line: int) -> Records:
        starts, stops = boundaries.lines(data)
        return self._documents(Strings(data, starts, stops), np.arange(line, line + len(starts)))

    def _documents(self, written: Strings, lines: Integers) -> Records:
        texts = Texts.of_strings(written._replace(data=self._unwrapped(written.data)))
        frame = partial(Frame, len(lines), {"line": lines, "text": written})
        return Records(texts, lines.item, used=self._used, format=self.name, fields=frame, as_written=written)

    @property
    def _used(self) -> dict[str, str]:
        return {} if self.reading.unit == "line" else {"unit": self.reading.unit}

    def long_record(self, reader: Reader, window: bytes) -> Iterator[Chunk | None]:
        if reader.whole_records:
            yield from super().long_record(reader, window)
            return
        line, pieces = reader.stream.line, self._pieces(reader)
        if self.reading.skip_bad and not reader.skimming:
            pieces = _once_all_are_good(pieces, reader)
        met_keys, records = KeySet(), partial(Records, line_of=line.__add__, used=self._used, format=self.name)
        for piece in pieces:
            if isinstance(piece, BadRecord):
                yield Chunk(partial(Records.of_faults, [(line, piece)]))
            elif piece is None or not reader.skimming:
                yield Chunk(partial(records, _one_text(piece[0]), earlier=(piece[1], met_keys))) if piece else None

    def _pieces(self, reader: Reader) -> Iterator[Piece]:
        """A long line, in pieces that end between tokens. After a fault, the rest of it is passed over."""
        stream, wanted, is_faulty = reader.stream, reader.size, False
        context: Sequence[str] = ()
        while True:
            stream.fill(wanted)
            window = stream.buffer[:wanted]
            end = self._first_end(window)
            last = end is not None or (stream.ended and len(window) == len(stream.buffer))
            cut, following = len(window) if end is None else end, context
            try:
                if not is_faulty and (not last or (end is None and reader.waits(self))):
                    cut, following = _cut_line(
                        self._unwrapped(window.rstrip() or window[:-8]), context, reader.settings
                    )
            except BadRecord as fault:
                is_faulty = True
                yield fault
            if (text := bytes(self._unwrapped(stream.take(cut)))) and not is_faulty:
                yield text, context
            if last:
                return
            context, wanted = following, reader.size if cut else max(wanted, min(2 * len(window), MAX_TOKEN + 16))
            if stream.paused or is_faulty:  # so that the fault is heard of before the line ends, if it ever does
                yield None


def _one_text(data: Any) -> Texts:
    return Texts.of_strings(Strings(data, np.zeros(1, np.int64), np.array([len(data)])))


def _cut_line(data: bytes, context: Sequence[str], settings: Settings) -> tuple[int, Sequence[str]]:
    """Where to cut the start of a long line (0 if nowhere yet), and the context for what follows the cut."""
    cut, needed = last_boundary(data, settings.tokenizer), settings.ngrams[1] - 1
    if len(data) - cut > MAX_TOKEN + 8:
        raise BadRecord(TOKEN_TOO_LONG)
    tokens = settings.new_tokens(keep_text=True)
    for start in (max(data.rfind(b" ", 0, max(0, cut - 1024)), 0), 0):  # the tail is nearly always enough
        tokens.resume(() if start else context)
        tokens.add(data[start:cut])
        if tokens.count >= needed:
            break
    return cut, tokens.words(max(0, tokens.count - needed), tokens.count)


def _once_all_are_good(pieces: Iterator[Piece], reader: Reader) -> Iterator[Piece]:
    """A line is skipped whole, so its pieces wait, on disk if need be, until the last has been tried."""
    import pickle
    from tempfile import SpooledTemporaryFile

    tokens, count, fault = reader.settings.new_tokens(), 0, None
    with SpooledTemporaryFile(8 * reader.size) as held:
        for piece in pieces:
            if piece is None:
                yield None
            elif isinstance(piece, BadRecord):
                fault = fault or piece
            elif not fault:
                try:
                    tokens.clear()
                    tokens.add(piece[0])
                    pickle.dump(piece, held)
                    count += 1
                except BadRecord as error:
                    fault = error
        held.seek(0)
        yield from [fault] if fault else (pickle.load(held) for _ in range(count))
