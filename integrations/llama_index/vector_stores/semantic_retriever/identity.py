"""Taking each request's scope from the developer's function."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import isawaitable, iscoroutinefunction, signature
from typing import Any

from llama_index.core.workflow import Context

from semantic_retriever import Scope, ScopeError

#: A scope, or a function that returns one. It takes nothing, or an agent's workflow `Context`.
Identity = Scope | Callable[[], Any] | Callable[[Context], Any]


def takes_context(identity: Identity) -> bool:
    parameters = signature(identity).parameters.values() if callable(identity) else ()
    return any(one.default is one.empty for one in parameters)


def scope_now(identity: Any) -> Scope:
    if isinstance(identity, Scope):
        return identity
    if takes_context(identity) or iscoroutinefunction(identity):
        raise ScopeError(
            "A scope function that is async or takes the agent's Context serves only as_tool(). "
            "Here, use a plain function of no arguments that reads a ContextVar."
        )
    with _identifying():
        return _checked(identity())


async def scope_of_run(identity: Any, *context: Context) -> Scope:
    with _identifying():
        found = await asyncio.to_thread(identity, *context)
        return _checked(await found if isawaitable(found) else found)


@contextmanager
def _identifying() -> Iterator[None]:
    """Whatever goes wrong in that function, there is no identity, and so no search."""
    try:
        yield
    except ScopeError:
        raise
    except Exception as error:
        # An agent shows the model this message, so the cause's own text stays out of it.
        raise ScopeError(
            f"This request has no identity: the scope function raised {type(error).__name__}. "
            "Set the run's context first."
        ) from error


def _checked(found: object) -> Scope:
    if not isinstance(found, Scope):
        raise ScopeError(
            f"This request has no identity: the scope function returned {type(found).__name__}. "
            "It must return index.scope(tenant, roles)."
        )
    return found
