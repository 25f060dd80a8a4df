"""Which keys a ranking shows."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from keyratio.columns import cells
from keyratio.errors import InputError, UsageError
from keyratio.frames import values_of
from keyratio.kernel.counting.rows import SEPARATOR
from keyratio.kernel.lookup.ordering import are_words
from keyratio.kernel.text.keys import spell_key
from keyratio.querying.scored import Scored
from keyratio.settings import Settings

Stopwords = str | os.PathLike[str] | Iterable[str]
KeyTest = Callable[[tuple[str, ...]], object]


class FilterOptions(TypedDict, total=False):
    order: int | None
    min_count: int
    contains: str | None
    words_only: bool
    stopwords: Stopwords | None
    exclude_keys: str | re.Pattern[str] | Iterable[str | re.Pattern[str]]
    collapse: bool


class Filters(NamedTuple):
    order: int | None = None
    min_count: int = 1
    contains: str | None = None
    words_only: bool = False
    collapse: bool = False
    tests: tuple[KeyTest, ...] = ()

    @classmethod
    def of(cls, options: FilterOptions) -> Filters:
        given = {name: value for name, value in options.items() if name in cls._fields and value is not None}
        regexes, stopwords = options.get("exclude_keys") or (), options.get("stopwords")
        tests = [_lacks_match(regex) for regex in ([regexes] if isinstance(regexes, str | re.Pattern) else regexes)]
        return cls(**given, tests=(*tests, *([] if stopwords is None else [_lacks_stopword(stopwords)])))  # type: ignore[arg-type]

    def sifter(self, settings: Settings) -> Callable[[Scored], Scored]:
        """For the filters that look at a key's text."""
        tests = list(self.tests)
        if self.contains is not None:
            tests.append(_holds(self.contains, settings))

        def sift(scored: Scored) -> Scored:
            scored = scored.take(np.flatnonzero(are_words(scored))) if self.words_only else scored
            if not tests:
                return scored
            return scored.take(np.flatnonzero([all(test(key) for test in tests) for key in values_of(scored.strings)]))

        return sift


def _holds(part: str, settings: Settings) -> KeyTest:
    """As a key is typed: with spaces between its tokens, or as it stood in the text."""
    tokens = settings.new_tokens(keep_text=True)
    spaced = tuple(token.decode() for token in spell_key(tokens, part)[2].split(SEPARATOR))
    tokens.clear()
    tokens.add(part)
    runs = {spaced, tokens.words(0, tokens.count) or spaced}
    return lambda key: any(
        run[0] in key and any(key[at : at + len(run)] == run for at in range(len(key))) for run in runs
    )


def _lacks_match(regex: str | re.Pattern[str]) -> KeyTest:
    try:
        search = re.compile(regex).search
    except (re.error, TypeError, OverflowError) as error:
        raise UsageError(f"--exclude-keys {regex!r}: {error}; write it as a Python regular expression") from None
    return lambda key: not search(" ".join(key))


def _plain(word: str) -> str:
    return word.lower() if word.isascii() else unicodedata.normalize("NFC", word.casefold().replace("’", "'"))


def _lacks_stopword(stopwords: Stopwords) -> KeyTest:
    listed = _words_in(Path(stopwords)) if isinstance(stopwords, str | os.PathLike) else cells(stopwords)
    words = {_plain(str(word)) for word in listed}
    return lambda key: words.isdisjoint(map(_plain, key))


def _words_in(path: Path) -> list[str]:
    """Separated by spaces, commas, semicolons or lines, and perhaps quoted. A comment starts with | or "# "."""
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; give the path of a file of stop words, or a list") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: it is not UTF-8; save the stop words in that encoding") from None
    text = re.sub(r"(?m)^\d+,", "", text) if text.startswith(",") else text  # the index that pandas writes
    pieces = re.sub(r"(?m)(?:^|(?<=\s))[|#]+[ \t].*", "", text).split()
    words = [word for piece in pieces for word in (piece, *re.findall(r'[^,;"\[\]{}]+', piece))]
    return [*words, *(word[1:-1] for word in words if word[0] == word[-1] == "'")]
