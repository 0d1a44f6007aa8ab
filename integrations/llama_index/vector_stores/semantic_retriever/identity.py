"""Taking each request's scope from the developer's function."""

import asyncio
from collections.abc import Callable
from inspect import isawaitable, iscoroutinefunction, signature
from typing import Any

from llama_index.core.workflow import Context

from semantic_retriever import Scope, ScopeError
from semantic_retriever.adapters.opening import checked_scope, identifying

#: A scope, or a function that returns one. It takes nothing, or an agent's workflow `Context`.
Identity = Scope | Callable[[], Any] | Callable[[Context], Any]


def takes_context(identity: Identity) -> bool:
    parameters = signature(identity).parameters.values() if callable(identity) else ()
    return any(parameter.default is parameter.empty for parameter in parameters)


def scope_now(identity: Any, read_only: bool) -> Scope:
    if isinstance(identity, Scope):
        return identity
    if takes_context(identity) or iscoroutinefunction(identity):
        raise ScopeError(
            "A scope function that is async or takes the agent's Context serves only as_tool(). "
            "Here, use a plain function of no arguments that reads a ContextVar."
        )
    with identifying():
        found = identity()
    return checked_scope(found, read_only)


async def scope_of_run(identity: Any, *context: Context) -> Scope:
    """A tool's scope, which is always read-only."""
    with identifying():
        found = await asyncio.to_thread(identity, *context)
        found = await found if isawaitable(found) else found
    return checked_scope(found, read_only=True)
