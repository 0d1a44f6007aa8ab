"""OpenSearch's dates: formats, time zones, missing parts, and math such as "now-7d/d".

Whatever cannot be read raises a ValueError that says why.
"""

import re
from calendar import monthrange
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from semantic_retriever.dates import DAY, as_datetime, microseconds, parse_date, period_start
from semantic_retriever.errors import brief

#: Each format is tried in turn. Four digits are a year, and other numbers epoch milliseconds.
DEFAULT_FORMAT = "date_optional_time||epoch_millis"

_LONGEST = 256
_STEP = re.compile(r"(/|[-+]\d*)([yMwdhHms])", re.ASCII)
_ISO_FORMAT = re.compile(r"(strict_)?(date(_\w+)?|year(_month(_day)?)?)")
_EPOCH_UNITS = {"epoch_millis": 1000, "epoch_second": 1_000_000}
_NAMED_PATTERNS = {
    "basic_date": "yyyyMMdd",
    "basic_date_time": "yyyyMMdd'T'HHmmss.SSSZ",
    "basic_date_time_no_millis": "yyyyMMdd'T'HHmmssZ",
}
_DIRECTIVES = {
    "yyyy|uuuu": "%Y",
    "MM?": "%m",
    "dd?": "%d",
    "HH?": "%H",
    "mm?": "%M",
    "ss?": "%S",
    "S+": "%f",
    "X+|Z+": "%z",
}
#: In microseconds, by how many of the hour, minute, second and fraction a date has.
_SPANS = (DAY, 3_600_000_000, 60_000_000, 1_000_000, 1000)
_CLOCK = re.compile(r"\d[T ](\d\d?)(:\d\d)?(:\d\d)?([.,]\d+)?(?=$|[-+ A-Za-z])")
_MONTHS = {"y": 12, "M": 1}
_DAYS = {"w": 7, "d": 1}
_SECONDS = {"h": 3600, "H": 3600, "m": 60, "s": 1}
_FIRST_VALUES = {"month": 1, "day": 1, "hour": 0, "minute": 0, "second": 0, "microsecond": 0}
#: How many of those parts rounding to a unit keeps.
_KEPT_PARTS = {"y": 0, "M": 1, "w": 2, "d": 2, "h": 3, "H": 3, "m": 4, "s": 5}


@dataclass(frozen=True)
class DateMath:
    """An `anchor` of None is the present. A step is an amount, or "/" to round, and its unit."""

    anchor: int | None
    steps: list[tuple[str, str]]
    zone: tzinfo
    round_up: bool

    def at(self, now: int) -> int:
        try:
            moment = as_datetime(now if self.anchor is None else self.anchor).astimezone(self.zone)
            for amount, unit in self.steps:
                if amount != "/":
                    moment = _moved(moment, int(amount if amount[1:] else f"{amount}1"), unit)
                elif self.round_up:
                    following = _moved(_rounded_down(moment, unit), 1, unit)
                    moment = as_datetime(microseconds(following) - 1).astimezone(self.zone)
                else:
                    moment = _rounded_down(moment, unit)
        except (OverflowError, ValueError):
            raise ValueError("the date lies outside the years 1 to 9999") from None
        return microseconds(moment)


def is_date_math(text: str) -> bool:
    """Words such as "nowhere" are not."""
    return "||" in text or bool(re.match(r"now\s*([-+/]|$)", text))


def parse_date_math(text: str, formats: str, zone: tzinfo, *, round_up: bool) -> DateMath:
    """With `round_up`, as for "gt" and "lte", a date that lacks parts stands for its end."""
    if len(text) > _LONGEST or len(formats) > _LONGEST:
        raise ValueError(f"a date or a format is longer than the limit of {_LONGEST} characters")
    if text.startswith("now"):
        anchor, math = None, text.removeprefix("now")
    else:
        written, pipes, math = text.partition("||")
        anchor, span = _anchor(written, formats, zone)
        anchor += span - 1 if round_up and not pipes else 0
    if _STEP.sub("", math):
        raise ValueError(f"{brief(text)} is not date math such as now-7d/d or 2024-01-01||+1M")
    return DateMath(anchor, _STEP.findall(math), zone, round_up)


def time_zone(name: object) -> tzinfo:
    if isinstance(name, str):
        with suppress(ValueError):
            offset = f"{name}:00" if len(name) == len("+01") else name
            return datetime.strptime(offset, "%z").tzinfo or UTC
        with suppress(ValueError, LookupError, OSError):
            return ZoneInfo(name)
    raise ValueError(f"the time_zone {brief(name)} is neither an offset nor an IANA name")


def _anchor(text: str, formats: str, zone: tzinfo) -> tuple[int, int]:
    """A date's first instant, and the span of its last part."""
    for name in formats.split("||"):
        if name in _EPOCH_UNITS:
            if re.fullmatch(r"-?\d{1,20}(\.\d+)?", text, re.ASCII):
                return round(float(text) * _EPOCH_UNITS[name]), _EPOCH_UNITS[name]
            continue
        moment, span = _iso(text) if _ISO_FORMAT.fullmatch(name) else _by_pattern(text, name)
        if moment:
            return microseconds(moment.replace(tzinfo=moment.tzinfo or zone)), span
    wanted = "such as 2024-08-15T09:30Z" if formats == DEFAULT_FORMAT else f"in {brief(formats)}"
    raise ValueError(f"{brief(text)} is not a date {wanted}")


def _iso(text: str) -> tuple[datetime | None, int]:
    if (start := period_start(text)) is not None:
        return as_datetime(start).replace(tzinfo=None), DAY
    if not (clock := _CLOCK.search(text)):
        return parse_date(text), DAY
    if not clock[2]:
        text = f"{text[: clock.end()]}:00{text[clock.end() :]}"
    beyond_milliseconds = len(clock[4] or "") > len(".000")
    return parse_date(text), 1 if beyond_milliseconds else _SPANS[clock.lastindex or 0]


def _by_pattern(text: str, name: str) -> tuple[datetime | None, int]:
    """Reads one of Java's patterns, such as "dd/MM/yyyy"."""
    pattern = ""
    for piece in re.finditer(r"'([^']*)'|([A-Za-z])\2*|.", _NAMED_PATTERNS.get(name, name)):
        if not piece[2]:
            pattern += (piece[1] or piece[0]).replace("%", "%%")
            continue
        found = [_DIRECTIVES[letters] for letters in _DIRECTIVES if re.fullmatch(letters, piece[0])]
        if not found or found[0] in pattern:
            raise ValueError(f"the format {brief(name)} is not supported")
        pattern += found[0]
    if "%Y" not in pattern:
        raise ValueError(f"the format {brief(name)} is not supported, as it has no year")
    span = _SPANS[sum(part in pattern for part in ("%H", "%M", "%S", "%f"))]
    try:
        return datetime.strptime(text, pattern), span
    except ValueError:
        return None, span


def _moved(moment: datetime, amount: int, unit: str) -> datetime:
    """Days and longer units follow the calendar, and shorter ones are elapsed time."""
    if unit in _SECONDS:
        elapsed = timedelta(seconds=amount * _SECONDS[unit])
        return (moment.astimezone(UTC) + elapsed).astimezone(moment.tzinfo)
    if unit in _DAYS:
        return moment + timedelta(days=amount * _DAYS[unit])
    year, month = divmod(12 * moment.year + moment.month - 1 + amount * _MONTHS[unit], 12)
    return moment.replace(year, month + 1, min(moment.day, monthrange(year, month + 1)[1]))


def _rounded_down(moment: datetime, unit: str) -> datetime:
    if unit == "w":
        moment -= timedelta(days=moment.weekday())
    return moment.replace(**dict(list(_FIRST_VALUES.items())[_KEPT_PARTS[unit] :]))  # type: ignore[arg-type]
