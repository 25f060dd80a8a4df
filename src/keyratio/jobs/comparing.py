"""Keyness in one call: what distinguishes two corpora, in both directions."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

from keyratio.columns import Text
from keyratio.errors import InputError, UsageError
from keyratio.ingest.report import Gauge, Progress
from keyratio.kernel.counting.rows import TOTAL, Rows, totalled
from keyratio.kernel.text.tokens import SPLIT_HERE
from keyratio.querying.ranking import RankOptions, Request, Scan, check_k
from keyratio.querying.results import Ranking
from keyratio.querying.view import View
from keyratio.reading.discovery import Paths, find_sources
from keyratio.reading.options import Reading, ReadOptions
from keyratio.reading.understanding import Understood, foreign_keys_note
from keyratio.replacing import scratch_folder
from keyratio.settings import MAX_COUNT, SettingOptions, Settings, take
from keyratio.storage.connection import is_store
from keyratio.storage.contributions import Contribution, Step
from keyratio.storage.manifest import LABELLED, REMAINDERS
from keyratio.storage.snapshot import Snapshot, ranges_for
from keyratio.store import Store, connection_of, open, read, writer_of
from keyratio.system.scratch import Spool
from keyratio.tracking.distinct import distinct_ranges
from keyratio.wording import counted, warn

_COMMONEST = 1000  # keys of each side, whose rates a plot shows behind the typical ones


@dataclass
class Comparison:
    """The keys that mark each side. `rates` has those and the commonest others, per million in a and in b."""

    a: Ranking
    b: Ranking
    bad_records: int = 0
    rates: dict[tuple[str, ...], tuple[float, float]] = field(default_factory=dict, repr=False)
    estimator: str = field(default="l1", repr=False)

    def _repr_html_(self) -> str:
        return f"<p>Typical of a</p>{self.a._repr_html_()}<p>Typical of b</p>{self.b._repr_html_()}"


@contextmanager
def temporary_store(**settings: Any) -> Iterator[Store]:
    with scratch_folder() as folder, open(folder / "store", "c", **settings) as store:
        yield store


def compare(
    a: Paths | Store,
    b: Paths | Store,
    k: int | None = 20,
    *,
    b_options: ReadOptions | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Comparison:
    """Rank the keys of each corpus, which is files or a live store, against both together.

    Takes the options of `open`, `top` and `add_files`. `b_options` replace the reading options for `b`,
    such as {"format": "counts", "total": 10**8} for a reference list.
    """
    reading, understood, gauge = take(options, ReadOptions), Understood(), Gauge(progress)
    with ExitStack() as held:
        sides: dict[str, Any] = {}
        for label, side, own in (("a", a, reading), ("b", b, reading if b_options is None else b_options)):
            if isinstance(side, Store) or (isinstance(side, str | os.PathLike) and is_store(side)):
                sides[label] = side if isinstance(side, Store) else held.enter_context(open(side))
                options = _with_settings_of(sides[label], options)
            else:
                sides[label] = find_sources(side, Reading.of(label, own | {"label_field": "", "contexts": "none"}))
        sources = Spool(source for side in sides.values() if not isinstance(side, Store) for source in side)
        if (reading and not sources) or (b_options and isinstance(sides["b"], Store)):
            raise UsageError(
                f"a store is not read as a file, so it has no use for {min(b_options or reading)}; leave that out"
            )
        gauge.all_bytes = sum(source.stat.size for source in sources)

        def count(store: Store, label: str) -> str:
            if isinstance(side := sides[label], Store):
                return _absorb(store, side, label)
            with (writer := writer_of(store)).turn():
                writer.pipeline.understood = understood
                writer.pipeline.read(distinct_ranges(side, writer.pipeline.settings), gauge.see)
                writer.commit()
            if label == "b" or not writer.ngrams or isinstance(sides["b"], Store):
                understood.require_used(sources if writer.ngrams else side)
            return ", ".join(source.path for source in islice(side, 3))

        return _compare(count, k, options, understood)


def compare_texts(a: Iterable[Text | None], b: Iterable[Text | None], k: int | None = 20, **options: Any) -> Comparison:
    """`compare` for two lists or columns of documents."""

    def count(store: Store, label: str) -> str:
        with store.batch() as batch:
            batch.add_many(a if label == "a" else b, label)
        return f"the texts {label}"

    return _compare(count, k, options, Understood())


def _with_settings_of(store: Store, options: dict[str, Any]) -> dict[str, Any]:
    manifest = connection_of(store).manifest()
    if manifest.frozen or not manifest.exact:
        raise UsageError(f"{store.path} lacks the counts below its theta; compare a live store that has no cap")
    saved = {name: getattr(manifest.settings, name) for name in SettingOptions.__annotations__ if name != "theta"}
    if difference := manifest.settings.difference(
        manifest.settings.given(**{name: options.get(name) for name in saved})
    ):
        raise UsageError(f"{store.path} has {difference[0]}, not {difference[1]}; count both sides alike")
    return options | saved


def _absorb(store: Store, source: Store, label: str) -> str:
    """All that the source has counted goes under the label."""
    with (writer := writer_of(store)).turn(), connection_of(source).snapshot() as snapshot:
        number, manifest = writer.pipeline.label_ids[label], snapshot.manifest

        def load(low: int, high: int) -> tuple[Rows, Rows]:
            rows = totalled(*snapshot.of(manifest).ledger(low, high))
            return Rows.allocate(0, labelled=False), rows.take(rows.labels == TOTAL).as_label(number)

        def steps() -> Iterator[Step]:
            for ends in ranges_for(manifest.nbytes(REMAINDERS, LABELLED), writer.budget.step):
                yield Step(*ends, partial(tuple, load(*ends)))  # type: ignore[arg-type]  # a snapshot is for one thread

        totals = dict.fromkeys([TOTAL, number], manifest.totals[TOTAL])
        writer.absorb(Contribution({label: number}, totals, steps(), provenance=manifest.provenance))
        writer.commit()
    if sum(sum(counts[1:]) for own, counts in manifest.totals.items() if own != TOTAL) < manifest.occurrences:
        warn(
            f"{source.path} keeps no text for keys that it counted without a label, so such a key is ranked only if "
            "the other side has its text; to rank them all, count the files with --label, or compare the files"
        )
    return str(source.path)


def _compare(
    count: Callable[[Store, str], str], k: int | None, options: dict[str, Any], understood: Understood
) -> Comparison:
    """`count` puts one side under its label, and returns its name."""
    check_k(k)
    theta, asked = Settings().given(theta=options.get("theta")).theta, take(options, RankOptions)
    if asked.get("against") not in (None, "all", "rest") or asked.get("during") is not None:
        raise UsageError("a comparison is of two whole corpora, against 'all' for both or 'rest' for the other")
    request = Request.of("a", {"words_only": True} | asked)
    with temporary_store(theta=MAX_COUNT, **options) as store:  # the table is made once, when both sides are in
        names = {}
        for label in "ab":
            name = names[label] = count(store, label)
            if not any(store.info().labels.get(label, {}).values()):
                raise InputError(f"{name}: no n-grams to compare; check the text and --ngrams")
        _require_both_sides(store.info().labels, names, request.filters.order)
        store.set_theta(theta)
        if understood.unmatched:
            warn(f"skipped {counted(understood.unmatched, 'line')} that --pattern does not match")
        return replace(read(store, partial(_ranked, request, k, understood)), bad_records=understood.skipped)


def _require_both_sides(sizes: Mapping[str, Mapping[int, int]], names: Mapping[str, str], only: int | None) -> None:
    for label, other in ("ab", "ba"):
        for order, size in sizes[other].items():
            if size and not sizes[label].get(order) and only in (None, order):
                raise InputError(
                    f"{names[label]}: no n-grams of order {order} to compare with; choose another with --order"
                )


def _ranked(request: Request, k: int | None, understood: Understood, view: View, snapshot: Snapshot) -> Comparison:
    view.name = "the comparison"  # in messages, in place of the temporary store's path
    tests: list[Any] = [("",).__ne__, *request.filters.tests]  # a store may have counts of a key, but not its text
    if understood.foreign_keys and view.manifest.provenance & SPLIT_HERE:
        warn(f"{foreign_keys_note(understood.foreign_keys)}. Such keys are not ranked")
        tests.append(partial(_can_occur, view.manifest.settings))
    filters, sizes = (
        request.filters._replace(tests=tuple(tests)),
        {label: view.manifest.totals[view.label_id(label)] for label in "ab"},
    )
    rankings = []
    rates: dict[tuple[str, ...], tuple[float, float]] = {}
    for label, other in ("ab", "ba"):
        scan = Scan(view, snapshot, request._replace(query=request.query._replace(label=label), filters=filters))
        assert scan.sides
        best, is_shared = scan.top(k), not scan.sides.minus_own
        counts = {row.key: (row.f_nu, row.f_de - row.f_nu * is_shared) for row in best}
        typical = {
            key
            for key, (here, there) in counts.items()
            if here * sizes[other][len(key)] > there * sizes[label][len(key)]
        }
        rankings.append(Ranking((row for row in best if row.key in typical), best.names))
        scan.sides = replace(scan.sides, estimate=lambda f_nu, *_: f_nu)
        counts |= {row.key: (row.f_nu, row.f_de - row.f_nu * is_shared) for row in scan.top(_COMMONEST)}
        rates |= {
            key: _per_million(dict(zip((label, other), pair, strict=True)), sizes, len(key))
            for key, pair in counts.items()
        }
    return Comparison(rankings[0], rankings[1], 0, rates, request.query.estimator)


def _per_million(counts: Mapping[str, int], sizes: Mapping[str, list[int]], order: int) -> tuple[float, float]:
    return 1e6 * counts["a"] / (sizes["a"][order] or 1), 1e6 * counts["b"] / (sizes["b"][order] or 1)


def _can_occur(settings: Settings, key: tuple[str, ...]) -> bool:
    """In raw text."""
    tokens = settings.new_tokens(keep_text=True)
    tokens.add(" ".join(key))
    return tokens.words(0, tokens.count) == key
