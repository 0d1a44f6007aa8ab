"""Taking each request's scope from the developer's function."""

from collections.abc import Callable
from inspect import iscoroutinefunction, signature
from typing import Any

from llama_index.core.workflow import Context

from semantic_retriever import Scope, ScopeError
from semantic_retriever.adapters.identity import scope_from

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
    return scope_from(identity, read_only=read_only)
