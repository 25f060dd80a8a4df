"""What readers produce: records that know how to enter a token buffer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar, dataclass_transform

from keyratio.errors import BadRecord
from keyratio.kernel import tagging
from keyratio.kernel.rows import Rows
from keyratio.kernel.splitting import count_lines, last_boundary
from keyratio.kernel.tokens import MAX_TOKEN, TOKEN_TOO_LONG, Tokens
from keyratio.reading.stream import Position
from keyratio.settings import Settings

_Class = TypeVar("_Class")

MAX_RECORD = 16 << 20
RECORD_TOO_LONG = "a record is longer than the limit of 16 MiB"


@dataclass_transform(field_specifiers=(field,))
def _fields(cls: type[_Class]) -> type[_Class]:
    """A dataclass with only __init__, which is much quicker to import."""
    return dataclass(cls, repr=False, eq=False)


@_fields
class Record:
    line: int
    labels: tuple[str, ...]

    def add_to(self, tokens: Tokens) -> None:
        raise NotImplementedError

    def singly(self) -> Iterator[Record]:
        """The records that this one holds in bulk, to find or skip a bad one."""
        yield self


@_fields
class Fault(Record):
    cause: str

    def add_to(self, tokens: Tokens) -> None:
        raise BadRecord(self.cause)


@_fields
class Lines(Record):
    """Lines of plain text. `context` holds the tokens before them, where a long line was cut."""

    data: bytes
    context: Sequence[str] = ()

    def add_to(self, tokens: Tokens) -> None:
        tokens.add(self.data, self.labels, self.context)

    def singly(self) -> Iterator[Record]:
        for number, line in enumerate(self.data.splitlines()):
            yield Lines(self.line + number, self.labels, line, () if number else self.context)


class Layout(NamedTuple):
    """Where a CoNLL file keeps things. Columns count from 0, and a tag of -1 is the last."""

    token: int
    tag: int
    width: int
    indexed: bool
    in_misc: bool


@_fields
class Sentences(Record):
    """Whole CoNLL sentences."""

    data: bytes
    layout: Layout
    contexts: str

    def add_to(self, tokens: Tokens) -> None:
        tagging.add_columns(tokens, self.data, self.layout, self.labels, self.contexts)

    def singly(self) -> Iterator[Record]:
        start, sentence = self.line, []
        for line in [*self.data.splitlines(keepends=True), b""]:
            sentence.append(line)
            if not line.strip():
                yield replace(self, line=start, data=b"".join(sentence))
                start, sentence = start + len(sentence), []


@_fields
class Document(Record):
    """Raw text or tokens. `fields` is the record that it came from."""

    content: str | bytes | Sequence[str]
    context: Sequence[str] = ()
    fields: Mapping[str, Any] | None = None

    def add_to(self, tokens: Tokens) -> None:
        tokens.add(self.content, self.labels, self.context)


@_fields
class Tagged(Record):
    content: list[str]
    tags: list[str]
    contexts: str
    fields: Mapping[str, Any] | None = None

    def add_to(self, tokens: Tokens) -> None:
        tagging.add_tagged(tokens, self.content, self.tags, self.labels, self.contexts)


@_fields
class Spanned(Record):
    """Raw text with mentions as (start, end, type), in characters. A mention's edge always ends a token."""

    content: str
    spans: list[tuple[int, int, str]]
    contexts: str
    fields: Mapping[str, Any] | None = None

    def add_to(self, tokens: Tokens) -> None:
        edges = sorted({0, len(self.content), *(edge for span in self.spans for edge in span[:2])})
        places = {edge: place for place, edge in enumerate(edges)}
        segments = [self.content[start:end] for start, end in pairwise(edges)]
        mentions = [(places[start], places[end], kind) for start, end, kind in self.spans]
        tagging.add_spanned(tokens, segments, mentions, self.labels, self.contexts)


@_fields
class Table:
    """Ready-made counts. `totals` is by order, with the occurrences of unlisted keys again in place 0."""

    labels: tuple[str, ...]
    rows: Rows
    totals: list[int]


@_fields
class Chunk:
    """One thread's share of work. It has a position if a commit may follow it."""

    records: list[Record] = field(default_factory=list)
    position: Position | None = None
    tables: list[Table] = field(default_factory=list)
    has_label_field: bool = True  # False while no record of the file has had it


def first_fault(records: Iterable[Record], settings: Settings) -> Fault | None:
    """Try out the pieces of one record, which must count whole or not at all."""
    tokens = settings.new_tokens()
    for record in records:
        try:
            replace(record, labels=()).add_to(tokens)
        except BadRecord as error:
            return Fault(record.line, (), str(error))
        tokens.clear()
    return None


def cut_line(data: bytes, context: Sequence[str], settings: Settings) -> tuple[int, Sequence[str]]:
    """Where to cut the start of a long line (0 if nowhere yet), and the context for what follows the cut."""
    cut = last_boundary(data, settings.tokenizer)
    if len(data) - cut > MAX_TOKEN + 8:
        raise BadRecord(TOKEN_TOO_LONG, count_lines(data))
    needed = settings.ngrams[1] - 1
    start = max(data.rfind(b"\n", 0, cut), data.rfind(b"\r", 0, cut)) + 1
    tokens = settings.new_tokens(keep_text=True)
    for first in (data.rfind(b" ", start, max(start, cut - 1024)), start):  # the tail is nearly always enough
        tokens.clear()
        tokens.add(data[max(first, start) : cut], (), context if max(first, start) == 0 else ())
        if tokens.count >= needed:
            break
    return cut, tokens.words(max(0, tokens.count - needed), tokens.count)


def split_document(document: Document, size: int, settings: Settings) -> Iterator[Document]:
    """Pieces of about `size` bytes that hold exactly the document's n-grams."""
    content, context, needed = document.content, document.context, settings.ngrams[1] - 1
    if not isinstance(content, str | bytes):
        step = size // 8
        for start in range(0, len(content), step):
            yield replace(
                document,
                content=content[start : start + step],
                context=content[max(0, start - needed) : start],
            )
        return
    held = b""
    for start in range(0, len(content), size):
        part = content[start : start + size]
        held += part if isinstance(part, bytes) else part.encode("utf-8", "surrogatepass")
        cut, following = (len(held), ()) if start + size >= len(content) else cut_line(held, context, settings)
        yield replace(document, content=held[:cut], context=context)
        held, context = held[cut:], following
