"""The trusted context of the current run, which the developer sets and the model cannot."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from inspect import signature
from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import var_child_runnable_config

from semantic_retriever import Scope, ScopeError
from semantic_retriever.adapters.identity import awaited_scope, checked_source, scope_from

ScopeFunction = Callable[..., Scope | Awaitable[Scope]]


class ScopeSource:
    """A fixed scope, or the developer's function that gives each request's.

    The function is passed the run's context, unless it takes no argument.
    """

    def __init__(self, given: Scope | ScopeFunction, read_only: bool = False) -> None:
        self.given, self._read_only = checked_source(given, read_only), read_only
        self.fixed = self.given if isinstance(self.given, Scope) else None
        self._takes_context = callable(given) and bool(signature(given).parameters)

    def now(self) -> Scope:
        if isinstance(self.given, Scope):
            return self.given
        return scope_from(self.given, *self._context(), read_only=self._read_only)

    async def awaited(self) -> Scope:
        if isinstance(self.given, Scope):
            return self.given
        return await awaited_scope(self.given, *self._context(), read_only=self._read_only)

    def _context(self) -> list[Any]:
        return [run_context()] if self._takes_context else []


def run_context() -> Any:
    """A graph's `context=`, or else the "context" entry of the config's "configurable"."""
    context = None
    # LangGraph is optional, and each of these is how it says that no graph is running.
    with suppress(ImportError, RuntimeError, KeyError):
        from langgraph.runtime import get_runtime

        context = getattr(get_runtime(), "context", None)
    if context is not None:
        return context
    context = ensure_config()["configurable"].get("context")
    if context is None:
        raise ScopeError(
            "This store takes its scope from the run's context, and there is none. Call "
            "agent.invoke(..., context=...), or pass config={'configurable': {'context': ...}}."
        )
    if _is_json(context):
        raise ScopeError(
            "The context in the config's 'configurable' is plain JSON, which a client could have "
            "sent. Pass an object of your own, such as a dataclass, made after authentication."
        )
    return context


def _is_json(value: object) -> bool:
    if type(value) is dict:
        return all(map(_is_json, value.values()))
    if type(value) is list:
        return all(map(_is_json, value))
    return value is None or type(value) in (str, int, float, bool)


@contextmanager
def running_with(config: RunnableConfig) -> Iterator[None]:
    """Make `config` current. Tools and chains do so themselves, and retrievers do not."""
    inherited, own = ensure_config()["configurable"], ensure_config(config)
    own["configurable"] = inherited | own["configurable"]
    token = var_child_runnable_config.set(own)
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)
