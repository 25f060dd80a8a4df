"""Thrift's compact protocol, in which Parquet describes its pages and itself. What is not changed is kept."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Read = Callable[[int], bytes]

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)


class Struct(dict[int, Any]):
    """Fields by number. A list is the kind of its items, and the items."""

    kinds: dict[int, int]

    def __init__(self, read: Read) -> None:
        self.kinds, number = {}, 0
        while byte := read(1)[0]:
            number = number + (byte >> 4) if byte >> 4 else _value(read, _I16)
            kind = self.kinds[number] = byte & 15
            self[number] = kind == _TRUE if kind <= _FALSE else _value(read, kind)

    def __bytes__(self) -> bytes:
        fields = ((self.kinds[number], number, value) for number, value in self.items())
        parts = (
            bytes([kind]) + _encoded(number, _I16) + (_encoded(value, kind) if kind > _FALSE else b"")
            for kind, number, value in fields
        )
        return b"".join([*parts, b"\0"])


def varint(read: Read) -> int:
    number = 0
    for shift in range(0, 70, 7):
        byte = read(1)[0]
        number |= (byte & 127) << shift
        if byte < 128:
            return number
    raise ValueError("a number has no end")


def _value(read: Read, kind: int) -> Any:
    if kind in (_I16, _I32, _I64):
        return (number := varint(read)) >> 1 ^ -(number & 1)
    if kind in (_LIST, _SET):
        count, kind = divmod(read(1)[0], 16)
        return kind, [_value(read, kind) for _ in range(varint(read) if count == 15 else count)]
    if kind == _STRUCT:
        return Struct(read)
    size = varint(read) if kind == _BINARY else {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}[kind]
    if len(data := read(size)) < size:
        raise ValueError("a value is cut short")
    return data


def _as_varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _as_varint(number >> 7)


def _encoded(value: Any, kind: int) -> bytes:
    if kind in (_I16, _I32, _I64):
        return _as_varint(value << 1 ^ value >> 63)
    if kind in (_LIST, _SET):
        kind, items = value
        return b"".join([bytes([240 | kind]), _as_varint(len(items)), *(_encoded(item, kind) for item in items)])
    return _as_varint(len(value)) + value if kind == _BINARY else bytes(value)
