"""Finding out the facts about each file of a run, from which `identity.decide` says what to do with it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from keyratio.errors import Changed, InputError
from keyratio.kernel.text.fingerprint import fingerprint_of
from keyratio.reading import names
from keyratio.reading.options import LABEL_NAMES
from keyratio.reading.source import Source
from keyratio.reading.source_list import SourceList
from keyratio.remote import is_url
from keyratio.settings import Settings
from keyratio.system.scratch import Spool
from keyratio.tracking.bookmark import Bookmark, Role
from keyratio.tracking.catalog import Catalog
from keyratio.tracking.identity import SURE_BYTES, Facts, Policy, are_disjoint
from keyratio.tracking.matcher import Matcher
from keyratio.tracking.originals import Originals
from keyratio.tracking.rotation import beside, log_of
from keyratio.tracking.vanished import Vanished


class Survey:
    """Most files are unchanged or plainly new, and cost one look. The rest are matched with the bookmarks."""

    def __init__(self, catalog: Catalog, sources: SourceList, settings: Settings, policy: Policy, run: str) -> None:
        self.catalog, self._sources, self._policy = catalog, sources, policy
        self.matcher = Matcher(catalog, sources, rewriting_is_rotation=policy.if_rewritten == "new")
        self.originals = Originals(self.matcher, settings, run)
        self.strangers, self.related = Spool[Source](room=sources.room), Spool[Source]()
        self.vanished = Vanished(self.matcher)
        self.has_just_rotated = lru_cache(64)(self._has_just_rotated)

    def sort(self, sources: Iterable[Source], on_unchanged: Callable[[Source, Bookmark], None]) -> None:
        for source in sources:
            if bookmark := self.catalog and not self._policy.again and self._unchanged(source):
                on_unchanged(source, bookmark)
            elif source.pipe or self._is_stranger(source):
                self.strangers.append(source)
            else:
                self.related.append(source)
        if self.catalog:
            self.matcher.match(self.related)
        was_emptied = lru_cache(64)(self._was_emptied_since_listed)
        for source in self.related:
            log = log_of(source.real)
            if not is_url(source.path) and (not source.is_in_place() or (log != source.real and was_emptied(log))):
                self.matcher.unsettled_logs.add(log)

    def _was_emptied_since_listed(self, log: str) -> bool:
        """Its stat would then vouch for lines that have gone to a rotation, which was listed later."""
        listed = self._sources.at(log)
        if listed is None:
            return False
        vouched = (one for one in self.catalog.at(log) if one.stat == listed.stat and not one.is_empty)
        return not all(self.matcher.still_holds(listed, bookmark) for bookmark in vouched)

    def _unchanged(self, source: Source) -> Bookmark | None:
        """Its stat alone decides, so that a rerun reads none of the files that it skips."""
        for bookmark in self.catalog.at(source.real):
            is_settled = bookmark.finished and bookmark.role == Role.OWNER and not bookmark.displaced
            is_same = bookmark.stat == source.stat and bookmark.link == source.link
            if is_settled and is_same and bookmark.options == source.reading.saved:
                return None if self.vanished.may_have_lost_a_neighbour(source) else bookmark
        return None

    def _is_stranger(self, source: Source) -> bool:
        """Whether it is plain that neither the store nor this run has met anything like it."""
        if source.is_sibling:
            return False
        for name in names.originals(source.name):
            path = beside(source.real, name)
            if self._sources.at(path) or (self.catalog and self.catalog.at(path)):
                return False
        if not self.catalog:
            return True
        if self.catalog.has_unfingerprinted or self.catalog.knows_of(source):
            return False
        if tuple(sorted(source.reading.labels)) not in self.catalog.label_sets:
            return True
        try:
            start = self.matcher.content(source).head
        except InputError:
            return False
        return len(start) < SURE_BYTES or not self.catalog.starting_with(fingerprint_of(start, SURE_BYTES), 1)

    def facts(self, source: Source) -> Facts:
        """Of a related file."""
        if log_of(source.real) in self.matcher.unsettled_logs:
            raise Changed.file(source.path)
        held = self.held_by(source)
        own = held[0] if held else None
        if own and (own.role == Role.IGNORED or self._is_as_good_as_unknown(own, source)):
            own = None
        lost = tuple(bookmark for bookmark in self.left_behind(source) if self._is_missed(bookmark, source, own))
        if lost and not own and not self._policy.again:
            self.matcher.content(source).head  # noqa: B018 (a file that cannot be read is refused for that)
        if own:
            reads_alike = all(self._reads_alike(source, other) for other in held if other.role == own.role)
            facts = Facts(source, own, self._is_unchanged(source, own), reads_alike, lost)
            is_in_parts = any(other.has_counts and are_disjoint(other.options, own.options) for other in held)
            return facts._replace(overwrites=self.vanished.outlived_by(source, own), spans_parts=is_in_parts)
        if self._policy.again:
            return Facts(source)
        if names.originals(source.name) and self._is_half_compressed(source):
            raise Changed.file(source.path)
        original = self.originals.of(source, was_seen=any(other.role == Role.IGNORED for other in held))
        return Facts(source, lost=lost, overwrites=self.vanished.overwritten_by(source), original=original)

    def held_by(self, source: Source) -> list[Bookmark]:
        """Of the part of the file that this run reads. The one with the counts comes first."""
        held = self.catalog.held_by(source.real) if self.catalog else []
        held = [bookmark for bookmark in held if not are_disjoint(bookmark.options, source.reading.saved)]
        return sorted(held, key=lambda one: (not one.has_counts, one.options != source.reading.saved, one.role))

    def _is_as_good_as_unknown(self, own: Bookmark, source: Source) -> bool:
        if own.stat == source.stat or own.owed or own.earlier:
            return own.is_empty and own.role == Role.OWNER and own.options != source.reading.saved and not own.owed
        if own.role == Role.OWNER:  # an empty log that was renamed is no copy, whatever it holds by now
            is_same_file = own.stat.identity == source.stat.identity
            return own.is_empty and not (is_same_file and (own.rotated or self.matcher.has_rotated(own)))
        return own.role == Role.COPY and own.family == own.name and not self._is_unchanged(source, own)

    def _is_unchanged(self, source: Source, own: Bookmark) -> bool:
        if own.stat[16:] == source.stat[16:] and own.finished:
            return True
        settled, _, end, _ = own.position
        is_read = (own.finished or settled < end) and not (own.waiting or own.is_empty)
        return is_read and self.matcher.content(own.read_from(source)).has_size(end)

    def _reads_alike(self, source: Source, own: Bookmark) -> bool:
        """The format is judged by its outcome, and the encoding and the sheet by the text that they give."""
        now, before = source.reading.saved, own.options
        differing = {name for name in now.keys() | before.keys() if now.get(name) != before.get(name)}
        if own.inherited and now.get("label_field") in LABEL_NAMES and "label_field" not in before:
            differing.remove("label_field")  # naming the usual field keeps its tags as labels, as 0.1.0 read them
        if not differing or (own.is_empty and not own.owed):
            return True
        if differing - {"format", "encoding", "sheet"} or not self.matcher.content(source).starts_with(own):
            return False
        return "format" not in differing or not own.format or source.peek().name == own.format

    def _is_half_compressed(self, source: Source) -> bool:
        """Too little of it may be there yet to tell which log it is made from."""
        has_kin = self.catalog and self.catalog.at(log_of(source.real))
        return bool(has_kin) and log_of(source.real) != source.real and self.matcher.content(source).is_cut_short

    def left_behind(self, source: Source) -> Iterator[Bookmark]:
        """The bookmarks at its place whose content is nowhere to be found, or only in its backup."""
        for bookmark in self.catalog.in_place_of(source) if self.catalog else ():
            if not bookmark.displaced and not are_disjoint(bookmark.options, source.reading.saved):
                holder = self.matcher.holder(bookmark)
                is_its_backup = bookmark.path != source.real == names.without_backup_suffix(bookmark.path)
                if is_its_backup and self.held_by(source):
                    continue
                if holder is None or (is_its_backup and not self.matcher.content(source).starts_with(bookmark)):
                    yield bookmark

    def _is_missed(self, bookmark: Bookmark, source: Source, own: Bookmark | None) -> bool:
        """Whether the file may be another version of what was counted. Old logs and backups simply give way."""
        if bookmark.is_empty or bookmark.role in (Role.SUSPECT, Role.IGNORED):
            return False
        if not bookmark.has_counts and (names.is_backup(bookmark.basename) or (own and own.family == bookmark.family)):
            return False
        if own and own.path == source.real and not own.is_empty:
            return False
        if own and own.path != source.real and (names.is_backup(source.name) or names.is_rotated(source.name)):
            return False
        return names.rotation_number(source.name) is None or not self.has_just_rotated(log_of(source.real))

    def _has_just_rotated(self, log: str) -> bool:
        """Since the last run, as far as can be told. An empty log leaves no trace but that it has changed."""
        now = self._sources.at(log)
        for bookmark in self.catalog.at(log):
            if not bookmark.displaced and bookmark.role not in (Role.SUSPECT, Role.IGNORED):
                if self.matcher.has_rotated(bookmark) or (
                    bookmark.is_empty and not (now and now.stat == bookmark.stat)
                ):
                    return True
                if self._policy.if_rewritten == "new" and not self.matcher.holder(bookmark):
                    return True
        return False
