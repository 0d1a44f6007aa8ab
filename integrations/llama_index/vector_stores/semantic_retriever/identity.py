"""Taking each request's scope from the developer's function."""

from collections.abc import Callable
from functools import cached_property
from inspect import iscoroutinefunction, signature
from typing import Any

from llama_index.core.workflow import Context

from semantic_retriever import Scope, ScopeError
from semantic_retriever.adapters.identity import ScopeSource

#: A scope, or a function that returns one. It takes nothing, or an agent's workflow `Context`.
Identity = Scope | Callable[[], Any] | Callable[[Context], Any]


class AgentSource(ScopeSource):
    @cached_property
    def takes_context(self) -> bool:
        parameters = () if self.fixed else signature(self.given).parameters.values()
        return any(parameter.default is parameter.empty for parameter in parameters)

    def now(self) -> Scope:
        if not self.fixed and (self.takes_context or iscoroutinefunction(self.given)):
            raise ScopeError(
                "A scope function that is async or takes the agent's Context serves only "
                "as_tool(). Here, use a plain function of no arguments that reads a ContextVar."
            )
        return super().now()
