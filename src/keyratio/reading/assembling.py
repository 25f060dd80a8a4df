"""From the fields of records, whatever their format, to their texts, labels, mentions and times."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from keyratio.columns import Coded, Faults, Texts
from keyratio.errors import BadRecord
from keyratio.reading.fields import no_such_field, text_choices
from keyratio.reading.following import Fields, Found, either, meets
from keyratio.reading.lookalikes import likeliest_text
from keyratio.reading.mentions import Mentions
from keyratio.reading.options import LABEL_NAMES, TAGS_NAMES, TEXT_NAMES, Reading, choices
from keyratio.reading.records import Records
from keyratio.values import Values


def records_of(
    values: Values,
    names: tuple[str, ...],
    unreadable: Faults,
    line_of: Callable[[int], int],
    reading: Reading,
    typed: Callable[[str], Any] | None = None,
) -> Records:
    """`values` are objects with these names. `typed` gives a label's value, where a format has only strings."""

    def coded(found: Found | None) -> Coded | None:
        column = found and found.coded()
        if column and typed:
            column.values[:] = [typed(value) if isinstance(value, str) else value for value in column.values]
        return column

    fields, faults = Fields(values, names, reading.conditions), dict(unreadable)
    found = _find_texts(fields, reading, faults)
    texts = Texts.side_by_side([_texts(one, faults) for one in found.values()] or [Texts.empty(fields.size)])
    records = Records(texts, line_of, faults)
    records.used = {f"text_field {name}": one.name for name, one in found.items() if one.name}
    labels = Mentions(records, fields, [*found.values()], reading).take_from(
        fields.find(choices(reading.label_field, LABEL_NAMES))
    )
    records.labels = coded(labels)
    if reading.time_name and (times := fields.find([reading.time_name])):
        is_one = (times.counts == 1) & ~times.in_list
        records.times = (
            times.values if is_one.all() else times.values.take(np.where(is_one, times.bounds[:-1], -1))
        ).times()
        records.used |= {"time_field": times.name} if times.name else {}
        for record in np.flatnonzero(times.in_list).tolist():
            faults.setdefault(record, BadRecord("the time is inside a list; name a field outside it with --time-field"))
    conditions = {name: fields.find([name]) for name in reading.conditions}
    keep_where(records, {name: coded(one) if one and one.name else None for name, one in conditions.items()}, reading)
    if records.is_left_out is not None:
        records.is_left_out[list(unreadable)] = False  # it is not known what they hold
    return records


def _find_texts(fields: Fields, reading: Reading, faults: Faults) -> dict[str, Found]:
    """By the name that was given, or by an empty one."""
    if reading.text_fields:
        every = {name: fields.find([name]) for name in reading.text_fields}
    else:  # tags belong to tokens
        every = {"": fields.find(TEXT_NAMES, "", ("tokens", fields.have(choices(reading.tags_field, TAGS_NAMES))))}
    found = {name: one for name, one in every.items() if one}
    are_there = either(((one.counts > 0) | one.in_list | one.ends_early for one in found.values()), fields.size)
    for record in np.flatnonzero(~are_there).tolist():
        if record not in faults:
            own = fields.record(record)
            faults[record] = no_such_field(text_choices(reading), own, "--text-field", likeliest_text(own))
    return found


def _texts(found: Found, faults: Faults) -> Texts:
    texts = found.values.texts(own := Faults())
    for place in own:
        match found.values.value(place):
            case [dict(first), *_]:
                remedy = f"name the field in them, as with --text-field {found.name}.{likeliest_text(first)}"
                own[place] = BadRecord(f"the text is a list of objects; {remedy}")
    found.pass_on(own, faults)
    return texts._replace(bounds=texts.bounds[found.bounds])


def keep_where(records: Records, columns: Mapping[str, Coded | None], reading: Reading) -> None:
    """Leave out the records that fail a condition."""
    for name, allowed in reading.conditions.items():
        column = columns[name]
        fails = ~meets(column, allowed) if column else np.full(records.texts.size, "" not in allowed)
        records.is_left_out = fails if records.is_left_out is None else records.is_left_out | fails
        records.used |= {f"where {name}": name} if column else {}
