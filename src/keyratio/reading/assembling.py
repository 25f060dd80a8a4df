"""From the fields of records, whatever their format, to their texts, labels, mentions and times."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from keyratio.columns import Coded, Faults, Texts
from keyratio.errors import BadRecord
from keyratio.reading.fields import no_such_field, paths_among, text_choices
from keyratio.reading.following import Fields, Found, either, meets, used_as
from keyratio.reading.lookalikes import likeliest_text
from keyratio.reading.mentions import Mentions, have_tags
from keyratio.reading.options import TEXT_NAMES, Reading, plain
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

    def coded(found: Sequence[Found]) -> Coded | None:
        column = Coded.side_by_side([one.coded() for one in found]) if found else None
        if column and typed:
            column.values[:] = [typed(value) if isinstance(value, str) else value for value in column.values]
        return column

    fields, faults = Fields(values, names, reading.conditions), dict(unreadable)
    by_option = _find_texts(fields, names, reading, faults)
    found = [one for some in by_option.values() for one in some]
    texts = Texts.side_by_side([_texts(one, faults) for one in found] or [Texts.empty(fields.size)])
    records = Records(texts, line_of, faults)
    for option, some in by_option.items():
        records.used |= used_as(f"text_field {option}", some)
    labels = Mentions(records, fields, found, reading).remaining_labels()
    records.labels = coded(labels)
    for text, label in product(found, labels):
        _refuse_labels_of_items(text, label, faults)
    if reading.time_name and (times := fields.find([reading.time_name])):
        _set_times(records, times)
    conditions = {name: [one for one in fields.find([name]) if one.name] for name in reading.conditions}
    keep_where(records, {name: coded(some) for name, some in conditions.items()}, reading)
    if records.is_left_out is not None:
        records.is_left_out[list(unreadable)] = False  # it is not known what they hold
    return records


def _find_texts(fields: Fields, names: Sequence[str], reading: Reading, faults: Faults) -> dict[str, list[Found]]:
    """By the name that was given, or by an empty one."""
    found = {name: fields.find([name]) for name in reading.text_fields}
    if not found:
        has_both = all(paths_among([name], names) for name in TEXT_NAMES)
        found[""] = fields.find(TEXT_NAMES, preferred=have_tags(fields, reading) if has_both else None)
    reached = (one for some in found.values() for one in some)
    are_there = either(((one.counts > 0) | one.in_list | one.ends_early for one in reached), fields.size)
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


def _refuse_labels_of_items(texts: Found, labels: Found, faults: Faults) -> None:
    """Labels are a whole record's, so each message of a chat would count under every role."""
    own, other = (plain(found.name).split(".")[: labels.first_list] for found in (labels, texts))
    if labels.first_list and own == other:
        coded = labels.coded()
        differs = coded.codes != coded.codes[np.repeat(coded.bounds[:-1], np.diff(coded.bounds))]
        for record in np.flatnonzero(labels._replace(bounds=coded.bounds).any(differs) & (texts.counts > 1)).tolist():
            remedy = f"count one kind at a time, with --where {labels.name}=VALUE"
            faults.setdefault(record, BadRecord(f"its texts differ in {labels.name!r}; {remedy}"))


def _set_times(records: Records, found: Sequence[Found]) -> None:
    records.used |= used_as("time_field", found)
    for record in np.flatnonzero(either((one.in_list for one in found), records.texts.size)).tolist():
        records.faults.setdefault(record, BadRecord("the time is inside a list; name another with --time-field"))
    if (found[0].counts == 1).all():
        records.times = found[0].values.times()
    else:
        columns = [Texts.of_strings(one.values.strings({}))._replace(bounds=one.bounds) for one in found]
        strings, _, bounds = Texts.side_by_side(columns)
        records.times = strings.take(np.where(np.diff(bounds), bounds[:-1], -1))


def keep_where(records: Records, columns: Mapping[str, Coded | None], reading: Reading) -> None:
    """Leave out the records that fail a condition."""
    for name, allowed in reading.conditions.items():
        column = columns[name]
        fails = ~meets(column, allowed) if column else np.full(records.texts.size, "" not in allowed)
        records.is_left_out = fails if records.is_left_out is None else records.is_left_out | fails
        records.used |= {f"where {name}": name} if column else {}
