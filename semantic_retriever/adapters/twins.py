"""The async twins of a store's methods, which await the model's own async methods."""

from collections.abc import Awaitable, Callable, Coroutine
from functools import wraps
from typing import Any, TypeVar

T = TypeVar("T")


def async_twin(
    method: Callable[..., T],
    run: Callable[..., Awaitable[T]],
    prepared: Callable[[Any], Awaitable[Any]] | None = None,
) -> Callable[..., Coroutine[Any, Any, T]]:
    """`run` is `awaiting.run` for a method that only reads, and otherwise `awaiting.run_once`.

    The method is called on the object that `prepared` makes of the store.
    """

    @wraps(method)
    async def twin(self: Any, /, *args: Any, **kwargs: Any) -> T:
        store = await prepared(self) if prepared else self
        return await run(getattr(store, method.__name__), *args, **kwargs)

    return twin
