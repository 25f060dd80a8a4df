"""Turning chunks of records into entries of the tally, in threads, and spilling the tally when it fills."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from keyratio.budget import FILE_BYTES, Budget
from keyratio.errors import InputError
from keyratio.ingest.file_batch import FileBatch, in_batches
from keyratio.ingest.tally import Arena, Entry, Tally
from keyratio.kernel.counting.rows import TOTAL
from keyratio.kernel.counting.sieving import Sieve
from keyratio.kernel.counting.slabs import SlabMaker
from keyratio.kernel.text.tokens import Tokens
from keyratio.labels import LabelIds, WithoutLabels
from keyratio.periods import NO_PERIOD, current_period
from keyratio.reading.feeding import Feed
from keyratio.reading.records import Chunk
from keyratio.reading.source import Source, located
from keyratio.reading.understanding import Sample, Understood
from keyratio.settings import Settings
from keyratio.threads import in_order
from keyratio.tracking.task import Event, Failed, FileRange, Reached, Work
from keyratio.wording import warn

log = logging.getLogger("keyratio")

_MOST_SLABS = 6


class Counted(NamedTuple):
    """Work, or a part of it, after a thread has been through it. With an `error`, it stops before the bad record."""

    source: Source
    entries: list[Entry]
    bytes_read: int = 0
    skipped: int = 0
    sample: Sample = Sample()
    error: InputError | None = None
    is_torn: bool = False  # earlier entries hold a part of the bad record
    periods: Collection[str] = ()  # that it has counts in, besides those of its entries
    ends: Sequence[Reached] = ()  # of small files, whose counts it has all of


Outcome = Counted | Reached | Failed | None


@dataclass
class Pipeline:
    """`spill` empties a full tally. `sieve` chooses which occurrences are kept; by default, all."""

    settings: Settings
    budget: Budget
    label_ids: LabelIds
    spill: Callable[[], None]
    sieve: Sieve | None = None
    orders: tuple[int, int] | None = None  # by default, those of the settings

    def __post_init__(self) -> None:
        self.tally = Tally(self.label_ids, self.budget)
        # Until a capped store has folded, a whole tally is written before it can, and its file must stay near its cap.
        self.limit = min(self.budget.tally, (self.settings.max_ledger or 2**63) // 2)
        characters = 4 if self.settings.tokenizer == "chars" else 1
        self.chunk_size = max(1024, min(self.budget.chunk, self.limit // 8) // len(self.settings.orders) // characters)
        self.weight_limit = self.chunk_size // 2
        self.understood = Understood()
        self._listed_bytes = self._held_bytes = 0  # of the budget, by the lists of files and by their reader
        self.arena = Arena(self.budget)
        self._idle: list[tuple[Tokens, SlabMaker]] = []

    def make_room_for(self, files: int) -> None:
        self._listed_bytes = min(files, self.budget.listed_files) * FILE_BYTES

    def add(self, entries: Iterable[Entry]) -> None:
        if self.tally.nbytes:
            room = min(self.limit, self.budget.tally - self._listed_bytes - self._held_bytes)
            if self.tally.nbytes >= max(room, self.limit // 16) or self.tally.is_too_wide:
                self.spill()
        self.tally.extend(entries)

    def discard(self) -> None:
        self.tally, self.arena, self._idle = Tally(self.label_ids, self.budget), Arena(self.budget), []

    def _new_buffers(self) -> tuple[Tokens, SlabMaker]:
        maker = SlabMaker(*self.orders or self.settings.ngrams, self.settings.count == "documents", self.sieve)
        return self.settings.new_tokens(self.label_ids), maker

    def take_buffers(self) -> tuple[Tokens, SlabMaker]:
        try:
            return self._idle.pop()
        except IndexError:
            return self._new_buffers()

    def give_back(self, tokens: Tokens, maker: SlabMaker) -> None:
        tokens.clear()
        self._idle.append((tokens, maker))

    def entry(self, tokens: Tokens, maker: SlabMaker, weight: int = 1, period: str = NO_PERIOD) -> Entry:
        """Empty a token buffer."""
        return Entry.of_slab(maker.make(tokens, self.arena.allocate), weight, tokens.provenance, period)

    def count(self, events: Iterable[Event | FileBatch[Any]]) -> Generator[Outcome]:
        """The same events in the same order, with the work done."""
        with closing(in_order(self.budget, self._begin, events, only=Work | FileBatch)) as results:
            for outcomes in results:
                yield from outcomes

    def _begin(self, item: Event | FileBatch[Any]) -> Iterable[Outcome]:
        """A chunk can stand for any amount of counts, so a thread makes only the first. The caller makes the rest."""
        if isinstance(item, FileBatch):
            joint = self._together(item)
            return [joint] if joint else chain.from_iterable(map(self._begin, item.one_by_one()))
        if not isinstance(item, Work):
            return [item]
        self._held_bytes = item.chunk.held_bytes
        outcomes = self._counted(item)
        return chain(list(islice(outcomes, _MOST_SLABS)), outcomes)

    def _together(self, batch: FileBatch[Any]) -> Counted | None:
        """None if the files have to be counted one by one."""
        source = batch.parts[0].source
        work = Work(source, Chunk(partial(batch.format.records_of_files, batch.contents)), batch.sign)
        done = list(islice(self._counted(work), _MOST_SLABS + 1))
        if len(done) > _MOST_SLABS or any(counted.error or counted.skipped for counted in done):
            return None
        if source.reading.must_be_used - self.understood.used - dict(done[-1].sample.used).keys():
            return None
        entries = [entry for counted in done for entry in counted.entries]
        nbytes = sum(part.source.stat.size for part in batch.parts)
        return done[-1]._replace(entries=entries, bytes_read=nbytes, ends=batch.ends)

    def _counted(self, work: Work) -> Iterator[Counted]:
        source, chunk, sign, bytes_read = work
        assert chunk.load is not None
        records, buffers, reading = chunk.load(), self.take_buffers(), source.reading
        counted = Counted(source, [], bytes_read, sample=self.understood.sample(source, records, self.settings))
        ids = WithoutLabels(self.label_ids, reading.dropped_labels) if reading.dropped_labels else self.label_ids
        tokens, maker = (self.settings.new_tokens(ids), buffers[1]) if reading.dropped_labels else buffers
        usual = current_period(reading.per) if source.pipe and reading.per else reading.period
        met: set[int] = set()  # for the report on a file
        part = counted.sample._replace(unmatched=0)  # the last outcome has the numbers

        def noted(entry: Entry, period: str) -> list[Entry]:
            met.update(entry.counts.labels.tolist() if source.path else ())
            return [entry._replace(period=period or usual)] if reading.counts_in(period or usual) else []

        feed, skipped = Feed(records, tokens, reading, self.weight_limit), 0
        for fault in feed:
            if fault is None:
                yield Counted(source, noted(self.entry(tokens, maker, sign), feed.period), bytes_read, sample=part)
            elif reading.skip_bad:
                skipped += sign > 0
            else:
                counted = counted._replace(error=located(source, *fault), is_torn=feed.is_torn)
                break
        entries = noted(self.entry(tokens, maker, sign), feed.period)
        if table := records.frequencies:
            labels = tuple(name for name in table.labels if ids[name])
            entries += noted(Entry.of_frequencies(table._replace(labels=labels), self.label_ids, sign), usual)
        self.give_back(*buffers)
        names = frozenset(map(self.label_ids.names.__getitem__, met - {TOTAL}))
        sample = counted.sample._replace(labels=names)
        yield counted._replace(entries=entries, skipped=skipped, sample=sample if sign > 0 else part)

    def read(self, ranges: Iterable[FileRange], see: Callable[[Counted], None] | None = None) -> None:
        """Count them all, or raise."""
        events = in_batches(ranges, lambda part: part.work(self.settings, self.chunk_size), self.chunk_size)
        with closing(self.count(events)) as done:
            for counted in done:
                if isinstance(counted, Counted):
                    if counted.error:
                        raise counted.error
                    self.add(counted.entries)
                    self.understood.skipped += counted.skipped
                    for note in self.understood.see(counted.sample):
                        warn(note)
                    if see:
                        see(counted)
