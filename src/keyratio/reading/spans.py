"""Mentions that are given as character offsets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keyratio.columns import Faults, Strings, Texts, bounds_of, decoded
from keyratio.errors import BadRecord
from keyratio.kernel.counting.rows import Integers
from keyratio.kernel.text.feeding import MORE_TEXT
from keyratio.kernel.text.offsets import BYTES, CHARACTERS, UTF16_UNITS, after_indents, equal_but_for_spaces, places_of
from keyratio.reading.following import Found, either
from keyratio.reading.records import Records
from keyratio.values import LIST, NULL, SCALAR, Flags, Values

_REMEDY = "repair it, or pass --spans-field ''"


def cut_at_spans(records: Records, sources: Sequence[Found]) -> None:
    """A mention's edge always ends a token. So a text is cut at each, and the piece after it carries its tag."""
    (strings, kinds, bounds), types = records.texts, dict[str, int]()
    read = (_read(spans, records, types) for spans in sources)
    cut, starts, stops, codes = map(np.concatenate, zip(*read, strict=True))
    cut = np.concatenate([np.arange(len(kinds)), cut, cut])
    starts = np.concatenate([strings.starts, starts, stops])
    marks = np.full(len(kinds), -1) if records.marks is None else records.marks
    marks = np.concatenate([marks, 2 * codes + len(records.tags), 2 * codes + len(records.tags) + 1])
    order = np.lexsort([starts, cut])
    cut, starts = cut[order], starts[order]
    stops = np.where(np.diff(cut, append=-1) == 0, np.roll(starts, -1), strings.stops[cut])
    kinds = np.where(order < len(kinds), kinds[cut], np.uint8(MORE_TEXT))
    records.texts = Texts(Strings(strings.data, starts, stops), kinds, bounds_of(np.bincount(cut))[bounds])
    records.marks = marks[order].astype(np.int32)
    records.tags = [*records.tags, *((edge, name) for name in types for edge in "<>")]


def have_offsets(values: Values) -> Flags:
    named = (values.field(name).shapes > NULL for name in ("span", "start", "start_offset"))
    return either([values.shapes == LIST, *named], len(values.shapes))


def _read(found: Found, records: Records, types: dict[str, int]) -> tuple[Integers, ...]:
    """For each span: its text's place among the strings, its start and stop in their data, and its type's number."""

    def type_number(name: Any) -> int:
        return types.setdefault(name.strip(), len(types)) if isinstance(name, str) and name.strip() else -1

    spans, homes = found.values, np.repeat(records.texts.bounds[:-1], found.counts)
    texts, listed, pair = records.texts.strings.take(homes), _parts(spans, 3), _parts(spans.field("span"), 2)
    edges = np.array(
        [
            _first([pair[at], spans.field(name), spans.field(f"{name}_offset"), listed[at]], _offset)
            for at, name in enumerate(["start", "end"])
        ]
    )
    codes = _first([spans.field("type"), spans.field("label"), listed[2]], type_number)
    is_whole = (codes >= 0) & (edges[0] >= 0) & (edges[0] < edges[1])
    own = spans.field("text")
    own_texts, has_own = own.strings({}), own.shapes == SCALAR
    places, unplaced = np.full_like(edges, -1), np.flatnonzero(is_whole)
    for unit in (CHARACTERS, UTF16_UNITS, BYTES):  # browsers count UTF-16 units, and some tools bytes
        tried = _places(texts.take(unplaced), edges[:, unplaced], unit)
        fits = tried.min(axis=0) >= 0
        fits &= ~has_own[unplaced] | equal_but_for_spaces(Strings(texts.data, *tried * fits), own_texts.take(unplaced))
        all_fit = ~np.isin(homes[unplaced], homes[unplaced[~fits]])  # a record's spans count alike
        taken = fits if unit == CHARACTERS else all_fit
        places[:, unplaced[taken]] = tried[:, taken]
        unplaced = unplaced[~all_fit & np.isin(homes[unplaced], homes[has_own])]
    faults: Faults = {}
    misplaced = np.flatnonzero(places[0] < 0)
    for at in misplaced[np.unique(homes[misplaced], return_index=True)[1]].tolist():
        span, text = spans.value(at), decoded(bytes(texts.data[texts.starts[at] : texts.stops[at]]))
        faults[at] = BadRecord(
            f"the offsets of {span!r:.80} lead to {text[slice(*edges[:, at])]!r:.40}, not to its own text; {_REMEDY}"
            if is_whole[at] and has_own[at]
            else f"{span!r:.80} is not a start, end and type within the text's {len(text)} characters; {_REMEDY}"
        )
    found.pass_on(faults, records.faults)
    places[:, misplaced] = 0
    kept = after_indents(Strings(texts.data, *places)) < places[1]
    return homes[kept], *places[:, kept], codes[kept]


def _places(texts: Strings, edges: Integers, unit: int) -> Integers:
    spans, offsets = np.tile(np.arange(edges.shape[1]), 2), edges.ravel()
    order, places = np.lexsort([offsets, texts.starts[spans]]), np.empty_like(offsets)
    places[order] = places_of(texts.take(spans[order]), offsets[order], unit)
    return places.reshape(2, -1)


def _parts(values: Values, count: int) -> list[Values]:
    """Of the lists that have so many."""
    items, bounds = values.items()
    fits = (values.shapes == LIST) & (np.diff(bounds) == count)
    return [items.take(np.where(fits, bounds[:-1] + at, -1)) for at in range(count)]


def _first(choices: Sequence[Values], number_of: Callable[[Any], int]) -> Integers:
    """For the first of the choices that is there; or -1."""
    numbers, are_left = np.full(len(choices[0].shapes), -1), np.ones(len(choices[0].shapes), np.bool_)
    for values in choices:
        if len(places := np.flatnonzero((values.shapes == SCALAR) & are_left)):
            coded = values.take(places).coded()
            numbers[places] = np.array(list(map(number_of, coded.values)))[coded.codes]
        are_left &= values.shapes <= NULL
    return numbers


def _offset(value: Any) -> int:
    """A whole number however it is spelled, or -1."""
    digits = str(value).removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 19 else -1
