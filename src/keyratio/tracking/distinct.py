"""What adding some files to a new store would count, for the jobs that keep no bookmarks."""

from __future__ import annotations

from collections.abc import Iterable

from keyratio.errors import InputError
from keyratio.reading.source import Source
from keyratio.reading.source_list import SourceList
from keyratio.settings import Settings
from keyratio.system.scratch import Spool
from keyratio.tracking.bookmark import Bookmark, Role
from keyratio.tracking.bookmark_log import BookmarkLog
from keyratio.tracking.catalog import Catalog
from keyratio.tracking.identity import Policy, Suspected
from keyratio.tracking.plan import Planner
from keyratio.tracking.task import FileRange


class _AllOrNothing:
    def skipped(self, source: Source, bookmark: Bookmark) -> None:
        pass

    def copied(self, source: Source, original: str) -> None:
        pass

    def failed(self, source: Source, error: InputError) -> None:
        if isinstance(error, Suspected):
            raise InputError(f"{source.path}: {error.reason}; leave it out with --exclude, or give it another name")
        raise error


def distinct_ranges(sources: Iterable[Source], settings: Settings) -> Spool[FileRange]:
    """Each file whole, but for the copies among them."""
    listed = SourceList.of(source._replace(named=False, link="") for source in sources)  # so that no sibling is sought
    log = BookmarkLog(None)
    planner = Planner(log, listed, settings, Policy(), _AllOrNothing())
    for number, tasks in enumerate(planner.rounds()):
        if number == 0 and not planner.has_more_rounds:
            return Spool(map(FileRange, listed))
        for task in tasks:
            if not task.source.pipe:
                log.put(task.skim(settings))
    catalog, ranges = Catalog(log), Spool[FileRange]()
    for source in listed:
        if source.pipe:
            ranges.append(FileRange(source))
        for owner in catalog.at(source.real):
            if owner.role == Role.OWNER:
                ranges.append(FileRange(source, owner.dialect, owner.start))
    return ranges
