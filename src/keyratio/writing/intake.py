"""Turning chunks of records into entries of the tally, in threads, and spilling the tally when it fills."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from keyratio.budget import Budget
from keyratio.errors import InputError
from keyratio.kernel.counting.sieving import Sieve
from keyratio.kernel.counting.slabs import SlabMaker
from keyratio.kernel.text.tokens import Tokens
from keyratio.labels import LabelIds, WithoutLabels
from keyratio.periods import current_period
from keyratio.reading.feeding import Feed
from keyratio.reading.records import Chunk
from keyratio.reading.source import Source, located
from keyratio.reading.understanding import Sample, Understood
from keyratio.settings import Settings
from keyratio.threads import in_order
from keyratio.wording import warn
from keyratio.writing.tally import Arena, Entry, Tally
from keyratio.writing.visits import Event, Failed, Reached, Span, Work

log = logging.getLogger("keyratio")

_LISTED_BYTES, PLANNED_BYTES = 1 << 10, 6 << 10  # for each file of a call, and for each of a round
_MOST_SLABS = 6
_FILE_WEIGHT = 1024  # so that a parcel holds only so many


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
    companions: int = 0  # the number of files after this one whose counts it has too


class _Parcel(list[Work | Reached]):
    """The events of several small files, which are parsed as one."""


Outcome = Counted | Reached | Failed | None


@dataclass
class Intake:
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
        self._listed_bytes = self._held_bytes = 0  # of the budget, by the list of files and by their reader
        self.arena = Arena(self.budget)
        self._idle: list[tuple[Tokens, SlabMaker]] = []

    def make_room_for(self, files: int, planned: int = 0) -> None:
        """For the list of a call's files, and the plans of those in one round."""
        self._listed_bytes = files * _LISTED_BYTES + planned * PLANNED_BYTES

    def add(self, entries: Iterable[Entry]) -> None:
        room = min(self.limit, self.budget.tally - self._listed_bytes - self._held_bytes)
        if self.tally.nbytes >= max(room, self.limit // 16) or self.tally.is_too_wide:
            self.spill()
        self.tally.extend(entries)

    def discard(self) -> None:
        self.tally, self.arena, self._idle = Tally(self.label_ids, self.budget), Arena(self.budget), []

    def workbench(self) -> tuple[Tokens, SlabMaker]:
        maker = SlabMaker(*self.orders or self.settings.ngrams, self.settings.count == "documents", self.sieve)
        return self.settings.new_tokens(self.label_ids), maker

    def _take_bench(self) -> tuple[Tokens, SlabMaker]:
        try:
            return self._idle.pop()
        except IndexError:
            return self.workbench()

    def entry(self, tokens: Tokens, maker: SlabMaker, weight: int = 1) -> Entry:
        """Empty a token buffer."""
        return Entry.of_slab(maker.make(tokens, self.arena.allocate), weight)._replace(provenance=tokens.provenance)

    def count(self, events: Iterable[Event]) -> Generator[Outcome]:
        """The same events in the same order, with the work done."""
        with closing(in_order(self.budget, self._begin, self._parcelled(events), only=Work | _Parcel)) as results:
            for outcomes in results:
                yield from outcomes

    def _parcelled(self, events: Iterable[Event]) -> Iterator[Event | _Parcel]:
        parcel, size, room = _Parcel(), 0, 0  # the first parcels are small, so that a run soon shows progress
        for event in events:
            whole = event.chunk.whole if isinstance(event, Work) and not event.source.pipe else None
            weight = len(whole[1]) + _FILE_WEIGHT if whole else 0
            first: Any = parcel and parcel[0]
            ends_file = first and isinstance(event, Reached) and first.sign > 0  # a file's withdrawal stays its own
            if first and not ends_file:
                is_alike = isinstance(event, Work) and whole and whole[0] is first.chunk.whole[0]
                if not is_alike or event.sign != first.sign or size + weight > room:  # type: ignore[union-attr]
                    yield parcel
                    most = self.chunk_size * first.chunk.whole[0].chunks_at_once
                    parcel, size, room = _Parcel(), 0, min(2 * room + _FILE_WEIGHT, most)
            if isinstance(event, Work | Reached) and (whole or ends_file):
                parcel.append(event)
                size += weight
            else:
                yield event
        if parcel:
            yield parcel

    def _begin(self, item: Event | _Parcel) -> Iterable[Outcome]:
        """A chunk can stand for any amount of counts, so a thread makes only the first. The caller makes the rest."""
        if isinstance(item, _Parcel):
            return self._together(item) or chain.from_iterable(map(self._begin, item))
        if not isinstance(item, Work):
            return [item]
        self._held_bytes = item.chunk.held_bytes
        outcomes = self._counted(item)
        return chain(list(islice(outcomes, _MOST_SLABS)), outcomes)

    def _together(self, parcel: _Parcel) -> list[Outcome] | None:
        """None if a file has to be counted alone, such as to locate a bad record."""
        works = [event for event in parcel if isinstance(event, Work)]
        source, format = works[0].source, works[0].chunk.whole[0]  # type: ignore[index]
        load = partial(format.records_of_files, [work.chunk.whole[1] for work in works])  # type: ignore[index]
        done = list(islice(self._counted(Work(source, Chunk(load), works[0].sign)), _MOST_SLABS + 1))
        if len(done) > _MOST_SLABS or any(counted.error or counted.skipped for counted in done):
            return None
        entries = [entry for counted in done for entry in counted.entries]
        joint = done[-1]._replace(entries=entries, bytes_read=sum(work.bytes_read for work in works))
        if source.reading.must_be_used - self.understood.used - dict(joint.sample.used).keys():
            return None
        ends = [event for event in parcel if isinstance(event, Reached)]
        return [joint._replace(companions=len(ends) - 1), *ends]

    def _counted(self, work: Work) -> Iterator[Counted]:
        source, chunk, sign, bytes_read = work
        assert chunk.load is not None
        records, bench, reading = chunk.load(), self._take_bench(), source.reading
        counted = Counted(source, [], bytes_read, sample=self.understood.sample(source, records, self.settings))
        ids = WithoutLabels(self.label_ids, reading.dropped_labels) if reading.dropped_labels else self.label_ids
        tokens, maker = (self.settings.new_tokens(ids), bench[1]) if reading.dropped_labels else bench
        usual = current_period(reading.per) if source.pipe and reading.per else reading.period
        met: set[int] = set()
        part = counted.sample._replace(unmatched=0)  # the last outcome has the numbers

        def noted(entry: Entry, period: str) -> list[Entry]:
            met.update(entry.labels.tolist())
            return [] if (period := period or usual) in reading.dropped_periods else [entry._replace(period=period)]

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
        tokens.clear()
        self._idle.append(bench)
        sample = counted.sample._replace(labels=frozenset(self.label_ids.names[label] for label in met if label))
        yield counted._replace(entries=entries, skipped=skipped, sample=sample if sign > 0 else part)

    def read(self, spans: Iterable[Span], see: Callable[[Counted], None] | None = None) -> None:
        """Count all the spans, or raise."""
        with closing(self.count(work for span in spans for work in span.work(self.settings, self.chunk_size))) as done:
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
