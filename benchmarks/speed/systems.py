"""Each system, set up as its documentation advises.

`searches` maps (variant, kind) to a function from a query to the ids of its top 10, with text
and metadata loaded.
"""

from functools import cache, partial


class Ours:
    def __init__(self, folder, workload):
        from langchain_semantic_retriever import SemanticFieldStore
        from semantic_retriever import ALL_ROLES, SemanticIndex

        mapping = {"properties": {"text": {"type": "semantic", "model_id": "ready"}}}
        self._index = SemanticIndex(folder, mapping, models={"ready": workload})
        self._store, self._all_roles = SemanticFieldStore, ALL_ROLES
        self.searches = {
            (variant, kind): partial(self._search, mode=mode, plan=plan)
            for variant, plan in [
                ("ours", "auto"),
                ("ours, exact", "exact"),
                ("ours, Chroma", "chroma"),
            ]
            for kind, mode in [("dense", "semantic"), ("hybrid", "hybrid")]
        }

    def add(self, ids, texts, metadatas, vectors):
        rows = zip(ids, texts, metadatas, strict=True)
        self._index.upsert({"_id": key, "text": text, **metadata} for key, text, metadata in rows)

    def finish(self):
        self._index.close()

    def _search(self, query, **options):
        store = self._store(self._index.scope(query.tenant, query.roles or self._all_roles))
        filter = query.category and {"category": query.category, "score": {"$gte": query.least}}
        return [one.id for one in store.similarity_search(query.text, 10, filter=filter, **options)]


def _where(query):
    tenant = {"tenant_id": query.tenant}
    if not query.category:
        return tenant
    roles = {"allowed_roles": {"$in": list(query.roles)}}
    return {"$and": [tenant, {"category": query.category}, {"score": {"$gte": query.least}}, roles]}


def _chroma(folder):
    import chromadb

    return chromadb.PersistentClient(folder, chromadb.Settings(anonymized_telemetry=False))


_COSINE = {"hnsw": {"space": "cosine"}}


class LangChainChroma:
    def __init__(self, folder, workload):
        from langchain_chroma import Chroma

        self._client, self._workload = _chroma(folder), workload
        self._store = Chroma(
            "bench", workload, client=self._client, collection_configuration=_COSINE
        )
        self._bm25 = cache(self._keyword_retriever)
        self.searches = {
            ("langchain-chroma", "dense"): self._dense,
            ("langchain-chroma", "hybrid"): self._hybrid,
        }

    def add(self, ids, texts, metadatas, vectors):
        self._store.add_texts(texts, metadatas, ids)

    def finish(self):
        self._client.close()

    def _dense(self, query):
        return [one.id for one in self._store.similarity_search(query.text, 10, _where(query))]

    def _keyword_retriever(self, tenant):
        """BM25Retriever has no filter. One per tenant keeps tenants apart, but not roles."""
        from langchain_community.retrievers import BM25Retriever

        ids, texts, metadatas, _ = self._workload.passages(self._workload.rows_of(tenant))
        return BM25Retriever.from_texts(texts, metadatas, ids, k=10)

    def _hybrid(self, query):
        from langchain_classic.retrievers import EnsembleRetriever

        dense = self._store.as_retriever(search_kwargs={"k": 10, "filter": _where(query)})
        ensemble = EnsembleRetriever(retrievers=[self._bm25(query.tenant), dense])
        self._workload.expect(query)
        return [one.id for one in ensemble.invoke(query.text)[:10]]


class LlamaIndexChroma:
    def __init__(self, folder, workload):
        from llama_index.vector_stores.chroma import ChromaVectorStore

        self._client = _chroma(folder)
        collection = self._client.get_or_create_collection(
            "bench", configuration=_COSINE, embedding_function=None
        )
        self._store = ChromaVectorStore(chroma_collection=collection)
        self.searches = {("LlamaIndex Chroma", "dense"): self._dense}

    def add(self, ids, texts, metadatas, vectors):
        from llama_index.core.schema import TextNode

        rows = zip(ids, texts, metadatas, vectors.tolist(), strict=True)
        self._store.add([TextNode(id_=i, text=t, metadata=m, embedding=v) for i, t, m, v in rows])

    def finish(self):
        self._client.close()

    def _dense(self, query):
        from llama_index.core.vector_stores import VectorStoreQuery

        asked = VectorStoreQuery(query.vector.tolist(), similarity_top_k=10)
        return self._store.query(asked, where=_where(query)).ids


class Lance:
    def __init__(self, folder, workload):
        import lancedb

        self._db = lancedb.connect(folder)
        self._table = self._db.open_table("bench") if self._db.list_tables().tables else None
        self.searches = {("LanceDB", "dense"): self._dense, ("LanceDB", "hybrid"): self._hybrid}

    def add(self, ids, texts, metadatas, vectors):
        import pyarrow as pa

        columns = {key: [metadata[key] for metadata in metadatas] for key in metadatas[0]}
        vector = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        batch = pa.table({"id": ids, "text": texts, "vector": vector, **columns})
        if self._table is None:
            self._table = self._db.create_table("bench", batch)
        else:
            self._table.add(batch)

    def finish(self):
        from datetime import timedelta

        from lancedb.index import FTS, Bitmap, BTree, IvfSq

        self._table.optimize(cleanup_older_than=timedelta(0))
        indexes = dict.fromkeys(("tenant_id", "category", "allowed_roles"), Bitmap())
        indexes |= {"score": BTree(), "text": FTS(), "vector": IvfSq(distance_type="cosine")}
        for column, config in indexes.items():
            self._table.create_index(column, config=config)

    def _dense(self, query):
        return self._run(self._table.search(query.vector), query)

    def _hybrid(self, query):
        search = self._table.search(query_type="hybrid").vector(query.vector).text(query.text)
        return self._run(search, query)

    def _run(self, search, query):
        where = f"tenant_id = '{query.tenant}'"
        if query.category:
            where += f" AND category = '{query.category}' AND score >= {query.least}"
            where += f" AND allowed_roles IN {query.roles}"
        columns = ["id", "text", "tenant_id", "category", "score", "allowed_roles"]
        search = search.distance_type("cosine").where(where, prefilter=True).select(columns)
        return [row["id"] for row in search.limit(10).to_list()]


SYSTEMS = {
    "ours": Ours,
    "langchain-chroma": LangChainChroma,
    "LlamaIndex Chroma": LlamaIndexChroma,
    "LanceDB": Lance,
}
