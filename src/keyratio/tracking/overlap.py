"""Joining the bookmarks of several stores, none of which may have counted what another has."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, product
from pathlib import Path

from keyratio.errors import InputError, UsageError
from keyratio.reading.options import Reading
from keyratio.reading.source import Source
from keyratio.tracking.bookmark import Bookmark
from keyratio.tracking.catalog import Catalog
from keyratio.tracking.content import Content
from keyratio.tracking.identity import SURE_BYTES, Tie, are_disjoint, tie_between


def require_apart(catalog: Catalog, store: Path, earlier: Catalog) -> None:
    """Of one store and those before it, by the rules for files that one run meets for the first time."""
    pairs = ((bookmark, other) for bookmark in catalog for other in _overlapping(bookmark, earlier))
    moved_back = (pair[::-1] for pair in _moved_since_format_1(catalog, earlier))
    for bookmark, other in chain(pairs, _moved_since_format_1(earlier, catalog), moved_back) if earlier else ():
        alias = "" if other.path == bookmark.path else f" (as {other.path})"
        raise UsageError(
            f"{bookmark.path} was counted into {store} and into a store before it{alias}, so it would count twice; "
            "take it out of one with `keyratio remove`, or leave that store out"
        )


def _overlapping(bookmark: Bookmark, catalog: Catalog) -> Iterator[Bookmark]:
    if not any(bookmark.countings()):
        return
    source = _as_source(bookmark)
    same_inode = catalog.of_inode(source) if bookmark.stat.inode else []
    for other in (*same_inode, *catalog.at(bookmark.path), *catalog.starting_like(bookmark)):
        for one, another in product(bookmark.countings(), other.countings()):
            short, long = sorted([one, another], key=lambda counting: counting.reach)
            if _may_be_one_file(short, long) and _start_alike(short, long):
                yield other


def _as_source(bookmark: Bookmark) -> Source:
    period = bookmark.segments[0].period if bookmark.segments else ""
    reading = replace(Reading.restored(bookmark.options), period=period)
    return Source(bookmark.path, reading, bookmark.path, bookmark.stat)


def _may_be_one_file(a: Bookmark, b: Bookmark) -> bool:
    if are_disjoint(a.options, b.options):
        return False
    if a.path == b.path or (a.stat.inode and a.stat.identity == b.stat.identity):
        return True
    is_whole, is_gone = a.position == b.position, not (os.path.exists(a.path) and os.path.exists(b.path))
    ties = {tie_between(_as_source(one), other, is_whole=is_whole, is_gone=is_gone) for one, other in ((a, b), (b, a))}
    if Tie.SAME_NAME in ties:
        return is_gone and a.position.end >= SURE_BYTES
    return bool(ties & {Tie.DERIVED_NAME, Tie.ROTATED_NAME})


def _start_alike(short: Bookmark, long: Bookmark) -> bool:
    """Exact while the file is there to read. Without it, the fingerprints vouch for at least half of the shorter."""
    if short.position.end == long.position.end:
        return short.position.digest == long.position.digest
    if long.fingerprint and not long.fingerprint.startswith(short.fingerprint):
        return False
    for path in (long.path, short.path):
        with suppress(OSError, InputError):
            source = Source.at(path, Reading.restored(long.options))
            if not source.pipe and (content := Content(source)).starts_with(long):
                return content.starts_with(short)
    is_same_inode = short.stat.inode > 0 and short.stat.identity == long.stat.identity
    return bool(short.fingerprint and long.fingerprint) or is_same_inode


def _moved_since_format_1(old: Catalog, other: Catalog) -> Iterator[tuple[Bookmark, Bookmark]]:
    """It kept no inode and no fingerprint, so a file that has gone is sought among the other store's files."""
    unplaced = (bookmark for bookmark in old if bookmark.has_counts and not bookmark.stat.inode)
    gone = (
        {one.position[2:]: one for one in unplaced if not os.path.exists(one.path)} if old.has_unfingerprinted else {}
    )
    for bookmark in other if gone else ():
        with suppress(OSError, InputError):
            content = Content(Source.at(bookmark.path, Reading.restored(bookmark.options)))
            digests = content.digests(size for size, _ in gone if size <= bookmark.position.end)
            yield from ((bookmark, gone[start]) for start in digests.items() if start in gone and bookmark.has_counts)
