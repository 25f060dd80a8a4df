"""The questions that a store answers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

import numpy as np

from keyratio.budget import Budget
from keyratio.columns import Text, cells, coded_column, whole_column
from keyratio.errors import BadRecord, UsageError
from keyratio.estimators import DEFAULT_LAM
from keyratio.labels import Label, is_missing, label_name
from keyratio.periods import During
from keyratio.querying import ranking
from keyratio.querying.ranking import LabelledRow, RankOptions, Row
from keyratio.querying.view import Ask, AskOptions, Counts, Scores, View, ask_of
from keyratio.remote import local_or_uploaded
from keyratio.settings import take
from keyratio.storage.connection import Connection, StrPath
from keyratio.storage.snapshot import Snapshot

# Start-up is most of a look-up's time, so what only some methods need is imported by them.
if TYPE_CHECKING:
    from keyratio.querying.profiles import LabelCounts, PeriodCounts
    from keyratio.querying.scoring import Evidence
    from keyratio.reading.finding import Paths

Result = TypeVar("Result")


@dataclass(slots=True)
class State:
    """A connection, with the view of the last commit that was seen through it."""

    connection: Connection
    view: View

    @classmethod
    def of(cls, connection: Connection, budget: Budget) -> State:
        return cls(connection, View(str(connection.path), connection.manifest(), budget))

    def at(self, snapshot: Snapshot, during: During | None) -> tuple[View, Snapshot]:
        view = self.view
        if view.manifest is not snapshot.manifest:
            view = self.view = View(view.name, snapshot.manifest, view.budget, view)
        view.version = snapshot.version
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

    def ratio(
        self,
        key: Text,
        label: Label,
        *,
        estimator: str = "l1",
        theta: float | None = None,
        lam: float = DEFAULT_LAM,
        against: Label = "all",
        during: During | None = None,
    ) -> float:
        """How much likelier `key` is under `label` than in `against`: "all", "rest" or another label."""
        state = self._state
        view = state.view
        try:
            question = view.questions[label, against, estimator, theta, lam]
            found = view.lookup.index.one(key, question.own, question.other, question.use_ledger)
        except (KeyError, TypeError, BadRecord):
            found = None
        if found and during is None and state.connection.version() == view.version:
            order, f_nu, other = found
            if n_nu := question.n_nu[order]:  # an order that is not counted has no total
                f_de = other - f_nu if question.minus_own else other
                return float(question.estimate(float(f_nu), float(n_nu), float(f_de), float(question.n_de[order])))
        ask = Ask(label, against, estimator, theta, lam)
        return float(self._ask(lambda view, last: view.ratios(last, view.probes(last, [key]), ask), during)[0])

    def ratios(
        self,
        keys: Iterable[Text | None],
        label: Label | None = None,
        *,
        labels: Iterable[Label | None] | None = None,
        **query: Unpack[AskOptions],
    ) -> Scores:
        """`ratio` for many keys, from one snapshot: under `label`, or each under its own of `labels`.

        A missing key or label gives 0.
        """
        if (label is None) == (labels is None):
            raise UsageError("give either one label for all the keys, or labels=... with one for each")
        column = keys.tolist() if isinstance(keys, np.ndarray) else keys
        listed = column if type(column) is list else whole_column(column)
        ask, own = ask_of(label, query), None if labels is None else coded_column(labels)

        def answer(view: View, snapshot: Snapshot) -> Scores:
            missing, filled = [], listed
            try:
                probes = view.probes(snapshot, listed)
            except (BadRecord, UsageError):  # they are seldom there, so they are only looked for now
                values = listed if isinstance(listed, list) else list(cells(column))
                missing, filler = list(map(is_missing, values)), ("",) * view.manifest.settings.ngrams[0]
                filled = [filler if is_absent else key for key, is_absent in zip(values, missing, strict=True)]
                probes = view.probes(snapshot, filled)
            scores = view.ratios_by_label(snapshot, probes, own, ask) if own else view.ratios(snapshot, probes, ask)
            return np.where(missing, 0.0, scores) if missing else scores

        return self._ask(answer, query.get("during"))

    def counts(self, key: Text, label: Label, *, against: Label = "all", during: During | None = None) -> Counts | None:
        """The four counts behind a ratio; None if a frozen store did not keep the key."""
        state = self._state
        view = state.view
        try:
            question = view.questions[label, against, "l1", None, DEFAULT_LAM]
            found = view.lookup.index.one(key, question.own, question.other, True)
        except (KeyError, TypeError, BadRecord):
            found = None
        if found and found[1] and during is None and view.manifest.exact and state.connection.version() == view.version:
            order, f_nu, other = found
            return Counts(
                f_nu, question.n_nu[order], other - f_nu if question.minus_own else other, question.n_de[order]
            )
        return self._ask(lambda view, last: view.counts(last, view.probes(last, [key]), label, against)[0], during)

    def lookup(
        self, keys: Iterable[Text], label: Label, **query: Unpack[AskOptions]
    ) -> list[tuple[tuple[str, ...], float, Counts | None]]:
        """Each key as stored, with its ratio and its counts, all from one snapshot."""
        listed, ask = list(cells(keys)), ask_of(label, query)

        def look_up(view: View, snapshot: Snapshot) -> list[tuple[tuple[str, ...], float, Counts | None]]:
            probes = view.probes(snapshot, listed)
            scores, counts = view.ratios(snapshot, probes, ask), view.counts(snapshot, probes, label, ask.against)
            return list(zip(map(probes.words, range(probes.count)), scores.tolist(), counts, strict=True))

        return self._ask(look_up, query.get("during"))

    def profile(self, key: Text, **query: Unpack[AskOptions]) -> list[LabelCounts]:
        """A key's ratio and counts under every label that has it, best first."""
        from keyratio.querying.profiles import profile

        return self._ask(partial(profile, key=key, ask=ask_of(None, query)), query.get("during"))

    def history(self, key: Text, label: Label, *, during: During | None = None) -> list[PeriodCounts]:
        """A key's counts and rate in each period, oldest first."""
        from keyratio.querying.profiles import history

        return self._ask(partial(history, key=key, label=label, during=during))

    def top(self, label: Label | None = None, k: int | None = 20, **query: Unpack[RankOptions]) -> list[Any]:
        """The `k` best keys, or all for None. Ties rank by f_nu, then by key. With no label, those of each."""
        asked = ranking.parse(label, query)
        _check_k(k)
        return self._ask(lambda view, last: ranking.top(ranking.scan(view, last, *asked), k), query.get("during"))

    def trending(self, label: Label, k: int | None = 20, during: During | None = None, **query: Any) -> list[Row]:
        """The label's keys during some periods, by default the newest, against the same label over all time."""
        if "against" in query:
            raise UsageError("trending is always against the same label over all time; leave out `against`")
        asked = ranking.parse(label, query)
        _check_k(k)

        def rank(view: View, whole: Snapshot) -> list[Row]:
            view.label_id(label)
            window, part = view.during(whole, view.periods_in(None)[-1] if during is None else during)
            return (
                ranking.top(ranking.scan(window, part, *asked, whole), k)
                if label_name(label) in window.manifest.labels
                else []
            )

        return self._ask(rank)

    def ranked(self, label: Label | None = None, **query: Unpack[RankOptions]) -> Iterator[Any]:
        """Every key in `top`'s order, streamed within the memory budget."""
        asked = ranking.parse(label, query)
        return self._ask(
            lambda view, last: ranking.ranked(ranking.scan(view, last, *asked), view.budget.tally), query.get("during")
        )

    def export(
        self,
        label: Label | None = None,
        out: StrPath | None = None,
        *,
        format: str | None = None,
        **query: Unpack[RankOptions],
    ) -> int:
        """Write `ranked` as TSV, CSV, JSON Lines or Parquet, by `out`'s suffix. Return the number of rows."""
        from keyratio.querying.exporting import export

        if out is None:
            raise UsageError("name the file to write: export(label, out), or export(out=...) for every label")
        with local_or_uploaded(out) as local:
            return export(
                lambda: self.ranked(label, **query), (LabelledRow if label is None else Row)._fields, local, format
            )

    def score(self, documents: Iterable[Text | None], label: Label, **query: Unpack[AskOptions]) -> Scores:
        """Each document's mean ratio over its n-grams. Always finite; 0 for one with none."""
        from keyratio.querying import scoring

        return scoring.score_texts(partial(self._ask, during=query.get("during")), documents, ask_of(label, query))

    def score_file(
        self, paths: Paths, label: Label, *, on_bad: Callable[[], None] | None = None, **options: Any
    ) -> Iterator[dict[str, Any]]:
        """Each record's fields with its `score`, `matches` and `ngrams`. Takes query and reading options."""
        from keyratio.querying import scoring
        from keyratio.reading.finding import find_sources
        from keyratio.reading.options import Reading

        opener, ask = partial(self._ask, during=options.get("during")), ask_of(label, take(options, AskOptions))
        sources = find_sources(paths, Reading.of(None, {"label_field": "", "contexts": "none"} | options))
        return scoring.score_sources(opener, sources, ask, on_bad)

    def explain(self, document: Text, label: Label, **query: Unpack[AskOptions]) -> list[Evidence]:
        """The keys behind a document's score, largest share first."""
        from keyratio.querying import scoring

        return scoring.explain(partial(self._ask, during=query.get("during")), document, ask_of(label, query))


def _check_k(k: object) -> None:
    if k is not None and (not isinstance(k, int | np.integer) or k < 0):
        raise UsageError(f"k must be a whole number of at least 0, or None, not {k!r}")
