"""OpenTelemetry spans. They never hold a query, a document, a filter or an error's message."""

import sys
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_PREFIX = "semantic_retriever."
_SEARCHES = ("search", "query")
_recording: ContextVar["_Recording | None"] = ContextVar("recording", default=None)
#: When a call that was suspended first began, in nanoseconds. Its span starts there.
resumed_from: ContextVar[int | None] = ContextVar("resumed from", default=None)


class Suspended(BaseException):
    """Leaves a call that is going to be made again, so it is no failure and ends no span."""


class _Recording:
    def __init__(self, span: Any, began: int) -> None:
        self.span = span
        self.stages: dict[str, float] = {}
        self.stage_start = time.perf_counter() - (time.time_ns() - began) / 1e9


def traced(operation: str, tenant: str | None, work: Callable[[], T]) -> T:
    """Run `work` in a span, if the application has set up an SDK."""
    trace: Any = sys.modules.get("opentelemetry.trace")
    provider = getattr(trace, "get_tracer_provider", None) and trace.get_tracer_provider()
    if not provider or isinstance(provider, trace.ProxyTracerProvider):
        return work()
    name, attributes = operation, {f"{_PREFIX}operation": operation}
    if operation in _SEARCHES:  # Dashboards count every span with this label as a retrieval.
        name, attributes["gen_ai.operation.name"] = f"retrieval {operation}", "retrieval"
    began, suspended = resumed_from.get() or time.time_ns(), False
    resumed_from.set(None)
    with provider.get_tracer("semantic_retriever").start_as_current_span(
        name,
        attributes=attributes | ({} if tenant is None else {f"{_PREFIX}tenant": tenant}),
        start_time=began,
        end_on_exit=False,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        token = _recording.set(_Recording(span, began))
        try:
            return work()
        except Suspended:
            suspended = True
            raise
        except Exception as error:
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(trace.StatusCode.ERROR)
            raise
        finally:
            _recording.reset(token)
            if not suspended:
                span.end()


def note(**facts: str | int) -> None:
    if recording := _recording.get():
        recording.span.set_attributes({_PREFIX + name: fact for name, fact in facts.items()})


def stage_done(name: str) -> None:
    """Add the time since the last stage ended to this one's."""
    if recording := _recording.get():
        start, recording.stage_start = recording.stage_start, time.perf_counter()
        total = recording.stages.get(name, 0) + 1000 * (recording.stage_start - start)
        recording.stages[name] = total
        recording.span.set_attribute(f"{_PREFIX}{name}_ms", total)
