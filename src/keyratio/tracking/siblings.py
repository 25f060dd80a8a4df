"""Finding the files into which the logs that were named may have been rotated."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby

from keyratio.reading import names
from keyratio.reading.source import FileStat, Source
from keyratio.reading.source_list import SourceList
from keyratio.remote import is_url
from keyratio.system.scratch import sorted_on_disk
from keyratio.tracking.bookmark import Role
from keyratio.tracking.catalog import Catalog
from keyratio.tracking.identity import Facts, Tie
from keyratio.tracking.rotation import is_rotation_of, log_of
from keyratio.tracking.survey import Survey

_MOST_SEARCHES = 100  # of a whole folder, for a log that was renamed to who knows what


def add_siblings(sources: SourceList, catalog: Catalog) -> None:
    """The walk of a folder finds them itself, unless a file is a link or --include chose it."""
    if not sources.has_own_paths:
        return
    searches = 0
    for log in filter(_is_log, sources) if catalog else ():
        for bookmark in catalog.in_place_of(log):
            if bookmark.displaced or not bookmark.stat.inode or bookmark.stat.identity == log.stat.identity:
                continue
            if bookmark.path != log.real:  # its link leads elsewhere now
                sources.add_sibling(bookmark.path, log)
            elif (searches := searches + 1) <= _MOST_SEARCHES:
                for path in _paths_of(bookmark.stat, os.path.dirname(log.real)):
                    sources.add_sibling(path, log)
    for folder, _ in groupby(sorted_on_disk(os.path.dirname(log.real) for log in filter(_is_log, sources))):
        for name in sorted_on_disk(entry.name for entry in _entries(folder) if not names.is_backup(entry.name)):
            for original in names.originals(name):
                found = sources.at(os.path.join(folder, original))
                if found and _is_log(found) and (found.named or found.link or names.is_rotated(name)):
                    sources.add_sibling(os.path.join(folder, name), found)


def holds_lines_of_its_log(facts: Facts, survey: Survey) -> bool:
    """Whether a sibling is to be counted. Those that were there before its log was first seen to rotate are not."""
    source, own, original = facts.source, facts.own, facts.original
    if own:
        return facts.reads_alike or own.rotated or own.path != source.real
    is_of_a_known_log = original and original.tie in (Tie.ROTATED_NAME, Tie.DERIVED_NAME) and not original.is_first_met
    if original and original.is_continued and is_of_a_known_log:
        return True
    if not names.is_rotated(source.name) or any(other.role == Role.IGNORED for other in survey.held_by(source)):
        return False
    log = log_of(source.real)
    if any(source.stat.modified <= bookmark.since for bookmark in survey.catalog.at(log)):
        return False
    return (survey.catalog.has_seen_rotate(log) or survey.has_just_rotated(log)) and _has_the_usual_name(source)


def _has_the_usual_name(source: Source) -> bool:
    """Beside w.log.1, w.2.log is another worker's log."""
    live = names.live_name(source.name)
    others = (entry.name for entry in _entries(os.path.dirname(source.real)))
    return source.name.startswith(live) or not any(
        name.startswith(live) and is_rotation_of(name, live) for name in others
    )


def _is_log(source: Source) -> bool:
    return bool(source.named or source.link or source.reading.include) and not (source.pipe or is_url(source.path))


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from entries


def _paths_of(stat: FileStat, folder: str) -> Iterator[str]:
    for entry in _entries(folder):
        with suppress(OSError):
            if entry.inode() == stat.inode and FileStat.of_file(entry.path).identity == stat.identity:
                yield entry.path
