"""Chroma, through each framework's own store."""

from functools import cache

import chromadb

from benchmarks.speed.systems import System
from benchmarks.speed.workload import DEPTH, RANK_CONSTANT, K

_COSINE = {"hnsw": {"space": "cosine"}}


class _Chroma(System):
    def __init__(self, folder):
        settings = chromadb.Settings(anonymized_telemetry=False)
        self._client = chromadb.PersistentClient(folder, settings)

    def close(self):
        self._client.close()


class LangChainChroma(_Chroma):
    def __init__(self, folder, workload):
        from langchain_chroma import Chroma

        super().__init__(folder)
        self._workload = workload
        self._store = Chroma("bench", self, client=self._client, collection_configuration=_COSINE)
        self._bm25 = cache(self._keyword_retriever)

    def embed_documents(self, texts):
        """The store cannot take a matrix."""
        return list(self._workload.embed_documents(texts))

    def embed_query(self, text):
        return self._workload.embed_query(text)

    def add(self, batch):
        self._store.add_texts(batch.texts, batch.metadatas, batch.ids)

    def dense(self, query):
        return _by_text(self._store.similarity_search(query.text, K, _where(query)))

    def hybrid(self, query):
        from langchain_classic.retrievers import EnsembleRetriever

        dense = self._store.as_retriever(search_kwargs={"k": DEPTH, "filter": _where(query)})
        ensemble = EnsembleRetriever(retrievers=[self._bm25(query.tenant), dense], c=RANK_CONSTANT)
        return _by_text(ensemble.invoke(query.text)[:K])

    def _keyword_retriever(self, tenant):
        """BM25Retriever has no filter. One per tenant keeps tenants apart, but not roles."""
        from langchain_community.retrievers import BM25Retriever

        batch = self._workload.batch(self._workload.rows_of(tenant))
        return BM25Retriever.from_texts(batch.texts, batch.metadatas, batch.ids, k=DEPTH)


class LlamaIndexChroma(_Chroma):
    def __init__(self, folder, workload):
        from llama_index.vector_stores.chroma import ChromaVectorStore

        super().__init__(folder)
        collection = self._client.get_or_create_collection(
            "bench", configuration=_COSINE, embedding_function=None
        )
        self._store = ChromaVectorStore(chroma_collection=collection)

    def add(self, batch):
        from llama_index.core.schema import TextNode

        nodes = [
            TextNode(id_=key, text=text, metadata=metadata, embedding=vector.tolist())
            for key, text, metadata, vector in zip(*batch, strict=True)
        ]
        self._store.add(nodes)

    def dense(self, query):
        from llama_index.core.vector_stores import VectorStoreQuery

        request = VectorStoreQuery(query.vector.tolist(), similarity_top_k=K)
        nodes = self._store.query(request, where=_where(query)).nodes
        return {node.text: node.metadata for node in nodes}


def _where(query):
    clauses = [
        {key: {op: list(value) if op == "$in" else value}} for key, op, value in query.conditions
    ]
    return {"$and": clauses} if len(clauses) > 1 else clauses[0]


def _by_text(documents):
    return {document.page_content: document.metadata for document in documents}
