"""Finding each file's bookmark, or deciding that it is new. docs/files.md gives the rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from keyratio.errors import InputError
from keyratio.reading import names
from keyratio.reading.options import LABEL_NAMES
from keyratio.reading.source import NO_STAMP, Source
from keyratio.writing.advancing import Advancer, Plan
from keyratio.writing.bookmarks import COPY, OWNER, SURE_BYTES, Bookmark
from keyratio.writing.recognising import Recogniser, is_named_after, live_path
from keyratio.writing.visits import Failed, Visit

_LOG_FORMATS = ("text", "jsonl", "csv", "tsv", "conll", "pattern", "fasttext")  # which are appended to and rotated


class Matcher:
    """For one round."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._bookmarks = plan, plan.bookmarks
        self._files = Recogniser(plan.bookmarks, plan.inputs)
        self._advancer = Advancer(plan, self._files)
        self._rotated_since: dict[str, int] = {}  # by path: when the log that has left it was last seen to change
        self._rotated: set[str] = set()
        self._found: dict[Source, Bookmark] = {}
        self._strangers: set[str] = set()

    def match(self, sources: list[Source]) -> set[str]:
        """Return the logs that were rotated meanwhile.

        The strongest evidence goes first, for all files, so that a weaker claim cannot take a bookmark.
        """
        order = {source.real: place for place, source in enumerate(sources)}
        left = self._each(self._continue_own, sources)
        left = self._each(self._continue_moved, sorted(left, key=lambda source: not names.is_rotated(source.name)))
        self._each(self._advance_found, sorted(self._found, key=lambda source: self._found[source].role != OWNER))
        self._rotated = {live_path(source) for source in left if _is_newer(source, self._rotated_since)}
        left = self._each(self._continue_copy, [source for source in left if self._is_wanted(source)])
        self._each(self._start, sorted(left, key=lambda source: len(source.name)))
        self._plan.round.visits.sort(key=lambda visit: order[visit.source.real])
        logs = {
            live_path(source)
            for source in sources
            if source.real in self._advancer.nearby or names.is_rotated(source.name)
        }
        return self._files.rotated_among(logs) if self._files.catalogue and self._plan.with_siblings else set()

    def _each(self, decide: Callable[[Source], bool], sources: list[Source]) -> list[Source]:
        """The sources that are still undecided."""
        left = []
        for source in sources:
            try:
                if not decide(source):
                    left.append(source)
            except InputError as error:
                if source.real not in self._plan.optional:
                    self._plan.round.failed.append(Failed(source, error))
        return left

    def _continue_own(self, source: Source) -> bool:
        if source.pipe:
            self._plan.round.visits.append(Visit(source, Bookmark.new(source)))
            return True
        if not (nearby := self._files.catalogue and self._files.at_place_of(source)):
            return False
        own = self._files.own(source, nearby)
        self._advancer.nearby[source.real] = [bookmark.name for bookmark in nearby]
        for bookmark in nearby:
            may_be_rotated = own is None or (own is bookmark and not own.position.end)
            if may_be_rotated and bookmark.path == source.real and bookmark.stamp != NO_STAMP:
                self._rotated_since[source.real] = bookmark.stamp.modified
                self._plan.since.setdefault(source.real, bookmark.stamp.modified)
        if own and own.stamp.size == source.stamp.size and own.stamp.modified != source.stamp.modified:
            self._plan.written_over.add(source.real)
        if own and not (own.position.end or own.again):  # nothing was counted, so it is as good as unknown
            self._plan.optional.discard(source.real)
            self._bookmarks.delete(own)
            return False
        return own is not None and self._follow(source, own)

    def _continue_moved(self, source: Source) -> bool:
        if self._files.is_stranger(source):
            self._strangers.add(source.real)
            return False
        found = self._files.continued(source)
        for bookmark in sorted(found, key=lambda bookmark: bookmark.stamp.modified != source.stamp.modified):
            fits = self._plan.again or bookmark.path == source.real or _alike(bookmark.options, source.reading.saved)
            if fits and self._files.has_moved(source, bookmark):
                return self._follow(source, bookmark)
        return False

    def _is_wanted(self, source: Source) -> bool:
        """A sibling that the store has not met counts if it holds lines that were written to the named log."""
        if source.real in self._plan.optional and names.is_rotated(source.name):
            with suppress(InputError):
                live = live_path(source)
                continued = (bookmark.path for bookmark in self._files.continued(source))
                if (_is_newer(source, self._plan.since) and self._is_usual_name(source)) or (
                    live in self._advancer.nearby and live in continued
                ):
                    self._plan.optional.remove(source.real)
        return source.real not in self._plan.optional

    def _is_usual_name(self, source: Source) -> bool:
        """Beside w.log.1, w.2.log is another worker's log."""
        live = names.live_name(source.name)
        others = (other.name for other in self._plan.inputs if live_path(other) == live_path(source))
        return source.name.startswith(live) or not any(name != live and name.startswith(live) for name in others)

    def _continue_copy(self, source: Source) -> bool:
        if source.real in self._strangers:
            return False
        # A small log may have been truncated since, and have begun with the same few lines again.
        is_small_log = names.is_rotated(source.name) and source.stamp.size < SURE_BYTES
        if self._plan.again or (is_small_log and live_path(source) in self._plan.written_over):
            return False
        for bookmark in self._files.continued(source):
            original = _alike(bookmark.options, source.reading.saved) and self._files.original(source, bookmark)
            is_doubtful = names.is_rotated(source.name) and bookmark.position.end < SURE_BYTES
            if original and is_doubtful and bookmark.family in self._advancer.busy:
                return self._advancer.put_off(source)  # until it can be held against all of the log
            if original:
                self._plan.round.copies[source.path] = original.path
                return self._advancer.advance(source, self._copy_of(bookmark, source))
        for bookmark, original in self._files.containing(source):
            if _alike(bookmark.options, source.reading.saved):
                self._plan.round.copies[source.path] = original.path
                return self._advancer.cover(source, Bookmark.new(source, family=bookmark.family, role=COPY))
        return False

    @staticmethod
    def _copy_of(bookmark: Bookmark, source: Source) -> Bookmark:
        shared = {name: getattr(bookmark, name) for name in ("family", "dialect", "position", "head")}
        return Bookmark.new(source, role=COPY, **shared)

    def _start(self, source: Source) -> bool:
        """The file is new, unless it is a rewriting of one that was counted."""
        for bookmark in (
            [] if self._plan.again or source.real not in self._advancer.nearby else self._advancer.replaced_by(source)
        ):
            if not bookmark.position.end or self._hand_to_a_copy(source, bookmark):
                continue
            if bookmark.options.get("encoding") != source.reading.saved.get("encoding"):
                self._refuse_options(source, bookmark)
            holder = self._files.holder(bookmark, besides=source)
            if holder and not self._files.is_old_version(
                holder, bookmark
            ):  # it has moved, and a later round will follow it
                continue
            if not self._was_edited(source, bookmark):
                self._plan.round.unfound += [source.path] * (holder is None)
            elif self._plan.if_rewritten == "refuse":
                raise InputError(
                    f"{source.path}: it has been rewritten since it was counted; put it back as it was, or count it "
                    "as a new file, on top of its earlier counts, with --if-rewritten new (or --again)"
                )
        for name in [] if self._plan.again else names.originals(source.name):
            original = self._advancer.under_way.get(
                source.real.removesuffix(source.name) + name, self._advancer.under_way.get(name)
            )
            if original and is_named_after(source, original):
                return self._advancer.put_off(source)
        bookmark = Bookmark.new(
            source, again=self._plan.again, owed=bool(self._plan.again), since=self._plan.since.get(source.real, 0)
        )
        if self._plan.again or source.real in self._advancer.nearby:
            self._advancer.displace_others(source, self._bookmarks.put(bookmark))
        self._advancer.visit(source, bookmark)
        return True

    def _hand_to_a_copy(self, source: Source, bookmark: Bookmark) -> bool:
        """An earlier run may have met a log's rotated copy before the log was truncated."""
        for copy in self._files.family(bookmark) if bookmark.role == OWNER else []:
            holder = (
                copy.role != OWNER and copy.position == bookmark.position and self._files.holder(copy, besides=source)
            )
            if holder and not self._files.is_old_version(holder, bookmark):
                self._bookmarks.put(copy.in_place_of(bookmark))
                self._bookmarks.delete(bookmark)
                return True
        return False

    def _was_edited(self, source: Source, bookmark: Bookmark) -> bool:
        """Or else it was rotated, to somewhere out of sight."""
        content = self._files.content(source)
        if not source.stamp.size or (content.head.hole != bookmark.head.hole and bookmark.stamp.inode):
            return False
        was_rotated = bookmark.role != OWNER and any(
            names.is_rotated(other.basename) for other in self._files.family(bookmark)
        )
        was_rotated |= names.is_rotated(source.name) or source.real in self._rotated
        if bookmark.stamp.identity == source.stamp.identity and not was_rotated:
            return True
        repeats = content.continues(bookmark)  # another small file of the same bytes
        return not repeats and (bookmark.format not in _LOG_FORMATS or content.resembles(bookmark))

    def _follow(self, source: Source, bookmark: Bookmark) -> bool:
        if self._plan.again and bookmark.again != self._plan.again:
            earlier = (*bookmark.earlier, *[bookmark._replace(earlier=())] * bookmark.has_counts)
            self._bookmarks.delete(bookmark)
            return self._bind(source, Bookmark.new(source, again=self._plan.again, owed=True, earlier=earlier))
        if (bookmark.position.end or bookmark.owed) and not self._reads_alike(source, bookmark):
            self._refuse_options(source, bookmark)
        if self._files.is_old_version(source, bookmark):  # the bookmark stays, to show up the edit
            self._plan.round.copies[source.path] = bookmark.path
            return self._bind(source, self._copy_of(bookmark, source))
        return self._bind(source, bookmark.at(source)._replace(options=source.reading.saved))

    def _bind(self, source: Source, bookmark: Bookmark) -> bool:
        self._found[source] = self._bookmarks.put(bookmark)
        return True

    def _advance_found(self, source: Source) -> bool:
        """Only once every file has its bookmark is it known which originals are gone."""
        return self._advancer.advance(source, self._bookmarks.get(self._found[source].name) or self._found[source])

    @staticmethod
    def _reads_alike(source: Source, bookmark: Bookmark) -> bool:
        options = source.reading.saved
        if bookmark.inherited and options.get("label_field") in LABEL_NAMES and "label_field" not in bookmark.options:
            del options["label_field"]  # naming the usual field keeps its tags as labels, as 0.1.0 read them
        same_format = options.get("format") == bookmark.options.get("format")
        return _alike(bookmark.options, options) and (
            same_format or not bookmark.format or source.peek().name == bookmark.format
        )

    @staticmethod
    def _refuse_options(source: Source, bookmark: Bookmark) -> None:
        before = _spelled(bookmark.options) + f" (as {bookmark.format})"
        raise InputError(
            f"{source.path}: it was counted with {before}, and now with {_spelled(source.reading.saved)}; give the "
            "same options, or take it back first with `keyratio remove`; --again adds it on top of its earlier counts"
        )


def _is_newer(source: Source, times: Mapping[str, int]) -> bool:
    """Whether it has a rotated name, and was written after the time that is given for its log."""
    return names.is_rotated(source.name) and source.stamp.modified > times.get(live_path(source), math.inf)


def _alike(options: Mapping[str, Any], others: Mapping[str, Any]) -> bool:
    """The format is judged by its outcome, and the encoding by the text as decoded."""
    differing = {name for name in options.keys() | others.keys() if options.get(name) != others.get(name)}
    return differing <= {"format", "encoding"}


def _spelled(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items()) or "no options"
