"""Telling the user how each kind of file was read."""

from __future__ import annotations

import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from keyratio.columns import decoded
from keyratio.errors import BadRecord, InputError
from keyratio.kernel.text.feeding import TOKEN
from keyratio.labels import are_tags, label_names
from keyratio.reading.options import Reading
from keyratio.reading.records import Records
from keyratio.reading.source import Source
from keyratio.settings import Settings
from keyratio.wording import counted

_SHOWN_RECORDS, _SHOWN_TOKENS, _SHOWN_BYTES = 3, 12, 400
SENTENCES = "the tokens look like whole sentences, and a list of tokens is never split again"


@dataclass
class Kind:
    """Files that were read alike. `fields` says where each part came from, and `first` shows a few records."""

    format: str
    fields: dict[str, str]
    example: str
    labels: list[str] = field(default_factory=list)
    first: list[dict[str, list[str]]] = field(default_factory=list)


class Sample(NamedTuple):
    """What a batch of records says of how it was read. Only the first of each kind is looked into."""

    path: str = ""
    format: str = ""
    used: tuple[tuple[str, str], ...] = ()
    labels: frozenset[str] = frozenset()
    foreign_keys: int = 0
    unmatched: int = 0  # lines
    first: Sequence[dict[str, list[str]]] = ()
    doubts: Sequence[str] = ()


class Understood:
    """How the files of one run were read."""

    def __init__(self) -> None:
        self.used: set[str] = set()
        self.foreign_keys = self.unmatched = self.skipped = 0
        self._told: set[str] = set()
        self.samples: dict[tuple[Any, ...], Sample] = {}  # the first of each kind
        self._labels: dict[tuple[Any, ...], set[str]] = defaultdict(set)
        self._spellings: dict[str, str] | None = {}  # of labels, until two are found alike

    @classmethod
    def of(cls, samples: Iterable[Sample]) -> Understood:
        understood = cls()
        for sample in samples:
            understood.see(sample)
        return understood

    def sample(self, source: Source, records: Records, settings: Settings) -> Sample:
        """Thread-safe."""
        foreign_keys = records.frequencies.foreign_keys if records.frequencies else 0
        sample = Sample(source.path, records.format, tuple(records.used.items()), foreign_keys=foreign_keys)
        sample = sample._replace(unmatched=records.unmatched)
        if source.path.lower().endswith(".xlsx"):
            sample = sample._replace(format="xlsx", used=tuple(pair for pair in sample.used if pair[0] != "separator"))
        if sample[1:3] in self.samples:
            return sample._replace(doubts=records.notes)
        first = first_records(records, source.reading, settings) if source.path else []
        return sample._replace(first=first, doubts=list(doubts(records, source.reading, settings)))

    def see(self, sample: Sample) -> list[str]:
        """Return what the user should be told."""
        self.used.update(option for option, _ in sample.used)
        self.used.update(["encoding"] if sample.format not in ("parquet", "arrow", "xlsx") else [])
        self.foreign_keys += sample.foreign_keys
        self.unmatched += sample.unmatched
        alike = self._alike(sample.labels - self._labels[sample[1:3]]) if sample.path else []
        self._labels[sample[1:3]] |= sample.labels
        self.samples.setdefault(sample[1:3], sample)
        new = [doubt for doubt in (*sample.doubts, *alike) if doubt not in self._told]
        self._told.update(new)
        return [f"{sample.path}: {doubt}" if sample.path else doubt for doubt in new]

    def _alike(self, labels: Iterable[str]) -> list[str]:
        if self._spellings is None:
            return []
        for label in sorted(labels):
            first = self._spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
            if first != label:
                self._spellings = None
                return [f"the labels {first!r} and {label!r} are counted apart; if they are one, spell them alike"]
        return []

    def summaries(self) -> list[Sample]:
        """One sample for each kind, which stands for all."""
        samples = [
            sample._replace(labels=frozenset(self._labels[kind]), foreign_keys=0, unmatched=0)
            for kind, sample in self.samples.items()
        ]
        return (
            [samples[0]._replace(foreign_keys=self.foreign_keys, unmatched=self.unmatched), *samples[1:]]
            if samples
            else []
        )

    def kinds(self) -> list[Kind]:
        return [
            Kind(
                sample.format,
                _roles(sample.used),
                sample.path,
                sorted(sample.labels),
                list(sample.first),
            )
            for sample in self.summaries()
            if sample.format
        ]

    def refusal(self, source: Source) -> InputError | None:
        """If no file so far has had a use for one of the source's options."""
        unused = source.reading.must_be_used - self.used
        return InputError(f"{source.path}: {source.reading.unused(min(unused))}") if unused else None

    def require_used(self, sources: Iterable[Source]) -> None:
        for error in filter(None, map(self.refusal, sources if self.samples else ())):
            raise error


def _roles(used: Iterable[tuple[str, str]]) -> dict[str, str]:
    found: dict[str, list[str]] = defaultdict(list)
    for option, name in used:
        if name:
            found[option.partition(" ")[0].removesuffix("_field").replace("_", " ")].append(name)
    return {role: ", ".join(names) for role, names in found.items()}


def foreign_keys_note(count: int) -> str:
    return f"{counted(count, 'listed key')} cannot come from this tokenizer, which splits them otherwise"


def look_like_sentences(tokens: Any) -> bool:
    some = [token for token in islice(tokens, 8) if isinstance(token, str)]
    return 2 * sum(token.count(" ") > 1 for token in some) > len(some)


def first_records(records: Records, reading: Reading, settings: Settings) -> list[dict[str, list[str]]]:
    records = records.singly() if records.singly else records
    if records.frequencies:
        return [{"tokens": key, "labels": list(reading.labels)} for key in records.frequencies.first_keys]
    kept = (at for at in range(records.texts.size) if at not in records.faults and not records.leaves_out(at))
    shown = (_shown(records, at, reading, settings) for at in islice(kept, 100))
    return list(islice((record for record in shown if record["tokens"]), _SHOWN_RECORDS))


def _shown(records: Records, at: int, reading: Reading, settings: Settings) -> dict[str, list[str]]:
    (strings, kinds, bounds), tokens, labels = records.texts, settings.new_tokens(keep_text=True), list(reading.labels)
    try:
        for string in range(bounds[at], min(bounds[at + 1], bounds[at] + 4 * _SHOWN_TOKENS)):
            start, stop = strings.starts[string], strings.stops[string]
            text = bytes(strings.data[start : min(stop, start + _SHOWN_BYTES)]).decode("utf-8", "ignore")
            tokens.add([text] if kinds[string] >= TOKEN else text)
        if own := records.labels:
            labels += [
                name
                for code in own.codes[own.bounds[at] : own.bounds[at + 1]]
                for name in label_names(own.values[code])
            ]
    except BadRecord:
        tokens.clear()
    marks = [] if records.marks is None else records.marks[bounds[at] : bounds[at + 1]].tolist()
    types = [
        tag[1] if isinstance(tag, tuple) else str(tag)[2:]
        for tag in (records.tags[mark] for mark in marks if mark >= 0)
    ]
    labels += [
        f"{side}:{kind}" for kind in types if kind for side in ("left", "right") if reading.contexts in (side, "both")
    ]
    return {"tokens": list(tokens.words(0, min(tokens.count, _SHOWN_TOKENS))), "labels": list(dict.fromkeys(labels))}


def doubts(records: Records, reading: Reading, settings: Settings) -> Iterator[str]:
    """What may have been misread, going by the first records."""
    yield from records.notes
    strings, kinds, _ = records.texts
    is_tokens = len(kinds) and kinds[0] >= TOKEN
    if is_tokens and settings.ngrams[1] > 1 and look_like_sentences(map(decoded, strings.each())):
        name = next((name for option, name in records.used.items() if option.startswith("text_field")), None)
        remedy = f"--text-field {shlex.quote(f'{name}.*')}" if name else "add_many, which takes a list of texts"
        yield f"{SENTENCES}; to count each as a text, use {remedy}"
    if is_tokens and records.marks is None and reading.tags_field is None and reading.contexts != "none":
        fields = (
            item
            for record in records.own_fields("", np.arange(min(records.texts.size, 20))).dicts()
            for item in record.items()
        )
        for name in {name for name, value in fields if are_tags(value) and set(value) != {"O"}}:
            yield f"the tags in the field {name!r} were not used; to use them, pass --tags-field {shlex.quote(name)}"
