"""Keyness in one call: what distinguishes two corpora, in both directions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from keyratio.errors import InputError
from keyratio.querying.ranking import RankOptions, Row
from keyratio.reading.options import ReadOptions
from keyratio.reading.source import Paths, find_files
from keyratio.settings import take
from keyratio.store import Store, open
from keyratio.writing.ingestion import Progress


class Comparison(NamedTuple):
    """The keys that mark each side. A row's f_nu counts its own side, and f_de the other."""

    a: list[Row]
    b: list[Row]
    bad_records: int = 0


@contextmanager
def temporary_store(**settings: Any) -> Iterator[Store]:
    from tempfile import TemporaryDirectory

    with (
        TemporaryDirectory(prefix="keyratio-") as folder,
        open(Path(folder, "store"), "c", **settings) as store,
    ):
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
    sides = {"a": (find_files(a), reading), "b": (find_files(b), reading if b_options is None else b_options)}
    with temporary_store(theta=theta, **options) as store:
        bad_records = 0
        for side, (files, how) in sides.items():
            own_labels_only: Any = how | {"label_field": "", "contexts": "none"}
            added = store.add_files(files, side, again=True, progress=progress, **own_labels_only)
            if not added.ngrams:
                raise InputError(f"{', '.join(files[:3])}: no n-grams to compare; check the files and --ngrams")
            bad_records += added.bad_records
        return Comparison(_typical(store, "a", "b", k, query), _typical(store, "b", "a", k, query), bad_records)


def _typical(store: Store, side: str, other: str, k: int | None, query: Any) -> list[Row]:
    """The best keys, without those that are no commoner here than there."""
    sizes = store.info().labels
    rows = store.top(side, k, **query | {"against": other})
    return [row for row in rows if row.f_nu * sizes[other][len(row.key)] > row.f_de * sizes[side][len(row.key)]]
