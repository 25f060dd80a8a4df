"""What a file holds now, read only as far as each question needs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import closing
from functools import cached_property

import numpy as np
from xxhash import xxh3_64_intdigest

from keyratio.kernel.text.fingerprint import fingerprint_of
from keyratio.reading.source import Source, plain_starts
from keyratio.reading.stream import HEAD_BYTES
from keyratio.tracking.bookmark import Bookmark

_READ_BYTES = 1 << 18
PREFIX_BYTES = 4  # that a fingerprint has for each doubling of the length


def prefixes(fingerprint: bytes) -> list[bytes]:
    """The fingerprints of all the shorter starts of the same file, and this one."""
    return [fingerprint[:size] for size in range(0, len(fingerprint) + 1, PREFIX_BYTES)]


class Content:
    """Sizes and digests are of its text."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._size: int | None = None
        self._digests: dict[int, int | None] = {}

    @cached_property
    def _start(self) -> tuple[bytes, int, str]:
        """Its head, the hole before that, and why it ends too soon if it does."""
        if start := plain_starts([self.source], HEAD_BYTES)[0]:
            self._size = self.source.stat.size
            return start[0], 0, ""
        with closing(self.source.stream(HEAD_BYTES)) as stream:
            stream.fill(HEAD_BYTES + 1)
            self._size = len(stream.buffer) if stream.ended else None
            return stream.head, stream.hole, stream.cut

    @property
    def head(self) -> bytes:
        return self._start[0]

    @property
    def hole(self) -> int:
        return self._start[1]

    @property
    def is_cut_short(self) -> bool:
        """Within its head, as a file is that is still being compressed."""
        return bool(self._start[2])

    @cached_property
    def fingerprint(self) -> bytes:
        return fingerprint_of(self.head, HEAD_BYTES)

    def digests(self, sizes: Iterable[int]) -> Mapping[int, int | None]:
        """Of its first so many bytes, in one pass; None for more than it has."""
        head, wanted = memoryview(self.head), []
        for size in sorted(set(sizes) - self._digests.keys()):
            if size <= len(head):
                self._digests[size] = xxh3_64_intdigest(head[:size])
            elif self._size is not None and size > self._size:
                self._digests[size] = None
            else:
                wanted.append(size)
        if wanted:
            with closing(self.source.stream(_READ_BYTES)) as stream:
                for size in wanted:
                    self._digests[size] = stream.digest_at(size)
                stream.fill(1)
                if not stream.buffer:
                    self._size = stream.offset
        return self._digests

    def digest(self, size: int) -> int | None:
        return self.digests([size])[size]

    def has_size(self, size: int) -> bool:
        return self.digest(size) is not None and self._size == size

    def starts_with(self, bookmark: Bookmark) -> bool:
        """With all that the bookmark covers."""
        _, _, size, digest = bookmark.position
        return self.fingerprint.startswith(bookmark.fingerprint) and self.digest(size) == digest

    def shared_start(self, other: Content, most: int) -> int:
        """How many bytes the two start with alike."""
        with (
            closing(self.source.stream(_READ_BYTES, most)) as ours,
            closing(other.source.stream(_READ_BYTES, most)) as theirs,
        ):
            while True:
                ours.fill(1)
                theirs.fill(1)
                size, offset = min(len(ours.buffer), len(theirs.buffer)), ours.offset
                differing = np.flatnonzero(
                    np.frombuffer(ours.take(size), np.uint8) != np.frombuffer(theirs.take(size), np.uint8)
                )
                if len(differing) or not size:
                    return offset + int(differing[0] if size else 0)

    def may_share_a_start_with(self, fingerprint: bytes) -> bool:
        """Whether either may be a start of the other. The last digests may cover a JSON array's closing bracket."""
        shared = max(min(len(self.fingerprint), len(fingerprint)) - PREFIX_BYTES, 0)
        return self.fingerprint[:shared] == fingerprint[:shared]
