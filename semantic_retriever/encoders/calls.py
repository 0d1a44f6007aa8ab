"""The size of a model call, and what its failure means."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

#: Clients share no base classes, but they name their exceptions alike.
_OUTAGE_TYPES = re.compile(
    "Connect|Timeout|Transport|URLError|RateLimit|Throttl|Authentication|Unauthorized|Unavailable"
)
_OUTAGE_STATUSES = {401, 402, 403, 407, 408, 429, *range(500, 600)}
_OUTAGE_WORDS = re.compile("rate.?limit|too many requests|quota|timed out", re.I)
_SIZE_WORDS = re.compile(
    r"too (large|big|long|many)|exceed|\bmax|limit|at most|more than|batch|out of memory", re.I
)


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
    """Whether the error itself shows that the model is down, whatever it was asked."""
    # OpenAI refuses a call that is too large with 429, and llama.cpp with 500.
    if "too large" in str(error).lower():
        return False
    for cause in _causes(error):
        if status := _status(cause):
            return status in _OUTAGE_STATUSES
        if any(_OUTAGE_TYPES.search(kind.__name__) for kind in type(cause).__mro__):
            return True
    return bool(_OUTAGE_WORDS.search(str(error)))


def is_about_size(error: BaseException) -> bool:
    return any(_status(cause) == 413 or _SIZE_WORDS.search(str(cause)) for cause in _causes(error))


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
