"""The retriever."""

from dataclasses import replace
from typing import Any

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.callbacks import CallbackManager
from llama_index.core.constants import DEFAULT_SIMILARITY_TOP_K
from llama_index.core.schema import NodeWithScore, QueryBundle
from llama_index.core.vector_stores.types import (
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryMode,
    VectorStoreQueryResult,
)

from semantic_retriever import QueryError

from .queries import checked_mode
from .vector_store import ScopedVectorStore


class SemanticFieldRetriever(BaseRetriever):
    """What `store.as_retriever()` returns.

    The named options are those of `VectorIndexRetriever`, but the mode is hybrid by default. Any
    others go to `SemanticFieldStore.query`, as `vector_store_kwargs` do.
    """

    def __init__(
        self,
        store: ScopedVectorStore,
        *,
        similarity_top_k: int = DEFAULT_SIMILARITY_TOP_K,
        vector_store_query_mode: VectorStoreQueryMode | str = VectorStoreQueryMode.HYBRID,
        filters: MetadataFilters | None = None,
        alpha: float | None = None,
        node_ids: list[str] | None = None,
        doc_ids: list[str] | None = None,
        sparse_top_k: int | None = None,
        hybrid_top_k: int | None = None,
        vector_store_kwargs: dict[str, Any] | None = None,
        embed_model: object = None,
        callback_manager: CallbackManager | None = None,
        object_map: dict[str, Any] | None = None,
        verbose: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(callback_manager, object_map, verbose=verbose)
        for name in options.keys() & (vector_store_kwargs or {}):
            raise QueryError(f"{name!r} is given twice, once in 'vector_store_kwargs'.")
        self._options = options | (vector_store_kwargs or {})
        self.similarity_top_k = similarity_top_k
        self._query = VectorStoreQuery(
            mode=vector_store_query_mode,  # type: ignore[arg-type]
            filters=filters,
            alpha=alpha,
            node_ids=node_ids,
            doc_ids=doc_ids,
            sparse_top_k=sparse_top_k,
            hybrid_top_k=hybrid_top_k,
        )
        checked_mode(self._query, self._options)
        self._store = store.with_embed_model(embed_model)

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return _scored(self._store.query(self._asking(query_bundle), **self._options))

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return _scored(await self._store.aquery(self._asking(query_bundle), **self._options))

    def _asking(self, query_bundle: QueryBundle) -> VectorStoreQuery:
        return replace(
            self._query,
            # A query transform such as HyDE puts the text to search for in embedding_strs.
            query_str="\n".join(query_bundle.embedding_strs),
            query_embedding=query_bundle.embedding,
            similarity_top_k=self.similarity_top_k,
        )


def _scored(result: VectorStoreQueryResult) -> list[NodeWithScore]:
    scored = zip(result.nodes or (), result.similarities or (), strict=True)
    return [NodeWithScore(node=node, score=score) for node, score in scored]
