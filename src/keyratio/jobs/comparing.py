"""Keyness in one call: what distinguishes two corpora, in both directions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from keyratio.errors import InputError
from keyratio.kernel.tokens import SPLIT_HERE
from keyratio.querying.ranking import RankOptions, Row
from keyratio.reading.finding import Paths, find_sources
from keyratio.reading.options import Reading, ReadOptions
from keyratio.reading.understanding import Understood, foreign_keys_note
from keyratio.replacing import scratch_folder
from keyratio.settings import take
from keyratio.store import Store, open, writer_of
from keyratio.wording import counted
from keyratio.writing.ingestion import Gauge, Progress
from keyratio.writing.intake import log
from keyratio.writing.planning import distinct_spans


class Comparison(NamedTuple):
    """The keys that mark each side. A row's f_nu counts its own side, and f_de the other."""

    a: list[Row]
    b: list[Row]
    bad_records: int = 0


@contextmanager
def temporary_store(**settings: Any) -> Iterator[Store]:
    with scratch_folder() as folder, open(folder / "store", "c", **settings) as store:
        yield store


def compare(
    a: Paths,
    b: Paths,
    k: int | None = 20,
    *,
    b_options: ReadOptions | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Comparison:
    """Rank the keys of each corpus against the other.

    Takes the options of `open`, `top` and `add_files`. `b_options` replace the reading options for `b`,
    such as {"format": "counts", "total": 10**8} for a reference list.
    """
    theta = options.get("theta")
    query, reading = take(options, RankOptions), take(options, ReadOptions)
    own_labels_only: Any = {"label_field": "", "contexts": "none"}
    sides = [
        find_sources(a, Reading.of("a", reading | own_labels_only)),
        find_sources(b, Reading.of("b", (reading if b_options is None else b_options) | own_labels_only)),
    ]
    with temporary_store(theta=theta, **options) as store:
        writer, bad_records, understood = writer_of(store), 0, Understood()
        gauge = Gauge(progress, sum(source.stamp.size for side in sides for source in side))
        for sources in sides:
            with writer.turn():
                bad_records += writer.intake.read(distinct_spans(sources, writer.intake.settings), gauge.see)
                writer.commit()
            for sample in writer.intake.understood.summaries():
                understood.see(sample)
            if writer.intake.unmatched:
                log.warning("skipped %s that --pattern does not match", counted(writer.intake.unmatched, "line"))
            if not writer.ngrams:
                understood.require_used(sources)
                names = ", ".join(source.path for source in sources[:3])
                raise InputError(f"{names}: no n-grams to compare; check the files and --ngrams")
        understood.require_used(source for side in sides for source in side)
        foreign = understood.foreign_keys if writer.connection.manifest().provenance & SPLIT_HERE else 0
        if foreign:
            log.warning("%s. Such keys are not ranked", foreign_keys_note(foreign))
        of_a, of_b = (_typical(store, side, other, k, query, foreign) for side, other in [("a", "b"), ("b", "a")])
        return Comparison(of_a, of_b, bad_records)


def _typical(store: Store, side: str, other: str, k: int | None, query: Any, foreign: int) -> list[Row]:
    """The best keys, without those that are no commoner here than there, or that raw text could never have."""
    sizes, tokens = store.info().labels, writer_of(store).intake.settings.new_tokens(keep_text=True)

    def can_occur(key: tuple[str, ...]) -> bool:
        tokens.clear()
        tokens.add(" ".join(key))
        return tokens.words(0, tokens.count) == key

    rows = store.top(side, k and k + foreign, **query | {"against": other})
    rows = [row for row in rows if can_occur(row.key)][:k] if foreign else rows
    return [row for row in rows if row.f_nu * sizes[other][len(row.key)] > row.f_de * sizes[side][len(row.key)]]
