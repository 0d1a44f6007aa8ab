"""Progress bars."""

import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar, cast

from tqdm.auto import tqdm

T = TypeVar("T")


def progress_bar(
    items: Iterable[T], label: str, *, shown: bool, total: int | None = None
) -> AbstractContextManager[Iterable[T]]:
    # Even a disabled tqdm starts a thread and makes a lock between processes.
    if not shown:
        return nullcontext(items)
    interval = 0.1 if sys.stderr.isatty() or "ipykernel" in sys.modules else 10  # A log keeps all.
    return cast(
        AbstractContextManager[Iterable[T]],
        tqdm(items, label, total, unit=" documents", mininterval=interval),
    )
