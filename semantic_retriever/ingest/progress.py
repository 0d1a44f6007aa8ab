"""Progress bars."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")


def progress_bar(
    items: Iterable[T], label: str, *, shown: bool, total: int | None = None
) -> AbstractContextManager[Iterable[T]]:
    # Even a disabled tqdm starts a thread and makes a lock between processes.
    return tqdm(items, label, total, unit=" documents") if shown else nullcontext(items)
