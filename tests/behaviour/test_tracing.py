import subprocess
import sys
import time

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from semantic_retriever import DocumentError, QueryError
from semantic_retriever.encoders import awaiting

SECRET = "zanzibar"


@pytest.fixture
def spans(monkeypatch):
    """Gives the finished spans. A process can set its provider only once, so it is patched in."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter.get_finished_spans


def facts(span):
    return {key.removeprefix("semantic_retriever."): fact for key, fact in span.attributes.items()}


async def test_a_search_that_awaits_its_model_is_one_span_that_includes_the_wait(
    index, encoder, spans
):
    async def aembed_query(text):
        times.append(time.time_ns())
        return encoder.vector(text)

    encoder.aembed_query, times = aembed_query, []
    await awaiting.run(index.scope().search, "note")
    (span,) = spans()
    assert span.start_time < times[0] < span.end_time


def test_each_search_and_write_is_a_span_with_counts_and_no_text(index, spans):
    documents = [{"_id": f"{SECRET}{n}", "text": f"{SECRET} {n}", SECRET: SECRET} for n in range(4)]
    acme, filter = index.scope("acme", [SECRET]), {SECRET: SECRET}
    acme.upsert(documents)
    acme.search(SECRET, 3, filter=filter, group_by="_id")
    acme.sync([*documents[:2], documents[2] | {"n": 1}], filter=filter)
    acme.update(filter=filter, set={"n": 1})
    acme.delete([f"{SECRET}0"])
    index.drop_tenant("acme")
    expected = [
        {"operation": "upsert", "stored": 4},
        {"operation": "search", "mode": "hybrid", "plan": "exact", "matching": 4, "hits": 3},
        {"operation": "sync", "stored": 1, "unchanged": 2, "deleted": 1},
        {"operation": "update", "matching": 3, "stored": 2},
        {"operation": "delete", "deleted": 1},
        {"operation": "drop_tenant"},
    ]
    for span, wanted in zip(spans(), expected, strict=True):
        assert facts(span).items() >= (wanted | {"tenant": "acme"}).items()
        is_search = wanted["operation"] == "search"
        assert span.name == ("retrieval search" if is_search else wanted["operation"])
        assert facts(span).get("gen_ai.operation.name") == ("retrieval" if is_search else None)
        assert SECRET not in span.to_json()
    assert facts(spans()[0]).keys() >= {"encode_ms", "write_ms"}
    assert facts(spans()[1]).keys() >= {"encode_ms", "filter_ms", "rank_ms", "load_ms"}


def test_a_failure_is_marked_by_its_type_alone(index, spans):
    with pytest.raises(DocumentError, match=SECRET):
        index.upsert([{"_id": SECRET, "text": {SECRET: 1}}])
    with pytest.raises(QueryError, match=SECRET):
        index.scope("acme").search(SECRET, fields=[SECRET])
    assert [facts(span)["error.type"] for span in spans()] == ["DocumentError", "QueryError"]
    for span in spans():
        assert not span.status.is_ok and SECRET not in span.to_json()


def test_a_span_is_the_child_of_the_applications(index, spans):
    with trace.get_tracer_provider().get_tracer("app").start_as_current_span("request"):
        index.scope("acme").search("refund")
    search, request = spans()
    assert (search.parent.span_id, facts(search)["hits"]) == (request.context.span_id, 0)


def test_without_an_sdk_opentelemetry_is_not_even_imported():
    code = """
import sys
from semantic_retriever import SemanticIndex
scope = SemanticIndex(mapping={"properties": {"text": {"type": "text"}}}).scope()
scope.upsert([{"_id": "a", "text": "refund"}])
assert scope.search("refund") and "opentelemetry" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
