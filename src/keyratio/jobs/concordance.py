"""A key in its context."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from keyratio.budget import DEFAULT_MEMORY, Budget
from keyratio.columns import Strings, Text, decoded
from keyratio.errors import BadRecord, UsageError
from keyratio.kernel.lookup.weighing import places_of
from keyratio.kernel.text.boundaries import count_lines
from keyratio.kernel.text.feeding import MORE_TEXT, TOKEN
from keyratio.kernel.text.keys import spell_key
from keyratio.querying.documents import Documents, Walk, unlabelled_sources
from keyratio.querying.ranking import check_k
from keyratio.reading.discovery import Paths
from keyratio.reading.records import Records
from keyratio.settings import SettingOptions, Settings, parse_size, take
from keyratio.storage.connection import StrPath
from keyratio.store import Store, connection_of, open


class Example(NamedTuple):
    file: str
    line: int
    left: str
    key: str
    right: str


class _Passage(NamedTuple):
    """A record's text as it was split, with the start and stop of each token, and the string that holds it."""

    text: bytes
    edges: list[int]
    strings: list[int]


def examples(
    key: Text,
    files: Paths,
    k: int | None = 20,
    *,
    store: Store | StrPath | None = None,
    width: int = 8,
    threads: int | None = None,
    **options: Any,
) -> list[Example]:
    """The first `k` places where files have a key or any phrase, with `width` tokens on each side.

    Text is split as in `store`, or else as the settings among the options say. The others say how to read the files.
    """
    check_k(k)
    check_k(width, "width")
    chosen = take(options, SettingOptions)
    with nullcontext(store) if store is None or isinstance(store, Store) else open(store) as opened:
        settings = Settings.new(**chosen) if opened is None else connection_of(opened).manifest().settings
    if difference := settings.difference(settings.given(**chosen)):
        raise UsageError(f"the store has {difference[0]}, not {difference[1]}; leave the setting out")
    spellings, sources = _spellings(key, settings), unlabelled_sources(files, options)
    walk = Walk(settings, Budget.of(parse_size(DEFAULT_MEMORY), threads))
    with closing(walk.over_files(sources, partial(_found, settings, spellings, width, k))) as parts:  # type: ignore[type-var]
        return list(islice((example for part in parts for example in part or ()), k))


def _spellings(key: Text, settings: Settings) -> set[tuple[str, ...]]:
    """With spaces between its tokens, and as it stood in a text."""
    tokens = settings.new_tokens(keep_text=True)
    try:
        found = {tokens.words(0, spell_key(tokens, key)[1])}
        if isinstance(key, str):
            tokens.clear()
            tokens.add(key)
            found.add(tokens.words(0, tokens.count))
    except BadRecord as error:
        raise UsageError(str(error)) from None
    if not any(found):
        raise UsageError(f"the key {key!r} has no tokens; give one or more words")
    return found - {()}


def _found(
    settings: Settings, spellings: set[tuple[str, ...]], width: int, k: int | None, documents: Documents
) -> Iterator[Example]:
    """The search is done now, and each passage is cut out when it is asked for."""
    records, key, places = documents.records, settings.new_tokens(), []
    for spelling in spellings:
        key.resume(spelling)
        places += [(*place, len(spelling)) for place in places_of(documents.tokens, key)[:k].tolist()]
    passage_of = lru_cache(1)(partial(_passage, records, settings))

    def example(document: int, first: int, size: int) -> Example:
        record = int(documents.places[document])
        text, edges, strings = passage_of(record)
        start, stop = edges[2 * first], edges[2 * (first + size) - 1]
        ends = edges[2 * max(first - width, 0)], edges[min(2 * (first + size + width), len(edges)) - 1]
        into = count_lines(text[:start]) if records.as_written else records.lines_into(record, strings[first])
        parts = (
            " ".join(decoded(part).split()) for part in (text[ends[0] : start], text[start:stop], text[stop : ends[1]])
        )
        return Example(documents.source.name_shown, records.line_of(record) + into, *parts)

    return (example(*place) for place in sorted(places))


def _passage(records: Records, settings: Settings, record: int) -> _Passage:
    own, kinds, bounds = records.texts
    indices = np.arange(bounds[record], bounds[record + 1])
    source: Strings = records.as_written or own
    cased, plain = replace(settings, lowercase=False).new_tokens(), settings.new_tokens()
    text, edges, strings = bytearray(), [], []
    for at, string in zip(indices.tolist(), source.take(indices).each(), strict=True):
        text += b"" if kinds[at] == MORE_TEXT else b" "
        cleaned, found = (string, [0, len(string)]) if kinds[at] >= TOKEN else plain.locate(string)
        if kinds[at] < TOKEN and len((shown := cased.locate(string))[1]) == len(found):
            cleaned, found = shown
        edges += [edge + len(text) for edge in found]
        strings += [at] * (len(found) // 2)
        text += cleaned
    return _Passage(bytes(text), edges, strings)
