"""Scoring documents: the mean ratio over a document's n-grams."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from keyratio.errors import BadRecord, InputError
from keyratio.estimators import RATIOS
from keyratio.kernel.probing import Probes, of_ngrams
from keyratio.kernel.rows import Integers
from keyratio.querying.view import Ask, Scores, View
from keyratio.reading.records import Document, Lines, Record, Sentences
from keyratio.reading.source import Source
from keyratio.settings import Settings
from keyratio.storage.snapshot import Snapshot
from keyratio.writing.intake import located

UNSEEN = 0.5  # stands for an f_de of 0, so that one key cannot make a document's score infinite
TOKENS_AT_ONCE = 50_000
CHUNK_BYTES = 256 << 10
RESULT_NAMES = ("score", "matches", "ngrams")

Opener = Callable[[Callable[[View, Snapshot], Any]], Any]  # runs a function on the last commit


class Evidence(NamedTuple):
    """A key behind a document's score. The shares of all its keys add up to that score."""

    key: tuple[str, ...]
    score: float
    f_nu: int
    f_de: int
    occurrences: int
    share: float


class _AnyLabel(dict[str, int]):
    def __missing__(self, name: str) -> int:
        return 1


class Documents:
    """Documents in one token buffer."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.tokens = settings.new_tokens(_AnyLabel(), keep_text=True)
        self.ends: list[int] = []  # in the buffer's text

    def add(self, record: Record) -> None:
        record.add_to(self.tokens)
        self.ends.append(self.tokens.text_size)

    def add_text(self, text: Any) -> None:
        self.add(Document(0, (), text))

    def _look_up(self, reading: Opener, ask: Ask) -> tuple[Probes, Integers, Integers, Scores]:
        probes = of_ngrams(self.tokens, *self.settings.ngrams)
        question, (f_nu, f_de) = reading(
            lambda view, snapshot: (asked := view.question(ask), view.find(snapshot, probes, asked))
        )
        floored = np.maximum(f_de, UNSEEN) if ask.estimator in RATIOS else f_de
        return probes, f_nu, f_de, question.scores(f_nu, floored, probes.column("order"))

    def score(self, reading: Opener, ask: Ask) -> tuple[Scores, Integers, Integers]:
        """Each document's score, its n-grams that score other than 0, and all its n-grams. Empties the buffer."""
        probes, _, _, scores = self._look_up(reading, ask)
        owners = np.searchsorted(np.array(self.ends, np.uint64), probes.column("offset"), "right")
        sums, matches, ngrams = (
            np.bincount(owners, weights, len(self.ends)) for weights in (scores, scores != 0, None)
        )
        self.tokens.clear()
        self.ends = []
        return sums / np.maximum(ngrams, 1), matches.astype(np.int64), ngrams

    def explain(self, reading: Opener, ask: Ask) -> list[Evidence]:
        probes, f_nu, f_de, scores = self._look_up(reading, ask)
        scoring = np.flatnonzero(scores)
        _, firsts, repeats = np.unique(probes.column("key")[scoring], return_index=True, return_counts=True)
        evidence = []
        for at, count in zip(scoring[firsts].tolist(), repeats.tolist(), strict=True):
            score = float(scores[at])
            evidence.append(
                Evidence(probes.words(at), score, int(f_nu[at]), int(f_de[at]), count, score * count / probes.count)
            )
        return sorted(evidence, key=lambda item: (-item.share, -item.f_nu, item.key))


def score_texts(reading: Opener, texts: Iterable[Any], ask: Ask) -> Scores:
    """Documents are gathered between snapshots, since their iterator is the user's code."""
    documents, parts = _start(reading, ask), []
    for number, text in enumerate(texts):
        try:
            documents.add_text(text)
        except BadRecord as error:
            raise InputError(f"document {number}: {error}") from None
        if documents.tokens.count > TOKENS_AT_ONCE:
            parts.append(documents.score(reading, ask)[0])
    return np.concatenate([*parts, documents.score(reading, ask)[0]])


def score_sources(
    reading: Opener, sources: Sequence[Source], ask: Ask, on_bad: Callable[[], None] | None
) -> Iterator[dict[str, Any]]:
    documents = _start(reading, ask)
    for source in sources:
        with source.open(documents.settings, CHUNK_BYTES, whole_records=True) as opened:
            for chunk in filter(None, opened.chunks()):
                if chunk.tables:
                    raise InputError(
                        f"{source.path}: a table of counts holds no documents to score; use `keyratio get`"
                    )
                records = list(_add_records(documents, source, chunk.records, on_bad))
                columns = (column.tolist() for column in documents.score(reading, ask))
                for fields, *results in zip(records, *columns, strict=True):
                    for name, result in zip(RESULT_NAMES, results, strict=True):
                        while name in fields:  # the record's own field keeps its name
                            name = f"keyratio_{name}"
                        fields[name] = result
                    yield fields


def _start(reading: Opener, ask: Ask) -> Documents:
    return Documents(reading(lambda view, _: view.question(ask) and view.manifest.settings))


def _add_records(
    documents: Documents, source: Source, records: Sequence[Record], on_bad: Callable[[], None] | None
) -> Iterator[dict[str, Any]]:
    """Add each record, and yield its fields."""
    for record in (single for bulk in records for single in bulk.singly()):
        first = documents.tokens.count
        try:
            documents.add(record)
        except BadRecord as fault:
            if not source.reading.skip_bad:
                raise located(source, record, fault) from None
            if on_bad:
                on_bad()
            continue
        if isinstance(record, Lines):
            yield {"line": record.line, "text": record.data.decode()}
        elif not isinstance(record, Sentences):
            yield dict(getattr(record, "fields", None) or {})
        elif documents.tokens.count > first:
            yield {
                "line": record.line,
                "text": " ".join(documents.tokens.words(first, documents.tokens.count)),
            }
        else:
            documents.ends.pop()
