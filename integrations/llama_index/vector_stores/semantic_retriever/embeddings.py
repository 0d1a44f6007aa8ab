"""LlamaIndex's embed models as encoders, and the placeholder that leaves embedding to us."""

import asyncio
from dataclasses import dataclass

from llama_index.core.base.embeddings.base import BaseEmbedding

from semantic_retriever import Encoder, MappingError
from semantic_retriever.adapters import brief


class DeferredEmbedding(BaseEmbedding):
    """An embed model that computes nothing, so that the store embeds each text, once.

    A `VectorStoreIndex` insists on an embed model, and an `IngestionPipeline` silently drops the
    nodes that have no embedding. Both are content with an empty one.
    """

    @classmethod
    def class_name(cls) -> str:
        return "DeferredEmbedding"

    def _get_text_embedding(self, text: str) -> list[float]:
        return []

    def _get_query_embedding(self, query: str) -> list[float]:
        return []

    async def _aget_query_embedding(self, query: str) -> list[float]:
        return []


@dataclass(frozen=True)
class _EmbedModelEncoder:
    model: BaseEmbedding

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return self.model.get_text_embedding_batch(texts)

    def embed_query(self, text: str) -> list[float]:
        return self.model.get_query_embedding(text)

    async def aembed_documents(self, texts: list[str]) -> list[list[float]]:
        # LlamaIndex's default for these two calls the plain method, which would block the loop.
        hooks, kind = ("_aget_text_embedding", "_aget_text_embeddings"), type(self.model)
        if all(getattr(kind, name) is getattr(BaseEmbedding, name) for name in hooks):
            return await asyncio.to_thread(self.embed_documents, texts)
        return await self.model.aget_text_embedding_batch(texts)

    async def aembed_query(self, text: str) -> list[float]:
        return await self.model.aget_query_embedding(text)


def as_encoder(embedding: object) -> Encoder | None:
    if isinstance(embedding, BaseEmbedding):
        return _EmbedModelEncoder(embedding)
    if not isinstance(embedding, Encoder | None):
        raise MappingError(f"An embed model must be a BaseEmbedding, not {brief(embedding)}.")
    return embedding
