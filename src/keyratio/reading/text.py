"""Plain text: a record is a line, of any length."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from keyratio.errors import BadRecord
from keyratio.reading.reader import Reader
from keyratio.reading.records import Chunk, Fault, Lines, Record, cut_line


class TextReader(Reader):
    in_bulk = splittable = True
    _context: Sequence[str] = ()

    def parse(self, line: int, data: bytes) -> list[Record]:
        context, self._context = self._context, ()
        return [Lines(line, self.reading.labels, data, context)]

    def long_record(self, window: bytes) -> Iterator[Chunk]:
        if self.whole_records:
            yield from super().long_record(window)
            return
        line = self.stream.line
        try:
            cut, following = cut_line(window.removesuffix(b"\r"), self._context, self.settings)
        except BadRecord as error:
            self.stream.take(len(window.removesuffix(b"\r")))
            self._context = ()
            yield Chunk([Fault(line, (), str(error))])
            self._skip_rest_of_line()
            return
        if cut:
            records = self.parse(line, self.stream.take(cut))
            self._context = following
            yield Chunk(records)

    def _skip_rest_of_line(self) -> None:
        while self.stream.buffer or not self.stream.ended:
            self.stream.fill(1)
            ends = [at for at in map(self.stream.buffer.find, (b"\n", b"\r")) if at >= 0]
            self.stream.take(min(ends, default=len(self.stream.buffer)))
            if ends:
                return
