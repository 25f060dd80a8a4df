"""Counts that commit together or not at all."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import repeat
from numbers import Integral
from typing import Any

from keyratio import interrupts
from keyratio.columns import Text, as_text, cells
from keyratio.errors import BadRecord, InputError, UsageError
from keyratio.kernel import tagging
from keyratio.labels import Labels, label_names
from keyratio.reading.options import check_contexts
from keyratio.reading.records import Document, Table, split_document
from keyratio.reading.tabulating import Tabulator
from keyratio.storage.draft import Draft
from keyratio.storage.snapshot import Snapshot
from keyratio.writing.removal import require_exact
from keyratio.writing.tally import Entry
from keyratio.writing.writer import Writer

Checkpoint = int | float | str | bytes

_TABLE_ROWS = 20_000
_ENDED: Any = object()
_UNEQUAL = "documents and labels differ in length; give one label, or None, for each"


class Checkpoints(dict[str, Checkpoint]):
    """A dict that refuses, as they are set, values that could not be committed."""

    def __setitem__(self, name: str, value: Checkpoint) -> None:
        super().__setitem__(name, _storable(name, value))


def _storable(name: object, value: object) -> Checkpoint:
    if isinstance(name, str):
        if isinstance(value, Integral) and -(2**63) <= int(value) < 2**64:
            return int(value)
        if isinstance(value, float | str | bytes):
            return value
    raise UsageError(
        f"a checkpoint is a 64-bit number, string or bytes under a string name, not {name!r}: {value!r:.40}"
    )


class Batch:
    """Made by `Store.batch`. Threads may share one."""

    committed: bool  # true from the very moment of the commit, whatever is raised afterwards

    def __init__(self, writer: Writer) -> None:
        self.committed = False
        self._writer, self._intake = writer, writer.intake
        self._tokens, self._maker = self._intake.workbench()
        self._sign = 1  # of what the token buffer holds
        self._chunk_size = self._intake.chunk_size
        self._lock = threading.RLock()
        self._unusable = ""
        self._committed_checkpoints: dict[str, Checkpoint] = {}
        self._checkpoints: Checkpoints | None = None

    @property
    def checkpoints(self) -> dict[str, Checkpoint]:
        """The store's checkpoints. Changes to them commit with the counts."""
        with self._lock:
            self._require_usable()
            if self._checkpoints is None:
                self._committed_checkpoints = self._writer.connection.read(Snapshot.checkpoints)
                self._checkpoints = Checkpoints(self._committed_checkpoints)
            return self._checkpoints

    def add(self, document: Text, label: Labels = None) -> None:
        """Count raw text, or a list of tokens as it is. `label` is one label, several or none."""
        labels = () if label is None else (label,) if type(label) is str and label.strip() else label_names(label)
        if type(document) is not list and type(document) is not str:
            document = as_text(document)
        with self._lock:
            if len(document) > self._chunk_size or self._unusable or self._sign < 0:
                self._add_with_sign(document, labels, 1)
            elif self._tokens.add(document, labels) > self._chunk_size:
                self._flush()

    def remove(self, document: Text, label: Labels = None) -> None:
        """Take back a document that was added under these labels. If it never was, the commit is refused."""
        with self._lock:
            self._require_usable()
            require_exact(self._writer.draft.manifest)
            self._add_with_sign(as_text(document), label_names(label), -1)

    def add_many(
        self,
        documents: Iterable[Text | None],
        label: Labels = None,
        *,
        labels: Iterable[Labels] | None = None,
    ) -> None:
        """Count an iterable or column of documents: all under `label`, and each under its own `labels`."""
        shared = label_names(label)
        own_labels = repeat(None) if labels is None else cells(labels)
        only = shared[0] if len(shared) == 1 else shared or None
        for number, document in enumerate(cells(documents)):
            if (own := next(own_labels, _ENDED)) is _ENDED:
                raise UsageError(_UNEQUAL)
            try:
                self.add(document, only if own is None else (*shared, *label_names(own)) if shared else own)
            except BadRecord as error:
                raise InputError(f"document {number}: {error}") from None
        if labels is not None and next(own_labels, _ENDED) is not _ENDED:
            raise UsageError(_UNEQUAL)

    def add_tagged(
        self, tokens: Sequence[str], tags: Sequence[str], label: Labels = None, *, contexts: str = "left"
    ) -> None:
        """Count a sentence, and the n-grams beside each mention under `left:TYPE` or `right:TYPE`."""
        check_contexts(contexts)
        words, marks, labels = list(cells(tokens)), list(cells(tags)), label_names(label)
        with self._lock:
            self._switch_to(1)
            tagging.add_tagged(self._tokens, words, marks, labels, contexts)
            if 6 * self._tokens.count > self._chunk_size:
                self._flush()

    def add_counts(
        self,
        counts: Mapping[Any, int] | Iterable[tuple[Any, int]],
        label: Labels = None,
        total: int | Mapping[int, int] | None = None,
    ) -> None:
        """Add counts by key. `total` includes keys that are not listed; give one by order for several orders."""
        labels = label_names(label)
        tabulator = Tabulator(self._intake.settings, labels)
        with self._lock, self._in_parts() as add_part:
            for key, count in counts.items() if hasattr(counts, "items") else counts:
                tabulator.add(key, count)
                if len(tabulator) >= _TABLE_ROWS:
                    add_part(lambda: self._add_table(tabulator.table()))
            tabulator.state_total(total)
            add_part(lambda: self._add_table(tabulator.table()))

    def _add_table(self, table: Table) -> None:
        entry = Entry.of_table(table, self._intake.label_ids)
        self._flush(entry)

    def _switch_to(self, sign: int) -> None:
        self._require_usable()
        if sign != self._sign:
            self._flush()
            self._sign = sign

    def _add_with_sign(self, document: Text, labels: tuple[str, ...], sign: int) -> None:
        self._switch_to(sign)
        if len(document) <= self._chunk_size:
            if self._tokens.add(document, labels) > self._chunk_size:
                self._flush()
            return
        with self._in_parts() as add_part:
            for piece in split_document(Document(0, labels, document), self._chunk_size, self._intake.settings):
                add_part(lambda: piece.add_to(self._tokens))  # noqa: B023
                self._flush()

    @contextmanager
    def _in_parts(self) -> Iterator[Callable[[Callable[[], None]], None]]:
        """A call that fails after some parts are in cannot be undone, so the batch must not commit."""
        self._require_usable()
        started = False

        def add_part(add: Callable[[], None]) -> None:
            nonlocal started
            add()
            started = True

        try:
            yield add_part
        except BaseException as error:
            if started:
                self._unusable = f"an earlier call failed halfway ({error})"
            raise

    def _require_usable(self) -> None:
        if self._unusable:
            raise UsageError(f"this batch cannot be used: {self._unusable}; start a new one")

    def _flush(self, entry: Entry | None = None) -> None:
        """Move an entry, or else the token buffer, to the tally."""
        self._require_usable()
        self._unusable = "an earlier write failed"
        self._writer.add([entry or self._intake.entry(self._tokens, self._maker, self._sign)])
        self._unusable = ""

    def _commit(self, until: ExitStack) -> None:
        def last_step(draft: Draft) -> None:
            until.enter_context(interrupts.postponed())
            draft.commit(then=partial(setattr, self, "committed", True))

        with self._lock:
            old, new = self._committed_checkpoints, self._checkpoints or Checkpoints()
            changes: dict[str, Any] = dict.fromkeys(old.keys() - new.keys())
            changes |= {k: _storable(k, v) for k, v in new.items() if k not in old or old[k] != v}
            self._flush()
            self._unusable = "it has ended"
            self._writer.commit(changes, last_step)


@contextmanager
def batch_of(writer: Writer) -> Iterator[Batch]:
    with ExitStack() as until_the_end, writer.turn():
        batch = Batch(writer)
        try:
            yield batch
            batch._commit(until_the_end)
        finally:
            with batch._lock:
                batch._unusable = "it has ended"
