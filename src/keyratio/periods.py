"""The names of periods, which sort in time order, and ranges of them."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable

from keyratio.errors import UsageError

NO_PERIOD = ""
MAX_PERIOD_LENGTH = 200
UNITS = {"hour": 13, "day": 10, "month": 7}  # how much of an ISO 8601 time names each
_DATED = re.compile(
    r"[2-9]\d{3}-(0[1-9]|1[0-2])(-[0-3]\d([T ][0-2]\d)?)?(?!\d)"  # 2027-01, 2027-01-31 or 2027-01-31T05
    r"|[2-9]\d{3}(0[1-9]|1[0-2])[0-3]\d(T?[0-2]\d)?(?!\d)"  # 20270131 or 2027013105
    r"|2\d{3}(?=$|-[QW])"  # 2027, 2027-Q1 or 2027-W05
)

Period = str | datetime.date
During = Period | tuple[Period | None, Period | None]


def period_name(period: object) -> str:
    name = period.isoformat() if type(period) is datetime.date else period
    if not (isinstance(name, str) and name.strip() and name.isprintable()) or ".." in name:
        raise UsageError(f"a period is a name that sorts in time order, such as '2027-01-01', not {period!r:.60}")
    if len(name) > MAX_PERIOD_LENGTH:
        raise UsageError(f"a period's name may have up to {MAX_PERIOD_LENGTH} characters; shorten {name[:40]!r}...")
    return name.strip()


def current_period(per: str) -> str:
    return datetime.datetime.now(datetime.UTC).isoformat()[: UNITS[per]]


def begun(names: Iterable[str]) -> list[str]:
    """In order, but for those that start more than a day from now, which a wrong clock has made."""
    tomorrow = (datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=1)).strftime("%Y%m%d%H")
    starts = ((name, _DATED.match(name)) for name in names)
    return sorted(name for name, date in starts if not date or re.sub(r"\D", "", date[0]) <= tomorrow)


def ends_of(during: During) -> tuple[str, str]:
    """The first and the last name; "" leaves an end open."""
    ends = during.split("..") if isinstance(during, str) else during if isinstance(during, tuple | list) else [during]
    if len(ends) == 1:
        return period_name(ends[0]), period_name(ends[0])
    if len(ends) != 2:
        raise UsageError(f"during must be a period or a pair (first, last), not {during!r:.60}")
    first, last = (period_name(end) if end else "" for end in ends)
    return first, last


def between(names: Iterable[str], first: str, last: str) -> list[str]:
    """In order. A date includes the shorter periods within it, as 2027-01 does its days."""
    within = (f"{last}-", f"{last}T") if re.fullmatch(r"\d{4}(-\d\d){0,2}", last) else ()
    return sorted(name for name in names if first <= name and (not last or name <= last or name.startswith(within)))
