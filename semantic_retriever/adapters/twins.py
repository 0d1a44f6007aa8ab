"""The async twins of a store's methods."""

from asyncio import to_thread as run_async
from collections.abc import Awaitable, Callable, Coroutine
from functools import wraps
from typing import Any, TypeVar

__all__ = ["async_twin", "run_async"]

T = TypeVar("T")


def async_twin(
    method: Callable[..., T], prepared: Callable[[Any], Awaitable[Any]] | None = None
) -> Callable[..., Coroutine[Any, Any, T]]:
    """Runs a method off the event loop, on the object that `prepared` makes of the store."""

    @wraps(method)
    async def twin(self: Any, /, *args: Any, **kwargs: Any) -> T:
        store = await prepared(self) if prepared else self
        own: Callable[..., T] = getattr(store, method.__name__)  # A subclass may override it.
        return await run_async(own, *args, **kwargs)

    return twin
