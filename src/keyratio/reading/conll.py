"""The CoNLL family: a token and its tag on each line, and a blank line after each sentence."""

from __future__ import annotations

import re
from collections.abc import Sequence

from keyratio.errors import BadRecord
from keyratio.kernel.splitting import count_lines
from keyratio.reading.reader import Reader, encoded_size
from keyratio.reading.records import Layout, Record, Sentences

_TAG = re.compile(r"O|[BIESLUM][-_].+")
_SURE_TAG = re.compile(r"O|[BIESLUM][-_][^a-z]{2,}|[BI]-.+")
_TAG_LIKE = re.compile(r'(?:^|[\t ,;|"])(?:O\b|[BIESLUM][-_])')
_INDEX = re.compile(r"\d+([-.]\d+)?")
_UP_TO_BLANK_LINE = re.compile(rb"(?s).*(?:\n|\r(?!\n))[ \t]*(?:\r?\n|\r(?=[^\n]))")
_TAG_HEADINGS = {"tag", "tags", "label", "labels", "ner", "ne", "ner_tag", "ner_tags", "bio", "iob", "entity"}
_CONLLU_WIDTH = 10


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


def _tag_comes_first(rows: list[list[str]]) -> bool:
    mentions = any(row[0][:2] in ("B-", "I-") for row in rows)
    return mentions and all(len(row) <= 2 for row in rows) and _mostly(_TAG, rows, 0) and not _mostly(_TAG, rows, -1)


def looks_tagged(lines: Sequence[str]) -> bool:
    if _is_conllu(_token_rows([line for line in lines if "\t" in line])):
        return True
    plain = [line for line in lines if not line.startswith(("#", "-DOCSTART-"))]
    if 2 * sum(1 for line in plain if _TAG_LIKE.search(line)) <= len(plain):  # prose is told at little cost
        return False
    # Other separators and quotes are seen through here, so that such a file is refused rather than misread.
    rows = _token_rows([re.sub(r"[,;|](?=[^\s,;|]+\s*$)", " ", line.replace('"', "")) for line in lines])
    columns = [-1, *range(1, min(max(map(len, rows), default=0), 63))]
    return _tag_comes_first(rows) or any(
        _mostly(_TAG, rows, column)
        and any(_SURE_TAG.fullmatch(row[column]) for row in rows if len(row) > max(column, 1))
        for column in columns
    )


class ConllReader(Reader):
    in_bulk = splittable = True
    too_long = "a sentence is longer than the limit of 16 MiB; end each sentence with a blank line"

    def __post_init__(self) -> None:
        lines = self.head_lines()
        rows = _token_rows(lines)
        self.layout = self._find_layout(rows)
        for number, line in enumerate(lines[:10]):
            cells = _cells(line)
            if len(cells) > 1 and _TAG.fullmatch(cells[min(self.layout.tag, len(cells) - 1)]):
                break
            if len(cells) > max(self.layout.tag, 1) and cells[self.layout.tag].lower() in _TAG_HEADINGS:
                self.stream.take(encoded_size(lines[: number + 1]))
                break

    def _find_layout(self, rows: list[list[str]]) -> Layout:
        token, tag = self.reading.token_column, self.reading.tag_column
        width = max(map(len, rows), default=2)
        if tag == 1 or (tag is None and _tag_comes_first(rows)):
            return Layout((token or 2) - 1, 0, width, False, False)
        numbers = [
            int(row[0]) for row in rows if len(row) > 2 and row[0].isascii() and row[0].isdigit() and len(row[0]) < 9
        ]
        indexed = token != 1 and width > 2 and _mostly(_INDEX, rows, 0) and min(numbers, default=2) <= 1
        first = token - 1 if token else int(indexed)
        if _is_conllu(rows) and tag in (None, _CONLLU_WIDTH) and not _mostly(_TAG, rows, _CONLLU_WIDTH - 1):
            return Layout(first, _CONLLU_WIDTH - 1, width, True, True)
        if tag:
            return Layout(first, tag - 1, width, indexed, False)
        tagged = [column for column in range(first + 1, min(width, 63)) if _mostly(_TAG, rows, column)]
        if not tagged or (_mostly(_TAG, rows, -1) and not indexed):
            return Layout(first, -1, width, indexed, False)
        if len(tagged) > 1:
            columns = " and ".join(str(column + 1) for column in tagged)
            raise self.refuse(f"columns {columns} all hold tags; choose one with --tag-column")
        return Layout(first, tagged[0], width, indexed, False)

    def complete(self, data: bytes) -> int:
        match = _UP_TO_BLANK_LINE.match(data)
        return match.end() if match else 0

    def half_written(self, tail: bytes) -> bool:
        try:
            Sentences(0, (), tail, self.layout, "none").add_to(self.settings.new_tokens())
        except BadRecord as fault:
            return fault.line == count_lines(tail)  # on a line that has no end
        return False

    def parse(self, line: int, data: bytes) -> list[Record]:
        return [Sentences(line, self.reading.labels, data, self.layout, self.reading.contexts)]
