"""Refusing, by name, files that are not text."""

import re

from keyratio.errors import BadRecord
from keyratio.kernel.text.boundaries import has_controls

PARQUET_MAGIC, ARROW_MAGICS = b"PAR1\x15", (b"ARROW1\0", b"\xff\xff\xff\xff")
COLUMNAR_MAGICS = (PARQUET_MAGIC, *ARROW_MAGICS)

_UNPACK, _CONVERT = "unpack it, and add the folder", "convert it to text first"
_BINARY = {
    rb".{257}ustar[\0 ]": ("a tar archive", _UNPACK),
    rb"PK[\x03\x05][\x04\x06]": ("a zip archive, or a document such as .docx", _UNPACK),
    rb"7z\xbc\xaf|Rar!\x1a": ("an archive", _UNPACK),
    rb"\x04\x22\x4d\x18|\x1f\x9d": ("compressed in a way that is not read", "decompress it first"),
    rb"%PDF-\d": ("a PDF", f"{_CONVERT}, as with pdftotext"),
    rb"\xd0\xcf\x11\xe0|\{\\rtf1": ("an office document", _CONVERT),
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....W|ID3[\x02-\x04]|OggS\0": ("a picture or a recording", _CONVERT),
    rb"SQLite format 3\0|\x89HDF|Obj\x01|\x93NUMPY|\x80[\x02-\x05][\x95\]}(c]": (
        "a binary data file",
        "export it as Parquet or CSV",
    ),
    rb"\x7fELF": ("a program", _CONVERT),
}
_ANY_BINARY = re.compile(b"|".join(b"(" + magic + b")" for magic in _BINARY), re.DOTALL)
_NOT_CONTROLS = bytes([*range(32, 256), *b"\t\n\r\f\x1b"])
_LEAVE_OUT = "or leave it out with --exclude"


def is_binary(start: bytes) -> bool:
    return bool(_ANY_BINARY.match(start))


def refuse_binary(start: bytes) -> None:
    """Judge the bytes before any encoding is applied."""
    if match := _ANY_BINARY.match(start):
        what, remedy = list(_BINARY.values())[(match.lastindex or 1) - 1]
        raise BadRecord(f"it is {what}, not text; {remedy}, {_LEAVE_OUT}")


def refuse_controls(head: bytes) -> None:
    if head.startswith(COLUMNAR_MAGICS) or not has_controls(head, 4096):
        return
    controls = head[:4096].translate(None, _NOT_CONTROLS)
    if 8 * controls.count(0) > min(len(head), 4096) and (
        head[:2] in (b"\xff\xfe", b"\xfe\xff") or len(set(controls)) < 8
    ):
        raise BadRecord("it is full of NUL bytes, so it is not UTF-8 text; for UTF-16, pass --encoding utf-16")
    if len(set(controls)) >= 8 and 50 * len(controls) > min(len(head), 4096):
        raise BadRecord(f"it is a binary file, not text; {_CONVERT}, {_LEAVE_OUT}")
