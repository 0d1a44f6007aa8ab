"""Getting the most from the cores under Python's GIL."""

import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from semantic_retriever.forks import ForkAware

T = TypeVar("T")

_TURN_SECONDS = 0.05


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
        self.after_fork()

    def after_fork(self) -> None:
        self._pool = ThreadPoolExecutor(os.cpu_count(), "semantic-retriever")

    def share(self, work: Callable[[T], object], jobs: Sequence[T], threads: int) -> None:
        """Run `work` on each job. The caller is one of the `threads`, and waits for no idle one."""
        pending, errors = iter(jobs), list[BaseException]()

        def drain() -> None:
            try:
                for job in pending:
                    work(job)
                    if errors:
                        return
            except BaseException as error:
                errors.append(error)

        def assist(helper: Future[None]) -> None:
            if helper.set_running_or_notify_cancel():
                drain()
                helper.set_result(None)

        # The futures are our own, since the pool may run work even though `submit` raised.
        asked = [Future[None]() for _ in range(min(threads, len(jobs)) - 1)]
        with suppress(RuntimeError):  # No thread can start, as when Python is exiting.
            for helper in asked:
                self._pool.submit(assist, helper)
        drain()
        for helper in asked:
            if not helper.cancel():
                helper.result()
        if errors:
            raise errors[0]


def cores() -> int:
    """How many this process may use."""
    if (wanted := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return max(1, int(wanted))
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


turns, helpers = Turns(), Helpers()
