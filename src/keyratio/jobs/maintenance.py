"""Operations on whole stores."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from keyratio.budget import DEFAULT_MEMORY, Budget
from keyratio.errors import UsageError
from keyratio.ingest.shards import Relabelling, Shard
from keyratio.kernel.counting.rows import Rows
from keyratio.labels import LabelIds
from keyratio.settings import parse_size
from keyratio.storage import copying
from keyratio.storage.bookmark_blocks import BookmarkChanges
from keyratio.storage.checking import check_in_child
from keyratio.storage.connection import Connection, StrPath, explained, resolve
from keyratio.storage.contributions import Contribution, Step
from keyratio.storage.creation import new_store
from keyratio.storage.draft import Draft
from keyratio.storage.manifest import CHECKPOINTS, LABELLED, REMAINDERS, Manifest
from keyratio.storage.snapshot import Snapshot, ranges_for
from keyratio.store import Store, connection_of
from keyratio.tracking.bookmark_log import records_in
from keyratio.tracking.catalog import Catalog
from keyratio.tracking.overlap import require_apart


def merge(
    out: StrPath,
    stores: Iterable[StrPath | Store],
    *,
    memory: int | str = DEFAULT_MEMORY,
    threads: int | None = None,
) -> None:
    """Write, at a new path, the store that counting all the inputs of `stores` would have built."""
    budget = Budget.of(parse_size(memory), threads)
    if isinstance(stores, str | Path):
        raise UsageError("expected several stores but got one path; put it in a list")
    paths = [connection_of(store).location if isinstance(store, Store) else resolve(store) for store in stores]
    with ExitStack() as held:
        connections = [held.enter_context(closing(Connection(path))) for path in paths]
        _require_mergeable(paths, [connection.manifest() for connection in connections])
        target = held.enter_context(
            new_store(resolve(out), connections[0].manifest().settings, frozen=False, of=connections)
        )
        snapshots = [held.enter_context(connection.snapshot()) for connection in connections]
        manifests = [snapshot.manifest for snapshot in snapshots]
        _require_mergeable(paths, manifests)  # again, now that they cannot change
        checkpoints, bookmarks = _joint_checkpoints(paths, snapshots), _joint_bookmarks(paths, snapshots)
        ids, names = LabelIds({}), sorted({name for manifest in manifests for name in manifest.periods})

        def joined(books: Sequence[tuple[Path, Snapshot]]) -> Contribution:
            own = [book.manifest for _, book in books]
            relabelling = Relabelling(
                [Shard(one.labels.flat(), one.totals, provenance=one.provenance) for one in own], ids
            )
            ranges = ranges_for(sum(one.nbytes(REMAINDERS, LABELLED) for one in own), budget.step)
            return relabelling.contribution(
                Step(*bounds, partial(_summed, relabelling, [_fetched(*book, bounds) for book in books]))
                for bounds in ranges
            )

        def during(name: str) -> list[tuple[Path, Snapshot]]:
            return [(path, whole.during([name])) for path, whole in wholes if name in whole.manifest.periods]

        wholes, draft = list(zip(paths, snapshots, strict=True)), Draft(target, budget)
        draft.manifest.origins = [origin for manifest in manifests for origin in manifest.origins]
        draft.absorb(joined(wholes)._replace(periods=((name, joined(during(name))) for name in names)))
        for manifest in manifests:
            for name in manifest.periods:
                if name in draft.manifest.periods and not manifest.is_from_files(name):
                    draft.manifest.set_from_files(name, False)
        draft.publish({CHECKPOINTS: checkpoints}, bookmarks)


def _fetched(path: Path, snapshot: Snapshot, bounds: tuple[int, int]) -> tuple[Rows, Callable[[], Rows]]:
    with explained(path):
        return snapshot.remainders(*bounds), snapshot.loader(LABELLED, *bounds)


def _summed(relabelling: Relabelling, ledgers: list[tuple[Rows, Callable[[], Rows]]]) -> tuple[Rows, Rows]:
    return relabelling.combine([(remainders, labelled()) for remainders, labelled in ledgers])


def _require_mergeable(paths: Sequence[Path], manifests: Sequence[Manifest]) -> None:
    if not paths:
        raise UsageError("there is nothing to merge; give at least one store")
    holders: dict[bytes | Path, Path] = {}
    for path, manifest in zip(paths, manifests, strict=True):
        if manifest.frozen:
            raise UsageError(f"{path} is frozen, and lacks the counts below theta; merge its live store")
        if not manifest.exact:
            raise UsageError(
                f"{path} has a capped ledger that has folded, so a merge could overstate ratios; merge uncapped stores"
            )
        if difference := manifests[0].settings.difference(manifest.settings):
            raise UsageError(
                f"{paths[0]} has {difference[0]}, but {path} has {difference[1]}; merge stores with the same settings"
            )
        marks: list[bytes | Path] = [path, *manifest.origins]
        for mark in marks:
            if mark in holders:
                raise UsageError(
                    f"{holders[mark]} and {path} hold the same shard, which would count twice; leave one out"
                )
            holders[mark] = path


def _joint_checkpoints(paths: Sequence[Path], snapshots: Sequence[Snapshot]) -> Mapping[str, Any]:
    checkpoints: dict[str, Any] = {}
    for path, snapshot in zip(paths, snapshots, strict=True):
        with explained(path):
            own_checkpoints = snapshot.checkpoints()
        for name, value in own_checkpoints.items():
            if checkpoints.setdefault(name, value) != value:
                raise UsageError(
                    f"the checkpoint {name!r} is {value!r} in {path} and {checkpoints[name]!r} in an earlier "
                    "store; delete one in a batch, or give each shard's checkpoints their own names"
                )
    return checkpoints


def _joint_bookmarks(paths: Sequence[Path], snapshots: Sequence[Snapshot]) -> BookmarkChanges:
    joint = Catalog()
    for path, snapshot in zip(paths, snapshots, strict=True):
        with explained(path):
            (own := Catalog()).add(records_in(snapshot))
        require_apart(own, path, joint)
        joint.add(own.records())
    return BookmarkChanges(joint.records(), are_all=True)


def compact(path: StrPath, *, memory: int | str = DEFAULT_MEMORY) -> None:
    """Give a live store's free space back to the disk. No process may have it open."""
    copying.compact(resolve(path), Budget.of(parse_size(memory), None))


def check(path: StrPath) -> list[str]:
    """Like `Store.check`, for a store that may be too damaged to open."""
    return check_in_child(resolve(path))
