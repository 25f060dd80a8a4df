"""The records other than blocks: the manifest, which says what a store holds, and notes."""

from __future__ import annotations

import struct
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import msgpack
from xxhash import xxh3_64_digest, xxh3_128_digest

from keyratio.errors import DamagedError, StoreError
from keyratio.kernel.rows import LAST_KEY, TOTAL
from keyratio.kernel.tokens import GIVEN, SPLIT_HERE
from keyratio.settings import MAX_ORDER, Settings

FORMAT = 2
MAGIC = b"keyratio"
HASH = "xxh3-64/seed-0/utf-8"

MANIFEST_KEY = b"m"
RUN_PREFIX = b"r"
CHECKPOINTS = "c"
FILES = "f"

TOTALS, LABELLED, SKETCH, TABLE = KINDS = ("totals", "labelled", "sketch", "table")
LEDGER = (TOTALS, LABELLED, SKETCH)

# With LMDB's 16-byte header, whole pages. Look-ups want small blocks, and bulk writes large ones.
BLOCK_BYTES = {TOTALS: 16_368, LABELLED: 16_368, SKETCH: 4080, TABLE: 4080}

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


def add_totals(totals: dict[int, list[int]], label: int, by_order: list[int], sign: int = 1) -> None:
    """The label's list is replaced rather than edited, since copies of a manifest share it."""
    old = totals.get(label) or no_occurrences()
    totals[label] = [a + sign * b for a, b in zip(old, by_order, strict=True)]


@dataclass
class Manifest:
    settings: Settings
    frozen: bool = False
    exact: bool = True  # False once a capped ledger has folded
    promoted: int = 0
    origins: list[bytes] = field(default_factory=list)  # the stores whose counts it holds
    labels: dict[str, int] = field(default_factory=dict)
    totals: dict[int, list[int]] = field(default_factory=lambda: {TOTAL: no_occurrences()})  # by label, order
    runs: dict[str, list[Run]] = field(default_factory=lambda: {kind: [] for kind in KINDS})  # oldest first
    note_sums: dict[str, int] = field(default_factory=lambda: {CHECKPOINTS: 0, FILES: 0})
    provenance: int = 0  # of its tokens: SPLIT_HERE, GIVEN, or both
    format: int = field(default_factory=lambda: FORMAT)

    @property
    def occurrences(self) -> int:
        """Of all orders."""
        return sum(self.totals[TOTAL][1:])

    def nbytes(self, *kinds: str) -> int:
        return sum(run.nbytes for kind in kinds for run in self.runs[kind])

    def run_ids(self) -> set[int]:
        return {run.id for runs in self.runs.values() for run in runs}

    def copy(self) -> Manifest:
        """A copy to change. The lists in `totals` are shared, so replace them rather than edit them."""
        runs = {kind: list(runs) for kind, runs in self.runs.items()}
        containers = {name: getattr(self, name).copy() for name in ("origins", "labels", "totals", "note_sums")}
        return replace(self, runs=runs, **containers)

    def without_runs(self) -> Manifest:
        empty = Manifest(self.settings)
        return replace(self, runs=empty.runs, note_sums=empty.note_sums, format=FORMAT)

    def encode(self) -> bytes:
        fields = vars(self) | {"settings": asdict(self.settings), "totals": list(self.totals.items())}
        del fields["format"]
        return MAGIC + self.format.to_bytes(4, "little") + seal(fields | {"hash": HASH})

    @classmethod
    def decode(cls, record: bytes) -> Manifest:
        if not record.startswith(MAGIC):
            raise DamagedError("its format record is missing, or it is not a keyratio store")
        if (version := int.from_bytes(record[8:12], "little")) not in range(1, FORMAT + 1):
            raise StoreError(
                f"it has format {version}, and this keyratio reads up to format {FORMAT}; upgrade keyratio"
            )
        fields = unseal(record[12:])
        if (algorithm := fields.pop("hash")) != HASH:
            raise StoreError(f"its keys are hashed with {algorithm}, not {HASH}; upgrade keyratio")
        fields["settings"] = Settings(**fields["settings"] | {"ngrams": tuple(fields["settings"]["ngrams"])})
        fields["totals"] = dict(fields["totals"])
        fields["runs"] = {kind: [Run(*run) for run in runs] for kind, runs in fields["runs"].items()}
        fields.setdefault("provenance", SPLIT_HERE | GIVEN)  # format 1 does not say
        return cls(**fields, format=version)


def seal(value: Any) -> bytes:
    packed: bytes = msgpack.packb(value, unicode_errors="surrogateescape")  # file names may be any bytes
    return xxh3_64_digest(packed) + packed


def unseal(record: bytes) -> Any:
    if record[:8] != xxh3_64_digest(record[8:]):
        raise DamagedError("a metadata record fails its checksum")
    return msgpack.unpackb(record[8:], unicode_errors="surrogateescape")


def note_key(kind: str, name: str) -> bytes:
    return kind.encode() + xxh3_128_digest(name.encode("utf-8", "surrogateescape"))


def note_sum(record: bytes) -> int:
    """A note's part in the manifest's XOR of them all, which shows when one is lost."""
    return int.from_bytes(record[:8], "little")
