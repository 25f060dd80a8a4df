"""An exact, crash-safe n-gram count store with threshold pruning and conservative likelihood ratios."""

import gc
from importlib import import_module
from typing import TYPE_CHECKING

from keyratio.errors import DamagedError, Error, InputError, LockedError, StoreError, UnknownLabelError, UsageError

__version__ = "0.2.0"

__all__ = [
    "Batch",
    "Counts",
    "DamagedError",
    "Error",
    "InputError",
    "LockedError",
    "Ranking",
    "Row",
    "Store",
    "StoreError",
    "UnknownLabelError",
    "UsageError",
    "build",
    "check",
    "compact",
    "compare",
    "compare_texts",
    "estimators",
    "examples",
    "merge",
    "open",
]

if TYPE_CHECKING:
    from keyratio import estimators
    from keyratio.batch import Batch
    from keyratio.jobs.building import build
    from keyratio.jobs.comparing import compare, compare_texts
    from keyratio.jobs.concordance import examples
    from keyratio.jobs.maintenance import check, compact, merge
    from keyratio.querying.results import Ranking, Row
    from keyratio.querying.view import Counts
    from keyratio.store import Store, open
else:
    # Start-up is a large part of a short job, so each name loads its module when first used.
    _HOMES = {
        "Batch": "batch",
        "build": "jobs.building",
        "examples": "jobs.concordance",
        **dict.fromkeys(["compare", "compare_texts"], "jobs.comparing"),
        **dict.fromkeys(["Ranking", "Row"], "querying.results"),
        "Counts": "querying.view",
        **dict.fromkeys(["check", "compact", "merge"], "jobs.maintenance"),
        **dict.fromkeys(["Store", "open"], "store"),
    }

    def __getattr__(name):
        if name in ("estimators", "evaluation", "distributed", "plots", "sklearn"):
            return import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        was_collecting = gc.isenabled()
        gc.disable()  # imports make many objects and no garbage
        try:
            return globals().setdefault(name, getattr(import_module(f"{__name__}.{_HOMES[name]}"), name))
        finally:
            gc.enable() if was_collecting else None

    def __dir__():
        return __all__
