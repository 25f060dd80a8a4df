from collections.abc import Sequence

from keyratio.kernel.text.tokens import Tokens

def spell_key(tokens: Tokens, key: str | Sequence[str | int]) -> tuple[int, int, bytes]: ...
