"""The trusted context of the current run, which the developer sets and the model cannot."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property
from inspect import signature
from typing import Any

from langchain_core.runnables import ensure_config

from semantic_retriever import Scope, ScopeError
from semantic_retriever.adapters.identity import ScopeSource

ScopeFunction = Callable[..., Scope | Awaitable[Scope]]


class RunSource(ScopeSource):
    """The function is passed the run's context, unless it takes no argument."""

    @cached_property
    def _takes_context(self) -> bool:
        return bool(signature(self.given).parameters)

    def context(self) -> tuple[object, ...]:
        return (run_context(),) if self._takes_context else ()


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
