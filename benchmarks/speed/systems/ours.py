"""semantic-retriever, through its public API, with a new scope for each query."""

from functools import partial

from benchmarks.speed.systems import System
from benchmarks.speed.workload import K
from semantic_retriever import ALL_ROLES, Mmr, SemanticIndex

_PARAGRAPHS = [{"algorithm": "delimiter", "parameters": {"max_chunk_limit": -1}}]
# No peer corrects typos. The variants that use our defaults do.
_KINDS = {"dense": {"mode": "semantic"}, "hybrid": {"fusion": "rrf", "typos": False}}


class Ours(System):
    def __init__(self, folder, workload, passages_per_document=None):
        self._length = passages_per_document or workload.shape.passages_per_document
        field = {"type": "semantic", "model_id": "ready"}
        if self._length > 1:
            field["chunking"] = _PARAGRAPHS
        self._unit = "passage" if self._length > 1 else "document"
        mapping = {"properties": {"text": field}}
        self.index = SemanticIndex(folder, mapping, models={"ready": workload})
        self.dense = partial(self.search, **_KINDS["dense"])
        self.hybrid = partial(self.search, **_KINDS["hybrid"])
        self.mmr = partial(self.dense, mmr=Mmr(lambda_mult=0.5, fetch_k=20))

    def documents(self, batch):
        """The peers store a row for each passage, where we store whole documents and split them."""
        for start in range(0, len(batch.ids), self._length):
            text = "\n\n".join(batch.texts[start : start + self._length])
            yield {"_id": batch.ids[start], "text": text, **batch.metadatas[start]}

    def add(self, batch):
        self.index.upsert(self.documents(batch))

    def close(self):
        self.index.close()

    def scope(self, query, **options):
        return self.index.scope(query.tenant, query.roles or ALL_ROLES, **options)

    def search(self, query, scope=None, **options):
        scope = scope or self.scope(query)
        hits = scope.search(query.text, K, filter=_filter(query), unit=self._unit, **options)
        return {hit.text: hit.source for hit in hits}

    def get(self, query):
        return self.scope(query).get(query.ids[:: self._length])

    def count(self, query):
        return self.scope(query).count(_filter(query))

    def scan(self, query):
        return sum(1 for _ in self.scope(query).scan(_filter(query)))

    def facets(self, query):
        return self.scope(query).facets("category", _filter(query))

    def update(self, query, values):
        self.scope(query).update(filter=_filter(query), set=values)

    def delete(self, query):
        self.scope(query).delete(query.ids[:: self._length])

    def variants(self):
        variants = {
            ("default fusion", "hybrid"): self.search,
            ("default fusion, LangChain", "hybrid"): self._langchain({}),
        }
        for kind, options in _KINDS.items():
            variants |= {
                ("exact plan", kind): partial(self.search, plan="exact", **options),
                ("chroma plan", kind): partial(self.search, plan="chroma", **options),
                ("LangChain", kind): self._langchain(options),
                ("LlamaIndex", kind): self._llamaindex(kind),
                ("tool", kind): self._tool(options),
            }
            if self._length > 1:  # A node is a whole document, and the truth lists passages.
                del variants["LlamaIndex", kind]
        return variants

    def _langchain(self, options):
        from langchain_semantic_retriever import SemanticFieldStore

        retriever = SemanticFieldStore(self.scope).as_retriever(k=K, **options)

        def search(query):
            found = retriever.invoke(query.text, _config(query), filter=_filter(query))
            return {document.page_content: document.metadata for document in found}

        return search

    def _llamaindex(self, kind):
        from llama_index.vector_stores.semantic_retriever import SemanticFieldStore

        options = _KINDS[kind] if kind == "hybrid" else {"vector_store_query_mode": "default"}

        def search(query):
            store = SemanticFieldStore(self.scope(query))
            retriever = store.as_retriever(similarity_top_k=K, filter=_filter(query), **options)
            return {hit.text: hit.metadata for hit in retriever.retrieve(query.text)}

        return search

    def _tool(self, options):
        from langchain_semantic_retriever import SemanticFieldStore

        fields = {"category": str, "score": int}
        store = SemanticFieldStore(self.scope)
        tool = store.as_tool(k=K, filterable=fields, metadata=list(fields), **options)

        def search(query):
            arguments = {"query": query.text}
            if query.category:
                arguments |= {"category": query.category, "score": {"gte": query.least}}
            call = {"type": "tool_call", "id": "1", "name": tool.name, "args": arguments}
            cited = tool.invoke(call, _config(query)).artifact
            return {document.page_content: document.metadata for document in cited}

        return search


def _filter(query):
    """The conditions that the scope does not hold."""
    in_scope = ("tenant_id", "allowed_roles")
    return {key: {op: value} for key, op, value in query.conditions if key not in in_scope} or None


def _config(query):
    return {"configurable": {"context": query}}
