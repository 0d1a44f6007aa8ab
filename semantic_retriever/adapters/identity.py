"""Taking a request's scope from the developer's function. If that fails, nothing is searched."""

import asyncio
from dataclasses import dataclass
from functools import cached_property
from inspect import isawaitable, iscoroutine, iscoroutinefunction
from typing import Any

from semantic_retriever.adapters.binding import Binding
from semantic_retriever.encoders.model import Encoder
from semantic_retriever.errors import ScopeError, brief
from semantic_retriever.scope import Scope


@dataclass(frozen=True)
class ScopeSource:
    """`given` is a scope, or the function that gives each request's. The rest make its binding."""

    given: Any
    read_only: bool = False
    field: str | None = None
    embedding: Encoder | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.given, Scope) and not callable(self.given):
            raise ScopeError(
                f"The store needs a Scope, such as index.scope(tenant), not {brief(self.given)}."
            )

    @cached_property
    def fixed(self) -> Scope | None:
        return self._checked(self.given) if isinstance(self.given, Scope) else None

    def context(self) -> tuple[object, ...]:
        """The function's arguments, where the framework keeps them for the current run."""
        return ()

    def now(self) -> Scope:
        if self.fixed:
            return self.fixed
        context = self.context()
        try:
            found = self.given(*context)
        except Exception as error:
            raise _failed(error) from error
        if iscoroutine(found):
            found.close()
            raise ScopeError("The scope function is async, so use the async twin of this call.")
        return self._checked(found)

    async def awaited(self, *context: object) -> Scope:
        """A plain function runs in a thread, since it may ask a database who the user is."""
        if self.fixed:
            return self.fixed
        context = context or self.context()
        try:
            if iscoroutinefunction(self.given):
                found = self.given(*context)
            else:
                found = await asyncio.to_thread(self.given, *context)
            found = await found if isawaitable(found) else found
        except Exception as error:
            raise _failed(error) from error
        return self._checked(found)

    def binding(self, scope: Scope | None = None) -> Binding:
        return Binding.of(scope or self.now(), self.field, self.embedding)

    def _checked(self, found: object) -> Scope:
        if not isinstance(found, Scope):
            raise ScopeError(
                f"This request has no identity: the scope function returned {type(found).__name__}"
                ", and the call needs a Scope, such as index.scope(tenant, roles)."
            )
        return found.narrow(read_only=True) if self.read_only and not found.read_only else found


def _failed(error: Exception) -> ScopeError:
    # An agent may show the model this message, so the cause's own text stays out of it.
    return ScopeError(
        f"This request has no identity: the scope function raised {type(error).__name__}. "
        "Check the run's context, or the token's claims."
    )
