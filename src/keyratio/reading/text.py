"""Plain text: a record is a line, of any length."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from keyratio.errors import BadRecord
from keyratio.reading.reader import Reader
from keyratio.reading.records import Chunk, Fault, Lines, Record, cut_line, first_fault


class TextReader(Reader):
    in_bulk = splittable = True

    def parse(self, line: int, data: bytes) -> list[Record]:
        return [Lines(line, self.reading.labels, data)]

    def long_record(self, window: bytes) -> Iterator[Chunk | None]:
        if self.whole_records:
            yield from super().long_record(window)
        elif self.reading.skip_bad and not self.skimming:
            yield from self._once_all_are_good(self._pieces())
        else:
            yield from self._pieces()

    def _pieces(self) -> Iterator[Chunk | None]:
        """A long line, in pieces that end between tokens. After a fault, the rest of it is passed over."""
        stream, line, wanted = self.stream, self.stream.line, self.size
        context: Sequence[str] = ()
        faulty = False
        while True:
            stream.fill(wanted)
            window = stream.buffer[:wanted]
            end = min((at for at in map(window.find, (b"\n", b"\r")) if at >= 0), default=None)
            last = end is not None or (stream.ended and len(window) == len(stream.buffer))
            cut, following = len(window) if end is None else end, context
            try:
                if not faulty and (not last or (end is None and self.waits())):
                    cut, following = cut_line(window, context, self.settings)
            except BadRecord as error:
                faulty = True
                yield Chunk([Fault(line, (), str(error))])
            piece = stream.take(cut)
            if piece and not faulty and not self.skimming:
                yield Chunk([Lines(line, self.reading.labels, piece, context)])
            if last:
                return
            context, wanted = following, self.size if cut else 2 * wanted
            if stream.paused:
                yield None

    def _once_all_are_good(self, pieces: Iterator[Chunk | None]) -> Iterator[Chunk | None]:
        """A line is skipped whole, so its pieces wait, on disk if need be, until the last has been seen."""
        import pickle
        from tempfile import SpooledTemporaryFile

        with SpooledTemporaryFile(8 * self.size) as held:
            count, fault = 0, None
            for chunk in pieces:
                if chunk is None:
                    yield None
                elif not (fault := fault or first_fault(chunk.records, self.settings)):
                    pickle.dump(chunk, held)
                    count += 1
            held.seek(0)
            yield from [Chunk([fault])] if fault else (pickle.load(held) for _ in range(count))
