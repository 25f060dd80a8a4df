"""A ranking's rows: as named tuples, as a table, and as a data frame."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from keyratio import estimators
from keyratio.columns import Strings
from keyratio.errors import import_extra
from keyratio.frames import Frame
from keyratio.kernel.counting.rows import Integers
from keyratio.kernel.lookup.ordering import as_rows
from keyratio.querying.scored import Scored

_SHOWN_ROWS = 100


class Row(NamedTuple):
    key: tuple[str, ...]
    score: float
    f_nu: int
    f_de: int


@cache
def _row_type(names: tuple[str, ...]) -> Any:
    if names == Row._fields:
        return Row
    members = {"__slots__": (), "__reduce__": lambda row: (_row, (names, tuple(row)))}
    return type("Row", (namedtuple("Row", names),), members)


def _row(names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _row_type(names)._make(values)


class RowShape(NamedTuple):
    """The columns of a ranking. For statistics it has n_nu and n_de by label and order, and whether n_de holds n_nu."""

    labels: Sequence[str] | None = None
    totals: tuple[Integers, Integers, bool] | None = None

    def _statistics(self, scored: Scored) -> dict[str, Any]:
        if self.totals is None:
            return {}
        n_nu, n_de = (totals.reshape(-1, 9)[scored.places, scored.orders] for totals in self.totals[:2])
        shared = self.totals[2]
        return estimators.statistics(scored.f_nu, n_nu, scored.f_de - scored.f_nu * shared, n_de - n_nu * shared)

    def frame(self, scored: Scored) -> Frame:
        columns: dict[str, Any] = {} if self.labels is None else {"label": Strings.of(self.labels).take(scored.places)}
        columns |= {"key": scored.strings, "score": scored.scores, "f_nu": scored.f_nu, "f_de": scored.f_de}
        return Frame(len(scored), columns | self._statistics(scored))

    def rows(self, scored: Scored) -> list[Any]:
        before = {} if self.labels is None else {"label": np.array(self.labels, object)[scored.places]}
        after = self._statistics(scored)
        columns = ([column.tolist() for column in some.values()] for some in (before, after))
        return as_rows(scored, _row_type((*before, *Row._fields, *after)), *columns)

    def ranking(self, scored: Scored) -> Ranking:
        return Ranking(self.rows(scored), self.frame(Scored.joined([])).names)


class Ranking(list[Any]):
    """A list of rows with the columns `names`. It shows as a table, and converts to a data frame."""

    def __init__(self, rows: Iterable[Any] = (), names: Sequence[str] = Row._fields) -> None:
        super().__init__(rows)
        self.names = list(names)

    def __getitem__(self, place: Any) -> Any:
        found = super().__getitem__(place)
        return Ranking(found, self.names) if isinstance(place, slice) else found

    def _columns(self) -> dict[str, list[Any]]:
        columns = Frame.of_rows(self.names, self).columns
        first = {name: columns[name] for name in self.names[: self.names.index("key") + 1]}
        return first | {"text": [" ".join(key) for key in columns["key"]]} | columns

    def to_arrow(self) -> Any:
        """With each key as its tokens in `key`, and joined by spaces in `text`."""
        import pyarrow as pa

        kinds = {"label": pa.string(), "key": pa.list_(pa.string()), "text": pa.string()}
        kinds |= {"f_nu": pa.int64(), "f_de": pa.int64()}
        return pa.table({name: pa.array(each, kinds.get(name, pa.float64())) for name, each in self._columns().items()})

    def to_pandas(self) -> Any:
        return import_extra("pandas").DataFrame(self._columns())

    def to_polars(self) -> Any:
        return import_extra("polars").from_arrow(self.to_arrow())

    def __str__(self) -> str:
        from keyratio.formatting.tables import as_text

        return as_text(self.names, self[:_SHOWN_ROWS]) + self._more

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        from keyratio.formatting.tables import as_html

        return as_html(self.names, self[:_SHOWN_ROWS]) + self._more

    @property
    def _more(self) -> str:
        return f"\nand {len(self) - _SHOWN_ROWS:,} more" * (len(self) > _SHOWN_ROWS)
