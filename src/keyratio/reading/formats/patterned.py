"""Lines whose parts a pattern names: logs, and fastText's files."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from keyratio.columns import Coded, Strings, Texts
from keyratio.errors import BadRecord
from keyratio.frames import Frame
from keyratio.kernel.text import boundaries
from keyratio.reading.assembling import keep_where
from keyratio.reading.formats import Dialect, Format
from keyratio.reading.options import Reading
from keyratio.reading.patterns import Pattern, without_colours
from keyratio.reading.records import Records

FASTTEXT_LABEL = "__label__"
_LATE_LABEL = re.compile(rb"[ \t](?!__label__|, )\S+[ \t]+__label__|(?<![^\r\n])(?!__label__)\S+[ \t]+__label__")
_INNER_LABEL = re.compile(rb"__label__(?<![\r\n]__label__)")  # quick to rule out


class Patterned(Format):
    is_splittable = True
    between_files = b"\n"
    chunks_at_once = 2

    @classmethod
    def sniff(cls, head: bytes, format: str, reading: Reading) -> Dialect:
        names = Pattern(reading.pattern).names if reading.pattern else []
        wanted = [*reading.text_fields, *filter(None, [reading.label_field, reading.time_name]), *reading.conditions]
        for name in (name for name in wanted if name not in names):
            raise BadRecord(f"the pattern has no group {name!r}; add (?P<{name}>...) to it")
        return {"start": 0}

    def _groups(self, lines: Strings) -> tuple[Any, dict[str, Strings]]:
        return Pattern(self.reading.pattern or "").search(lines)

    def _labels(self, groups: dict[str, Strings]) -> Coded | None:
        name = self.reading.label_field or "label"
        return Coded.of_strings(groups[name]) if name in groups else None

    def parse(self, data: Any, line: int) -> Records:
        data = without_colours(data) if self.reading.pattern else data
        lines, reading = Strings(data, *boundaries.lines(data)), self.reading
        matches, groups = self._groups(lines)
        texts = [Texts.of_strings(groups.get(name, lines)) for name in reading.text_fields or ["text"]]
        records = Records(Texts.side_by_side(texts), line.__add__, labels=self._labels(groups), is_left_out=~matches)
        records.unmatched = int(np.count_nonzero(~matches & (lines.stops > lines.starts)))
        records.used = {"pattern": f"groups {', '.join(groups) or 'none'}"} if reading.pattern and matches.any() else {}
        records.used |= {f"text_field {name}": "" for name in reading.text_fields}
        records.used |= {"label_field": ""} if records.labels else {}
        if reading.time_name:  # lines that do not match borrow a time, which keeps the column readable at once
            nearest = np.maximum.accumulate(
                np.where(matches, np.arange(len(matches)), matches.argmax() if len(matches) else 0)
            )
            records.times = groups[reading.time_name].take(nearest)
        known = {
            "text",
            "label",
            "time",
            reading.time_name,
            reading.label_field,
            *reading.text_fields,
            *reading.conditions,
        }
        if "text" not in groups and not reading.text_fields and (spare := sorted(groups.keys() - known)):
            records.notes.append(f"the pattern has no group 'text', so whole lines are counted, and not {spare[0]!r}")
        keep_where(records, {name: Coded.of_strings(groups[name]) for name in reading.conditions}, reading)
        records.fields = lambda: Frame(len(matches), {"line": np.arange(len(matches)) + line, "text": lines} | groups)
        return records


class FastText(Patterned):
    def parse(self, data: Any, line: int) -> Records:
        if _INNER_LABEL.search(data, 1) and _LATE_LABEL.search(data):  # fastText takes a label anywhere in a line
            lines = (
                sorted(line.split(), key=lambda word: not word.startswith(b"__label__"))
                for line in bytes(data).splitlines()
            )
            data = b"\n".join(map(b" ".join, lines))
        return super().parse(data, line)

    def _groups(self, lines: Strings) -> tuple[Any, dict[str, Strings]]:
        return Pattern(rf"[ \t]*(?P<label>(?:{FASTTEXT_LABEL}[^\s\pZ]+[\s\pZ]*(?:, )?)*)(?P<text>.*)").search(lines)

    def _labels(self, groups: dict[str, Strings]) -> Coded | None:
        def names(prefix: str) -> list[str]:
            return [word.removeprefix(FASTTEXT_LABEL) for word in prefix.split() if word != ","]

        return None if self.reading.label_field == "" else Coded.of_strings(groups["label"], names)
