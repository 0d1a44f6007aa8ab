"""Which strings are dates, and the instants they stand for."""

import re
from datetime import UTC, datetime, timedelta

DAY = 86_400_000_000

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.{0,30})?", re.ASCII)
_EPOCH = datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def instant(text: str) -> int | None:
    """Microseconds since 1970 for `YYYY-MM-DD[Thh:mm...]`, in UTC unless it has a zone."""
    if not _ISO.fullmatch(text):
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return (moment - (_EPOCH_UTC if moment.tzinfo else _EPOCH)) // _MICROSECOND


def is_whole_day(date: str) -> bool:
    return len(date) == len("YYYY-MM-DD")
