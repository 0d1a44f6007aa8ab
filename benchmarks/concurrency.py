"""100 concurrent searches with a model that takes 300 ms: python -m benchmarks.concurrency"""

import asyncio
import statistics
import time

from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.vectorstores import InMemoryVectorStore
from llama_index.vector_stores.semantic_retriever import SemanticFieldStore as LlamaIndexStore
from mcp import Client

from langchain_semantic_retriever import SemanticFieldStore
from semantic_retriever import SemanticIndex
from semantic_retriever_mcp import create_server

SEARCHES, DOCUMENTS, DELAY, ROUNDS = 100, 100, 0.3, 5
MAPPING = {"properties": {"text": {"type": "semantic", "model_id": "hosted"}}}


class HostedModel(DeterministicFakeEmbedding):
    """Answers a query as late as a model behind an API does."""

    def embed_query(self, text):
        time.sleep(DELAY)
        return super().embed_query(text)

    async def aembed_query(self, text):
        await asyncio.sleep(DELAY)
        return super().embed_query(text)


async def seconds(search, turn):
    """No query is repeated, so no cache can answer one."""
    start = time.perf_counter()
    found = await asyncio.gather(*(search(f"refund {turn} {n}") for n in range(SEARCHES)))
    assert all(found)
    return time.perf_counter() - start


async def main():
    model = HostedModel(size=384)
    texts = [f"Article {n} says that a refund takes {n % 30} days." for n in range(DOCUMENTS)]
    with SemanticIndex(mapping=MAPPING, models={"hosted": model}) as index:
        store = SemanticFieldStore(scope := index.scope("acme"))
        store.add_texts(texts)
        async with Client(create_server(scope)) as client:
            in_memory = InMemoryVectorStore.from_texts(texts, model)
            searches = {
                "LangChain's in-memory store": in_memory.as_retriever().ainvoke,
                "Ours: LangChain retriever": store.as_retriever().ainvoke,
                "Ours: LangChain tool": store.as_tool().ainvoke,
                "Ours: LlamaIndex retriever": LlamaIndexStore(scope).as_retriever().aretrieve,
                "Ours: MCP, in process": lambda query: client.call_tool("search", {"query": query}),
            }
            times = {name: [] for name in searches}
            for turn in range(ROUNDS):
                for number, (name, search) in enumerate(searches.items()):
                    times[name].append(await seconds(search, f"{turn} {number}"))
    medians = {name: statistics.median(taken) for name, taken in times.items()}
    peer = next(iter(medians.values()))
    print(f"| {SEARCHES} searches at once | Seconds | Against the first |\n|---|--:|--:|")
    for name, median in medians.items():
        print(f"| {name} | {median:.2f} | {median / peer:.2f}x |")


if __name__ == "__main__":
    asyncio.run(main())
