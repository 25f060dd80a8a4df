"""The rules of docs/files.md, as pure functions: what ties a file to a bookmark, and what is to be done with it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from keyratio.errors import InputError, UsageError
from keyratio.reading import names
from keyratio.reading.options import Reading, plain
from keyratio.reading.source import Source
from keyratio.tracking.bookmark import Bookmark, Role
from keyratio.tracking.rotation import beside, is_rotation_of, partition_of

SURE_BYTES = 1024  # from here up, equal bytes are no coincidence
IF_REWRITTEN = ("refuse", "new", "replace")
IF_COPY = ("refuse", "skip", "count")


@dataclass(frozen=True)
class Policy:
    """What the user has said of the cases that evidence does not settle."""

    again: bool = False
    if_rewritten: str = "refuse"
    if_copy: str = "refuse"
    change_options: bool = False

    def __post_init__(self) -> None:
        for name, allowed in (("if_rewritten", IF_REWRITTEN), ("if_copy", IF_COPY)):
            if getattr(self, name) not in allowed:
                raise UsageError(f"{name} must be one of {', '.join(allowed)}, not {getattr(self, name)!r}")
        if self.again and self.if_rewritten == "replace":
            raise UsageError("--again counts on top of earlier counts, and replace takes their place; give one of them")


class Tie(Enum):
    """What a file and a bookmark have in common, besides a start."""

    APART = auto()  # the user has told them apart
    NONE = auto()
    SAME_NAME = auto()  # in another folder
    PATH = auto()  # the file is where the bookmark's was, and that one has moved
    DERIVED_NAME = auto()  # as of a backup or a compressed copy
    ROTATED_NAME = auto()


def tie_between(source: Source, bookmark: Bookmark, *, is_whole: bool, is_gone: bool) -> Tie:
    """By their names. `is_whole` says that the file holds just what the bookmark covers."""
    name, other = source.name, bookmark.basename
    is_next_to = beside(source.real, other) == bookmark.path
    tie = Tie.NONE
    if is_rotation_of(name, other):
        tie = Tie.ROTATED_NAME
    elif name != other and (other in names.originals(name) or names.uncompressed(name) == names.uncompressed(other)):
        tie = Tie.DERIVED_NAME
    elif name == other and not is_next_to:
        tie = Tie.SAME_NAME
    is_kin = tie in (Tie.ROTATED_NAME, Tie.DERIVED_NAME)
    if is_kin and is_gone and is_next_to:
        return tie
    if sorted(source.reading.labels) != bookmark.options.get("labels", []):
        return Tie.APART
    if is_whole and partition_of(source.real) != partition_of(bookmark.path):
        return Tie.APART
    if is_kin and (is_gone or is_next_to):
        return tie
    if is_whole and has_another_period(source, bookmark) and not (is_gone and tie == Tie.SAME_NAME):
        return Tie.APART
    return Tie.SAME_NAME if is_kin else tie


def has_another_period(source: Source, bookmark: Bookmark) -> bool:
    """By the user's word. The clock's period says nothing about a file."""
    period = "" if source.reading.per else source.reading.period
    return bool(period) and all(segment.period != period for segment in bookmark.segments)


def are_disjoint(options: Mapping[str, Any], others: Mapping[str, Any]) -> bool:
    """Whether they read different parts of a file."""
    if options.get("sheet") and others.get("sheet") and options["sheet"] != others["sheet"]:
        return True
    if not (options.get("where") and others.get("where")):
        return False
    allowed = {plain(field): values for field, values in Reading.restored(options).conditions.items()}
    conditions = Reading.restored(others).conditions.items()
    return any(plain(field) in allowed and values.isdisjoint(allowed[plain(field)]) for field, values in conditions)


class Original(NamedTuple):
    """The file of which another may be a copy."""

    path: str  # where it is now, or was last seen
    bookmark: Bookmark | None  # None if what it holds is not counted yet
    tie: Tie
    is_present: bool = True
    is_continued: bool = False  # the other starts with all that the bookmark covers
    contains: bool = False  # it starts with all that the other holds
    shared_bytes: int = 0
    is_first_met: bool = False  # in this run
    is_untouched: bool = False  # it cannot have been emptied since the other was made
    was_rewritten: bool = False


class Facts(NamedTuple):
    """What is known of one file. `tracking/survey.py` finds it out."""

    source: Source
    own: Bookmark | None = None  # of what was counted from this very file, which it still holds
    is_unchanged: bool = False  # it holds no more than that
    reads_alike: bool = True  # under today's options as under the bookmark's
    lost: tuple[Bookmark, ...] = ()  # what was counted at its path, and has not moved elsewhere
    overwrites: str = ""  # a counted file that has vanished from its partition
    original: Original | None = None
    spans_parts: bool = False  # today's options read several parts of it that were counted apart


class Action(Enum):
    SKIP = auto()
    RESUME = auto()  # from its own bookmark
    NEW = auto()  # from its start
    WAIT = auto()  # until its original has been counted
    FOLLOW = auto()  # it is a copy, so it joins its original's family
    COVER = auto()  # nothing in it is to be counted
    TAKE_OVER = auto()  # the counts of its original, which it goes beyond
    FORK = auto()  # from where it parted from its original
    SUSPECT = auto()  # refuse it as a possible copy
    REFUSE = auto()


class Decision(NamedTuple):
    action: Action
    reason: str = ""
    has_original: bool = True  # of a possible copy: whether there is a counting that it could follow


class Suspected(InputError):
    """A file may be a copy of one that was counted."""

    def __init__(self, path: str, decision: Decision) -> None:
        skip = "count only what is new in such a file" if decision.has_original else "leave such a file out"
        super().__init__(
            f"{path}: {decision.reason}; pass --if-copy skip to {skip}, or --if-copy count to count it whole"
        )
        self.reason = decision.reason


class Irreplaceable(InputError):
    """A file was rewritten, and the periods that it had counts in cannot be counted anew."""


def bytes_copied(run: Iterable[Facts]) -> int:
    """How much of what earlier runs counted has turned up under new paths, as far as it matters.

    Many folders may each have a file of one name and one content, which shows no more than one of them does.
    """
    copied: dict[tuple[str, int | None], int] = {}
    for facts in run:
        original = facts.original
        if original and original.bookmark and original.tie in (Tie.SAME_NAME, Tie.NONE) and not facts.source.is_sibling:
            copied[facts.source.name, original.bookmark.position.digest] = original.shared_bytes
            if sum(copied.values()) >= SURE_BYTES:
                break
    return sum(copied.values())


def decide(facts: Facts, policy: Policy, copied_bytes: int = 0) -> Decision:
    """`copied_bytes` is of the whole run."""
    own = facts.own
    if policy.again:
        return Decision(Action.RESUME if own and own.role != Role.SUSPECT else Action.NEW)
    if policy.if_rewritten != "new" and facts.lost:
        return Decision(Action.REFUSE, "it has been rewritten since it was counted, or rotated to a folder not given")
    if own and own.role == Role.SUSPECT:
        return _if_copy(policy, own.waiting, has_original=own.family != own.name)
    if own and not facts.reads_alike and (facts.spans_parts or not policy.change_options):
        return Decision(Action.REFUSE, _other_options(facts.source, own))
    if own and facts.overwrites and policy.if_rewritten != "new":
        return _partition_rewritten(facts)
    if own and facts.is_unchanged:
        return Decision(Action.SKIP)
    if own:
        return Decision(Action.RESUME if own.role == Role.OWNER else Action.FOLLOW)
    decision = _for_a_new_path(facts.source, facts.original, policy, copied_bytes)
    if decision.action == Action.NEW and facts.overwrites and policy.if_rewritten != "new":
        return _partition_rewritten(facts)
    return decision


def _partition_rewritten(facts: Facts) -> Decision:
    return Decision(
        Action.REFUSE, f"its partition has been rewritten, since {facts.overwrites} was counted and is gone"
    )


def _for_a_new_path(source: Source, original: Original | None, policy: Policy, copied_bytes: int) -> Decision:
    if original is None:
        return Decision(Action.NEW)
    is_sure = original.shared_bytes >= SURE_BYTES
    if original.tie == Tie.ROTATED_NAME:
        return _for_a_rotated_name(original, policy)
    if original.tie == Tie.DERIVED_NAME:
        is_backup = names.is_backup(source.name)
        if original.contains or (original.is_continued and not is_backup and not original.was_rewritten):
            return Decision(Action.FOLLOW if original.bookmark else Action.WAIT)
        if is_backup and policy.if_rewritten == "replace" and policy.if_copy == "refuse":
            return Decision(Action.COVER, has_original=False)
        reason = f"it is named as a copy of {original.path}, but holds another version of it"
        return _if_copy(policy, reason, has_original=False)
    if original.tie == Tie.PATH and is_sure:
        return Decision(Action.FOLLOW)
    is_in_bulk = original.tie == Tie.SAME_NAME and (copied_bytes >= SURE_BYTES or not original.is_present)
    if is_sure or is_in_bulk or original.tie == Tie.PATH:
        relation = "starts with all that" if original.is_continued else "repeats the start of what"
        return _if_copy(policy, f"it {relation} was counted from {original.path}")
    return Decision(Action.NEW)


def _for_a_rotated_name(log: Original, policy: Policy) -> Decision:
    """A log may begin as its predecessor did, which makes the predecessor look like a copy of it."""
    is_sure = log.shared_bytes >= SURE_BYTES
    if log.is_first_met and log.bookmark is None:
        return Decision(Action.WAIT)
    if (log.contains or is_sure) if log.is_first_met else log.is_untouched:
        return Decision(Action.FOLLOW)
    if log.contains or is_sure or log.is_first_met:
        reason = f"it starts as {log.path} does, so it is either a copy of that or an earlier log that began alike"
        return _if_copy(policy, reason, has_original=log.bookmark is not None)
    return Decision(Action.NEW)


def _if_copy(policy: Policy, reason: str, *, has_original: bool = True) -> Decision:
    if policy.if_copy == "count":
        return Decision(Action.NEW)
    if policy.if_copy == "skip":
        return Decision(Action.FOLLOW if has_original else Action.COVER, has_original=has_original)
    return Decision(Action.SUSPECT, reason, has_original)


def decide_for_copy(copy: Bookmark, extent: Bookmark, owner: Original | None, policy: Policy) -> Decision:
    """A copy that has changed. `extent` covers all that it holds now."""
    if owner and owner.bookmark and owner.is_continued:
        return Decision(Action.TAKE_OVER if extent.reach > owner.bookmark.reach else Action.COVER)
    if extent.position == copy.position or (owner and owner.contains):
        return Decision(Action.COVER)
    if owner is None or policy.if_copy == "count":
        return Decision(Action.FORK)
    if policy.if_copy == "skip":
        return Decision(Action.COVER)
    return Decision(Action.SUSPECT, f"what is new in it may have been counted from {owner.path}, which is gone", False)


def refusal(facts: Facts, reason: str, obstacle: str) -> InputError:
    """`obstacle` is why a file's earlier counts could not be replaced, if that was asked for."""
    on_top = "if these are other records, as after a log's rotation, pass --if-rewritten new to keep the earlier counts"
    if obstacle:
        return Irreplaceable(f"{facts.source.path}: {reason}, and {obstacle}; or {on_top}")
    if facts.lost or (facts.overwrites and facts.reads_alike):
        remedy = f"{on_top}; if this is a new version, pass --if-rewritten replace to count their periods anew"
    elif facts.spans_parts:
        remedy = (
            "its parts were counted apart, so go on reading each alone, or take it back first with `keyratio remove`"
        )
    else:
        remedy = (
            "give the same options, or pass --change-options to use the new ones from here on, or take it back first "
            "with `keyratio remove`"
        )
    return InputError(f"{facts.source.path}: {reason}; {remedy}")


def _other_options(source: Source, own: Bookmark) -> str:
    def spelled(options: Mapping[str, Any]) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in options.items()) or "no options"

    return f"it was counted with {spelled(own.options)} (as {own.format}), and now with {spelled(source.reading.saved)}"
