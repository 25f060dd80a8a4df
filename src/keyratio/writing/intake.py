"""Turning chunks of records into slabs, in threads, and spilling the tally when it fills."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from keyratio.budget import Budget
from keyratio.errors import BadRecord, InputError
from keyratio.kernel.slabs import Slab, SlabMaker
from keyratio.kernel.tokens import Tokens
from keyratio.labels import LabelIds
from keyratio.reading.records import Chunk, Record, Table
from keyratio.reading.source import Source
from keyratio.reading.stream import STDIN, Position
from keyratio.settings import Settings
from keyratio.writing.tally import Arena, Tally


class Work(NamedTuple):
    source: Source
    chunk: Chunk
    sign: int = 1  # -1 takes the chunk's counts back


class Counted(NamedTuple):
    """A chunk after a thread has been through it. If `error` is set, the slab stops before the bad record."""

    source: Source
    position: Position | None
    sign: int
    slab: Slab
    tables: list[Table]
    skipped: int
    error: InputError | None


@dataclass
class Intake:
    """`new_maker` chooses which occurrences are kept; by default, all."""

    settings: Settings
    budget: Budget
    known_labels: Mapping[str, int] = field(default_factory=dict)
    new_maker: Callable[[], SlabMaker] | None = None

    def __post_init__(self) -> None:
        self.label_ids = LabelIds(self.known_labels)
        self.tally = Tally(self.label_ids, self.budget)
        # A capped store's file must stay near its cap, and a whole tally is written before it can fold.
        self._limit = min(self.budget.tally, (self.settings.max_ledger or 2**63) // 2)
        characters = 4 if self.settings.tokenizer == "chars" else 1
        self.chunk_size = max(1024, min(self.budget.chunk, self._limit // 8) // len(self.settings.orders) // characters)
        self._arena = Arena(self.budget)
        self._idle: list[tuple[Tokens, SlabMaker]] = []

    @property
    def full(self) -> bool:
        return self.tally.nbytes >= self._limit

    def discard(self) -> None:
        self.tally, self._arena = Tally(self.label_ids, self.budget), Arena(self.budget)

    def workbench(self) -> tuple[Tokens, SlabMaker]:
        maker = self.new_maker() if self.new_maker else SlabMaker(*self.settings.ngrams)
        return self.settings.new_tokens(self.label_ids), maker

    def make_slab(self, tokens: Tokens, maker: SlabMaker) -> Slab:
        return maker.make(tokens, self._arena.allocate)

    def count(self, items: Iterable[Work | None]) -> Generator[Counted | None]:
        """Each chunk in order, and None for each pause. The caller passes them to `accept`."""
        return self.budget.map(self._count, items)

    def _count(self, work: Work | None) -> Counted | None:
        if work is None:
            return None
        source, chunk, sign = work
        try:
            bench = self._idle.pop()
        except IndexError:
            bench = self.workbench()
        skipped, error = 0, None
        for record, fault in faults(chunk.records, bench[0]):
            if not source.reading.skip_bad:
                error = located(source, record, fault)
                break
            skipped += sign > 0
        slab = self.make_slab(*bench)
        self._idle.append(bench)
        return Counted(source, chunk.position, sign, slab, chunk.tables, skipped, error)

    def accept(self, counted: Counted) -> None:
        self.tally.add_slab(counted.slab, counted.sign)
        for table in counted.tables:
            self.tally.add_table(table, counted.sign)

    def read(self, items: Iterable[Work | None], spill: Callable[[], None]) -> int:
        """Count everything, calling `spill` to empty a full tally. Return the number of records skipped."""
        skipped = 0
        for counted in filter(None, self.count(items)):
            if counted.error:
                raise counted.error
            if self.full:
                spill()
            self.accept(counted)
            skipped += counted.skipped
        return skipped

    def whole(self, sources: Iterable[Source]) -> Iterator[Work | None]:
        for source in sources:
            with source.open(self.settings, self.chunk_size) as opened:
                yield from (Work(source, chunk) if chunk else None for chunk in opened.chunks())


def faults(records: list[Record], tokens: Tokens) -> Iterator[tuple[Record, BadRecord]]:
    """Add records to the buffer, yielding each bad one in its turn."""
    for bulk in records:
        try:
            bulk.add_to(tokens)
        except BadRecord:
            for record in bulk.singly():
                try:
                    record.add_to(tokens)
                except BadRecord as fault:
                    yield record, fault


def located(source: Source, record: Record, fault: BadRecord) -> InputError:
    name = "<stdin>" if source.path == STDIN else source.path
    cause = str(fault).replace("not valid UTF-8", f"not valid {source.reading.encoding.upper()}")
    return InputError(f"{name}:{record.line + fault.line}: {cause}")
