"""A text classifier for scikit-learn, whose model is a store."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from keyratio.budget import DEFAULT_MEMORY
from keyratio.columns import cells
from keyratio.errors import UsageError, import_extra
from keyratio.querying.scoring import Classifying
from keyratio.replacing import scratch_folder
from keyratio.settings import Orders
from keyratio.storage.environment import DATA_FILE
from keyratio.store import Store, open, read

if not TYPE_CHECKING:
    import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, column_or_1d

__all__ = ["RatioClassifier"]


class _Counts:
    """A live store in a temporary folder, which goes when this does. A pickle holds the store's bytes."""

    def __init__(self, options: dict[str, Any], saved: bytes = b"") -> None:
        self._options, held = options, ExitStack()
        weakref.finalize(self, _release, held, os.getpid())
        path = held.enter_context(scratch_folder()) / "store"
        if saved:
            path.mkdir()
            (path / DATA_FILE).write_bytes(saved)
        self.store: Store = held.enter_context(open(path, "c", **options))

    def __reduce__(self) -> tuple[Any, ...]:
        with scratch_folder() as folder:
            self.store.backup(folder / "store")
            return _Counts, (self._options, Path(folder, "store", DATA_FILE).read_bytes())


def _release(held: ExitStack, owner: int) -> None:
    if os.getpid() == owner:
        held.close()
    else:  # a forked child leaves its parent's folder alone
        _inherited.append(held)


_inherited: list[ExitStack] = []


class RatioClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """`Store.classify` on raw text or lists of tokens. The parameters are those of `keyratio.open`."""

    classes_: Any

    def __init__(
        self,
        *,
        theta: float = 2,
        ngrams: Orders = (1, 2),
        tokenizer: str = "words",
        lowercase: bool = True,
        normalize: bool | None = None,
        count: str = "occurrences",
        memory: int | str = DEFAULT_MEMORY,
        threads: int | None = None,
    ) -> None:
        self.theta, self.ngrams, self.tokenizer, self.lowercase = theta, ngrams, tokenizer, lowercase
        self.normalize, self.count, self.memory, self.threads = normalize, count, memory, threads

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags

    def fit(self, X: Iterable[Any], y: Any) -> Self:
        return self._learn(X, y, None, _Counts(self.get_params()), [])

    def partial_fit(self, X: Iterable[Any], y: Any, classes: Any = None) -> Self:
        """Add to the counts. A class may first appear in any call, so `classes` is not needed."""
        if not hasattr(self, "classes_"):
            return self._learn(X, y, classes, _Counts(self.get_params()), [])
        return self._learn(X, y, classes, self._counts, self._met)

    def _learn(self, X: Iterable[Any], y: Any, classes: Any, counts: _Counts, met: list[Any]) -> Self:
        """A class's label is its place among those `met`, so that a class may be any value."""
        check_classification_targets(y := column_or_1d(y, warn=True))
        present, codes = np.unique(y, return_inverse=True)
        known = [present, *([] if classes is None else [np.asarray(classes)]), *([self.classes_] if met else [])]
        if len(present) and len(known) > 1:
            unique_labels(*known)  # which refuses a mix of strings and numbers
        every = np.unique(np.concatenate(known))
        numbers = {value: at for at, value in enumerate(dict.fromkeys([*met, *present.tolist()]))}
        if not numbers:
            raise UsageError("there are no documents to learn from; give at least one")
        with counts.store.batch() as batch:
            batch.add_many(_documents(X), labels=np.array([numbers[value] for value in present.tolist()], int)[codes])
        self._counts, self._met, self.classes_ = counts, list(numbers), every
        return self

    def _weights(self, X: Iterable[Any]) -> Any:
        check_is_fitted(self)
        store, places = self._counts.store, {value: at for at, value in enumerate(self.classes_.tolist())}
        known = Classifying(lambda action: read(store, action)).weights(_documents(X))
        weights = np.repeat(known.min(1, keepdims=True) - 1000, len(places), 1)  # of a class with no documents yet
        weights[:, [places[self._met[int(label)]] for label in store.labels]] = known
        return weights

    def decision_function(self, X: Iterable[Any]) -> Any:
        """Each class's log odds against the rest; with two classes, the second's alone."""
        weights = self._weights(X)
        return (weights[:, 1] - weights[:, 0]) / 2 if weights.shape[1] == 2 else weights

    def predict(self, X: Iterable[Any]) -> Any:
        best = self._weights(X).argmax(1)
        return self.classes_[best]


def _documents(X: Any) -> Any:
    """A pipeline may hand over its one column as a table."""
    if len(getattr(X, "shape", ())) == 2:
        if X.shape[1] != 1:
            raise UsageError(f"X has {X.shape[1]} columns; give one column of texts")
        return cells(np.asarray(X, object)[:, 0])
    return X
