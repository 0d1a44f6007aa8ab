"""Taking turns, between threads and between processes.

These run a function where one might expect a `with` block. A Ctrl-C can land just as a context
manager's `__exit__` starts, which would leave the lock held for as long as the traceback lives.
"""

import threading
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import TypeVar

from filelock import lock_descriptor, unlock_descriptor

from semantic_retriever.errors import StorageError

T = TypeVar("T")

WAIT_SECONDS = 120
_LONGEST_PAUSE = 0.004


def with_file_lock(path: Path, work: Callable[[], T], wait: float = WAIT_SECONDS) -> T:
    """Run `work` while no other thread or process holds this file's lock."""
    with open(path, "ab", buffering=0) as file:
        wait_for(lambda: lock_descriptor(file.fileno(), blocking=False), path.name, wait)
        try:
            return work()
        finally:
            unlock_descriptor(file.fileno())  # Closing is not enough if we forked meanwhile.


def wait_for(attempt: Callable[[], object], what: str, wait: float = WAIT_SECONDS) -> None:
    deadline, pause = time.monotonic() + wait, 0.0002
    while not attempt():
        if time.monotonic() > deadline:
            raise StorageError(f"Waited {wait:g} s for {what}, which someone else still holds.")
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


class Gate:
    """Lets a number of threads work at once, and the others in their order of arrival."""

    def __init__(self, width: int, what: str) -> None:
        self._width, self._what = width, what
        self._line: dict[object, threading.Event | None] = {}

    def run(self, work: Callable[[], T]) -> T:
        ticket = object()
        try:
            self._line[ticket] = None
            if len(self._line) > self._width:
                self._line[ticket] = turn = threading.Event()
                self._admit()
                if not turn.wait(WAIT_SECONDS):
                    raise StorageError(f"Waited {WAIT_SECONDS} s for {self._what}.")
            result = work()
            self._leave(ticket)
        except BaseException:
            self._leave(ticket)
            raise
        return result

    def _leave(self, ticket: object) -> None:
        self._line.pop(ticket, None)
        if self._line:
            self._admit()

    def _admit(self) -> None:
        for turn in list(islice(self._line.values(), self._width)):
            if turn:
                turn.set()
