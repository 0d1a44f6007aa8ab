"""Taking a request's scope from the developer's function. If that fails, nothing is searched."""

import asyncio
from collections.abc import Callable
from inspect import isawaitable, iscoroutine, iscoroutinefunction
from typing import Any

from semantic_retriever.errors import ScopeError, brief
from semantic_retriever.scope import Scope


def checked_source(given: object, read_only: bool) -> Scope | Callable[..., Any]:
    """A scope, narrowed for a store that only reads, or a function that should give one."""
    if isinstance(given, Scope):
        return _checked(given, read_only)
    if not callable(given):
        raise ScopeError(
            f"The store needs a Scope, such as index.scope(tenant), not {brief(given)}."
        )
    return given


def scope_from(function: Callable[..., Any], *context: object, read_only: bool) -> Scope:
    try:
        found = function(*context)
    except Exception as error:
        raise _failed(error) from error
    if iscoroutine(found):
        found.close()
        raise ScopeError("The scope function is async, so use the async twin of this call.")
    return _checked(found, read_only)


async def awaited_scope(function: Callable[..., Any], *context: object, read_only: bool) -> Scope:
    """A plain function runs in a thread, since it may ask a database who the user is."""
    try:
        if iscoroutinefunction(function):
            found = function(*context)
        else:
            found = await asyncio.to_thread(function, *context)
        found = await found if isawaitable(found) else found
    except Exception as error:
        raise _failed(error) from error
    return _checked(found, read_only)


def _checked(found: object, read_only: bool) -> Scope:
    if not isinstance(found, Scope):
        raise ScopeError(
            f"This request has no identity: the scope function returned {type(found).__name__}, "
            "and the call needs a Scope, such as index.scope(tenant, roles)."
        )
    return found.narrow(read_only=True) if read_only and not found.read_only else found


def _failed(error: Exception) -> ScopeError:
    # An agent may show the model this message, so the cause's own text stays out of it.
    return ScopeError(
        f"This request has no identity: the scope function raised {type(error).__name__}. "
        "Check the run's context, or the token's claims."
    )
