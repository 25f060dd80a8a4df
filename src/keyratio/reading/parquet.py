"""Parquet, a batch of rows at a time. Messages number its rows as lines."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import count

from keyratio.errors import import_extra
from keyratio.reading.fields import FieldPicker, no_such_field
from keyratio.reading.reader import Reader
from keyratio.reading.records import Chunk
from keyratio.reading.stream import Position


class ParquetReader(Reader):
    _first_row = 1

    def resume(self, start: Position, *, verify: bool) -> None:
        self._first_row = start.line

    def chunks(self) -> Iterator[Chunk | None]:
        arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
        if self.stream.pipe:
            raise self.refuse("Parquet cannot be read from a pipe; give the file's path")
        self.stream.skip_to(2**63)  # rows lie all over the file, so its digest covers it whole
        whole = self.stream.position(settled=True)
        ending = os.pread(self.stream.file.fileno(), 4, max(self.stream.status.st_size - 4, 0))
        if self.may_wait and self.stream.head.startswith(b"PAR1") and ending != b"PAR1":
            self.waiting = "it has no Parquet footer yet"
            yield Chunk([], Position())
            return
        picker, row = FieldPicker(self.reading), 1
        try:
            with parquet.ParquetFile(self.stream.file, buffer_size=1 << 20, pre_buffer=False) as file:
                names = file.schema_arrow.names
                paths = picker.paths(tuple(names))
                if self.reading.label_field and not paths[1]:
                    raise self.refuse(no_such_field([self.reading.label_field], names, "--label-field"), 1)
                columns = None if self.whole_records or not paths[0] else list({path[0] for path in paths if path})
                stop = self.stop.line if self.stop else file.metadata.num_rows + 1
                for batch in () if self.skimming else file.iter_batches(512, columns=columns, use_threads=False):
                    batch = batch.slice(0, stop - row)
                    skipped = min(max(self._first_row - row, 0), len(batch))
                    records = list(map(picker.record, count(row + skipped), batch.slice(skipped).to_pylist()))
                    row += len(batch)
                    if records:
                        yield Chunk(records, whole._replace(line=row))
        except (arrow.ArrowException, OSError) as error:
            raise self.refuse(f"not readable as Parquet ({str(error).strip()}); is it complete?", row) from None
        yield Chunk([], whole._replace(line=stop))
