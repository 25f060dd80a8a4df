"""From records' times to their periods, in UTC."""

from __future__ import annotations

import datetime
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from keyratio.columns import Coded, Strings, as_arrow_strings, is_valid
from keyratio.errors import BadRecord
from keyratio.kernel.counting.rows import Integers
from keyratio.labels import is_missing
from keyratio.periods import UNITS
from keyratio.reading.options import Reading
from keyratio.reading.records import Records

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_HOUR = datetime.timedelta(hours=1)
_NUMPY_UNITS = {"hour": "h", "day": "D", "month": "M"}
_UNREADABLE = -(2**62)
_NUMBER = re.compile(r"\d{1,19}(\.\d+)?([eE]\+?\d\d?)?")
# Epoch seconds, and then finer units. The gaps keep out years, spreadsheets' day numbers, and 202701011200.
_SCALES = [(1e8, 8e9, 1), (1e12, 8e12, 10**3), (1e15, 8e15, 10**6), (1e18, 8e18, 10**9)]


def set_periods(records: Records, reading: Reading) -> None:
    """A record whose time cannot be read becomes a bad one, unless it is left out anyway."""
    assert reading.per
    times = Strings.empty(records.texts.size) if records.times is None else records.times
    hours = None if reading.time_format else _at_once(times)
    if hours is None:
        coded = _distinct(times)
        hours = np.array([_hour(value, reading.time_format) for value in coded.values], np.int64)[coded.codes]
        unreadable = hours == _UNREADABLE
        for record in np.flatnonzero(unreadable).tolist():
            if not records.is_blank(record):
                records.faults.setdefault(record, _refusal(coded.values[coded.codes[record]], reading))
        hours[unreadable] = hours.max(initial=0, where=~unreadable)
    starts = hours.astype("datetime64[h]").astype(f"datetime64[{_NUMPY_UNITS[reading.per]}]")
    firsts = np.flatnonzero(np.append(True, starts[1:] != starts[:-1])) if len(starts) else hours
    distinct, codes = np.unique(starts[firsts], return_inverse=True)
    each = np.repeat(codes.astype(np.int32), np.diff(firsts, append=len(starts)))
    records.periods = Coded(each, np.arange(len(each) + 1), [str(start)[: UNITS[reading.per]] for start in distinct])


def period_at(time: str, reading: Reading) -> str:
    """For a time that all the records of a file share."""
    assert reading.per
    if (hour := _hour(time, reading.time_format)) == _UNREADABLE:
        raise _refusal(time, reading)
    return str(np.datetime64(hour, "h"))[: UNITS[reading.per]]


def _at_once(times: Any) -> Integers | None:
    """Hours since 1970, if Arrow can read the whole column one way."""
    if isinstance(times, Strings):
        times = as_arrow_strings(times).view(pa.large_string())
    if times.null_count or not len(times):
        return None
    is_time = pa.types.is_timestamp(times.type) or pa.types.is_date(times.type)
    # A failed cast is slow, so each way is tried on one value first.
    for kind in (pa.timestamp("us", "UTC"), pa.timestamp("us")) if is_time or "string" in str(times.type) else ():
        with suppress(pa.ArrowException):
            times[:1].cast(kind, safe=False)
            hours = _values(times.cast(kind, safe=False), np.int64) // 3_600_000_000
            return hours if hours.min() >= -17_259_888 and hours.max() < 70_389_528 else None  # the years 1 to 9999
    with suppress(pa.ArrowException):
        if not (is_time or pa.types.is_boolean(times.type)):
            times[:1].cast(pa.float64(), safe=False)
            numbers = _values(times.cast(pa.float64(), safe=False), np.float64)
            for low, high, unit in _SCALES:
                if low <= numbers.min() and numbers.max() < high and is_valid(times).all():
                    numbers = numbers if high < 2**53 else _values(times.cast(pa.int64()), np.int64)
                    return np.asarray(numbers // (3600 * unit), np.int64)
    return None


def _values(array: Any, kind: Any) -> Any:
    return np.frombuffer(array.buffers()[1], kind, array.offset + len(array))[array.offset :]


def _distinct(times: Any) -> Coded:
    if isinstance(times, Strings):
        return Coded.of_strings(times)
    times = (times.cast(pa.timestamp("us"), safe=False) if pa.types.is_timestamp(times.type) else times).to_pylist()
    return Coded(np.arange(len(times), dtype=np.int32), np.arange(len(times) + 1), times)


def _hour(value: Any, format: str | None) -> int:
    with suppress(ValueError, OverflowError, re.error):
        if isinstance(value, datetime.date):
            value, format = value.isoformat(), None
        text = (value.decode() if isinstance(value, bytes) else str(value)).strip()
        if not format and _NUMBER.fullmatch(text) and not re.fullmatch(r"(19|20)\d{6}", text):
            return next(
                (int(Decimal(text)) // (3600 * unit) for low, high, unit in _SCALES if low <= float(text) < high),
                _UNREADABLE,
            )
        if format:
            moment = datetime.datetime.strptime(text, format)
        else:
            moment = datetime.datetime.fromisoformat(text.upper().removesuffix("UTC").strip())
        moment = moment.astimezone(datetime.UTC) if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)
        if format and not re.search("%[YyGcx]", format):  # syslog has no year, and never lies far in the future
            now = datetime.datetime.now(datetime.UTC)
            moment = moment.replace(year=now.year - (moment.replace(year=now.year) > now + 24 * _HOUR))
        return (moment - _EPOCH) // _HOUR
    return _UNREADABLE


def _refusal(value: Any, reading: Reading) -> BadRecord:
    if is_missing(value) or value == "":
        return BadRecord(f"the record has no time in {reading.time_name!r}; check --time-field, or pass --skip-bad")
    if reading.time_format:
        return BadRecord(f"the time {value!r:.50} does not fit {reading.time_format!r}; check --time-format")
    return BadRecord(
        f"the time {value!r:.50} is neither ISO 8601 nor an epoch; say how it is written, as with "
        "--time-format '%d/%m/%Y %H:%M'"
    )
