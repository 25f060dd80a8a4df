"""Counting on a Dask cluster. Only the driver touches LMDB."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any, Unpack

from keyratio.budget import DEFAULT_MEMORY, Budget
from keyratio.errors import Error, InputError, UsageError, import_extra
from keyratio.ingest.ingestion import Ingestion
from keyratio.ingest.pipeline import Counted, Outcome
from keyratio.ingest.results import Added
from keyratio.ingest.shards import Relabelling
from keyratio.jobs.building import NOTHING_LABELLED, BuildOptions, Built, sources_of
from keyratio.jobs.cluster import Job, reduce_frozen, reduce_live
from keyratio.labels import LabelIds, Labels
from keyratio.reading.discovery import Paths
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
from keyratio.system.scratch import batched
from keyratio.tracking.bookmark import Bookmark
from keyratio.tracking.distinct import distinct_ranges
from keyratio.tracking.identity import Policy
from keyratio.tracking.task import Failed, Reached, ReadTask

__all__ = ["add_files", "build"]

DEFAULT_SPLIT = "64MB"
_FILES_AT_ONCE = 20_000  # of which the driver keeps track


@contextmanager
def _connected(client: Any) -> Iterator[Any]:
    dask = import_extra("distributed", "dask")
    with ExitStack() as held:
        if isinstance(client, str):
            try:
                client = held.enter_context(dask.Client(client, timeout=10, set_as_default=False))
            except (OSError, ValueError) as error:
                raise UsageError(f"cannot reach a Dask scheduler at {client} ({error}); check the address") from None
        try:
            yield client
        except Error:
            raise
        except Exception as error:  # a client that has lost its scheduler fails in ways of all kinds
            is_dasks = isinstance(error, dask.KilledWorker | dask.CancelledError | dask.comm.CommClosedError)
            if not is_dasks and client.status == "running":
                raise
            cause = error if is_dasks else "its scheduler cannot be reached"
            raise Error(f"the cluster gave up ({cause}), and nothing was committed; run the same again") from error


def add_files(
    client: Any,
    store: Store,
    paths: Paths,
    label: Labels = None,
    *,
    again: bool = False,
    if_rewritten: str = "refuse",
    if_copy: str = "refuse",
    change_options: bool = False,
    split: int | str = DEFAULT_SPLIT,
    keep: int | None = None,
    **options: Unpack[AddOptions],
) -> Added:
    """`Store.add_files` on a cluster, as one commit. `client` is a Dask client or a scheduler's address.

    The driver and the workers must see the files at the same paths. A task counts about `split` bytes.
    """
    writer = writer_of(store)

    def count(tasks: Iterable[ReadTask]) -> Generator[Outcome]:
        for some in batched(tasks, _FILES_AT_ONCE):
            job = Job(cluster, some, writer.pipeline.settings, writer.budget.memory, split)
            for note in job.refuse_unused_options(writer.pipeline.understood):
                ingestion.report.note(note)
            if job.shares:
                relabelling = Relabelling([share.shard for share in job.shares], writer.pipeline.label_ids)
                futures = job.reduced(reduce_live, relabelling)
                steps = (Step(*bounds, future.result) for bounds, future in zip(job.hash_ranges, futures, strict=True))
                writer.absorb(relabelling.contribution(steps, job.periods(writer.pipeline.label_ids)))
                ingestion.report.added.bad_records += relabelling.joint.skipped
                ingestion.report.added.unmatched += relabelling.joint.unmatched
            for file in job.files:
                if not file.error and (periods := {name for share in file.shares for name in share.shard.periods}):
                    yield Counted(file.read.source, [], periods=periods)
                yield Failed(file.read.source, file.error) if file.error else Reached(file.read, file.bookmark)

    ingestion = Ingestion(writer, Policy(again, if_rewritten, if_copy, change_options), keep=keep, count=count)
    with _connected(client) as cluster:
        return ingestion.add(paths, Reading.of(label, options, AddOptions))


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
    tasks = [
        ReadTask(part.source, Bookmark.new(part.source)._replace(dialect=part.dialect, position=part.start))
        for part in distinct_ranges(chain(*sources_of(files, label, background, options)), settings)
    ]
    with (
        local_or_uploaded(out, replaces=LMDB_MAGIC) as local,
        new_store(resolve(local), settings, frozen=True) as target,
        _connected(client) as cluster,
    ):
        job = Job(cluster, tasks, settings, budget.memory, split)
        notes = job.refuse_unused_options(Understood())
        for file in job.files:
            if file.error or file.bookmark.waiting:
                raise file.error or InputError(f"{file.read.source.path}: {file.bookmark.waiting}; is it complete?")
        relabelling = Relabelling([share.shard for share in job.shares], LabelIds({}))
        joint, draft = relabelling.joint, Draft(target, budget)
        if not joint.labels:
            raise InputError(NOTHING_LABELLED)
        draft.manifest.frozen = True
        draft.add_totals(relabelling.contribution(()))
        futures = job.reduced(reduce_frozen, relabelling, settings.floor)
        draft.write_run(
            TABLE, ((*bounds, future.result()) for bounds, future in zip(job.hash_ranges, futures, strict=True))
        )
        draft.publish()
    return Built(
        draft.manifest.occurrences,
        draft.manifest.promoted,
        1,
        bad_records=joint.skipped,
        unmatched=joint.unmatched,
        notes=notes,
    )
