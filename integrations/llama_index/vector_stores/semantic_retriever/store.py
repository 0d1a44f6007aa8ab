"""The vector store."""

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, Self

from llama_index.core.schema import BaseNode
from llama_index.core.tools import FunctionTool, ToolMetadata
from llama_index.core.vector_stores.types import (
    BasePydanticVectorStore,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryResult,
)
from pydantic import Field, PrivateAttr

from semantic_retriever import DocumentError, Encoder, Scope, ScopeError
from semantic_retriever.access import OMITTED, Marker, Roles
from semantic_retriever.adapters.opening import open_index
from semantic_retriever.adapters.tool import SearchTool
from semantic_retriever.documents import PARENT_KEY, Json
from semantic_retriever.errors import brief

from .corpus import Corpus
from .embeddings import as_encoder
from .filters import of_documents, translate
from .identity import Identity, scope_now
from .queries import is_listing, search_arguments
from .tool import function_tool
from .versions import superseded, version

if TYPE_CHECKING:
    from .index import SemanticFieldIndex
    from .retriever import SemanticFieldRetriever


# There is no __len__: StorageContext would replace an empty, falsy store with its own.
class SemanticFieldStore(BasePydanticVectorStore):
    """A LlamaIndex vector store that reads and writes within one scope.

    Args:
        scope: A scope, or a function that returns each request's. The function reads a
            `ContextVar`, or for `as_tool` may take the agent's `Context` and be async.
            Without either, the store opens an index itself.
        embedding: The model of the index that the store opens. Beside a scope, the model that
            makes the missing vectors of an "external" field.
        persist_directory: That index's folder. Without one it is temporary.
        tenant: The tenant within that index.
        roles: The roles within that index.
        content_field: The semantic field that holds a node's text. The first, by default.
    """

    stores_text: bool = True
    content_field: str | None = Field(None, frozen=True)

    _identity: Identity | None = PrivateAttr(None)
    _encoder: Encoder | None = PrivateAttr(None)

    def __init__(
        self,
        scope: Identity | None = None,
        *,
        embedding: object = None,
        persist_directory: str | os.PathLike[str] | None = None,
        tenant: str | Literal[Marker.OMITTED] = OMITTED,
        roles: Roles = (),
        content_field: str | None = None,
    ) -> None:
        encoder = as_encoder(embedding)
        if scope is None:
            scope = open_index(persist_directory, encoder).scope(tenant, roles)
            encoder = None if encoder in scope.encoders.values() else encoder
        elif not isinstance(scope, Scope) and not callable(scope):
            raise ScopeError(f"'scope' must come from index.scope(tenant), not {brief(scope)}.")
        elif persist_directory is not None or tenant is not OMITTED or roles != ():
            raise ScopeError("Give a scope, or persist_directory, tenant and roles, not both.")
        external = True  # For all that is known before a request comes.
        if isinstance(scope, Scope):
            corpus = Corpus.of(scope, content_field, encoder)
            content_field, external = corpus.field, corpus.external is not None
        super().__init__(content_field=content_field, is_embedding_query=external)  # type: ignore[call-arg]
        self._identity, self._encoder = scope, encoder

    @classmethod
    def class_name(cls) -> str:
        return "SemanticFieldStore"

    @classmethod
    def from_dict(cls, data: Json, **kwargs: Any) -> Self:
        """The output of `to_dict` names no index or tenant, so pass `scope=` to use the result."""
        if kwargs:
            if kwargs.get("scope") is None and kwargs.get("persist_directory") is None:
                raise ScopeError("Pass the scope too: from_dict(data, scope=...).")
            return cls(**{"content_field": data.get("content_field"), **kwargs})
        return cls.model_construct(**{name: data[name] for name in data.keys() & cls.model_fields})

    def __reduce__(self) -> tuple[Any, ...]:
        # The inherited way runs __init__ again, which would open an index that nobody asked for.
        return type(self).from_dict, (self.to_dict(),)

    @property
    def scope(self) -> Scope:
        """The scope, or that of the current request."""
        return scope_now(self._source())

    @property
    def client(self) -> Scope:
        return self.scope

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        """Store nodes, then drop those that an earlier version of their documents left."""
        corpus, nodes, progress = self._corpus(), list(nodes), kwargs.pop("show_progress", False)
        _refuse_options("add", kwargs)
        scope, records = corpus.scope, corpus.records(nodes)
        parents = {node.ref_doc_id for node in nodes if version(node)}
        # Read first, so that two concurrent writers cannot each delete the other's nodes.
        earlier = corpus.nodes(scope.scan({PARENT_KEY: {"$in": parents}})) if parents else []
        ids = scope.upsert(records, progress=progress)
        if stale := superseded(earlier, nodes):
            scope.delete(stale)
        return ids

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        """Search. `kwargs` takes `filter`, the MMR options and those of `Scope.search`.

        Filters with no query, as an auto-retriever may send, list nodes in id order, scored 0.
        """
        corpus = self._corpus()
        arguments = search_arguments(query, kwargs, corpus.scope)
        if is_listing(query) and "min_relevance" not in arguments:
            nodes = corpus.nodes(islice(corpus.scope.scan(arguments["filter"]), arguments["k"]))
            scores = [0.0] * len(nodes)
        else:
            hits = corpus.search(query.query_str, vector=query.query_embedding, **arguments)
            nodes, scores = corpus.nodes(hits), [hit.score for hit in hits]
        if (shown := query.output_fields) is not None:
            for node in nodes:
                node.metadata = {key: node.metadata[key] for key in shown if key in node.metadata}
        return VectorStoreQueryResult(nodes, scores, [node.node_id for node in nodes])

    def get_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | Json | None = None
    ) -> list[BaseNode]:
        """The nodes that have one of the ids and pass the filters. With neither, all of them."""
        corpus = self._corpus()
        scope = corpus.scope.narrow(filter=translate(filters, corpus.scope))
        return corpus.nodes(scope.scan() if node_ids is None else scope.get(node_ids))

    def delete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        """Delete the nodes of one document."""
        _refuse_options("delete", delete_kwargs)
        if not isinstance(ref_doc_id, str):
            raise DocumentError(
                f"delete() takes one document's id, not {brief(ref_doc_id)}. "
                "For a list of node ids, use delete_nodes()."
            )
        self.scope.delete(filter=of_documents([ref_doc_id]))

    def delete_nodes(
        self,
        node_ids: list[str] | None = None,
        filters: MetadataFilters | Json | None = None,
        **delete_kwargs: Any,
    ) -> None:
        """Delete the nodes that have one of the ids and pass the filters. It needs either."""
        _refuse_options("delete_nodes", delete_kwargs)
        scope = self.scope
        scope.delete(node_ids, translate(filters, scope))

    def clear(self) -> None:
        """Delete every node that the scope can see."""
        self.scope.clear()

    async def async_add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        return await asyncio.to_thread(self.add, nodes, **kwargs)

    async def aquery(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        return await asyncio.to_thread(self.query, query, **kwargs)

    async def aget_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | Json | None = None
    ) -> list[BaseNode]:
        return await asyncio.to_thread(self.get_nodes, node_ids, filters)

    async def adelete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        await asyncio.to_thread(self.delete, ref_doc_id, **delete_kwargs)

    async def adelete_nodes(
        self,
        node_ids: list[str] | None = None,
        filters: MetadataFilters | Json | None = None,
        **delete_kwargs: Any,
    ) -> None:
        await asyncio.to_thread(self.delete_nodes, node_ids, filters, **delete_kwargs)

    async def aclear(self) -> None:
        await asyncio.to_thread(self.clear)

    def as_index(self, **options: Any) -> "SemanticFieldIndex":
        """A `VectorStoreIndex` that embeds once. See `SemanticFieldIndex` for the options."""
        from .index import SemanticFieldIndex

        return SemanticFieldIndex(self, **options)

    def as_retriever(self, **options: Any) -> "SemanticFieldRetriever":
        """A hybrid retriever. See `SemanticFieldRetriever` for the options."""
        from .retriever import SemanticFieldRetriever

        return SemanticFieldRetriever(self, **options)

    def as_tool(
        self,
        name: str = "search_documents",
        description: str = "Search the knowledge base. Returns the best passages, with their ids.",
        k: int = 4,
        filterable: Iterable[str] | Mapping[str, Any] | None = (),
        *,
        mapping: Mapping[str, Any] | None = None,
        return_direct: bool = False,
        **options: Any,
    ) -> FunctionTool:
        """A search tool for an agent. The nodes that it cites are in `raw_output.source_nodes`.

        Args:
            filterable: The fields that the model may filter on, as names or as `{name: type}`.
            mapping: Gives those fields their types where the scope comes with each request.
            options: `metadata` (the fields to show), `max_chars`, and those of `Scope.search`.
        """
        identity = self._source()
        if mapping is None and isinstance(identity, Scope):
            mapping = identity.mapping
        tool = SearchTool(mapping, k=k, filterable=filterable, **options)
        metadata = ToolMetadata(description, name, tool.arguments, return_direct)
        return function_tool(tool, metadata, identity, self._corpus)

    def with_embed_model(self, embed_model: object) -> Self:
        """This store, with the model that makes the vectors of its "external" field."""
        if embed_model is None:
            return self
        return type(self)(self._source(), embedding=embed_model, content_field=self.content_field)

    def _source(self) -> Identity:
        if self._identity is None:
            raise ScopeError(
                "This copy of the store has no scope, which is never serialised. "
                "Use SemanticFieldStore.from_dict(data, scope=...)."
            )
        return self._identity

    def _corpus(self, scope: Scope | None = None) -> Corpus:
        # Made for each call, because update_mapping can give an external field a model.
        return Corpus.of(scope or self.scope, self.content_field, self._encoder)


def _refuse_options(method: str, options: Json) -> None:
    if options:
        raise DocumentError(f"{method}() has no option {brief(next(iter(options)))}.")
