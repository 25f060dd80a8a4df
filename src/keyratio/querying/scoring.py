"""Scoring documents: the mean ratio over a document's n-grams."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from keyratio.errors import InputError
from keyratio.estimators import RATIOS
from keyratio.kernel.probing import Probes, of_ngrams
from keyratio.kernel.rows import Integers
from keyratio.querying.view import Ask, Scores, View
from keyratio.reading.feeding import Feed
from keyratio.reading.options import Reading
from keyratio.reading.records import Records, python_chunks
from keyratio.reading.source import NO_STAMP, Source
from keyratio.reading.understanding import Understood
from keyratio.settings import Settings
from keyratio.storage.snapshot import Snapshot
from keyratio.wording import counted, printable
from keyratio.writing.intake import located, log

UNSEEN = 0.5  # stands for an f_de of 0, so that one key cannot make a document's score infinite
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
    """A batch of records in one token buffer."""

    def __init__(self, reading: Opener, ask: Ask) -> None:
        self.settings: Settings = reading(lambda view, _: view.question(ask) and view.manifest.settings)
        self.tokens = self.settings.new_tokens(_AnyLabel(), keep_text=True)

    def load(self, records: Records, source: Source, on_bad: Callable[[], None] | None = None) -> None:
        self.tokens.clear()
        self.feed = Feed(records.singly() if records.singly else records, self.tokens, source.reading, 1 << 60)
        for line, fault in filter(None, self.feed):
            if not source.reading.skip_bad:
                raise located(source, line, fault)
            if on_bad:
                on_bad()

    def _look_up(self, reading: Opener, ask: Ask) -> tuple[Probes, Integers, Integers, Scores]:
        probes = of_ngrams(self.tokens, *self.settings.ngrams)
        question, (f_nu, f_de) = reading(
            lambda view, snapshot: (asked := view.question(ask), view.find(snapshot, probes, asked))
        )
        floored = np.maximum(f_de, UNSEEN) if ask.estimator in RATIOS else f_de
        return probes, f_nu, f_de, question.scores(f_nu, floored, probes.column("order"))

    def score(self, reading: Opener, ask: Ask) -> tuple[Scores, Integers, Integers]:
        """Each document's score, its n-grams that score other than 0, and all its n-grams."""
        probes, _, _, scores = self._look_up(reading, ask)
        ends = np.maximum.accumulate(self.feed.ends).astype(np.uint64)
        owners = np.searchsorted(ends, probes.column("offset"), "right")
        sums, matches, ngrams = (np.bincount(owners, weights, len(ends)) for weights in (scores, scores != 0, None))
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


_PYTHON = Source("", Reading(), "", NO_STAMP)


def _loaded(documents: Documents, texts: Iterable[Any]) -> Iterator[Documents]:
    """Documents are gathered between snapshots, since their iterator is the user's code."""
    for chunk in python_chunks(texts, None, CHUNK_BYTES):
        documents.load(chunk.load() if chunk.load else Records.of_faults([]), _PYTHON)
        yield documents


def score_texts(reading: Opener, texts: Iterable[Any], ask: Ask) -> Scores:
    return np.concatenate([some.score(reading, ask)[0] for some in _loaded(Documents(reading, ask), texts)])


def explain(reading: Opener, text: Any, ask: Ask) -> list[Evidence]:
    return next(_loaded(Documents(reading, ask), [text])).explain(reading, ask)


def score_sources(
    reading: Opener, sources: Sequence[Source], ask: Ask, on_bad: Callable[[], None] | None
) -> Iterator[dict[str, Any]]:
    documents, understood, unmatched = Documents(reading, ask), Understood(), 0
    for source in sources:
        with source.open(documents.settings, CHUNK_BYTES, whole_records=True) as reader:
            for records in (chunk.load() for chunk in reader.chunks() if chunk and chunk.load):
                if records.table:
                    raise InputError(
                        f"{source.path}: a table of counts holds no documents to score; use `keyratio get`"
                    )
                unmatched += records.unmatched
                for note in understood.see(understood.sample(source, records, documents.settings)):
                    log.warning("%s", printable(note))
                documents.load(records, source, on_bad)
                columns = (column.tolist() for column in documents.score(reading, ask))
                for at, (fields, *results) in enumerate(zip(documents.feed.records.fields(), *columns, strict=False)):
                    if fields is not None and at not in documents.feed.faults and not records.leaves_out(at):
                        yield _with_results(fields, results)
    understood.require_used(sources)
    if unmatched:
        log.warning("skipped %s that --pattern does not match", counted(unmatched, "line"))


def _with_results(fields: dict[str, Any], results: Sequence[Any]) -> dict[str, Any]:
    for name, result in zip(RESULT_NAMES, results, strict=True):
        while name in fields:  # the record's own field keeps its name
            name = f"keyratio_{name}"
        fields[name] = result
    return fields
