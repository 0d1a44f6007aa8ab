"""Synchronous calls that are awaited use the model's own async methods."""

import asyncio
import threading

import pytest
from langchain_core.embeddings import Embeddings

from semantic_retriever import ModelError, QueryError
from semantic_retriever.encoders import awaiting
from tests.fakes import WordEncoder, ids

DOCUMENTS = [{"_id": str(n), "text": f"note n{n}"} for n in range(100)]


class AsyncEncoder(WordEncoder):
    def __init__(self):
        super().__init__()
        self.awaited, self.loops = [], set()

    async def before(self, text):
        """Tests replace this."""

    async def aembed_query(self, text):
        self.awaited.append(text)
        self.loops.add(asyncio.get_running_loop())
        await self.before(text)
        return self.vector(text)

    async def aembed_documents(self, texts):
        return [await self.aembed_query(text) for text in texts]


@pytest.fixture
def encoder():
    return AsyncEncoder()


@pytest.fixture
def scope(index, encoder):
    index.upsert(DOCUMENTS)
    encoder.take_embedded(), encoder.queries.clear()
    return index.scope()


async def test_a_hundred_searches_wait_for_the_model_at_once_with_no_thread_each(scope, encoder):
    all_waiting, threads = asyncio.Barrier(100), threading.active_count()
    encoder.before = lambda text: asyncio.wait_for(all_waiting.wait(), 60)
    found = await asyncio.gather(*(awaiting.run(scope.search, f"n{n}", k=1) for n in range(100)))
    assert [hits[0].id for hits in found] == [str(n) for n in range(100)]
    assert (encoder.queries, len(encoder.awaited)) == ([], 100)
    assert encoder.loops == {asyncio.get_running_loop()}
    assert threading.active_count() < threads + 40
    assert ids(scope.search("n1", 1)) == ["1"] and encoder.queries == ["n1"]


@pytest.mark.parametrize("count", [0, 2, 30])
async def test_each_of_a_functions_queries_is_embedded_once(scope, encoder, count):
    queries = [f"n{n}" for n in range(count)]
    found = await awaiting.run(lambda: [scope.search(query, 1)[0].text for query in queries])
    assert (found, encoder.awaited) == ([f"note {query}" for query in queries], queries)


@pytest.mark.parametrize("run", [awaiting.run, awaiting.run_once])
@pytest.mark.parametrize(("cause", "kind"), [(TimeoutError, ModelError), (KeyError, QueryError)])
async def test_failures_are_those_of_the_plain_call(scope, encoder, run, cause, kind):
    async def before(text):
        if text == "bad":
            raise cause

    encoder.before = before
    with pytest.raises(kind) as failure:
        await run(scope.search, "bad")
    assert isinstance(failure.value.__cause__, cause) and not encoder.queries


async def test_writes_leave_the_loops_threads_to_the_model(scope, encoder):
    encoder.before = lambda text: asyncio.to_thread(str)
    writes = (awaiting.run_once(scope.upsert, [document]) for document in DOCUMENTS[:40])
    assert len(await asyncio.wait_for(asyncio.gather(*writes), 60)) == 40
    assert (encoder.batches, len(encoder.awaited)) == ([], 40)


async def test_a_cancelled_write_frees_its_thread(scope, encoder):
    asked, left = asyncio.Event(), threading.Event()

    async def before(text):
        asked.set()
        await asyncio.Event().wait()

    def write():
        try:
            scope.upsert([{"_id": "new", "text": "new"}])
        finally:
            left.set()

    encoder.before = before
    task = asyncio.create_task(awaiting.run_once(write))
    await asked.wait()
    task.cancel()
    assert await asyncio.to_thread(left.wait, 60) and not scope.get(["new"])


class Plain(WordEncoder, Embeddings):
    pass


class Prefixed(AsyncEncoder):
    def embed_query(self, text):
        return super().embed_query(f"query {text}")


@pytest.mark.parametrize("kind", [WordEncoder, Plain, Prefixed])
async def test_an_async_method_that_is_only_inherited_is_not_used(open_index, kind):
    scope, starts = open_index(models={"words": (encoder := kind())}).scope(), []
    await awaiting.run(lambda: starts.append(1) or scope.search("note"))
    assert len(starts) == 1 and encoder.queries[-1].endswith("note")
