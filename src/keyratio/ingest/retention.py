"""Taking counts out of a store: files, periods and labels."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from numbers import Integral

from keyratio.errors import UsageError
from keyratio.ingest.pipeline import log
from keyratio.ingest.results import Removed
from keyratio.ingest.writer import Writer
from keyratio.periods import begun
from keyratio.reading.source_list import SourceList
from keyratio.storage.forgetting import drop_label, drop_periods
from keyratio.storage.manifest import Manifest
from keyratio.tracking.catalog import Catalog
from keyratio.tracking.removal import Removal


def require_exact(manifest: Manifest) -> None:
    if not manifest.exact:
        raise UsageError(
            "counts cannot be taken back once a capped ledger has folded, since it no longer knows them; "
            "count the rest again, into a new store"
        )


def remove_files(writer: Writer, sources: SourceList) -> Removed:
    """All in one commit, or none."""
    removed = Removed()
    with writer.turn():
        require_exact(writer.connection.manifest())
        removal = Removal(writer.bookmarks, sources)
        writer.pipeline.read(removal.ranges(lambda copy, owner: removed.by_path["copies"].append((copy.path, owner))))
        writer.commit()
        removed.ngrams = -writer.ngrams
    for source in removal.chosen:
        removed.by_path["files"].append(source.path)
        log.info("took back %r", source.path)
    return removed


def forget(writer: Writer, periods: Sequence[str] = (), labels: Sequence[str] = ()) -> None:
    """In one commit, within a turn that has nothing uncommitted. Their files stay known."""
    if not (periods or labels):
        return
    if periods:
        writer.change(partial(drop_periods, names=periods))
    for label in labels:
        writer.change(partial(drop_label, label=writer.connection.manifest().labels[label]))
    dropped = set(periods)
    for bookmark in Catalog(writer.bookmarks):
        if (changed := bookmark.without(dropped, labels)) != bookmark:
            writer.bookmarks.put(changed)
    writer.commit()


def check_keep(keep: object) -> None:
    if keep is not None and (not isinstance(keep, Integral) or int(keep) < 1):
        raise UsageError(f"keep must be a whole number of periods, at least 1, not {keep!r}")


def before_the_window(periods: Iterable[str], keep: int) -> list[str]:
    """A period in the future takes none of the window's places."""
    return begun(periods)[:-keep]
