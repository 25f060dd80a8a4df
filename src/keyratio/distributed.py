"""Counting on a Dask cluster. Only the driver touches LMDB."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any, Unpack

from keyratio.budget import DEFAULT_MEMORY, Budget
from keyratio.errors import Error, InputError, UsageError, import_extra
from keyratio.jobs.building import NOTHING_LABELLED, BuildOptions, Built, sources_of
from keyratio.jobs.cluster import Job, reduce_frozen, reduce_live
from keyratio.labels import LabelIds, Labels
from keyratio.reading.finding import Paths, find_sources
from keyratio.reading.options import AddOptions, Reading
from keyratio.reading.understanding import Understood
from keyratio.remote import local_or_uploaded
from keyratio.settings import SettingOptions, Settings, parse_size, take
from keyratio.storage.connection import LMDB_MAGIC, StrPath, resolve
from keyratio.storage.contributions import Step
from keyratio.storage.creation import new_store
from keyratio.storage.draft import Draft
from keyratio.storage.manifest import TABLE
from keyratio.store import Store, writer_of
from keyratio.writing.bookmarks import Bookmark
from keyratio.writing.ingestion import Added, Ingestion
from keyratio.writing.intake import Counted, Outcome
from keyratio.writing.planning import distinct_spans
from keyratio.writing.shards import Relabelling
from keyratio.writing.visits import Failed, Reached, Visit

__all__ = ["add_files", "build"]

DEFAULT_SPLIT = "64MB"


@contextmanager
def _connected(client: Any) -> Iterator[Any]:
    dask = import_extra("distributed", "dask")
    try:
        if not isinstance(client, str):
            yield client
            return
        try:
            own = dask.Client(client, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot reach a Dask scheduler at {client} ({error}); check the address") from None
        with own:
            yield own
    except (dask.KilledWorker, dask.CancelledError) as error:
        raise Error(f"the cluster gave up, and nothing was committed: {error}") from error


def add_files(
    client: Any,
    store: Store,
    paths: Paths,
    label: Labels = None,
    *,
    again: bool = False,
    if_rewritten: str = "refuse",
    split: int | str = DEFAULT_SPLIT,
    keep: int | None = None,
    **options: Unpack[AddOptions],
) -> Added:
    """`Store.add_files` on a cluster, as one commit. `client` is a Dask client or a scheduler's address.

    The driver and the workers must see the files at the same paths. A task counts about `split` bytes.
    """
    writer, added = writer_of(store), Added()
    sources = find_sources(paths, Reading.of(label, options, AddOptions), added.failed)

    def count(visits: list[Visit]) -> Generator[Outcome]:
        job = Job(cluster, visits, writer.intake.settings, writer.budget.memory, split)
        added.notes += job.refuse_unused_options(writer.intake.understood)
        if job.shares:
            relabelling = Relabelling([share.shard for share in job.shares], writer.intake.label_ids)
            futures = job.reduced(reduce_live, relabelling)
            steps = (Step(*bounds, future.result) for bounds, future in zip(job.ranges, futures, strict=True))
            writer.absorb(relabelling.contribution(steps, job.periods(writer.intake.label_ids)))
            added.bad_records += relabelling.joint.skipped
            added.unmatched += relabelling.joint.unmatched
        for file in job.files:
            if not file.error and (periods := {name for share in file.shares for name in share.shard.periods}):
                yield Counted(file.visit.source, [], periods=periods)
            yield Failed(file.visit.source, file.error) if file.error else Reached(file.visit.source, file.bookmark)

    with _connected(client) as cluster:
        return Ingestion(writer, added, keep=keep).run(sources, again=again, if_rewritten=if_rewritten, count=count)


def build(
    client: Any,
    out: StrPath,
    files: Paths,
    label: Labels = None,
    *,
    background: Paths = (),
    memory: int | str = DEFAULT_MEMORY,
    split: int | str = DEFAULT_SPLIT,
    **options: Unpack[BuildOptions],
) -> Built:
    """`keyratio.build` on a cluster. Only promoted rows reach the driver, so no machine holds the ledger."""
    settings = Settings.new(**take(options, SettingOptions))
    budget = Budget.of(parse_size(memory), None)
    sources = [source for side in sources_of(files, label, background, options) for source in side]
    visits = [
        Visit(span.source, Bookmark.new(span.source, dialect=span.dialect, position=span.start))
        for span in distinct_spans(sources, settings)
    ]
    with (
        local_or_uploaded(out, replaces=LMDB_MAGIC) as local,
        new_store(resolve(local), settings, frozen=True) as target,
        _connected(client) as cluster,
    ):
        job = Job(cluster, visits, settings, budget.memory, split)
        notes = job.refuse_unused_options(Understood())
        for file in job.files:
            if file.error or file.bookmark.waiting:
                raise file.error or InputError(f"{file.visit.source.path}: {file.bookmark.waiting}; is it complete?")
        relabelling = Relabelling([share.shard for share in job.shares], LabelIds({}))
        joint, draft = relabelling.joint, Draft(target, budget)
        if not joint.labels:
            raise InputError(NOTHING_LABELLED)
        draft.manifest.frozen = True
        draft.add_totals(relabelling.contribution(()))
        futures = job.reduced(reduce_frozen, relabelling, settings.floor)
        draft.write_run(TABLE, ((*bounds, future.result()) for bounds, future in zip(job.ranges, futures, strict=True)))
        draft.publish()
    return Built(
        draft.manifest.occurrences,
        draft.manifest.promoted,
        1,
        bad_records=joint.skipped,
        unmatched=joint.unmatched,
        notes=notes,
    )
