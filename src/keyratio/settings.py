"""The settings that a store saves, and that decide what its counts mean."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, TypedDict

from keyratio.errors import UsageError
from keyratio.kernel.text.splitting import TOKENIZERS
from keyratio.kernel.text.tokens import Tokens
from keyratio.wording import counted

MAX_ORDER = 8
MAX_COUNT = 2**63 - 1
SMALLEST_SIZE = 64 << 10
COUNTS = ("occurrences", "documents")

Orders = int | tuple[int, int] | str


class SettingOptions(TypedDict, total=False):
    """The keyword arguments of everything that makes a store; see docs/tokens.md."""

    theta: float | None
    ngrams: Orders | None
    tokenizer: str | None
    lowercase: bool | None
    normalize: bool | None
    count: str | None


@dataclass(frozen=True)
class Settings:
    theta: float = 2.0
    ngrams: tuple[int, int] = (2, 2)
    tokenizer: str = "words"
    lowercase: bool = False
    max_ledger: int | None = None
    normalize: bool = False
    count: str = "occurrences"

    @classmethod
    def new(cls, **choices: Any) -> Settings:
        """Of a store that is yet to be made."""
        chosen = cls().given(**choices)
        return replace(chosen, normalize=chosen.tokenizer == "words").given(normalize=choices.get("normalize"))

    @property
    def floor(self) -> int:
        """The largest count that is not promoted."""
        return floor_of(self.theta)

    @property
    def orders(self) -> range:
        return range(self.ngrams[0], self.ngrams[1] + 1)

    @property
    def splits_words(self) -> bool:
        """Whether raw text may have other tokens than a key that is spelled the same."""
        return self.tokenizer == "words" or self.normalize

    def new_tokens(self, label_ids: Mapping[str, int] | None = None, *, keep_text: bool = False) -> Tokens:
        return Tokens(self.tokenizer, self.lowercase, label_ids, keep_text, self.normalize)

    def given(self, **choices: Any) -> Settings:
        """These settings, with every choice that is not None checked and applied."""
        if unknown := choices.keys() - _PARSERS.keys():
            raise UsageError(f"unknown option {min(unknown)!r}")
        return replace(self, **{k: _PARSERS[k](v) for k, v in choices.items() if v is not None})

    def difference(self, other: Settings) -> tuple[str, str] | None:
        """The first setting that differs, spelled out for each side."""
        for name in _PARSERS:
            if getattr(self, name) != getattr(other, name):
                return self.spell(name), other.spell(name)
        return None

    def spell(self, name: str) -> str:
        value = getattr(self, name)
        if name == "ngrams":
            value = "-".join(map(str, sorted(set(value))))
        return f"{name}={value:.15g}" if name == "theta" else f"{name}={value}"

    def wrong_order(self, key: object, tokens: tuple[str, ...]) -> str:
        return (
            f"the key {key!r:.80} has {counted(len(tokens), 'token')}, but the store counts "
            f"{self.spell('ngrams')}; it was read as "
            f"{list(tokens)!r:.160}. Ask for a part of it, or give the tokens as a tuple"
        )


def take(options: Any, names: Any) -> Any:
    """Remove the options that a TypedDict names, and return them."""
    return {name: options.pop(name) for name in names.__annotations__ if name in options}


def floor_of(theta: float) -> int:
    return min(math.floor(theta), MAX_COUNT)


def non_negative(value: object, name: str = "theta") -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise UsageError(f"{name} must be a finite number of at least 0, not {value!r}")
    return float(value)


def parse_size(size: object) -> int:
    """Bytes, from a number or a string such as "256MB". A KB is 1,024 bytes."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) *(?:([kmgt])i?)?b?", str(size).strip().lower())
    if not match:
        raise UsageError(f"cannot read the size {size!r}; write it like 256MB or 2GB")
    count = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))
    if count < SMALLEST_SIZE:
        raise UsageError(f"the size {size!r} is below the smallest, 64KB; write it with a unit, like 256MB")
    return count


def _parse_ngrams(given: object) -> tuple[int, int]:
    ends: list[Any] = list(given) if isinstance(given, tuple | list) else [given]
    if isinstance(given, str) and re.fullmatch(r"\d(-\d)?", given):
        ends = [int(end) for end in given.split("-")]
    whole = len(ends) in (1, 2) and all(isinstance(end, Integral) for end in ends)
    if not whole or not 1 <= ends[0] <= ends[-1] <= MAX_ORDER:
        raise UsageError(f"ngrams must be an order from 1 to {MAX_ORDER} or a range such as 1-3, not {given!r}")
    return int(ends[0]), int(ends[-1])


def _parse_tokenizer(name: object) -> str:
    if name not in TOKENIZERS:
        raise UsageError(f"unknown tokenizer {name!r}; choose from {', '.join(TOKENIZERS)}, or pass lists of tokens")
    return str(name)


def _parse_count(what: object) -> str:
    if what not in COUNTS:
        raise UsageError(f"count must be one of {', '.join(COUNTS)}, not {what!r}")
    return str(what)


_PARSERS: dict[str, Any] = {
    "theta": non_negative,
    "ngrams": _parse_ngrams,
    "tokenizer": _parse_tokenizer,
    "lowercase": bool,
    "max_ledger": parse_size,
    "normalize": bool,
    "count": _parse_count,
}
