"""Pure functions of four counts, for scalars or NumPy arrays.

A key was seen `f_nu` times among `n_nu` numerator occurrences, and `f_de` times among `n_de` denominator
occurrences. Equation numbers are those of Kusakabe, Kikuchi and Ozono (arXiv 2211.00545). For the five
ratios, a zero numerator gives 0 and a positive one over a zero denominator gives inf. Nothing gives NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keyratio.errors import UsageError
from keyratio.settings import non_negative

__all__ = ["elastic", "g2", "l1", "l2", "log_ratio", "mle", "threshold"]

DEFAULT_LAM = 0.01
RATIOS = ("mle", "l2", "threshold", "l1", "elastic")
NAMES = (*RATIOS, "g2", "log_ratio")
USE_THETA = ("threshold", "l1", "elastic")
USE_LAM = ("l2", "elastic")
_NORMAL_975 = 1.959963984540054

Estimator = Callable[[Any, Any, Any, Any], Any]


def l1(f_nu: ArrayLike, n_nu: ArrayLike, f_de: ArrayLike, n_de: ArrayLike, theta: float = 2) -> Any:
    """The conservative ratio (max(f_nu − θ, 0) / n_nu) / (f_de / n_de); eq. 7."""
    return _apply(bind("l1", theta), f_nu, n_nu, f_de, n_de)


def threshold(f_nu: ArrayLike, n_nu: ArrayLike, f_de: ArrayLike, n_de: ArrayLike, theta: float = 2) -> Any:
    """`mle` if f_nu > θ, else 0; eq. 1."""
    return _apply(bind("threshold", theta), f_nu, n_nu, f_de, n_de)


def mle(f_nu: ArrayLike, n_nu: ArrayLike, f_de: ArrayLike, n_de: ArrayLike) -> Any:
    """The plain ratio (f_nu / n_nu) / (f_de / n_de)."""
    return _apply(bind("mle"), f_nu, n_nu, f_de, n_de)


def l2(f_nu: ArrayLike, n_nu: ArrayLike, f_de: ArrayLike, n_de: ArrayLike, lam: float = DEFAULT_LAM) -> Any:
    """(f_nu / n_nu) / (f_de / n_de + λ); section 4.4."""
    return _apply(bind("l2", lam=lam), f_nu, n_nu, f_de, n_de)


def elastic(
    f_nu: ArrayLike,
    n_nu: ArrayLike,
    f_de: ArrayLike,
    n_de: ArrayLike,
    theta: float = 2,
    lam: float = DEFAULT_LAM,
) -> Any:
    """Both penalties at once: (max(f_nu − θ, 0) / n_nu) / (f_de / n_de + λ)."""
    return _apply(bind("elastic", theta, lam), f_nu, n_nu, f_de, n_de)


def g2(f_nu: ArrayLike, n_nu: ArrayLike, f_de: ArrayLike, n_de: ArrayLike) -> Any:
    """Dunning's G² over all four cells; negative where the key is rarer in the numerator."""
    return _apply(_g2, f_nu, n_nu, f_de, n_de)


def log_ratio(f_nu: ArrayLike, n_nu: ArrayLike, f_de: ArrayLike, n_de: ArrayLike) -> Any:
    """log₂ of the plain ratio with 0.5 added to all four counts; 0 for a key seen on neither side."""
    return _apply(_log_ratio, f_nu, n_nu, f_de, n_de)


def weight(f_nu: Any, n_nu: Any, f_de: Any, n_de: Any, smoothing: float = 0.5) -> Any:
    """What a key adds to a document's log odds: ln((f_nu / n_nu + ε) / (f_de / n_de + ε)). It checks nothing."""
    n_nu, n_de = np.maximum(n_nu, 1), np.maximum(n_de, 1)
    epsilon = smoothing / np.minimum(n_nu, n_de)
    return np.log((f_nu / n_nu + epsilon) / (f_de / n_de + epsilon))


def statistics(*counts: Any) -> dict[str, Any]:
    """For a paper's table, from arrays of the four counts of two separate samples. The interval is Katz's, at 95%."""
    f_nu, n_nu, f_de, n_de = four = [np.asarray(column, np.float64) for column in counts]
    evidence, ratio = _g2(*four), _log_ratio(*four)
    variance = 1 / (f_nu + 0.5) - 1 / (n_nu + 0.5) + 1 / (f_de + 0.5) - 1 / (n_de + 0.5)
    margin = _NORMAL_975 * np.sqrt(np.maximum(variance, 0)) / math.log(2)
    return {
        "per_million": 1e6 * f_nu / n_nu,
        "other_per_million": 1e6 * f_de / n_de,
        "g2": evidence,
        "p": np.fromiter(map(math.erfc, np.sqrt(np.abs(evidence) / 2).tolist()), np.float64, len(evidence)),
        "log_ratio": ratio,
        "low": ratio - margin,
        "high": ratio + margin,
    }


def bind(name: str, theta: float = 0, lam: float = 0) -> Estimator:
    """An estimator by name, as a function of four floats or float arrays that it does not check."""
    if name not in NAMES:
        raise UsageError(f"unknown estimator {name!r}; choose from {', '.join(NAMES)}")
    theta, lam = non_negative(theta), non_negative(lam, "lam")
    if name not in RATIOS:
        return _g2 if name == "g2" else _log_ratio
    cut = theta if name in USE_THETA else 0.0
    return partial(_ratio, cut, 0.0 if name == "threshold" else cut, lam if name in USE_LAM else 0.0)


def _apply(estimator: Estimator, *counts: ArrayLike) -> Any:
    arrays = np.broadcast_arrays(*(np.asarray(count, np.float64) for count in counts))
    if not all(((array >= 0) & (array < math.inf)).all() for array in arrays):
        raise UsageError("counts must be finite and at least 0")
    result = estimator(*arrays)
    return result if arrays[0].ndim else float(result)


def _ratio(cut: float, discount: float, lam: float, f_nu: Any, n_nu: Any, f_de: Any, n_de: Any) -> Any:
    # One division of whole products, so that equal ratios are equal floats and tie.
    n_de = n_de + (n_de == 0)
    above, below = (f_nu - discount) * n_de, (f_de + lam * n_de) * n_nu
    if type(above) is float:
        return 0.0 if f_nu <= cut else above / below if below else math.inf
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(f_nu > cut, above / below, 0.0)


def _g2(f_nu: Any, n_nu: Any, f_de: Any, n_de: Any) -> Any:
    seen, total = np.add(f_nu, f_de), np.add(n_nu, n_de)
    excess = f_nu * n_de - f_de * n_nu  # total × (observed − expected), the same in every cell but for sign
    cells = [
        (f_nu, n_nu * seen, excess),
        (f_de, n_de * seen, -excess),
        (n_nu - f_nu, n_nu * (total - seen), -excess),
        (n_de - f_de, n_de * (total - seen), excess),
    ]
    with np.errstate(divide="ignore", invalid="ignore"):
        terms = [np.where((count > 0) & (scale > 0), count * np.log1p(gap / scale), 0.0) for count, scale, gap in cells]
    return np.sign(excess) * 2 * np.maximum(np.sum(terms, axis=0), 0) + 0.0


def _log_ratio(f_nu: Any, n_nu: Any, f_de: Any, n_de: Any) -> Any:
    return np.where(f_nu + f_de > 0, np.log2((f_nu + 0.5) * (n_de + 0.5) / ((n_nu + 0.5) * (f_de + 0.5))), 0.0)
