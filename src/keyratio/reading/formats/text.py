"""Plain text: a record is a line, of any length."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from keyratio.columns import Strings, Texts
from keyratio.errors import BadRecord
from keyratio.kernel import boundaries
from keyratio.kernel.splitting import last_boundary
from keyratio.kernel.tokens import MAX_TOKEN, TOKEN_TOO_LONG
from keyratio.reading.formats import Format, decoded
from keyratio.reading.records import Chunk, Records
from keyratio.settings import Settings

if TYPE_CHECKING:
    from keyratio.reading.reader import Reader

Piece = tuple[bytes, Sequence[str]] | BadRecord | None  # text with the tokens before it, a fault, or a pause


class Text(Format):
    is_splittable = True
    between_files = b"\n"

    def parse(self, data: Any, line: int) -> Records:
        """Line ends break n-grams anyway, so the kernel takes all the lines as one text."""
        return Records(_one_text(data), line.__add__, singly=partial(self._by_line, data, line))

    @staticmethod
    def _by_line(data: Any, line: int) -> Records:
        lines = Strings(data, *boundaries.lines(data))
        fields = ({"line": number, "text": decoded(text)} for number, text in enumerate(lines.each(), line))
        return Records(Texts.of_strings(lines), line.__add__, fields=lambda: fields)

    def long_record(self, reader: Reader, window: bytes) -> Iterator[Chunk | None]:
        if reader.whole_records:
            yield from super().long_record(reader, window)
            return
        line, pieces = reader.stream.line, self._pieces(reader)
        if self.reading.skip_bad and not reader.skimming:
            pieces = _once_all_are_good(pieces, reader)
        for piece in pieces:
            if isinstance(piece, BadRecord):
                yield Chunk(partial(Records.of_faults, [(line, piece)]))
            elif piece is None or not reader.skimming:
                yield Chunk(partial(Records, _one_text(piece[0]), line.__add__, context=piece[1])) if piece else None

    def _pieces(self, reader: Reader) -> Iterator[Piece]:
        """A long line, in pieces that end between tokens. After a fault, the rest of it is passed over."""
        stream, wanted, is_faulty = reader.stream, reader.size, False
        context: Sequence[str] = ()
        while True:
            stream.fill(wanted)
            window = stream.buffer[:wanted]
            end = min((at for at in map(window.find, (b"\n", b"\r")) if at >= 0), default=None)
            last = end is not None or (stream.ended and len(window) == len(stream.buffer))
            cut, following = len(window) if end is None else end, context
            try:
                if not is_faulty and (not last or (end is None and reader.waits(self))):
                    cut, following = _cut_line(window, context, reader.settings)
            except BadRecord as fault:
                is_faulty = True
                yield fault
            if (text := bytes(stream.take(cut))) and not is_faulty:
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
