"""LlamaIndex's vector store contract, within one scope."""

import asyncio
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self
from uuid import UUID

from llama_index.core.schema import BaseNode
from llama_index.core.vector_stores.types import (
    BasePydanticVectorStore,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryResult,
)
from pydantic import Field, PrivateAttr

from semantic_retriever import DocumentError, Record, Scope, ScopeError, SyncReport
from semantic_retriever.adapters import (
    OMITTED,
    PARENT_KEY,
    Json,
    Roles,
    async_twin,
    brief,
    run,
    run_once,
)
from semantic_retriever.adapters.binding import Binding
from semantic_retriever.adapters.opening import Folder, Shared, Tenant, store_scope
from semantic_retriever.adapters.options import CHANGES, SCAN_OPTIONS, all_of, refuse_unknown
from semantic_retriever.adapters.sharing import get_named

from .context import widened
from .embeddings import as_encoder
from .filters import facets_of, of_documents, stored_key, translate
from .identity import AgentSource, Identity
from .nodes import add_description, found_nodes, to_nodes, to_record, with_only
from .queries import is_listing, node_score, search_arguments
from .versions import Insertion, is_updating, refuse_partial_update

Filters = MetadataFilters | Json | None


# There is no __len__: StorageContext would replace an empty, falsy store with its own.
class ScopedVectorStore(BasePydanticVectorStore):
    """The part of `SemanticFieldStore` that its index and retriever build on."""

    stores_text: bool = True
    content_field: str | None = Field(None, frozen=True)

    _given: AgentSource | None = PrivateAttr(None)

    def __init__(
        self,
        scope: Identity | None = None,
        *,
        embedding: object = None,
        persist_directory: Folder = None,
        tenant: Tenant = OMITTED,
        roles: Roles = (),
        shared: Shared = (),
        read_only: bool = False,
        content_field: str | None = None,
    ) -> None:
        encoder = as_encoder(embedding)
        given = store_scope(scope, encoder, content_field, persist_directory, tenant, roles, shared)
        source = AgentSource(given, read_only, content_field, encoder)
        takes_vectors = True  # For all that is known before a request comes.
        if source.fixed:
            binding = source.binding()
            content_field, takes_vectors = binding.field, binding.vector_field is not None
        super().__init__(content_field=content_field, is_embedding_query=takes_vectors)  # type: ignore[call-arg]
        self._given = replace(source, field=content_field)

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
        return self._source().now()

    @property
    def client(self) -> Scope:
        return self.scope

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        """Store nodes, then drop those that an earlier version of their documents left."""
        binding, nodes, progress = self._binding(), list(nodes), kwargs.pop("show_progress", False)
        _refuse_options("add()", kwargs)
        records = [to_record(node, binding) for node in nodes]
        _warn_of_unused_vectors(nodes, binding)

        def stored_nodes(parents: list[str]) -> list[BaseNode]:
            return self.own_nodes({PARENT_KEY: {"$in": parents}})

        # Read first, so that two concurrent writers cannot each delete the other's nodes.
        stale = Insertion.current(self).superseded(nodes, stored_nodes)
        ids = binding.upsert(records, progress=progress)
        if stale:
            binding.scope.delete(stale)
        return ids

    def update(
        self,
        node_ids: list[str] | None = None,
        filters: Filters = None,
        *,
        doc_ids: list[str] | None = None,
        **changes: Any,
    ) -> int:
        """Change metadata and roles with `set`, `unset`, `add` and `remove`: see `Scope.update`.

        It selects the nodes that satisfy all that is given of ids, filters and documents' ids.
        """
        refuse_unknown(changes, {"node_ids", "filters", "doc_ids", *CHANGES}, DocumentError)
        scope, documents = self.scope, None if doc_ids is None else of_documents(doc_ids)
        return scope.update(node_ids, all_of(translate(filters, scope), documents), **changes)

    def sync(
        self, nodes: Iterable[BaseNode], *, filters: Filters, show_progress: bool = False
    ) -> SyncReport:
        """Make the nodes under `filters` equal to those given: see `Scope.sync`."""
        binding, insertion = self._binding(), Insertion()

        def convert(node: BaseNode) -> Record:
            record = to_record(node, binding)
            insertion.note(node)
            _warn_of_unused_vectors([node], binding)
            return record

        return binding.sync(nodes, convert, translate(filters, binding.scope), show_progress)

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        """Search. `kwargs` takes `filter`, `offsets`, the MMR options and those of `Scope.search`.

        Filters with no query, as an auto-retriever may send, list nodes in id order, scored 0.
        """
        binding = self._binding()
        arguments = search_arguments(query, kwargs, binding)
        if is_listing(query) and "min_relevance" not in arguments:
            nodes = to_nodes(binding.listing(**arguments), binding)
            scores = [0.0] * len(nodes)
        else:
            found = found_nodes(binding.search(query.query_str, **arguments), binding)
            if reach := arguments.get("context"):
                passing = binding.scope.narrow(filter=arguments["filter"])
                found = widened(found, reach, replace(binding, scope=passing))
            for entry in found if kwargs.get("offsets") else ():
                add_description(entry, binding)
            nodes = [node for _, node in found]
            scores = [node_score(hit, arguments) for hit, _ in found]
        if query.output_fields is not None:
            nodes = [with_only(node, query.output_fields) for node in nodes]
        return VectorStoreQueryResult(nodes, scores, [node.node_id for node in nodes])

    def get_nodes(
        self, node_ids: list[str] | None = None, filters: Filters = None, **options: Any
    ) -> list[BaseNode]:
        """The nodes that have one of the ids and pass the filters. With neither, all of them.

        Without ids, `options` takes the `order_by`, `offset` and `limit` of `Scope.scan`.
        """
        binding = self._binding()
        scope = binding.scope.narrow(filter=translate(filters, binding.scope))
        if node_ids is None:
            refuse_unknown(options, {"node_ids", "filters", *SCAN_OPTIONS})
            if isinstance(order := options.get("order_by"), str):
                key = order.removeprefix("-")
                options["order_by"] = order.removesuffix(key) + stored_key(key, scope)
            return to_nodes(scope.scan(**options), binding)
        _refuse_options("get_nodes() with ids", options)
        return to_nodes(get_named(scope, node_ids), binding)

    def own_nodes(self, filter: Json | None = None) -> list[BaseNode]:
        """The nodes that this store could change, so none of a shared tenant."""
        binding = self._binding()
        return to_nodes(binding.own.scan(filter), binding)

    def facets(self, key: str, filters: Filters = None) -> dict[Any, int]:
        """Each value of `key` with its number of nodes, commonest first."""
        scope = self.scope
        return facets_of(key, translate(filters, scope), scope)

    def delete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        """Delete the nodes of one document."""
        _refuse_options("delete()", delete_kwargs)
        if not isinstance(ref_doc_id, str | Integral | UUID):
            raise DocumentError(
                f"delete() takes one document's id, not {brief(ref_doc_id)}. "
                "For a list of node ids, use delete_nodes()."
            )
        nodes = of_documents([ref_doc_id])
        refuse_partial_update(ref_doc_id, lambda: self.own_nodes(nodes))
        self.scope.delete(filter=nodes, keep_roles=is_updating())

    def delete_nodes(
        self,
        node_ids: list[str] | None = None,
        filters: Filters = None,
        **delete_kwargs: Any,
    ) -> None:
        """Delete the nodes that have one of the ids and pass the filters. It needs either."""
        _refuse_options("delete_nodes()", delete_kwargs)
        scope = self.scope
        scope.delete(node_ids, translate(filters, scope))

    def clear(self) -> None:
        """Delete every node that the scope can see."""
        self.scope.clear()

    async def async_add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        Insertion.current(self)  # Begun in the thread, it would end with the thread's context.
        return await run_once(self.add, nodes, **kwargs)

    async def _in_request(self) -> Self:
        """`run` calls a search again after its query is embedded, so the scope is taken first."""
        if (source := self._source()).fixed:
            return self
        store = self.model_copy()
        store._given = replace(source, given=await asyncio.to_thread(source.now))
        return store

    aquery = async_twin(query, run, _in_request)
    aget_nodes = async_twin(get_nodes, run)
    aupdate = async_twin(update, run_once)
    async_sync = async_twin(sync, run_once)
    afacets = async_twin(facets, run)
    adelete = async_twin(delete, run_once)
    adelete_nodes = async_twin(delete_nodes, run_once)
    aclear = async_twin(clear, run_once)

    def with_embed_model(self, embed_model: object) -> Self:
        """This store, with this model as its `embedding`."""
        if embed_model is None:
            return self
        source = self._source()
        kept: Json = {"read_only": source.read_only, "content_field": source.field}
        return type(self)(source.given, embedding=embed_model, **kept)

    def _source(self) -> AgentSource:
        if self._given is None:
            raise ScopeError(
                "This copy of the store has no scope, which is never serialised. "
                "Use SemanticFieldStore.from_dict(data, scope=...)."
            )
        return self._given

    def _binding(self) -> Binding:
        return self._source().binding()


def _refuse_options(call: str, options: Json) -> None:
    if options:
        raise DocumentError(f"{call} has no option {brief(next(iter(options)))}.")


def _warn_of_unused_vectors(nodes: Sequence[BaseNode], binding: Binding) -> None:
    if any(node.embedding and not binding.accepts(node.embedding) for node in nodes):
        warnings.warn(
            "The nodes' embeddings are not used, because this index embeds with its own "
            "model. If that model made them, pass it to the store as embedding=. Otherwise "
            "use store.as_index() or DeferredEmbedding() to save that work.",
            stacklevel=3,
        )
