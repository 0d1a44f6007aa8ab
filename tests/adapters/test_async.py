"""Async calls await the model's own async methods, through every door."""

import asyncio
import threading

import pytest
from llama_index.core import Document
from llama_index.vector_stores.semantic_retriever import SemanticFieldStore as LlamaIndexStore
from mcp import Client
from pydantic import Field

from langchain_semantic_retriever import MemoryStore
from langchain_semantic_retriever import SemanticFieldStore as LangChainStore
from semantic_retriever import ScopeError
from semantic_retriever_mcp import create_server
from tests.fakes import WordEncoder, field
from tests.llamaindex_adapter.doubles import WordEmbedding

#: More than any pool has threads.
CALLS = 70
USER = {"configurable": {"context": object()}}


class Hosted(WordEncoder):
    """Answers an awaited query only once all of them are waiting, and a repeated one at once."""

    def __init__(self):
        super().__init__()
        self.waiting, self.awaited = asyncio.Barrier(CALLS), []
        self.answered, self.timed_out = set(), []

    async def aembed_query(self, text):
        try:
            if text not in self.answered:
                await asyncio.wait_for(self.waiting.wait(), 60)
        except TimeoutError:  # The library would ask again, and the test would pass.
            self.timed_out.append(text)
        self.answered.add(text)
        return self.vector(text)

    async def aembed_documents(self, texts):
        self.awaited += texts
        return list(map(self.vector, texts))


@pytest.fixture
def encoder():
    return Hosted()


@pytest.fixture
def scope(index, encoder):
    index.scope("acme").upsert([{"_id": "a", "text": "red fox"}])
    encoder.take_embedded()
    encoder.queries.clear()
    return index.scope("acme")


async def all_find_the_fox(search, encoder):
    encoder.answered.clear()
    found = await asyncio.gather(*(search(f"fox {n}") for n in range(CALLS)))
    assert all("red fox" in str(result) for result in found)
    assert (len(encoder.answered), encoder.timed_out) == (CALLS, [])


async def test_no_thread_waits_for_a_query_in_any_door(scope, encoder):
    asked = []

    def counted():
        asked.append(1)
        return scope

    async def awaited(_):
        return scope

    (memory := MemoryStore(scope)).put(("a",), "k", {"text": "red fox"})
    async with Client(create_server(scope)) as client:
        for search in (
            LangChainStore(scope).as_retriever().ainvoke,
            LangChainStore(scope).amax_marginal_relevance_search,
            lambda query: LangChainStore(awaited).as_retriever().ainvoke(query, USER),
            lambda query: LangChainStore(awaited).as_tool().ainvoke(query, USER),
            LlamaIndexStore(counted).as_retriever().aretrieve,
            LlamaIndexStore(scope).as_tool().acall,
            LlamaIndexStore(counted).as_tool().acall,
            lambda query: memory.asearch(("a",), query=query),
            lambda query: client.call_tool("search", {"query": query}),
        ):
            await all_find_the_fox(search, encoder)
    assert (encoder.queries, len(asked)) == ([], 2 * CALLS)


async def test_an_external_fields_model_is_awaited_too(open_index, encoder):
    store = LangChainStore(open_index(field(model_id="external")).scope(), embedding=encoder)
    await store.aadd_texts(["red fox"])
    await all_find_the_fox(store.asimilarity_search, encoder)
    assert encoder.awaited == ["red fox"] and not any("fox" in query for query in encoder.queries)


async def test_writes_await_the_model(scope, encoder):
    await LangChainStore(scope).aadd_texts(iter(["one"]))
    await LlamaIndexStore(scope).as_index().ainsert(Document(text="two"))
    await MemoryStore(scope).aput(("a",), "k", {"n": "three"})
    assert (encoder.awaited, encoder.take_embedded()) == (["one", "two", "n: three"], [])


async def test_llamaindexs_models_are_awaited_but_never_block_the_loop():
    class Model(WordEmbedding):
        calls: list = Field(default_factory=list)

        def _get_text_embedding(self, text):
            self.calls.append((text, threading.current_thread() is threading.main_thread()))
            return super()._get_text_embedding(text)

    store = LlamaIndexStore(embedding=(model := Model()))
    model.calls.clear()
    await store.as_index().ainsert(Document(text="red fox"))
    assert await store.as_retriever().aretrieve("fox")
    assert model.calls == [("red fox", False), ("fox", True)]


async def test_an_async_scope_function_is_refused_in_a_plain_call_and_when_it_fails(scope):
    async def awaited():
        return scope

    async def failing():
        raise KeyError("SECRET")

    assert await LangChainStore(awaited).aget_by_ids(["a"])
    with pytest.raises(ScopeError, match="async twin"):
        LangChainStore(awaited).get_by_ids(["a"])
    with pytest.raises(ScopeError, match="read-only"):
        await LangChainStore(awaited, read_only=True).adelete(["a"])
    with pytest.raises(ScopeError, match=r"raised KeyError\. Check"):
        await LangChainStore(failing).asimilarity_search("fox")
