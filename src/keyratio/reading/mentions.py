"""The mentions of records: tags beside tokens, or spans in a text. Either may stand in the label field."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from keyratio.columns import Faults
from keyratio.errors import BadRecord, unequal_tags
from keyratio.labels import are_tags
from keyratio.reading.following import Fields, Found, either, used_as
from keyratio.reading.options import SPANS_NAMES, TAGS_NAMES, Reading, choices
from keyratio.reading.records import Records
from keyratio.reading.spans import cut_at_spans, have_offsets
from keyratio.values import LIST, NULL, Flags


class Mentions:
    """Gives `records` their marks. `texts` are what each text field led to."""

    def __init__(self, records: Records, fields: Fields, texts: Sequence[Found], reading: Reading) -> None:
        self._records, self._fields, self._texts, self._reading = records, fields, texts, reading
        self._spans: list[Found] = []

    @cached_property
    def _has(self) -> dict[str, Flags]:
        counts = sum((found.counts for found in self._texts), np.zeros(self._fields.size, np.int64))
        lists = either([found.any(found.values.shapes == LIST) for found in self._texts], self._fields.size)
        return {"tokens": (counts == 1) & lists, "string": (counts == 1) & ~lists, "several": counts > 1}

    def remaining_labels(self) -> list[Found]:
        """Those that are not mentions."""
        reading, fields = self._reading, self._fields
        labels = fields.find(reading.label_choices)
        self._records.used |= used_as("label_field", labels)
        has_tags = either(map(self._take_tags, fields.find(choices(reading.tags_field, TAGS_NAMES))), fields.size)
        for name in choices(reading.spans_field, SPANS_NAMES):
            for found in fields.find([name], "*"):
                self._take_spans(found.of_records(~self._have_spans()))
        if any(one.in_list.any() or (one.values.shapes == LIST).any() for one in labels):
            items = fields.find(reading.label_choices, "*")
            taken = [self._take_from_labels(some, has_tags) for some in items]
            labels = [one.of_records(~are_taken) for one, are_taken in zip(labels, taken, strict=True)]
            are_left = any(some.counts[~are_taken].any() for some, are_taken in zip(items, taken, strict=True))
            if not are_left and any(are_taken.any() for are_taken in taken):
                self._records.used["label_field"] = ""
        if self._spans and self._have_spans().any():
            cut_at_spans(self._records, self._spans)
        return labels

    def _have_spans(self) -> Flags:
        return either((spans.counts > 0 for spans in self._spans), self._fields.size)

    def _take_from_labels(self, items: Found, has_tags: Flags) -> Flags:
        """Return the records whose labels are mentions."""
        are_spans = _may_be_spans(items) & ~self._have_spans() & (self._reading.spans_field != "")
        if are_spans.any() and (are_spans := are_spans & items.any(have_offsets(items.values))).any():
            self._add_spans(items.of_records(are_spans), self._reading.contexts != "none")
        fit = self._has["tokens"] & ~has_tags & (items.counts == np.diff(self._records.texts.bounds))
        if (are_tags := _are_tags(items, fit & (not self._reading.label_field))).any():
            self._add_tags(items.of_records(are_tags), are_tags)
        return np.asarray(are_spans | are_tags)

    def _take_tags(self, found: Found) -> Flags:
        """Return the records that have some. Unless their field is named, it is only for those that have tokens."""
        is_named, are_given = bool(self._reading.tags_field), found.any(found.values.shapes > NULL) | found.in_list
        if is_named or (are_given & self._has["tokens"]).any():
            tags = found.of_records(are_given).items()
            self._add_tags(tags.of_records(self._has["tokens"]), are_given & self._has["tokens"])
            cause = "tags need a list of tokens, but the text is a string; name the tokens with --text-field"
            self._refuse(is_named & (tags.counts > 0) & self._has["string"], cause)
            self._need_one_text(is_named & (tags.counts > 0))
        return are_given

    def _take_spans(self, found: Found) -> None:
        """Unless their field is named, it may be anything else, and is then passed over."""
        if self._reading.spans_field:
            self._add_spans(found, True)
        elif (found.in_list & ~self._has["tokens"]).any():
            self._add_spans(found.of_records(_may_be_spans(found)), False)

    def _add_spans(self, spans: Found, are_meant: bool) -> None:
        self._use("spans_field", spans)
        self._need_one_text(spans.counts > 0)
        cause = "spans need a string, but the text is a list of tokens; name the string with --text-field"
        self._refuse(are_meant & (spans.counts > 0) & self._has["tokens"], cause)
        self._spans.append(spans.of_records(self._has["string"]))

    def _add_tags(self, tags: Found, are_tagged: Flags) -> None:
        records, bounds = self._records, self._records.texts.bounds
        self._use("tags_field", tags)
        coded, token_counts = tags.coded(), np.diff(bounds)
        tag_counts = np.diff(coded.bounds)
        fits = tag_counts == token_counts
        names, bad = [], Faults()
        for code, tag in enumerate(coded.values):
            try:
                names.append(tag_name(tag, self._reading))
            except BadRecord as fault:
                names.append("O")
                bad[code] = fault
        wrong = np.flatnonzero(np.isin(coded.codes, list(bad))).tolist() if bad else []
        tags._replace(bounds=coded.bounds).pass_on({tag: bad[coded.codes[tag]] for tag in wrong}, records.faults)
        for record in np.flatnonzero(are_tagged & ~fits).tolist():
            records.faults.setdefault(record, unequal_tags(token_counts[record], tag_counts[record]))
        records.marks = np.full(bounds[-1], -1, np.int32) if records.marks is None else records.marks
        records.marks[np.repeat(fits, token_counts)] = coded.codes[np.repeat(fits, tag_counts)] + len(records.tags)
        records.tags = [*records.tags, *names]
        records.used |= {"tag_names": ""} if int in map(type, coded.values) else {}

    def _use(self, option: str, found: Found) -> None:
        self._records.used |= {option: found.name, "contexts": ""} if found.name else {}

    def _need_one_text(self, have_mentions: Flags) -> None:
        cause = "mentions need one text, but the record has several; pass --contexts none, or one --text-field"
        self._refuse(have_mentions & self._has["several"] & (self._reading.contexts != "none"), cause)

    def _refuse(self, records: Flags, cause: str) -> None:
        for record in np.flatnonzero(records).tolist():
            self._records.faults.setdefault(record, BadRecord(cause))


def have_tags(fields: Fields, reading: Reading) -> Flags:
    labels = [] if reading.label_field else fields.find(reading.label_choices, "*")
    in_labels = (_are_tags(items, items.in_list) for items in labels)
    return either([fields.have(choices(reading.tags_field, TAGS_NAMES)), *in_labels], fields.size)


def _are_tags(items: Found, among: Flags) -> Flags:
    fits: Flags = among & items.in_list & (items.counts > 0) & ~_may_be_spans(items)
    if fits.any():
        coded = (items := items.of_records(fits)).values.coded()
        fits &= ~items.any(np.array([not are_tags([value]) for value in coded.values], np.bool_)[coded.codes])
    return fits


def _may_be_spans(items: Found) -> Flags:
    """Lists that start with a list or an object."""
    firsts = np.append(items.values.shapes, NULL)[np.where(items.counts, items.bounds[:-1], -1)]
    return np.asarray(items.in_list & (firsts >= LIST))


def tag_name(tag: Any, reading: Reading) -> str:
    if type(tag) is int and 0 <= tag < len(reading.tag_names):
        return reading.tag_names[tag]
    if type(tag) is int and reading.tag_names:
        raise BadRecord(
            f"the tag {tag} is not among the {len(reading.tag_names)} of --tag-names; list them all, from 0"
        )
    if not isinstance(tag, str):
        remedy = "name them in order with --tag-names O,B-PER,I-PER,..., or" if type(tag) is int else "convert them, or"
        raise BadRecord(f"tags must be strings such as 'B-LOC', not {tag!r:.40}; {remedy} pass --tags-field ''")
    return tag
