"""Which strings are dates, and the instants they stand for, in microseconds since 1970."""

import re
import time
from datetime import UTC, datetime, timedelta

DAY = 86_400_000_000

# Only the year-first order means the same in every country. Korean writes it "2024. 3. 1.".
_DATE = re.compile(r"(\d{4})([-/.]|\. )(\d\d?)\2(\d\d?)\.?(?:[T ](\d\d?)(:\d\d.{0,30}))?", re.ASCII)
_PERIOD = re.compile(r"(\d{4})(?:[-/.](\d\d?))?", re.ASCII)
_EPOCH = datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def parse_date(text: str) -> datetime | None:
    """A year-first date, with or without a time and a zone."""
    if not (found := _DATE.fullmatch(text)):
        return None
    year, _, month, day, hour, rest = found.groups()
    clock = f"T{hour:0>2}{rest}" if hour else ""
    try:
        return datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}{clock}")
    except ValueError:
        return None


def instant(text: str) -> int | None:
    """A date is in UTC unless it has a zone."""
    moment = parse_date(text)
    return None if moment is None else microseconds(moment)


def now() -> int:
    return time.time_ns() // 1000


def period_start(text: str) -> int | None:
    """The first instant of a year or a month, such as "2024" or "2024-08"."""
    found = _PERIOD.fullmatch(text)
    return instant(f"{found[1]}-{found[2] or 1}-1") if found else None


def microseconds(moment: datetime) -> int:
    return (moment - (_EPOCH_UTC if moment.tzinfo else _EPOCH)) // _MICROSECOND


def as_datetime(moment: int) -> datetime:
    return _EPOCH_UTC + moment * _MICROSECOND


def is_whole_day(date: str) -> bool:
    return ":" not in date
