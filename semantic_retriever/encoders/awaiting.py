"""Awaiting a synchronous call of the library, while its model runs on the caller's event loop."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, ParamSpec, TypeVar

from semantic_retriever import tracing
from semantic_retriever.forks import ForkAware

P = ParamSpec("P")
T = TypeVar("T")

#: Each query starts the function again, so one that has many queries keeps its thread instead.
_MOST_STARTS = 4
_MOST_WAITING_THREADS = 64
_current: ContextVar["_Call | None"] = ContextVar("awaited call", default=None)


async def run(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run a function that only reads. No thread waits while its query is embedded.

    The function is left at its query, and called again once the model has answered.
    """
    call, work = _Call(), partial(function, *args, **kwargs)
    for _ in range(_MOST_STARTS):
        try:
            return await asyncio.to_thread(call.start, work)
        except _Unanswered as unanswered:
            key, request = unanswered.args
        answer = Future[Any]()
        try:
            answer.set_result(await request())
        except Exception as error:
            answer.set_exception(error)
        call.answers[key].append(answer)
    return await call.finish(work)


async def run_once(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run a function that may write, in a thread that waits for the model's answers."""
    return await _Call().finish(partial(function, *args, **kwargs))


def embed_query(encoder: Any, identity: object, text: str) -> Any:
    """`identity` is equal for two objects only if they are one model."""
    call = _current.get()
    if call is None or not _has_own(encoder, "aembed_query"):
        return encoder.embed_query(text)
    key, request = (identity, text), partial(encoder.aembed_query, text)
    call.asked[key] += 1
    if call.asked[key] <= len(call.answers[key]):
        return call.answers[key][call.asked[key] - 1].result()
    if call.holds_thread:
        return call.wait_for(request)
    raise _Unanswered(key, request)


def embed_documents(encoder: Any, texts: list[str]) -> Any:
    call = _current.get()
    if call and call.holds_thread and _has_own(encoder, "aembed_documents"):
        return call.wait_for(partial(encoder.aembed_documents, texts))
    return encoder.embed_documents(texts)


def _has_own(encoder: object, name: str) -> bool:
    """An async method that is inherited from above the plain ones does not count.

    It is LangChain's default, which only takes another thread, or it misses a subclass's changes.
    """
    for holder in (encoder, *type(encoder).__mro__):
        members = getattr(holder, "__dict__", {})
        if name in members or "embed_query" in members or "embed_documents" in members:
            return name in members and callable(getattr(encoder, name, None))
    return False


class _Unanswered(tracing.Suspended):
    """Holds the key of a query that has no answer yet, and the request for it."""


class _Call:
    def __init__(self) -> None:
        self.answers: defaultdict[object, list[Future[Any]]] = defaultdict(list)
        self.asked = Counter[object]()
        self.holds_thread = False
        self._loop, self._ended = asyncio.get_running_loop(), Future[None]()
        self._began = time.time_ns()

    def start(self, work: Callable[[], T]) -> T:
        """Runs in a copy of the caller's context."""
        _current.set(self)
        tracing.resumed_from.set(self._began if self.answers else None)
        self.asked.clear()
        return work()

    async def finish(self, work: Callable[[], T]) -> T:
        self.holds_thread = True
        try:
            started = partial(copy_context().run, self.start, work)
            return await self._loop.run_in_executor(_waiting.pool, started)
        finally:
            self._ended.set_result(None)

    def wait_for(self, request: Callable[[], Awaitable[Any]]) -> Any:
        async def awaited() -> Any:
            return await request()

        if not self._ended.done():
            answer = asyncio.run_coroutine_threadsafe(awaited(), self._loop)
            wait([answer, self._ended], return_when=FIRST_COMPLETED)
            if not answer.cancel():
                return answer.result()
        raise asyncio.CancelledError  # The caller has gone, and its loop may never run again.


class _Waiting(ForkAware):
    """Threads that wait for a model. The loop's own must stay free, since the model needs them."""

    def __init__(self) -> None:
        super().__init__()
        self.after_fork()

    def after_fork(self) -> None:
        self.pool = ThreadPoolExecutor(_MOST_WAITING_THREADS, "semantic-retriever-waiting")


_waiting = _Waiting()
