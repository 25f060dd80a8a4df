"""The questions that a store answers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

import numpy as np

from keyratio.budget import Budget
from keyratio.columns import Faults, Text, cells, coded_column, whole_column
from keyratio.errors import BadRecord, UsageError
from keyratio.estimators import DEFAULT_LAM
from keyratio.labels import Label, is_missing
from keyratio.periods import During
from keyratio.querying.query import Query, QueryOptions, Scores, Sides
from keyratio.querying.view import Counts, View
from keyratio.settings import take
from keyratio.storage.connection import Connection, StrPath
from keyratio.storage.snapshot import Snapshot
from keyratio.values import ArrowValues

# Start-up is most of a look-up's time, so what only some methods need is imported by them.
if TYPE_CHECKING:
    from keyratio.formatting.listing import Listing
    from keyratio.querying.profiles import LabelCounts, PeriodCounts
    from keyratio.querying.ranking import RankOptions
    from keyratio.querying.results import Ranking
    from keyratio.querying.scoring import Classifying, Evidence, Scoring
    from keyratio.reading.discovery import Paths

Result = TypeVar("Result")


@dataclass(slots=True)
class State:
    """A connection, with the view of the last commit that was seen through it."""

    connection: Connection
    view: View

    @classmethod
    def of(cls, connection: Connection, budget: Budget) -> State:
        return cls(connection, View(str(connection.path), connection.manifest(), budget))

    def view_of(self, snapshot: Snapshot) -> View:
        view = self.view
        if view.manifest is not snapshot.manifest:
            view = self.view = View(view.name, snapshot.manifest, view.budget, view)
        view.version = snapshot.version
        return view

    def at(self, snapshot: Snapshot, during: During | None) -> tuple[View, Snapshot]:
        view = self.view_of(snapshot)
        return (view, snapshot) if during is None else view.during(snapshot, during)


class Asking:
    """The reading half of `Store`. With `during`, an answer is that of a store of those periods alone."""

    _state: State

    def _ask(self, action: Callable[[View, Snapshot], Result], during: During | None = None) -> Result:
        state = self._state
        try:
            return state.connection.read(lambda snapshot: action(*state.at(snapshot, during)))
        except BadRecord as error:
            raise UsageError(str(error)) from None

    def _from_cache(self, key: Text, query: tuple[Any, ...]) -> tuple[Sides, int, int, int, int] | None:
        """The sides and the four counts, if they can be had without reading a block."""
        state = self._state
        view = state.view
        unflushed = view.manifest.unflushed
        if state.connection.version() != view.version or (
            unflushed and not unflushed.journal.ends_after(unflushed.stop)
        ):
            view = state.connection.read(state.view_of)
        try:
            sides = view.resolved[query]
            order, f_nu, f_other = view.lookup.index.one(key, sides.own, sides.other, sides.use_ledger)  # type: ignore[misc]
            n_nu, n_other = view.manifest.totals[sides.own][order], view.manifest.totals[sides.other][order]
        except (KeyError, TypeError, BadRecord):
            return None
        if not n_nu:  # as for an order that the store does not count
            return None
        if sides.minus_own:
            return sides, f_nu, n_nu, f_other - f_nu, n_other - n_nu
        return sides, f_nu, n_nu, f_other, n_other

    def ratio(
        self,
        key: Text,
        label: Label,
        *,
        estimator: str = "l1",
        theta: float | None = None,
        lam: float = DEFAULT_LAM,
        against: Label | None = None,
        during: During | None = None,
    ) -> float:
        """How much likelier `key` is under `label` than in `against`: "all", "rest" or another label."""
        if during is None and (found := self._from_cache(key, (label, against, estimator, theta, lam))):
            sides, f_nu, n_nu, f_de, n_de = found
            return float(sides.estimate(float(f_nu), float(n_nu), float(f_de), float(n_de)))
        query = Query(label, against, estimator, theta, lam)
        return float(self._ask(lambda view, last: view.ratios(last, view.probes(last, [key]), query), during)[0])

    def ratios(
        self,
        keys: Iterable[Text | None],
        label: Label | None = None,
        *,
        labels: Iterable[Label | None] | None = None,
        **query: Unpack[QueryOptions],
    ) -> Scores:
        """`ratio` for many keys, from one snapshot: under `label`, or each under its own of `labels`.

        A key that is missing or of another order gives 0, and so does one whose own label is missing or unknown.
        """
        from keyratio.querying.ratios import ratios

        if (label is None) == (labels is None):
            raise UsageError("give either one label for all the keys, or labels=... with one for each")
        column = keys.tolist() if isinstance(keys, np.ndarray) else keys
        listed = column if type(column) is list else whole_column(column)
        if not isinstance(listed, list):
            listed = ArrowValues(listed).texts(faults := Faults())
            for fault in faults.values():
                raise fault
        asked, own = Query.of(label, query), None if labels is None else coded_column(labels)

        def answer(view: View, snapshot: Snapshot) -> Scores:
            try:
                return ratios(view, snapshot, listed, asked, own)
            except BadRecord:  # missing keys are seldom there, so they are only looked for now
                if not isinstance(listed, list):
                    raise
                return ratios(view, snapshot, [() if is_missing(key) else key for key in listed], asked, own)

        return self._ask(answer, query.get("during"))

    def counts(self, key: Text, label: Label, *, against: Label = "all", during: During | None = None) -> Counts | None:
        """The four counts behind a ratio; None if a frozen store did not keep the key."""
        found = during is None and self._from_cache(key, (label, against, "l1", None, DEFAULT_LAM))
        if found and found[1] and self._state.view.manifest.exact:
            return Counts(*found[1:])

        def count(view: View, snapshot: Snapshot) -> Counts | None:
            sides = view.resolve(query := Query(label, against))
            return view.counts(
                snapshot, view.probes(snapshot, [key]), view.sides(query) if any(sides.n_de[1:]) else sides
            )[0]

        return self._ask(count, during)

    def lookup(
        self, keys: Iterable[Text], label: Label, **query: Unpack[QueryOptions]
    ) -> list[tuple[tuple[str, ...], float, Counts | None]]:
        """Each key as stored, with its ratio and its counts, all from one snapshot."""
        listed, asked = list(cells(keys)), Query.of(label, query)

        def look_up(view: View, snapshot: Snapshot) -> list[tuple[tuple[str, ...], float, Counts | None]]:
            probes = view.probes(snapshot, listed)
            scores, counts = view.ratios(snapshot, probes, asked), view.counts(snapshot, probes, view.sides(asked))
            return list(zip(map(probes.words, range(probes.count)), scores.tolist(), counts, strict=True))

        return self._ask(look_up, query.get("during"))

    def profile(self, key: Text, **query: Unpack[QueryOptions]) -> list[LabelCounts]:
        """A key's ratio and counts under every label that has it, best first."""
        from keyratio.querying.profiles import profile

        return self._ask(partial(profile, key=key, query=Query.of(None, query)), query.get("during"))

    def history(self, key: Text, label: Label, *, during: During | None = None) -> list[PeriodCounts]:
        """A key's counts and rate in each period, oldest first."""
        from keyratio.querying.profiles import history

        return self._ask(partial(history, key=key, label=label, during=during))

    def top(self, label: Label | None = None, k: int | None = 20, **query: Unpack[RankOptions]) -> Ranking:
        """The `k` best keys, or all for None. Ties rank by f_nu, then by key. With no label, those of each."""
        from keyratio.querying.ranking import Request, Scan, check_k

        request = Request.of(label, query)
        check_k(k)
        return self._ask(lambda view, last: Scan(view, last, request).top(k), query.get("during"))

    def trending(self, label: Label, k: int | None = 20, during: During | None = None, **query: Any) -> Ranking:
        """The label's keys during some periods, by default the newest, against the same label over all time.

        `g2`, `log_ratio` and statistics need separate samples, so they leave those periods out of all time.
        """
        from keyratio.querying.ranking import Request, check_k, trending

        if "against" in query:
            raise UsageError("trending is always against the same label over all time; leave out `against`")
        check_k(k)
        return self._ask(partial(trending, Request.of(label, query), k, during))

    def ranked(self, label: Label | None = None, **query: Unpack[RankOptions]) -> Listing:
        """Every key in `top`'s order, streamed within the memory budget."""
        from keyratio.querying.ranking import Request, Scan

        request = Request.of(label, query)
        return self._ask(lambda view, last: Scan(view, last, request).listing(), query.get("during"))

    def export(
        self,
        label: Label | None = None,
        out: StrPath | None = None,
        *,
        format: str | None = None,
        **query: Unpack[RankOptions],
    ) -> int:
        """Write `ranked` as TSV, CSV, JSON Lines or Parquet, by `out`'s suffix. Return the number of rows."""
        if out is None:
            raise UsageError("name the file to write: export(label, out), or export(out=...) for every label")
        return self.ranked(label, **query).write(out, format)

    def _scoring(self, label: Label, query: Any) -> Scoring:
        from keyratio.querying.scoring import Scoring

        return Scoring(partial(self._ask, during=query.get("during")), label, query)

    def _classifying(self, during: During | None) -> Classifying:
        from keyratio.querying.scoring import Classifying

        return Classifying(partial(self._ask, during=during))

    def score(self, documents: Iterable[Text | None], label: Label, **query: Unpack[QueryOptions]) -> Scores:
        """How much each document looks like `label`: above 1 if more than like the rest, and 0 if it has no n-grams.

        With an `estimator`, it is the mean of that over the document's n-grams.
        """
        return self._scoring(label, query).of_texts(documents)

    def score_file(
        self,
        paths: Paths,
        label: Label,
        *,
        top: int | None = None,
        min_score: float | None = None,
        on_bad: Callable[[], None] | None = None,
        **options: Any,
    ) -> Listing:
        """Each record's fields with its `score`, `matches` and `ngrams`. Takes query and reading options.

        `min_score` leaves out the records below it, and `top` gives only that many, best first.
        """
        return self._scoring(label, take(options, QueryOptions)).of_files(paths, top, min_score, on_bad, options)

    def explain(self, document: Text, label: Label, **query: Unpack[QueryOptions]) -> list[Evidence]:
        """The keys behind a document's score, largest share first."""
        return self._scoring(label, query).explain(document)

    def classify(self, documents: Iterable[Text | None], *, during: During | None = None) -> list[str]:
        """Each document's best label."""
        return self._classifying(during).of_texts(documents)

    def classify_file(
        self, paths: Paths, *, during: During | None = None, on_bad: Callable[[], None] | None = None, **options: Any
    ) -> Listing:
        """Each record's fields with its `predicted` label, and that label's `margin` over the next."""
        return self._classifying(during).of_files(paths, on_bad, options)
