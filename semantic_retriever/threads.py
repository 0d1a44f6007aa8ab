"""Getting the most from the cores under Python's GIL."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from typing import TypeVar

from semantic_retriever.forks import ForkAware

T = TypeVar("T")

_TURN_SECONDS = 0.05
#: A scan with more threads than this only waits for memory.
_MOST_THREADS = 4


class Turns(ForkAware):
    """Runs short pieces of work one at a time. One that takes long holds nobody else up.

    A search lets go of the GIL dozens of times. Threads that search at once would pass it back and
    forth each time, and together get less done than one thread.
    """

    def __init__(self) -> None:
        super().__init__()
        self.after_fork()

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._overdue = 0.0

    def run(self, work: Callable[[], T]) -> T:
        while not (lock := self._lock).acquire(timeout=_TURN_SECONDS):
            if lock is self._lock and time.monotonic() > self._overdue:
                self._lock = threading.Lock()  # The slow work keeps the old lock to itself.
        try:
            self._overdue = time.monotonic() + _TURN_SECONDS
            return work()
        finally:
            lock.release()


class Helpers(ForkAware):
    """Threads that share work which does not need the GIL."""

    def __init__(self) -> None:
        super().__init__()
        self._threads = min(_MOST_THREADS, os.cpu_count() or 1)
        self.after_fork()

    def after_fork(self) -> None:
        self._pool = ThreadPoolExecutor(max(1, self._threads - 1), "semantic-retriever")

    def split(self, work: Callable[[slice], object], size: int, least: int) -> None:
        """Run `work` on slices that cover `size`, none of them shorter than `least`."""
        count = max(1, min(self._threads, size // least))
        pieces = [slice(*ends) for ends in pairwise(size * n // count for n in range(count + 1))]
        given: dict[int, Future[object]] = {}
        with suppress(RuntimeError):  # No thread can start, as when Python is exiting.
            for number in range(1, count):
                given[number] = self._pool.submit(work, pieces[number])
        for number, piece in enumerate(pieces):
            if number not in given or given[number].cancel():
                work(piece)
            else:
                given[number].result()


turns, helpers = Turns(), Helpers()
