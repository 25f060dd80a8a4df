"""Columns as the kernel takes them, made from Arrow's, Polars', pandas' or Python's."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keyratio.errors import BadRecord, UsageError
from keyratio.kernel.counting.rows import Integers
from keyratio.kernel.text.feeding import MORE_TOKEN, TEXT, TOKEN
from keyratio.kernel.text.strings import Packer, joined, number_objects, number_strings
from keyratio.labels import is_missing, label_names

Text = str | Sequence[str]
Faults = dict[int, BadRecord]  # by record

_COLUMN_SLICE = 4096
_STRING_TYPES = ("string", "binary", "large_string", "large_binary")


def decoded(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


class Strings(NamedTuple):
    """Ranges of one buffer, which is not yet known to be UTF-8."""

    data: Any
    starts: Integers
    stops: Integers

    @classmethod
    def of(cls, texts: Sequence[str]) -> Strings:
        encoded = [text.encode("utf-8", "surrogateescape") for text in texts]
        bounds = bounds_of(np.fromiter(map(len, encoded), np.int64, len(encoded)))
        return cls(b"".join(encoded), bounds[:-1], bounds[1:])

    @classmethod
    def empty(cls, count: int) -> Strings:
        return cls(b"", *np.zeros((2, count), np.int64))

    @classmethod
    def joined(cls, parts: Sequence[Strings]) -> Strings:
        datas = [np.frombuffer(part.data, np.uint8) for part in parts]
        shifts = bounds_of(np.array(list(map(len, datas))))
        ends = (np.concatenate([part[end] + at for part, at in zip(parts, shifts, strict=False)]) for end in (1, 2))
        return cls(np.concatenate(datas), *ends)

    @classmethod
    def of_arrow(cls, array: Any) -> Strings:
        """A missing value is empty, and a number is its digits."""
        if hasattr(array, "dictionary"):
            return cls.of_arrow(array.dictionary).take(_numbers(array.indices, -1))
        if str(array.type) not in _STRING_TYPES:
            array = array.cast("large_binary" if "binary" in str(array.type) else "large_string")
        offsets = _offsets(array)
        data = np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]  # a slice's own part
        offsets -= offsets[0]
        return cls(data, offsets[:-1], _unless_null(array, offsets))

    def take(self, indices: NDArray[Any]) -> Strings:
        """An index of -1 gives an empty string."""
        return type(self)(self.data, *(np.append(ends, 0)[indices] for ends in self[1:]))

    def replaced(self, places: Integers, new: Strings) -> Strings:
        data, starts, stops = Strings.joined([self, new])
        count = len(self.starts)
        starts[places], stops[places] = starts[count:], stops[count:]
        return Strings(data, starts[:count], stops[:count])

    def bytes_at(self, places: Integers) -> NDArray[np.uint8]:
        """Any byte, for a place outside the data."""
        return np.frombuffer(self.data if len(self.data) else b"\0", np.uint8).take(places, mode="clip")

    def each(self) -> Iterator[bytes]:
        data = memoryview(self.data)
        return (bytes(data[start:stop]) for start, stop in zip(self.starts.tolist(), self.stops.tolist(), strict=True))


def as_arrow_strings(strings: Strings) -> Any:
    import pyarrow as pa

    offsets = bounds_of(strings.stops - strings.starts)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(joined(strings, b""))]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def _offsets(array: Any) -> Integers:
    kind = np.int64 if str(array.type).startswith("large") else np.int32
    if not len(array):
        return np.zeros(1, np.int64)
    return np.frombuffer(array.buffers()[1], kind, array.offset + len(array) + 1)[array.offset :].astype(np.int64)


def is_valid(array: Any) -> NDArray[np.bool_]:
    if not array.null_count or array.null_count == len(array):
        return np.full(len(array), not array.null_count)
    bits = np.frombuffer(array.buffers()[0], np.uint8)[array.offset // 8 : (array.offset + len(array) + 7) // 8]
    return np.unpackbits(bits, bitorder="little")[array.offset % 8 :][: len(array)].view(np.bool_)


def _unless_null(array: Any, offsets: Integers) -> Integers:
    return np.where(is_valid(array), offsets[1:], offsets[:-1]) if array.null_count else offsets[1:]


def _numbers(array: Any, for_null: int) -> Integers:
    """Of an integer array. Arrow's own conversion would import pandas."""
    values = np.frombuffer(array.buffers()[1] or b"", str(array.type), array.offset + len(array))[array.offset :]
    return np.where(is_valid(array), values.astype(np.int64), for_null)


def arrow_bytes(data: Any) -> int:
    """Older Arrow cannot tell which part of its buffers a string view covers, so those count whole."""
    try:
        return int(data.nbytes)
    except TypeError:
        return int(data.get_total_buffer_size())


def is_list(array: Any) -> bool:
    return "list" in str(array.type).partition("<")[0]


def unnested(array: Any) -> tuple[Any, Integers]:
    """The items of a list array, and where each list's begin."""
    if not array.null_count and str(array.type).startswith(("list<", "large_list<")):
        bounds = _offsets(array)
        return array.values.slice(bounds[0], bounds[-1] - bounds[0]), bounds - bounds[0]
    return array.flatten(), bounds_of(_numbers(array.value_lengths(), 0))


def bounds_of(lengths: NDArray[Any]) -> Integers:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def ranges(starts: Integers, lengths: Integers) -> Integers:
    """The numbers of many ranges, one range after another."""
    bounds = bounds_of(lengths)
    return np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1])


def owners(bounds: Integers, items: Integers) -> list[int]:
    """The records that hold some items."""
    found: list[int] = (np.searchsorted(bounds, items, "right") - 1).tolist()
    return found


def _by_record(bounds: Sequence[Integers]) -> Integers:
    """The order in which the items of several columns come, record by record."""
    records = [np.repeat(np.arange(len(own) - 1), np.diff(own)) for own in bounds]
    return np.argsort(np.concatenate(records), kind="stable")


class Texts(NamedTuple):
    """Record i has the strings from `bounds[i]` to the next bound. `kinds` tell raw text from tokens."""

    strings: Strings
    kinds: NDArray[np.uint8]
    bounds: Integers

    @property
    def size(self) -> int:
        return len(self.bounds) - 1

    @classmethod
    def empty(cls, count: int) -> Texts:
        return cls(Strings.empty(0), np.empty(0, np.uint8), np.zeros(count + 1, np.int64))

    @classmethod
    def of_strings(cls, strings: Strings) -> Texts:
        return cls(strings, np.full(len(strings.starts), TEXT, np.uint8), np.arange(len(strings.starts) + 1))

    @classmethod
    def of_tokens(cls, strings: Strings, bounds: Integers) -> Texts:
        kinds = np.full(len(strings.starts) + 1, MORE_TOKEN, np.uint8)
        kinds[bounds] = TOKEN
        return cls(strings, kinds[:-1], bounds)

    @classmethod
    def side_by_side(cls, columns: Sequence[Texts]) -> Texts:
        """Each record with its strings from all the columns."""
        if len(columns) == 1:
            return columns[0]
        order = _by_record([column.bounds for column in columns])
        strings = Strings.joined([column.strings for column in columns]).take(order)
        kinds = np.concatenate([column.kinds for column in columns])[order]
        return cls(strings, kinds, np.sum([c.bounds for c in columns], axis=0))

    @classmethod
    def of_packer(cls, packer: Packer, faults: Faults) -> Texts:
        data, offsets, kinds, bounds = packer.columns(faults)
        return cls(Strings(data, offsets[:-1], offsets[1:]), kinds, bounds)


class Coded(NamedTuple):
    """A column with few distinct `values`. Record i has the codes from `bounds[i]` to the next bound."""

    codes: NDArray[np.int32]
    bounds: Integers
    values: list[Any]

    @classmethod
    def of_strings(cls, strings: Strings, convert: Callable[[str], Any] = str) -> Coded:
        codes, distinct = number_strings(strings)
        values = [convert(decoded(value)) for value in distinct]
        return cls(codes, np.arange(len(codes) + 1), values)

    @classmethod
    def side_by_side(cls, columns: Sequence[Coded]) -> Coded:
        if len(columns) == 1:
            return columns[0]
        shifts = accumulate((len(column.values) for column in columns), initial=0)
        codes = np.concatenate([column.codes + next(shifts) for column in columns])
        bounds, values = [column.bounds for column in columns], [value for c in columns for value in c.values]
        return cls(codes[_by_record(bounds)], np.sum(bounds, axis=0), values)

    @classmethod
    def of_arrow(cls, array: Any) -> Coded:
        items, bounds = unnested(array) if is_list(array) else (array, np.arange(len(array) + 1))
        values = items.type.value_type if hasattr(items, "dictionary") else items.type
        if "string" in str(values).partition("<")[0] or str(values) in (*_STRING_TYPES, "null"):
            return cls.of_strings(Strings.of_arrow(items))._replace(bounds=bounds)
        if items.type.num_fields or hasattr(items, "storage"):
            return cls.of_values(array.to_pylist())
        if str(items.type).startswith(("int", "uint", "float", "double")):  # Arrow's own way takes long to import
            kind = np.dtype(str(items.type).replace("float", "float32"))
            starts = (np.arange(len(items)) + items.offset) * kind.itemsize
            data = np.frombuffer(items.buffers()[1] or b"", np.uint8)
            codes, distinct = number_strings(Strings(data, starts, starts + kind.itemsize * is_valid(items)))
            numbers = np.frombuffer(b"".join(one or bytes(kind.itemsize) for one in distinct), kind)
            found = list(numbers) if kind == np.float32 else numbers.tolist()  # it has fewer digits than Python's
            return cls(codes, bounds, [number if one else None for number, one in zip(found, distinct, strict=True)])
        encoded = items.dictionary_encode()
        codes = _numbers(encoded.indices, len(encoded.dictionary)).astype(np.int32)
        return cls(codes, bounds, [*encoded.dictionary.to_pylist(), None])

    @classmethod
    def of_values(cls, column: list[Any]) -> Coded:
        def key_of(value: Any) -> tuple[Any, Any]:
            try:
                return (names := label_names(value)), names
            except BadRecord:
                return object(), value

        codes, values = number_objects(column, key_of)
        return cls(codes, np.arange(len(column) + 1), values)


class Column:
    """Reads a user's column or iterable from the front: as Arrow where it has such buffers, or else as a list."""

    def __init__(self, column: Iterable[Any]) -> None:
        if isinstance(column, str | bytes):
            raise UsageError("expected several documents but got one string; put it in a list")
        if hasattr(column, "columns"):
            raise UsageError("expected one column but got a table; choose one, as in table['text']")
        self._arrow: Any = _with_buffers(column)
        self.values = iter(column) if self._arrow is None else None
        self._taken = 0

    @property
    def row_bytes(self) -> int:
        nbytes = self._arrow.estimated_size() if hasattr(self._arrow, "to_arrow") else arrow_bytes(self._arrow)
        return int(nbytes // (len(self._arrow) + 1) + 1)

    def take(self, count: int) -> Any:
        if self.values is not None:
            return list(islice(self.values, count))
        self._taken += count
        return self._arrow.slice(min(self._taken - count, len(self._arrow)), count)


def as_arrow(part: Any) -> Any:
    """One Arrow array, from what `Column.take` gave."""
    part = part.to_arrow() if hasattr(part, "to_arrow") else part
    if hasattr(part, "chunks"):
        if part.num_chunks > 1 and hasattr(part.type, "index_type"):  # Arrow cannot always unify dictionaries
            part = part.cast(part.type.value_type)
        return part.chunk(0) if part.num_chunks == 1 else part.combine_chunks()
    return part


_NOT_ARROW = ("Object", "Int128", "UInt128")  # of the types of Polars


def _with_buffers(column: Any) -> Any:
    library = type(column).__module__.partition(".")[0]
    if library == "pyarrow" or (library == "polars" and str(getattr(column, "dtype", "Object")) not in _NOT_ARROW):
        return column
    dtype = getattr(column, "dtype", None)
    is_typed = getattr(dtype, "storage", "") == "pyarrow" or str(dtype) == "category"
    if (
        library in ("pandas", "numpy")
        and dtype is not None
        and column.ndim == 1
        and (is_typed or dtype.kind in "iub" or str(dtype).lower() == "float32")
    ):
        import pyarrow

        try:
            return pyarrow.array(column)
        except pyarrow.ArrowException:  # such as categories of mixed types
            return None
    return None


def cells(column: Iterable[Any]) -> Iterator[Any]:
    """The Python values of any iterable, or of a pandas, Polars or Arrow column."""
    if type(column) is list:
        return iter(column)
    reader = Column(column)
    return reader.values or (
        cell for part in iter(lambda: as_arrow(reader.take(_COLUMN_SLICE)).to_pylist(), []) for cell in part
    )


def whole_column(column: Iterable[Any]) -> Any:
    """A list, or an Arrow array."""
    values = Column(column).take(sys.maxsize // 2)
    return values if isinstance(values, list) else as_arrow(values)


def coded_column(column: Iterable[Any]) -> Coded:
    values = whole_column(column)
    return Coded.of_values(values) if isinstance(values, list) else Coded.of_arrow(values)


def as_text(document: Any) -> Text:
    """Raw text or a list of tokens. A missing value is empty."""
    if isinstance(document, str | list | tuple):
        return document
    if is_missing(document):
        return ""
    if isinstance(document, np.ndarray):
        return as_text(document.tolist())
    if isinstance(document, bytes | Mapping) or not isinstance(document, Iterable):
        raise BadRecord(f"a document must be a string or a list of tokens, not {document!r:.40}")
    return list(cells(document))
