"""From the bytes of a file or pipe to blocks of UTF-8. Each stage raises EOFError if its input stops midway."""

from __future__ import annotations

import codecs
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from io import BytesIO, FileIO, StringIO
from itertools import chain, islice
from typing import Any

from keyratio.errors import BadRecord, import_extra

Blocks = Iterator[bytes]

COMPRESSED_NAME = re.compile(r"\.(?:gz|bz2|xz|zst)$", re.IGNORECASE)
WORKBOOK_NAME = re.compile(r"\.(?:xls[xmb]?|ods)$", re.IGNORECASE)
_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"\x1f\x8b": lambda: (isal := import_module("isal.igzip_lib")).IgzipDecompressor(isal.DECOMP_GZIP),
    b"\xfd7zXZ\0": lambda: import_module("lzma").LZMADecompressor(),
    b"\x28\xb5\x2f\xfd": lambda: import_module(_ZSTD).ZstdDecompressor(),
    b"\x50\x2a\x4d\x18": lambda: import_module(_ZSTD).ZstdDecompressor(),  # a frame to skip, as pzstd starts with
    **{
        b"BZh%d%s" % (level, first): lambda: import_module("bz2").BZ2Decompressor()
        for level in range(1, 10)
        for first in (b"1AY&SY", b"\x17rE8P\x90")
    },
}
_MAGICS = tuple(_DECOMPRESSORS)
_STARTS_OF_MAGICS = {magic[:size] for magic in _MAGICS for size in range(len(magic))}


def file_blocks(file: Any, size: int, limit: int | None) -> Blocks:
    """What follows a truncation belongs to the next log, so each read checks that the one before still stands."""
    if limit is None:
        yield from iter(partial(file.read, size), b"")
        return
    at, seen, is_local = 0, b"", isinstance(file, FileIO)
    while (start := file.tell()) < limit:
        block = file.read(min(size, limit - start))
        if not block or (seen and is_local and os.pread(file.fileno(), len(seen), at) != seen):
            raise EOFError("it was truncated while it was being read")
        seen = block[-256:]
        at = start + len(block) - len(seen)
        yield block


def may_be_compressed(start: bytes) -> bool:
    return start.startswith(_MAGICS) or start[:11] in _STARTS_OF_MAGICS


def decompressor_for(blocks: Blocks, name: str) -> tuple[bytes, Callable[[], Any] | None]:
    """The first bytes, and what they call for."""
    head = b""
    for block in blocks:
        head += block
        if len(head) > 10 or head not in _STARTS_OF_MAGICS:
            break
    else:
        if head and COMPRESSED_NAME.search(name):
            raise EOFError("the compressed data stops midway")
    if not head.startswith(_MAGICS):
        return head, None
    return head, next(new for magic, new in _DECOMPRESSORS.items() if head.startswith(magic))


def decompressed(blocks: Blocks, new_decompressor: Callable[[], Any], size: int) -> Blocks:
    """Every stream in the file. Python's own readers stop quietly at padding, and at a damaged later stream."""
    stream = None
    for data in blocks:
        while stream is not None or (data := data.lstrip(b"\0")):
            stream = stream or new_decompressor()
            try:
                block, data = stream.decompress(data, size), b""
            except EOFError as error:
                raise ValueError(error) from None
            yield block
            if stream.eof:
                data, stream = stream.unused_data, None
            elif stream.needs_input and not block:
                break
    if stream is not None:
        raise EOFError("the compressed data stops midway")


def with_start(blocks: Blocks) -> tuple[bytes, Blocks]:
    """The first bytes that come, and all the blocks."""
    start = next(filter(None, blocks), b"")
    return start, chain([start], blocks)


def is_workbook(start: bytes, name: str) -> bool:
    return start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")) and (bool(WORKBOOK_NAME.search(name)) or b"xl/" in start)


def sheet_as_csv(blocks: Blocks, sheet: str | None) -> Blocks:
    """A worksheet is a table like any other, with its titles and empty rows, and grows like one."""
    import csv

    calamine = import_extra("python_calamine", "excel")
    book = calamine.CalamineWorkbook.from_filelike(BytesIO(b"".join(blocks)))
    load = partial(book.get_sheet_by_name, load_merged_cells=False)
    names = [name for name in book.sheet_names if name == sheet or (not sheet and load(name).height)]
    if len(names) > 1 or (sheet and not names):
        listed = names or book.sheet_names
        raise BadRecord(
            f"it has the sheets {', '.join(map(repr, listed))}; choose one, as with --sheet {shlex.quote(listed[0])}"
        )
    cells = load(names[0]) if names else None
    rows: Iterator[list[Any]] = (
        ([""] * cells.start[1] + row for row in cells.iter_rows()) if cells and cells.height else iter(())
    )
    while some := list(islice(rows, 1024)):
        csv.writer(text := StringIO()).writerows(
            [str(cell).removesuffix(".0") if type(cell) is float else cell for cell in row] for row in some
        )
        yield text.getvalue().encode()


def transcoded(blocks: Blocks, encoding: str) -> Blocks:
    """A byte that does not decode stays invalid, so that it is reported with its line."""
    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
    for block in blocks:
        yield decoder.decode(block).encode("utf-8", "surrogateescape")
    if decoder.getstate()[0]:
        raise EOFError(f"it stops in the middle of a character of {encoding}")
