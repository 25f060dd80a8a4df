from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from keyratio.kernel.text.tokens import Tokens

class Probes:
    count: int
    def column(self, name: str) -> NDArray[Any]: ...
    def text_bytes(self) -> bytes: ...
    def replace(self, index: int, tokens: Tokens, key: tuple[str, ...]) -> None: ...
    def words(self, index: int) -> tuple[str, ...]: ...

def of_keys(
    tokens: Tokens,
    keys: list[str | Sequence[str]],
    spare: Tokens | None = None,
    resplit: dict[int, tuple[str, ...]] | None = None,
) -> Probes: ...
def of_column(
    tokens: Tokens, texts: Any, spare: Tokens | None = None, resplit: dict[int, tuple[str, ...]] | None = None
) -> Probes: ...
def of_ngrams(tokens: Tokens, low: int, high: int) -> Probes: ...
