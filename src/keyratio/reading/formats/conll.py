"""The CoNLL family: a token and its tag on each line, and a blank line after each sentence."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keyratio.columns import Coded, Strings, Texts, bounds_of, decoded, owners
from keyratio.errors import BadRecord
from keyratio.frames import Frame
from keyratio.kernel.text.boundaries import count_lines
from keyratio.kernel.text.conll import may_be_tagged, token_lines
from keyratio.kernel.text.strings import joined
from keyratio.reading.formats import UP_TO_BLANK_LINE, Dialect, Format, lines_before
from keyratio.reading.options import Reading
from keyratio.reading.records import Records

_TAG = re.compile(r"O|[BIESLUM][-_].+")
_SURE_TAG = re.compile(r"O|[BIESLUM][-_][^a-z\d][^a-z]+|[BI]-\D.*")
_TAG_LIKE = re.compile(r'(?:^|[\t ,;|"])(?:O\b|[BIESLUM][-_])')
_INDEX = re.compile(r"\d+([-.]\d+)?")
_TAG_HEADINGS = {"tag", "tags", "label", "labels", "ner", "ne", "ner_tag", "ner_tags", "bio", "iob", "entity"}
_CONLLU_WIDTH = 10


class Layout(NamedTuple):
    """Where a CoNLL file keeps things. Columns count from 0, and a tag of -1 is the last."""

    token: int
    tag: int
    width: int
    indexed: bool
    in_misc: bool
    misc_key: str = ""  # under which CoNLL-U's last column has the tag, besides NE and NER


def _cells(line: str) -> list[str]:
    line = line.rstrip("\r\n\t ")
    return [cell.strip(" ") for cell in line.split("\t")] if "\t" in line else re.findall("[^ ]+", line)


def _token_rows(lines: Sequence[str]) -> list[list[str]]:
    rows = [_cells(line) for line in lines if not line.startswith("#") and "-DOCSTART-" not in line]
    return [row for row in rows if row]


def _mostly(pattern: re.Pattern[str], rows: list[list[str]], column: int) -> bool:
    """More than half, so that a few bad lines are reported rather than hiding the format."""
    matches = sum(bool(pattern.fullmatch(row[column])) for row in rows if len(row) > max(column, 1))
    return 2 * matches > len(rows)


def _is_conllu(rows: list[list[str]]) -> bool:
    shaped = [row for row in rows if len(row) == _CONLLU_WIDTH and _INDEX.fullmatch(row[0])]
    return 2 * sum(row[6] == "_" or row[6].isdigit() for row in shaped) > len(rows)


def _misc_key(rows: list[list[str]]) -> str:
    """The attribute whose values are all tags."""
    values = defaultdict(set)
    for name, _, value in (item.partition("=") for row in rows for item in row[-1].split("|")):
        values[name].add(value)
    keys = [
        name for name, tags in values.items() if all(map(_TAG.fullmatch, tags)) and any(map(_SURE_TAG.fullmatch, tags))
    ]
    return "" if {"ne", "ner"} & set(map(str.lower, keys)) else next(iter(keys), "")


def _tag_comes_first(rows: list[list[str]]) -> bool:
    mentions = any(row[0][:2] in ("B-", "I-") for row in rows)
    return mentions and all(len(row) <= 2 for row in rows) and _mostly(_TAG, rows, 0) and not _mostly(_TAG, rows, -1)


def looks_tagged(head: bytes) -> bool:
    if not may_be_tagged(head):
        return False
    lines = [decoded(line) for line in head.splitlines()[:400] if line.strip()]
    if _is_conllu(_token_rows([line for line in lines if "\t" in line])):
        return True
    plain = [line for line in lines if not line.startswith(("#", "-DOCSTART-"))]
    if 2 * sum(1 for line in plain if _TAG_LIKE.search(line) and not line.endswith(']"')) <= len(plain):
        return False
    # Other separators and quotes are seen through here, so that such a file is refused rather than misread.
    rows = _token_rows([re.sub(r"[,;|](?=[^\s,;|]+\s*$)", " ", line.replace('"', "")) for line in lines])
    columns = [-1, *range(1, min(max(map(len, rows), default=0), 63))]
    return _tag_comes_first(rows) or any(
        _mostly(_TAG, rows, column)
        and any(
            _SURE_TAG.fullmatch(row[column])
            for row in rows
            if len(row) > max(column, 1) and (column < 0 or row[column] == "O")
        )
        for column in columns
    )


class Conll(Format):
    is_splittable = True
    between_files = b"\n\n"
    too_long = "a sentence is longer than the limit of 16 MiB; end each sentence with a blank line"

    @classmethod
    def sniff(cls, head: bytes, format: str, reading: Reading) -> Dialect:
        lines = head.splitlines(keepends=True)
        layout, start = cls._find_layout(_token_rows(list(map(decoded, lines))), reading), 0
        for number, cells in enumerate(_cells(decoded(line)) for line in lines[:10]):
            if len(cells) > 1 and _TAG.fullmatch(cells[min(layout.tag, len(cells) - 1)]):
                break
            if len(cells) > max(layout.tag, 1) and cells[layout.tag].lower() in _TAG_HEADINGS:
                start = sum(map(len, lines[: number + 1]))
                break
        return {"start": start, "layout": list(layout)}

    @staticmethod
    def _find_layout(rows: list[list[str]], reading: Reading) -> Layout:
        token, tag = reading.token_column, reading.tag_column
        width = max(map(len, rows), default=2)
        if tag == 1 or (tag is None and _tag_comes_first(rows)):
            return Layout((token or 2) - 1, 0, width, False, False)
        numbers = [
            int(row[0]) for row in rows if len(row) > 2 and row[0].isascii() and row[0].isdigit() and len(row[0]) < 9
        ]
        indexed = token != 1 and width > 2 and _mostly(_INDEX, rows, 0) and min(numbers, default=2) <= 1
        first = token - 1 if token else int(indexed)
        if _is_conllu(rows) and tag in (None, _CONLLU_WIDTH) and not _mostly(_TAG, rows, _CONLLU_WIDTH - 1):
            return Layout(first, _CONLLU_WIDTH - 1, width, True, True, _misc_key(rows))
        if tag:
            return Layout(first, tag - 1, width, indexed, False)
        tagged = [column for column in range(first + 1, min(width, 63)) if _mostly(_TAG, rows, column)]
        if not tagged or (_mostly(_TAG, rows, -1) and not indexed):
            return Layout(first, -1, width, indexed, False)
        if len(tagged) > 1:
            columns = " and ".join(str(column + 1) for column in tagged)
            raise BadRecord(f"columns {columns} all hold tags; choose one, as with --tag-column {tagged[0] + 1}")
        return Layout(first, tagged[0], width, indexed, False)

    def complete(self, data: bytes) -> int:
        match = UP_TO_BLANK_LINE.match(data)
        return match.end() if match else 0

    def is_half_written(self, tail: bytes) -> bool:
        line = tail[max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1 :]
        records = self.parse(line, 0)
        return bool(records.faults) or not all(_TAG.fullmatch(tag.upper()) for tag in records.tags)

    def parse(self, data: Any, line: int) -> Records:
        layout = Layout(*self.dialect["layout"])
        starts, stops, tag_starts, tag_stops, is_first = token_lines(data, layout)
        tokens, bounds = Strings(data, starts, stops), np.append(np.flatnonzero(is_first), len(starts))
        tags = Coded.of_strings(
            Strings(data, tag_starts, np.maximum(tag_starts, tag_stops)), lambda tag: tag or "O" * layout.in_misc
        )

        def lines_into(record: int, string: int) -> int:
            return count_lines(data[starts[bounds[record]] : starts[string]])

        records = Records(Texts.of_tokens(tokens, bounds), lambda at: line + count_lines(data[: starts[bounds[at]]]))
        records.marks, records.tags, records.lines_into = tags.codes, tags.values, lines_into
        short = np.flatnonzero(tag_stops < 0)
        for string, record, text in zip(short.tolist(), owners(bounds, short), tokens.take(short).each(), strict=True):
            cause = f"{decoded(text)!r:.60} lacks a token or a tag; separate the columns with tabs or spaces"
            records.faults.setdefault(record, BadRecord(cause, lines_into(record, string)))

        def sentences() -> Frame:
            ends = bounds_of(stops - starts + 1)[bounds]
            text = Strings(joined(tokens, b" "), ends[:-1], ends[1:] - 1)
            return Frame(len(bounds) - 1, {"line": line + lines_before(data, starts[bounds[:-1]]), "text": text})

        column = (
            f"the {layout.misc_key or 'NE'} attribute" if layout.in_misc else f"column {layout.tag + 1 or layout.width}"
        )
        records.fields, records.used = (
            sentences,
            {"token_column": f"column {layout.token + 1}", "tag_column": column, "contexts": ""},
        )
        return records
