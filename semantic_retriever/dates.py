"""Which strings are dates, and the instants they stand for, in microseconds since 1970."""

import re
import time
from datetime import UTC, datetime, timedelta

DAY = 86_400_000_000
#: Undeclared numbers under this are read as Unix seconds, and larger ones as milliseconds.
LEAST_MILLISECONDS = 1e11

# Only the year-first order means the same in every country. Korean writes it "2024. 3. 1.".
_DATE = re.compile(
    r"(\d{4})([-/.]|\. )(\d\d?)\2(\d\d?)\.?(?:[Tt ](\d\d?)(:\d\d.{0,30}))?", re.ASCII
)
_KOREAN_DAY = re.compile(r"(\d{4})년 ?(\d\d?)월 ?(\d\d?)일")
_KOREAN_HALF = re.compile(r"(오전|오후) ?([\d:]{3,8})$")
_LETTERS = re.compile("[A-Ya-z]")
_CLOCK = re.compile(r"([\d:.,]+) ?(?:([AP])\.?M\.?)? ?(UTC|GMT|Z)?([-+][\d:]+)?(?: UTC)?", re.ASCII)
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_YEAR = r"(?:19|20)\d\d"
_DATE_SHAPE = re.compile(
    rf"(?:\d\d?[-/.]\d\d?[-/.]{_YEAR}|\d\d?/\d\d?/\d\d|{_YEAR}[-/.]\d\d?[-/.]\d\d?"
    rf"|(?:[a-z]+, )?(?:\d\d?[- ]{_MONTH}[- ]|{_MONTH}\.? \d\d?,? ){_YEAR})(?:[T, ]|$)",
    re.IGNORECASE,
)
_PERIOD = re.compile(r"(\d{4})(?:[-/.](\d\d?))?", re.ASCII)
_EPOCH = datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def parse_date(text: str) -> datetime | None:
    """A year-first date, with or without a time and a zone."""
    if not text.isascii() and text[:4].isdigit():
        text = _KOREAN_DAY.sub(r"\1-\2-\3", text, count=1)
        text = _KOREAN_HALF.sub(lambda at: at[2] + ("AM" if at[1] == "오전" else "PM"), text)
    if not (found := _DATE.fullmatch(text)):
        return None
    year, _, month, day, hour, rest = found.groups()
    date = f"{year}-{month:0>2}-{day:0>2}"
    try:
        return datetime.fromisoformat(f"{date}T{_iso_time(hour, rest)}" if hour else date)
    except ValueError:
        return None


def _iso_time(hour: str, rest: str) -> str:
    """The ISO form of a time that may have AM or PM, and UTC or GMT for its zone."""
    if not _LETTERS.search(rest) or not (found := _CLOCK.fullmatch(rest := rest.upper())):
        return f"{hour:0>2}{rest}"
    minutes, half, zone, offset = found.groups()
    hours = int(hour) % 12 + 12 * (half == "P") if half and int(hour) <= 12 else int(hour)
    return f"{hours:02}{minutes}{offset or ('Z' if zone else '')}"


def looks_like_a_date(text: str) -> bool:
    """Whether a person would read a date here, such as "03/01/2024", even if we cannot."""
    return bool(_DATE_SHAPE.match(text))


def instant(text: str) -> int | None:
    """A date is in UTC unless it has a zone."""
    moment = parse_date(text)
    return None if moment is None else microseconds(moment)


def now() -> int:
    return time.time_ns() // 1000


def is_year(value: object) -> bool:
    """Beside dates, a whole number of four digits is a year, and not milliseconds."""
    return type(value) is int and 1000 <= value <= 9999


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
