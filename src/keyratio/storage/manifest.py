"""The records other than blocks: the manifest, which says what a store holds, and notes."""

from __future__ import annotations

import operator
import os
import struct
from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgpack
from xxhash import xxh3_64_digest, xxh3_128_digest

from keyratio.errors import DamagedError, StoreError
from keyratio.kernel.counting.rows import LAST_KEY, TOTAL
from keyratio.kernel.text.tokens import GIVEN, SPLIT_HERE
from keyratio.periods import NO_PERIOD
from keyratio.settings import MAX_ORDER, Settings
from keyratio.storage.journal import JournalName, Unflushed
from keyratio.storage.layered import Layered

FORMAT = 3
MAGIC = b"keyratio"
HASH = "xxh3-64/seed-0/utf-8"

MANIFEST_KEY = b"m"
BASE_KEY = b"b"
RUN_PREFIX = b"r"
CHECKPOINTS = "c"
FILES = "f"  # the bookmarks of formats 1 and 2

REMAINDERS, LABELLED, SKETCH, TABLE = KINDS = ("remainders", "labelled", "sketch", "table")
LEDGER = (REMAINDERS, LABELLED, SKETCH)
BOOKMARKS = "bookmarks"  # one run, whose blocks are numbered from 0 and hold records in place of rows
SUMS = "sums"  # a period's totals, as rows whose key is the order
PERIOD_KINDS = (REMAINDERS, LABELLED, SUMS)
_LAYERED = ("labels", "totals", "periods")

# With LMDB's 16-byte header, whole pages. Look-ups want small blocks, and bulk writes large ones.
BLOCK_BYTES = {REMAINDERS: 16_368, LABELLED: 16_368, SKETCH: 4080, TABLE: 4080, SUMS: 4080}
SMALL_BLOCK_BYTES = dict.fromkeys(BLOCK_BYTES, 4080)  # for a store whose every commit makes look-ups

UNLISTED = 0  # the place, in a label's totals by order, for occurrences whose keys were never given

block_key = struct.Struct(">cQQ").pack


class Run(NamedTuple):
    """Immutable sorted blocks. Only keys from `low` to `high` count, which lets a merge stop anywhere."""

    id: int
    low: int
    high: int
    nbytes: int

    def after(self, key: int) -> Run:
        low = max(self.low, key + 1)
        return self._replace(low=low, nbytes=self.bytes_between(low, LAST_KEY))

    def bytes_between(self, low: int, high: int) -> int:
        overlap = max(min(high, self.high) - max(low, self.low) + 1, 0)
        return self.nbytes * overlap // (self.high - self.low + 1)


def no_occurrences() -> list[int]:
    return [0] * (MAX_ORDER + 1)


def add_totals(totals: MutableMapping[int, list[int]], label: int, by_order: list[int], sign: int = 1) -> None:
    """The label's list is replaced rather than edited, since copies of a manifest share it."""
    old = totals.get(label)
    if old is None and sign > 0:
        totals[label] = list(by_order)
    else:
        totals[label] = list(map(operator.add if sign > 0 else operator.sub, old or no_occurrences(), by_order))


@dataclass
class Manifest:
    settings: Settings
    frozen: bool = False
    exact: bool = True  # False once a capped ledger has folded
    promoted: int = 0
    origins: list[bytes] = field(default_factory=list)  # the stores whose counts it holds
    labels: Layered[str, int] = field(default_factory=Layered)
    totals: Layered[int, list[int]] = field(
        default_factory=lambda: Layered[int, list[int]]({TOTAL: no_occurrences()})
    )  # by order
    periods: Layered[str, list[Any]] = field(
        default_factory=Layered
    )  # the runs of each of PERIOD_KINDS; see `is_from_files`
    base: int = 0  # names the record that holds the bases of those three
    label_limit: int = 1  # above every label's number
    commit: int = 0
    time: float | None = None
    epoch: int = 0  # the last commit that was not made in a journal
    journal: JournalName | None = None
    unflushed: Unflushed | None = None  # its rows, which are in no run. The other fields include them
    runs: dict[str, list[Run]] = field(
        default_factory=lambda: {kind: [] for kind in (*KINDS, BOOKMARKS)}
    )  # oldest first
    note_sums: dict[str, int] = field(default_factory=lambda: {CHECKPOINTS: 0, FILES: 0})
    provenance: int = 0  # of its tokens: SPLIT_HERE, GIVEN, or both
    format: int = field(default_factory=lambda: FORMAT)
    is_window: bool = False  # it describes some periods alone, which have a ledger and no table

    @property
    def occurrences(self) -> int:
        """Of all orders."""
        return sum(self.totals[TOTAL][1:])

    def nbytes(self, *kinds: str) -> int:
        memtables = (
            [memtable for kind in kinds for memtable in self.unflushed.memtables(kind)] if self.unflushed else []
        )
        return sum(run.nbytes for kind in kinds for run in self.runs[kind]) + sum(one.nbytes for one in memtables)

    def run_ids(self, *, of_periods: bool = True) -> set[int]:
        every = self.window(list(self.periods)).run_ids() if of_periods and self.periods else set()
        return every | {run.id for runs in self.runs.values() for run in runs}

    def is_from_files(self, period: str) -> bool:
        """Whether bookmarks account for all of a period's counts. Format 2 did not say."""
        return self.periods[period][len(PERIOD_KINDS) :] == [True]

    def set_from_files(self, period: str, is_from_files: bool) -> None:
        self.periods[period] = [*self.periods[period][: len(PERIOD_KINDS)], is_from_files]

    def set_period(self, name: str, book: Manifest | None) -> None:
        """To the runs of a window. One with no counts is no period."""
        if book and book.nbytes(SUMS):
            is_from_files = name not in self.periods or self.is_from_files(name)
            self.periods[name] = [*(list(book.runs[kind]) for kind in PERIOD_KINDS), is_from_files]
        else:
            self.periods.pop(name, None)

    def window(self, names: Sequence[str]) -> Manifest:
        """The runs of some periods. `Snapshot.window` adds their totals."""
        runs: dict[str, list[Run]] = {kind: [] for kind in (*KINDS, SUMS)}
        for name in names:
            for kind, listed in zip(PERIOD_KINDS, self.periods.get(name, ()), strict=False):
                runs[kind] += map(Run._make, listed)
        shared = {name: getattr(self, name) for name in ("commit", "time", "provenance", "label_limit")}
        unflushed = self.unflushed and self.unflushed._replace(periods=names)
        return Manifest(self.settings, runs=runs, unflushed=unflushed, is_window=True, **shared)

    def after(self, unflushed: Unflushed) -> Manifest:
        """With the commits that it lacks. It shares whatever they leave alone, since readers make one for each."""
        journal, stop, _ = unflushed
        if (first := self.commit - journal.name.commit) > stop:
            raise DamagedError("a record of its journal is missing")
        later = object.__new__(Manifest)
        later.__dict__ = vars(self).copy()
        later.unflushed, later.commit, later.totals = unflushed, journal.name.commit + stop, self.totals.copy()
        for record in journal.records[first:stop]:
            later.time, later.promoted, later.provenance, period, labels, _ = record
            for name, label in labels.items():
                if label not in later.totals:
                    later.labels = self.labels.copy() if later.labels is self.labels else later.labels
                    later.labels[name], later.totals[label] = label, no_occurrences()
                    later.label_limit = max(later.label_limit, label + 1)
            if period and (period not in later.periods or later.is_from_files(period)):
                later.periods = later.periods.copy()
                later.periods[period] = [*later.periods.get(period, ([], [], []))[: len(PERIOD_KINDS)], False]
        later.totals.changes.update(journal.memtables.books[NO_PERIOD].sums.added_to(later.totals, first, stop))
        return later

    def copy(self) -> Manifest:
        """A copy to change. The lists in `totals` and `periods` are shared, so replace them rather than edit them."""
        copy = Manifest(**vars(self))
        copy.runs = {kind: list(runs) for kind, runs in self.runs.items()}
        for name in ("origins", "note_sums", *_LAYERED):
            setattr(copy, name, getattr(self, name).copy())
        return copy

    def without_runs(self) -> Manifest:
        """For another store."""
        kept = ("frozen", "exact", "promoted", "origins", "provenance", "label_limit", "commit", "time", "epoch")
        whole: dict[str, Any] = {name: Layered(getattr(self, name).flat()) for name in ("labels", "totals")}
        return Manifest(self.settings, **{name: getattr(self, name) for name in kept}, **whole)

    def records(self) -> list[tuple[bytes, bytes]]:
        """What publishes it. Now and then, the changes go into a new base."""
        layers, records = [getattr(self, name) for name in _LAYERED], []
        if sum(len(layer.changes) for layer in layers) > 16 + sum(len(layer.base) for layer in layers) ** 0.5:
            self.base, bases = int.from_bytes(os.urandom(7)) | 1, [layer.flat() for layer in layers]
            vars(self).update((name, Layered(base=base)) for name, base in zip(_LAYERED, bases, strict=True))
            records.append((BASE_KEY, seal([self.base, *bases])))
        fields = vars(self) | {name: list(getattr(self, name).changes.items()) for name in _LAYERED}
        del fields["format"], fields["is_window"], fields["unflushed"]
        assert self.format == FORMAT
        fields |= {"settings": vars(self.settings), "hash": HASH}
        return [*records, (MANIFEST_KEY, MAGIC + self.format.to_bytes(4, "little") + seal(fields))]

    @classmethod
    def decode(cls, record: bytes, read: Callable[[bytes], bytes], known: Manifest | None = None) -> Manifest:
        """`read` gives other records. If `known` has the same base, that is not read again."""
        if not record.startswith(MAGIC):
            raise DamagedError("its format record is missing, or it is not a keyratio store")
        if (version := int.from_bytes(record[8:12], "little")) not in range(1, FORMAT + 1):
            raise StoreError(
                f"it has format {version}, and this keyratio reads up to format {FORMAT}; upgrade keyratio"
            )
        fields = unseal(record[12:])
        if (algorithm := fields.pop("hash")) != HASH:
            raise StoreError(f"its keys are hashed with {algorithm}, not {HASH}; upgrade keyratio")
        if version == 1:
            fields["runs"][REMAINDERS] = fields["runs"].pop("totals")
            fields |= {"provenance": SPLIT_HERE | GIVEN, "label_limit": max(fields["labels"].values(), default=0) + 1}
        if version == 2:
            fields["epoch"] = fields["commit"]
            del fields["news"]
        if fields.get("journal"):
            fields["journal"] = JournalName._make(fields["journal"])
        fields["settings"] = Settings(**fields["settings"] | {"ngrams": tuple(fields["settings"]["ngrams"])})
        fields["runs"] = {kind: list(map(Run._make, fields["runs"].get(kind, ()))) for kind in (*KINDS, BOOKMARKS)}
        base, bases = fields.get("base", 0), [None] * len(_LAYERED)
        if known and known.base == base:
            bases = [getattr(known, name).base for name in _LAYERED]
        elif base:
            found, *bases = unseal(read(BASE_KEY))
            if found != base:
                raise DamagedError("its record of labels is out of date")
        fields |= {name: Layered(dict(fields.get(name, ())), one) for name, one in zip(_LAYERED, bases, strict=True)}
        return cls(**fields, format=version)


def seal(value: Any) -> bytes:
    packed: bytes = msgpack.packb(value, unicode_errors="surrogateescape")  # file names may be any bytes
    return xxh3_64_digest(packed) + packed


def unseal(record: bytes) -> Any:
    if record[:8] != xxh3_64_digest(record[8:]):
        raise DamagedError("a metadata record fails its checksum")
    return msgpack.unpackb(record[8:], unicode_errors="surrogateescape", strict_map_key=False)


def note_key(kind: str, name: str) -> bytes:
    spelled = name.encode("utf-8", "surrogateescape")
    is_short = kind == FILES and not name.startswith("/")  # format 1 named bookmarks by their paths
    return kind.encode() + (spelled if is_short else xxh3_128_digest(spelled))


def note_sum(record: bytes) -> int:
    """A note's part in the manifest's XOR of them all, which shows when one is lost."""
    return int.from_bytes(record[:8], "little")
