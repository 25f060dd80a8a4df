"""Forgetting periods and labels. Their files stay known."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from numbers import Integral

from keyratio.errors import UsageError
from keyratio.storage.forgetting import drop_label, drop_periods
from keyratio.writing.bookmarks import Bookmark
from keyratio.writing.stretches import Stretch
from keyratio.writing.writer import Writer


def forget(writer: Writer, periods: Sequence[str] = (), labels: Sequence[str] = ()) -> None:
    """In one commit, within a turn that has nothing uncommitted."""

    def marked(bookmark: Bookmark) -> Bookmark:
        before = bookmark.stretches or (Stretch(),)
        after = tuple(stretch.without(periods, labels) for stretch in before)
        stretches = bookmark.stretches if after == before else after
        return bookmark._replace(stretches=stretches, earlier=tuple(map(marked, bookmark.earlier)))

    def mark(bookmark: Bookmark) -> None:
        if (changed := marked(bookmark)) != bookmark:
            writer.bookmarks.put(changed)

    if periods:
        writer.change(partial(drop_periods, names=periods))
    for label in labels:
        writer.change(partial(drop_label, label=writer.connection.manifest().labels[label]))
    if periods or labels:
        writer.bookmarks.scan(mark)
        writer.commit()


def check_keep(keep: object) -> None:
    if keep is not None and (not isinstance(keep, Integral) or int(keep) < 1):
        raise UsageError(f"keep must be a whole number of periods, at least 1, not {keep!r}")


def keep_newest(writer: Writer, count: int) -> list[str]:
    """Return the periods that were dropped."""
    older = sorted(writer.connection.manifest().periods)[:-count]
    forget(writer, older)
    return older
