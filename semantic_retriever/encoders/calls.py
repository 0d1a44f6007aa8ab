"""The size of a model call, and what its failure means."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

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
