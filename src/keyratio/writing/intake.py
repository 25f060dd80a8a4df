"""Turning chunks of records into entries of the tally, in threads, and spilling the tally when it fills."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from keyratio.budget import Budget
from keyratio.errors import BadRecord, InputError
from keyratio.kernel.slabs import SlabMaker
from keyratio.kernel.tokens import Tokens
from keyratio.labels import LabelIds
from keyratio.reading.records import Record
from keyratio.reading.source import Source
from keyratio.reading.stream import STDIN
from keyratio.settings import Settings
from keyratio.threads import in_order
from keyratio.writing.tally import Arena, Entry, Tally
from keyratio.writing.visits import Event, Failed, Reached, Span, Work


class Counted(NamedTuple):
    """Work after a thread has been through it. If `error` is set, the entries stop before the bad record."""

    source: Source
    entries: list[Entry]
    bytes_read: int = 0
    skipped: int = 0
    has_label_field: bool = False
    error: InputError | None = None


Outcome = Counted | Reached | Failed | None


@dataclass
class Intake:
    """`spill` empties a full tally. `new_maker` chooses which occurrences are kept; by default, all."""

    settings: Settings
    budget: Budget
    known_labels: Mapping[str, int]
    spill: Callable[[], None]
    new_maker: Callable[[], SlabMaker] | None = None

    def __post_init__(self) -> None:
        self.label_ids = LabelIds(self.known_labels)
        self.tally = Tally(self.label_ids, self.budget)
        # A capped store's file must stay near its cap, and a whole tally is written before it can fold.
        self._limit = min(self.budget.tally, (self.settings.max_ledger or 2**63) // 2)
        characters = 4 if self.settings.tokenizer == "chars" else 1
        self.chunk_size = max(1024, min(self.budget.chunk, self._limit // 8) // len(self.settings.orders) // characters)
        self.has_label_field = False
        self._arena = Arena(self.budget)
        self._idle: list[tuple[Tokens, SlabMaker]] = []

    def add(self, entries: Iterable[Entry]) -> None:
        if self.tally.nbytes >= self._limit:
            self.spill()
        self.tally.extend(entries)

    def discard(self) -> None:
        self.tally, self._arena, self._idle = Tally(self.label_ids, self.budget), Arena(self.budget), []

    def workbench(self) -> tuple[Tokens, SlabMaker]:
        maker = self.new_maker() if self.new_maker else SlabMaker(*self.settings.ngrams)
        return self.settings.new_tokens(self.label_ids), maker

    def entry(self, tokens: Tokens, maker: SlabMaker, sign: int = 1) -> Entry:
        """Empty a token buffer."""
        return Entry.of_slab(maker.make(tokens, self._arena.allocate), sign)

    def count(self, events: Iterable[Event]) -> Generator[Outcome]:
        """The same events in the same order, with the work done."""
        return in_order(self.budget, self._count, events, only=Work)

    def _count(self, work: Event) -> Outcome:
        if not isinstance(work, Work):
            return work
        source, chunk, sign, bytes_read = work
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
        entries = [self.entry(*bench, sign), *(Entry.of_table(table, self.label_ids, sign) for table in chunk.tables)]
        self._idle.append(bench)
        return Counted(source, entries, bytes_read, skipped, chunk.has_label_field, error)

    def read(self, spans: Iterable[Span], see: Callable[[Counted], None] | None = None) -> int:
        """Count all the spans, or raise. Return the number of records skipped."""
        skipped = 0
        with closing(self.count(work for span in spans for work in span.work(self.settings, self.chunk_size))) as done:
            for counted in done:
                if isinstance(counted, Counted):
                    if counted.error:
                        raise counted.error
                    self.add(counted.entries)
                    skipped += counted.skipped
                    self.has_label_field |= counted.has_label_field
                    if see:
                        see(counted)
        return skipped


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
