"""Going through documents in threads, a token buffer at a time, with the results in order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

from keyratio.budget import Budget
from keyratio.errors import InputError
from keyratio.kernel.counting.rows import Integers
from keyratio.kernel.text.tokens import Tokens
from keyratio.reading.discovery import Paths, find_sources
from keyratio.reading.feeding import Feed
from keyratio.reading.options import Reading
from keyratio.reading.records import Chunk, Records, python_chunks
from keyratio.reading.source import NO_STAT, Source, located
from keyratio.reading.source_list import SourceList
from keyratio.reading.understanding import Understood
from keyratio.settings import Settings
from keyratio.threads import in_order
from keyratio.wording import counted, warn

Result = TypeVar("Result")

_PYTHON = Source("", Reading(), "", NO_STAT)


class Documents(NamedTuple):
    """The buffer holds a document for each of the `records` at `places`."""

    source: Source
    records: Records
    tokens: Tokens
    places: Integers


class _AnyLabel(dict[str, int]):
    def __missing__(self, name: str) -> int:
        return 1


def unlabelled_sources(paths: Paths, options: dict[str, Any]) -> SourceList:
    return find_sources(paths, Reading.of(None, {"label_field": "", "contexts": "none"} | options))


class Walk:
    """One pass. `on_bad` hears of each record that is skipped."""

    def __init__(
        self, settings: Settings, budget: Budget, on_bad: Callable[[], None] | None = None, *, keep_text: bool = False
    ) -> None:
        self._settings, self._budget, self._on_bad, self._keep_text = settings, budget, on_bad, keep_text
        self._size, self._understood = max(budget.chunk // 2, 1024), Understood()
        self._idle: list[Tokens] = []

    def over_texts(self, texts: Iterable[Any], work: Callable[[Documents], Result]) -> list[Result]:
        chunks = ((_PYTHON, chunk) for chunk in python_chunks(texts, None, 2 * self._size) if chunk.load)
        return [result for result in self._over(chunks, work) if result is not None]

    def over_files(self, sources: Iterable[Source], work: Callable[[Documents], Result]) -> Iterator[Result | None]:
        """None is a pause in a pipe."""
        yield from self._over(self._chunks(sources), work)
        self._understood.require_used(sources)
        if self._understood.unmatched:
            warn(f"skipped {counted(self._understood.unmatched, 'line')} that --pattern does not match")

    def _chunks(self, sources: Iterable[Source]) -> Iterator[tuple[Source, Chunk] | None]:
        for source in sources:
            with source.open(self._settings, self._size, whole_records=True) as reader:
                yield from (chunk and (source, chunk) for chunk in reader.chunks() if chunk is None or chunk.load)

    def _over(
        self, chunks: Iterable[tuple[Source, Chunk] | None], work: Callable[[Documents], Result]
    ) -> Iterator[Result | None]:
        def do(item: tuple[Source, Chunk] | None) -> Any:
            return item and self._do(*item, work)

        with closing(in_order(self._budget, do, chunks, only=tuple)) as outcomes:
            for outcome in outcomes:
                result, sample, faults = outcome or (None, None, [])
                for note in self._understood.see(sample) if sample else ():
                    warn(note)
                yield result
                for error in faults:
                    if error:
                        raise error
                    if self._on_bad:
                        self._on_bad()

    def _do(self, source: Source, chunk: Chunk, work: Callable[[Documents], Result]) -> tuple[Result, Any, list[Any]]:
        assert chunk.load
        records = chunk.load()
        if records.frequencies:
            raise InputError(f"{source.path}: a table of counts holds no documents; use `keyratio get` for its keys")
        records = records.singly() if records.singly else records
        try:
            tokens = self._idle.pop()
        except IndexError:
            tokens = self._settings.new_tokens(_AnyLabel(), keep_text=self._keep_text)
        feed, faults = Feed(records, tokens, source.reading, 1 << 60), []
        for line, fault in filter(None, feed):
            faults.append(None if source.reading.skip_bad else located(source, line, fault))
            if faults[-1]:
                break
        result = work(Documents(source, records, tokens, feed.fed[: tokens.document_count]))
        tokens.clear()
        self._idle.append(tokens)
        return result, self._understood.sample(source, records, self._settings), faults
