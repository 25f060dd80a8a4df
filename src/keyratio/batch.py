"""Counts that commit together or not at all."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from numbers import Real
from typing import Any

from keyratio import interrupts
from keyratio.checkpoints import Checkpoint, Checkpoints
from keyratio.columns import Text, as_text, cells
from keyratio.errors import BadRecord, InputError, OutOfMemory, UsageError, unequal_tags
from keyratio.ingest.pipeline import Counted
from keyratio.ingest.retention import require_exact
from keyratio.ingest.tally import Entry
from keyratio.ingest.writer import Writer
from keyratio.kernel.text import feeding
from keyratio.kernel.text.tokens import Tokens
from keyratio.labels import Label, Labels, label_names
from keyratio.reading.feeding import TagCodes
from keyratio.reading.options import Reading, check_contexts
from keyratio.reading.records import Frequencies, python_chunks
from keyratio.reading.source import NO_STAT, Source
from keyratio.reading.tabulating import Tabulator
from keyratio.reading.understanding import SENTENCES, look_like_sentences
from keyratio.settings import MAX_COUNT
from keyratio.storage.draft import require_periods
from keyratio.storage.journal_writer import Commit
from keyratio.tracking.task import Work
from keyratio.wording import warn

_KEYS_AT_ONCE = 20_000
_FEW = 256  # documents, which are not worth a slab of their own


class Batch:
    """Made by `Store.batch`. Threads may share one."""

    committed: bool  # true from the very moment of the commit, whatever is raised afterwards

    def __init__(self, writer: Writer, period: str) -> None:
        self.committed, self._period = False, period
        self._writer, self._pipeline = writer, writer.pipeline
        self._tokens, self._maker = self._pipeline.take_buffers()
        self._sign = 1  # of what the token buffer holds
        self._weighted: dict[int, Tokens] = {}  # by power of two, so that any weights share a few buffers
        self._limit = self._pipeline.weight_limit
        self._tag_codes: dict[str, TagCodes] = {}
        self._lock = threading.RLock()
        self._unchecked = 8 if self._pipeline.settings.ngrams[1] > 1 else 0  # documents that may be lists of sentences
        self._unusable, self._flushes = "", 0
        self._checkpoints: Checkpoints | None = None

    @property
    def checkpoints(self) -> dict[str, Checkpoint]:
        """The store's checkpoints. Changes to them commit with the counts."""
        with self._lock:
            self._require_usable()
            if self._checkpoints is None:
                self._checkpoints = self._writer.checkpoints()
            return self._checkpoints

    def add(self, document: Text, label: Labels = None, *, weight: int = 1) -> None:
        """Count raw text, or a list of tokens as it is, `weight` times. `label` is one label, several or none."""
        labels = () if label is None else (label,) if type(label) is str and label.strip() else label_names(label)
        if type(document) is not list and type(document) is not str:
            document = as_text(document)
        if self._unchecked and type(document) is not str:
            self._check_for_sentences(document)
        with self._lock:
            if weight != 1:
                self._add_weighted(document, labels, weight)
            elif len(document) * (len(labels) or 1) > self._limit or self._unusable or self._sign < 0:
                self._add_with_sign(document, labels, 1)
            elif self._tokens.add(document, labels) > self._limit:
                self._flush()

    def remove(self, document: Text, label: Labels = None) -> None:
        """Take back a document that was added under these labels. If it never was, the commit is refused."""
        with self._lock:
            self._require_usable()
            require_exact(self._writer.connection.manifest())
            self._add_with_sign(as_text(document), label_names(label), -1)

    def add_many(
        self,
        documents: Iterable[Text | None],
        by_position: Label | None = None,
        *,
        label: Labels = None,
        labels: Iterable[Labels] | None = None,
    ) -> None:
        """Count an iterable or column of documents: all under `label`, and each under its own `labels`."""
        if by_position is not None and label is not None:
            raise TypeError("add_many() got label twice")
        if isinstance(by_position, Iterable) and not isinstance(by_position, str):
            raise UsageError(
                "several labels were passed by position; pass labels=... for one label for each document, "
                "or label=... to put every document under all of them"
            )
        shared = label_names(label if by_position is None else by_position)
        if labels is None and type(documents) is list and len(documents) < _FEW:
            for number, document in enumerate(documents):
                try:
                    self.add(document, shared)
                except BadRecord as error:
                    raise InputError(f"document {number}: {error}") from None
        else:
            self._add_column(documents, shared, labels, 1)

    def _add_column(
        self, documents: Iterable[Any], shared: tuple[str, ...], labels: Iterable[Any] | None, sign: int
    ) -> None:
        self._require_usable()
        source, failures = Source("", Reading(shared), "", NO_STAT), []

        def work() -> Iterator[Work]:
            try:
                for chunk in python_chunks(documents, labels, 3 * self._pipeline.chunk_size):
                    yield from [Work(source, chunk, sign)] * bool(chunk.load)
            except Exception as error:  # the documents before it are still on their way
                failures.append(error)

        with closing(self._pipeline.count(work())) as outcomes, self._in_parts():
            for counted in outcomes:
                assert isinstance(counted, Counted)
                with self._lock:
                    self._flush(counted.entries)
                for note in self._pipeline.understood.see(counted.sample):
                    warn(note)
                if counted.error:
                    if counted.is_torn:
                        raise counted.error
                    failures.insert(0, counted.error)
                    break
        if failures:
            raise failures[0]

    def add_tagged(
        self, tokens: Sequence[str], tags: Sequence[str], label: Labels = None, *, contexts: str = "left"
    ) -> None:
        """Count a sentence, and the n-grams beside each mention under `left:TYPE` or `right:TYPE`."""
        check_contexts(contexts)
        words, marks, labels = list(cells(tokens)), list(cells(tags)), label_names(label)
        if len(words) != len(marks):
            raise unequal_tags(len(words), len(marks))
        with self._lock:
            self._switch_to(1)
            codes = self._tag_codes.setdefault(contexts, TagCodes(self._pipeline.label_ids, contexts))
            if feeding.add_tagged(self._tokens, words, [codes[str(tag)] for tag in marks], labels) > self._limit:
                self._flush()

    def add_counts(
        self,
        counts: Mapping[Any, int] | Iterable[tuple[Any, int]],
        label: Labels = None,
        total: int | Mapping[int, int] | None = None,
    ) -> None:
        """Add counts by key. `total` includes keys that are not listed; give one by order for several orders."""
        labels = label_names(label)
        tabulator = Tabulator(self._pipeline.settings, labels)
        with self._lock, self._in_parts():
            pairs = iter(counts.items() if hasattr(counts, "items") else counts)
            while some := list(islice(pairs, _KEYS_AT_ONCE)):
                tabulator.add([key for key, _ in some], [count for _, count in some])
                if len(some) == _KEYS_AT_ONCE:
                    self._add_frequencies(tabulator.frequencies())
            tabulator.state_total(total)
            self._add_frequencies(tabulator.frequencies())

    def _check_for_sentences(self, document: Text) -> None:
        self._unchecked = max(self._unchecked - 1, 0)
        if not isinstance(document, str) and look_like_sentences(document):
            self._unchecked = 0
            warn(f"{SENTENCES}; to count each as a text, use add_many")

    def _add_weighted(self, document: Text, labels: tuple[str, ...], weight: Any) -> None:
        if not isinstance(weight, int | Real) or not 0 <= weight <= MAX_COUNT or weight % 1:  # type: ignore[operator]
            raise UsageError(f"weight must be a whole number from 0 to {MAX_COUNT:,}, not {weight!r:.40}")
        self._switch_to(1)
        whole = int(weight)  # type: ignore[arg-type]
        if whole and len(document) * (len(labels) or 1) > self._limit:
            self._add_column([document], labels, None, whole)
            return
        for power in (1 << bit for bit in range(whole.bit_length()) if whole >> bit & 1):
            if power not in self._weighted:
                self._weighted[power] = self._pipeline.settings.new_tokens(self._pipeline.label_ids)
            if self._weighted[power].add(document, labels) * len(self._weighted) > 2 * self._limit:
                self._flush()

    def _add_frequencies(self, listed: Frequencies) -> None:
        self._flush([Entry.of_frequencies(listed, self._pipeline.label_ids)])

    def _switch_to(self, sign: int) -> None:
        self._require_usable()
        if sign != self._sign:
            self._flush()
            self._sign = sign

    def _add_with_sign(self, document: Text, labels: tuple[str, ...], sign: int) -> None:
        self._switch_to(sign)
        if len(document) * (len(labels) or 1) > self._limit:
            self._add_column([document], labels, None, sign)
        elif self._tokens.add(document, labels) > self._limit:
            self._flush()

    @contextmanager
    def _in_parts(self) -> Iterator[None]:
        """A call that fails after some parts are in cannot be undone, so the batch must not commit."""
        self._require_usable()
        flushes = self._flushes
        try:
            yield
        except BaseException as error:
            if self._flushes > flushes:
                self._unusable = self._unusable or f"an earlier call failed halfway ({error})"
            raise

    def _require_usable(self) -> None:
        if self._unusable:
            with self._lock:  # another thread's flush makes it so for a moment
                if self._unusable:
                    raise UsageError(f"this batch cannot be used: {self._unusable}; start a new one")

    def _flush(self, entries: list[Entry] | None = None) -> None:
        """Move entries, or else the token buffer, to the tally."""
        self._require_usable()
        self._unusable = "an earlier write failed"
        if entries:
            entries = [entry._replace(period=self._period) for entry in entries]
        else:
            entries = [self._pipeline.entry(self._tokens, self._maker, self._sign, self._period)]
            for weight, tokens in self._weighted.items():
                entries.append(self._pipeline.entry(tokens, self._maker, weight, self._period))
        self._writer.add(entries)
        self._flushes += 1
        self._unusable = ""

    def _commit(self) -> None:
        with self._lock:
            changes = {} if self._checkpoints is None else self._checkpoints.changes()
            self._flush()
            self._unusable = "it has ended"
            self._writer.commit(changes, self._last_step)
            self._pipeline.give_back(self._tokens, self._maker)

    def _last_step(self, commit: Commit) -> None:
        interrupts.postpone()
        commit(partial(setattr, self, "committed", True))


@contextmanager
def batch_of(writer: Writer, period: str) -> Iterator[Batch]:
    with writer.turn_lock():
        try:
            writer.begin_turn(is_batch=True)
            if period:
                require_periods(writer.pipeline.settings)
            batch = Batch(writer, period)
            try:
                yield batch
                batch._commit()
            finally:
                with batch._lock:
                    batch._unusable = "it has ended"
        except MemoryError as error:
            raise OutOfMemory from error
        finally:
            writer.end_turn()
            interrupts.resume()
