"""The size of a model call, and what its failure means."""

import logging
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

_log = logging.getLogger(__name__)

#: Clients share no base classes, but they name their exceptions alike.
_OUTAGE_TYPES = re.compile(
    "Connect|Timeout|Transport|URLError|RateLimit|Throttl|Authentication|Unauthorized|Unavailable"
)
_OUTAGE_STATUSES = {401, 402, 403, 407, 408, 429, *range(500, 600)}
_OUTAGE_WORDS = re.compile(
    "rate.?limit|too many requests|timed out|deadline.exceeded|max(imum)? retries"
    "|connection (refused|reset|aborted|error)"
    "|quota.{0,30}(exceeded|exhausted|reached)|(exceeded|insufficient|out of).{0,30}quota",
    re.I,
)
_RATE_LIMIT = re.compile(
    "rate.?limit|too.?many.?requests|throttl|resource.?exhausted|per min", re.I
)
#: The seconds to wait after each rate limit in a row. Together they outlast a minute's quota.
_PAUSES = (0.5, 1, 2, 4, 8, 16, 32)
_LONGEST_PAUSE = 120
#: A limit is about a call's size only if the message also names something that a call holds.
_LIMIT = r"(too many|exceed|\bmax|limit|at most|more than|less than)"
_MEASURE = r"(token|input|text|item|instance|document|character|byte|size|length|payload)"
_SIZE_WORDS = re.compile(
    rf"too (large|big|long)|batch|out of memory|{_LIMIT}.{{0,80}}{_MEASURE}"
    rf"|{_MEASURE}.{{0,80}}{_LIMIT}",
    re.I,
)
#: An error that has this many of a text's first characters is taken to quote the text.
_QUOTED_CHARS = 30


class CallLimits(NamedTuple):
    """A number of texts, and their total size in bytes of UTF-8."""

    inputs: int
    size: int


class Pace:
    """How many texts to send to a model that has a rate limit. It is not shared between threads.

    Each refusal in a row quarters the call, so that one passes in the end. Calls then start from
    half of the size that was refused, or from the largest that passed, since the limit may be on
    their number. From there they grow again.
    """

    def __init__(self, usual: int | None) -> None:
        self.usual, self._refusals, self._largest = usual, 0, 0

    def most(self, wanted: int) -> int:
        return max(1, min(wanted, (self.usual or wanted) >> 2 * self._refusals))

    def passed(self, sent: int) -> None:
        self._largest = max(self._largest, sent)
        if self.usual and self._refusals:
            self.usual = max(self.usual // 2, self._largest)
        elif self.usual:
            self.usual = max(self.usual, sent * 3 // 2 + 1)
        self._refusals = 0

    def waited_out(self, error: BaseException, sent: int) -> bool:
        """Waits if the outage is a rate limit, unless waiting has not helped or takes too long."""
        said = " ".join(f"{type(cause).__name__} {cause}" for cause in _causes(error))
        limited = _RATE_LIMIT.search(said) or 429 in map(_status, _causes(error))
        if not limited or "insufficient_quota" in said:  # OpenAI's 429 for an unpaid account.
            return False
        if self._refusals == len(_PAUSES) or _retry_after(error) > _LONGEST_PAUSE:
            self.usual = max(1, sent // 4)
            return False
        pause = max(_PAUSES[self._refusals], _retry_after(error))
        if not self._refusals:
            level = logging.INFO if self.usual else logging.WARNING
            _log.log(level, "The model has reached its rate limit. Calls wait, and get smaller.")
            self.usual = sent
        self._refusals += 1
        time.sleep(pause)
        return True


class TextRefused(Exception):
    """The model works, but not on one text. `embedded` has the embeddings of those before it."""

    def __init__(self, cause: object, embedded: Any) -> None:
        super().__init__(f"the model failed on it: {cause}")
        self.embedded = embedded
        self.position = len(embedded)


def is_outage(error: BaseException) -> bool:
    """The best guess, for a model that cannot be asked about a test text."""
    return proves_outage(error) or (is_internal(error) and not is_about_size(error))


def proves_outage(error: BaseException, texts: Sequence[str] = ()) -> bool:
    """Whether the error itself shows that the model is down, whatever `texts` it was given."""
    message = str(error)
    if "too large" in message.lower():  # OpenAI refuses a call that is too large with 429.
        return False
    for cause in _causes(error):
        if (status := _status(cause)) and status != 500:
            return status in _OUTAGE_STATUSES
        if any(_OUTAGE_TYPES.search(kind.__name__) for kind in type(cause).__mro__):
            return True
    quoted = [text for text in texts if _opening(text) in message]
    said = (found[0] for found in _OUTAGE_WORDS.finditer(message))
    return any(all(words not in text for text in quoted) for words in said)


def is_internal(error: BaseException) -> bool:
    """Servers answer 500 to a bad text, to a call that is too large, and in a passing fault."""
    return any(_status(cause) == 500 for cause in _causes(error))


def is_about_size(error: BaseException) -> bool:
    return any(_status(cause) == 413 or _SIZE_WORDS.search(str(cause)) for cause in _causes(error))


def _retry_after(error: BaseException) -> float:
    for cause in _causes(error):
        headers = getattr(getattr(cause, "response", cause), "headers", None) or {}
        if (seconds := str(headers.get("Retry-After", ""))).isdecimal():
            return float(seconds)
    return 0


def _opening(text: str) -> str:
    return text.lstrip()[:_QUOTED_CHARS].partition("\n")[0]


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):  # A chain of causes can be a loop.
        if error is not None:
            yield error
            error = error.__cause__


def _status(error: BaseException) -> int | None:
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "http_status", "status", "code"):
            if isinstance(status := getattr(holder, name, None), int) and 400 <= status < 600:
                return status
    return None
