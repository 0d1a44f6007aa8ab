"""The vector store."""

import asyncio
import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self

from llama_index.core.schema import BaseNode, MetadataMode
from llama_index.core.tools import FunctionTool
from llama_index.core.vector_stores.types import (
    BasePydanticVectorStore,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryResult,
)
from pydantic import Field, PrivateAttr

from semantic_retriever import (
    DocumentError,
    Encoder,
    MappingError,
    QueryError,
    Record,
    Scope,
    ScopeError,
    SemanticIndex,
)
from semantic_retriever.access import OMITTED, Marker, Roles
from semantic_retriever.documents import PARENT_KEY, Json
from semantic_retriever.errors import brief

from .content import content_field_of
from .embeddings import as_encoder
from .filters import of_documents, translate
from .nodes import to_node, to_record
from .queries import search_arguments
from .tool import create_search_tool
from .versions import superseded, version

if TYPE_CHECKING:
    from .index import SemanticFieldIndex
    from .retriever import SemanticFieldRetriever

_OWN_MAPPING = {"properties": {"text": {"type": "semantic", "model_id": "embedding"}}}


# There is no __len__: StorageContext would replace an empty, falsy store with its own.
class SemanticFieldStore(BasePydanticVectorStore):
    """A LlamaIndex vector store that reads and writes within one scope.

    Args:
        scope: From `SemanticIndex.scope`. Without one, the store opens an index itself.
        embedding: The model of the index that the store opens. Beside a scope, the model that
            makes the missing vectors of an "external" field.
        persist_directory: That index's folder. Without one it is temporary.
        tenant: The tenant within that index.
        roles: The roles within that index.
        content_field: The semantic field that holds a node's text. The first, by default.
    """

    stores_text: bool = True
    content_field: str = Field(frozen=True)

    _scope: Scope | None = PrivateAttr(None)
    _encoder: Encoder | None = PrivateAttr(None)

    def __init__(
        self,
        scope: Scope | None = None,
        *,
        embedding: object = None,
        persist_directory: str | os.PathLike[str] | None = None,
        tenant: str | Literal[Marker.OMITTED] = OMITTED,
        roles: Roles = (),
        content_field: str | None = None,
    ) -> None:
        encoder = as_encoder(embedding)
        if scope is None:
            own = encoder is not None
            mapping, models = (_OWN_MAPPING, {"embedding": encoder}) if own else (None, None)
            scope = SemanticIndex(persist_directory, mapping, models=models).scope(tenant, roles)
            encoder = None
        elif not isinstance(scope, Scope):
            raise ScopeError(f"'scope' must come from index.scope(tenant), not {brief(scope)}.")
        elif persist_directory is not None or tenant is not OMITTED or roles != ():
            raise ScopeError("Give a scope, or persist_directory, tenant and roles, not both.")
        if encoder is not None and not _is_external(scope):
            raise MappingError("This index embeds with its own model, so it takes no other.")
        if not isinstance(encoder, Encoder | None):
            raise MappingError(f"'embedding' must be a BaseEmbedding, not {brief(embedding)}.")
        field = content_field_of(scope, content_field)
        super().__init__(content_field=field, is_embedding_query=_is_external(scope))  # type: ignore[call-arg]
        self._scope, self._encoder = scope, encoder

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
        if self._scope is None:
            raise ScopeError(
                "This copy of the store has no scope, which is never serialised. "
                "Use SemanticFieldStore.from_dict(data, scope=...)."
            )
        return self._scope

    @property
    def client(self) -> Scope:
        return self.scope

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        """Store nodes, then drop those that an earlier version of their documents left."""
        scope, nodes, progress = self.scope, list(nodes), kwargs.pop("show_progress", False)
        _refuse_options("add", kwargs)
        records = self._with_vectors([to_record(node, self.content_field) for node in nodes], nodes)
        parents = {node.ref_doc_id for node in nodes if version(node)}
        earlier = self._nodes(scope.scan({PARENT_KEY: {"$in": parents}})) if parents else []
        ids = scope.upsert(records, progress=progress)
        if stale := superseded(earlier, nodes):
            scope.delete(stale)
        return ids

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        """Search. `kwargs` takes `filter`, the MMR options and those of `Scope.search`."""
        arguments = search_arguments(query, kwargs, self.scope)
        vector = None if arguments["mode"] == "keyword" else self._query_vector(query, arguments)
        hits = self.scope.search(query.query_str, vector=vector, **arguments)
        nodes = [to_node(hit, self.content_field) for hit in hits]
        if (shown := query.output_fields) is not None:
            for node in nodes:
                node.metadata = {key: node.metadata[key] for key in shown if key in node.metadata}
        return VectorStoreQueryResult(nodes, [hit.score for hit in hits], [hit.id for hit in hits])

    def get_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | Json | None = None
    ) -> list[BaseNode]:
        """The nodes that have one of the ids and pass the filters. With neither, all of them."""
        scope = self.scope.narrow(filter=translate(filters, self.scope))
        return self._nodes(scope.scan() if node_ids is None else scope.get(node_ids))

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
        self.scope.delete(node_ids, translate(filters, self.scope))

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

    def as_tool(self, **options: Any) -> FunctionTool:
        """A search tool for an agent. See `create_search_tool` for the options."""
        return create_search_tool(self.scope, content_field=self.content_field, **options)

    def with_embed_model(self, embed_model: object) -> Self:
        """This store, with the model that makes the vectors of its "external" field."""
        if embed_model is None:
            return self
        return type(self)(self.scope, embedding=embed_model, content_field=self.content_field)

    def _nodes(self, records: Iterable[Record]) -> list[BaseNode]:
        return [to_node(record, self.content_field) for record in records]

    def _with_vectors(self, records: list[Record], nodes: list[BaseNode]) -> list[Record]:
        if not _is_external(self.scope):
            if any(node.embedding for node in nodes):
                warnings.warn(
                    "The nodes' embeddings are not used, because this index embeds with its own "
                    "model. Use store.as_index() or DeferredEmbedding() to save that work, or "
                    "the model_id 'external' to keep your vectors.",
                    stacklevel=3,
                )
            return records
        texts = [node.get_content(MetadataMode.NONE) for node in nodes if not node.embedding]
        made = iter(self._encoder.embed_documents(texts) if self._encoder and texts else ())
        vectors = [node.embedding or next(made, None) for node in nodes]
        return [replace(one, vector=vector) for one, vector in zip(records, vectors, strict=True)]

    def _query_vector(self, query: VectorStoreQuery, arguments: Json) -> Any:
        given = query.query_embedding
        vector = given if given is not None and len(given) else None
        if not (isinstance(query.query_str, str) and query.query_str.strip()):
            return vector
        models = self.scope.semantic_fields
        fields = arguments.get("fields") or models
        named = [fields] if isinstance(fields, str) else fields
        if not any(models.get(str(name).partition("^")[0]) == "external" for name in named):
            return None  # The vector may be another model's, and the field can embed the text.
        if vector is not None:
            return vector
        if self._encoder is None:
            raise QueryError(
                "The field is external, so the query needs a vector. Pass embed_model= to "
                "as_index() or as_retriever(), or search in the mode 'text_search'."
            )
        return self._encoder.embed_query(query.query_str)


def _is_external(scope: Scope) -> bool:
    return "external" in scope.semantic_fields.values()


def _refuse_options(method: str, options: Json) -> None:
    if options:
        raise DocumentError(f"{method}() has no option {brief(next(iter(options)))}.")
