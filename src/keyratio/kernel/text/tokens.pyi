from collections.abc import Mapping, Sequence

MAX_TOKEN: int
TOKEN_TOO_LONG: str
SPLIT_HERE: int
GIVEN: int

class Tokens:
    count: int
    document_count: int
    provenance: int
    label_ids: Mapping[str, int]
    def __init__(
        self,
        tokenizer: str,
        lowercase: bool,
        label_ids: Mapping[str, int] | None = None,
        keep_text: bool = False,
        normalize: bool = False,
    ) -> None: ...
    def add(self, document: str | bytes | Sequence[str | int], labels: tuple[str, ...] = ()) -> int: ...
    def resume(self, context: Sequence[str], met_keys: object = None) -> None: ...
    def words(self, first: int, stop: int) -> tuple[str, ...]: ...
    def locate(self, text: bytes) -> tuple[bytes, list[int]]: ...
    def clear(self) -> None: ...
