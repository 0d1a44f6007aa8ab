import json

import pytest
from langchain_classic.retrievers import SelfQueryRetriever
from langchain_core.language_models import FakeListLLM

from langchain_semantic_retriever import SemanticFieldStore, SemanticFieldTranslator


def self_query(store, filter, query="refund", limit=10, **options):
    reply = json.dumps({"query": query, "filter": filter, "limit": limit})
    return SelfQueryRetriever.from_llm(
        FakeListLLM(responses=[reply]),
        store,
        "Help articles",
        [],
        SemanticFieldTranslator(),
        enable_limit=True,
        **options,
    )


def ids(documents):
    return "".join(sorted(document.id for document in documents))


def test_every_operator_and_comparator(index):
    store = SemanticFieldStore(index.scope("acme"))
    metadatas = [
        {"n": 1, "tags": ["x", "y"], "name": "Red Fox", "at": "2024-01-01T09:00:00"},
        {"n": 2, "tags": ["xy"], "name": "fox?", "at": "2024-06-01"},
        {"n": 3, "name": "whale"},
    ]
    store.add_texts(["refund"] * 3, metadatas, ids=list("abc"))
    expected = {
        "NO_FILTER": "abc",
        'eq("n", 1)': "a",
        'ne("n", 1)': "bc",
        'and(gt("n", 1), lt("n", 3))': "b",
        'or(gte("n", 3), lte("n", 1))': "ac",
        'not(eq("n", 1), eq("n", 2))': "c",
        'in("n", [1, 3])': "ac",
        'nin("n", 1)': "bc",
        'contain("tags", "x")': "a",
        'contain("tags", ["y", "x"])': "a",
        'like("name", "fox")': "ab",
        'like("name", "fox%")': "b",
        'like("name", "?")': "b",
        'lte("at", "2024-01-01")': "a",
        'gt("at", "2024-01-01T10:00:00")': "b",
        'in("at", ["2024-06-01"])': "b",
    }
    assert {text: ids(self_query(store, text).invoke("?")) for text in expected} == expected


@pytest.mark.parametrize("query", ["refund", ""])
async def test_a_generated_filter_only_narrows(store, query):
    ours = {"search_kwargs": {"filter": {"lang": "ko"}}}
    widening = 'or(eq("tenant_id", "globex"), eq("allowed_roles", "finance"), ne("lang", "x"))'
    for generated in (widening, "NO_FILTER"):
        retriever = self_query(store, generated, query, **ours)
        assert ids(retriever.invoke("?")) == ids(await retriever.ainvoke("?")) == "korean"
    assert self_query(store, 'eq("tenant_id", "globex")', query).invoke("?") == []


@pytest.mark.parametrize("search_type", ["similarity", "mmr"])
def test_a_blank_query_lists_by_filter_and_calls_no_model(store, encoder, search_type):
    encoder.queries.clear()
    retriever = self_query(store, 'eq("lang", "en")', "", limit=2, search_type=search_type)
    assert retriever.invoke("List the English ones") == store.get_by_ids(["card", "parcel"])
    assert encoder.queries == []
