"""Calls that may never return, as Chroma's clients have no timeout.

They run on daemon threads that are kept for the next call. `ThreadPoolExecutor` would wait for them
at exit, and refuses work by the time that an index is closed there.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_Job = tuple[Callable[[], Any], Future[Any]]
_IDLE_SECONDS = 5
#: The inboxes of the threads that wait for a job.
_idle: list[SimpleQueue[_Job]] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def start(function: Callable[[], T]) -> Future[T]:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], name="chroma-call", daemon=True).start()
    inbox.put((function, outcome := Future[T]()))
    return outcome


def _serve(inbox: SimpleQueue[_Job]) -> None:
    while True:
        try:
            _run(*inbox.get(timeout=_IDLE_SECONDS))
            _idle.append(inbox)
        except Empty:
            with suppress(ValueError):  # A caller has just taken this inbox.
                return _idle.remove(inbox)


def _run(function: Callable[[], Any], outcome: Future[Any]) -> None:
    try:
        outcome.set_result(function())
    except BaseException as error:
        outcome.set_exception(error)
