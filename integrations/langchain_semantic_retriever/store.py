"""The vector store."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Self
from uuid import uuid4

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.tools import BaseTool
from langchain_core.vectorstores import VectorStore

from langchain_semantic_retriever.context import RunSource, ScopeFunction
from langchain_semantic_retriever.documents import (
    checked_document,
    from_hits,
    from_records,
    sync_converter,
    to_record,
)
from langchain_semantic_retriever.options import in_core_terms, one_each, search_options
from langchain_semantic_retriever.retriever import SemanticFieldRetriever
from langchain_semantic_retriever.tool import SemanticFieldTool
from semantic_retriever import DocumentError, FilterError, Hit, Mmr, Scope, SyncReport
from semantic_retriever.adapters import OMITTED, Roles, async_twin, run, run_once
from semantic_retriever.adapters.opening import Folder, Shared, Tenant, store_scope
from semantic_retriever.adapters.options import (
    CHANGES,
    SCAN_OPTIONS,
    SEARCH_OPTIONS,
    all_of,
    refuse_unknown,
)
from semantic_retriever.adapters.sharing import get_named
from semantic_retriever.adapters.tool import FetchTool, SearchTool, Tool

Scored = list[tuple[Document, float]]


async def _in_request(store: "SemanticFieldStore") -> "SemanticFieldStore":
    """The store on this request's scope, for which the scope function may have to be awaited."""
    if store._source.fixed:
        return store
    scoped = copy(store)
    scoped._source = replace(store._source, given=await store._source.awaited())
    return scoped


_reading = partial(async_twin, run=run, prepared=_in_request)
_writing = partial(async_twin, run=run_once, prepared=_in_request)


class SemanticFieldStore(VectorStore):
    """Hybrid search within one scope. Searches take every option of `Scope.search`.

    Args:
        scope: A scope, or a function from the run's context to the scope of that request.
            The function may be async. Without either, the store opens an index itself.
        embedding: The model of an index that the store opens, or of an "external" field.
        persist_directory: The folder of the index to open. Without one it is temporary.
        tenant: The tenant in the index that the store opens.
        roles: The roles in the index that the store opens.
        shared: Other tenants to read in the index that the store opens.
        read_only: Refuses every write and delete, wherever the scope comes from.
        content_field: The semantic field that holds `page_content`. By default the first.
    """

    def __init__(
        self,
        scope: Scope | ScopeFunction | None = None,
        *,
        embedding: Embeddings | None = None,
        persist_directory: Folder = None,
        tenant: Tenant = OMITTED,
        roles: Roles = (),
        shared: Shared = (),
        read_only: bool = False,
        content_field: str | None = None,
    ) -> None:
        place = persist_directory, tenant, roles, shared
        given = store_scope(scope, embedding, content_field, *place)
        self._source = RunSource(given, read_only, content_field, embedding)
        if self._source.fixed:
            self._source = replace(self._source, field=self._source.binding().field)

    @classmethod
    def from_texts(
        cls,
        texts: Iterable[str],
        embedding: Embeddings | None = None,
        metadatas: list[dict[str, Any]] | None = None,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        """A store with these texts in it. `kwargs` go to the constructor."""
        store = cls(embedding=embedding, **kwargs)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @classmethod
    def from_documents(
        cls,
        documents: Iterable[Document],
        embedding: Embeddings | None = None,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        """A store with these documents in it. `kwargs` go to the constructor."""
        store = cls(embedding=embedding, **kwargs)
        store.add_documents(documents, ids)
        return store

    # The inherited twins insist on an embedding.
    @classmethod
    async def afrom_texts(cls, *args: Any, **kwargs: Any) -> Self:
        return await run_once(cls.from_texts, *args, **kwargs)

    @classmethod
    async def afrom_documents(cls, *args: Any, **kwargs: Any) -> Self:
        return await run_once(cls.from_documents, *args, **kwargs)

    @property
    def scope(self) -> Scope:
        """The scope, or that of the current request."""
        return self._source.now()

    @property
    def embeddings(self) -> Embeddings | None:
        source: Any = self._source
        own = source.fixed.encoders.get(source.field) if source.fixed else None
        return own if isinstance(own, Embeddings) else source.embedding

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        if isinstance(texts, str):
            raise DocumentError("'texts' must be a list of strings. Put a single one in a list.")
        texts = list(texts)
        pairs = zip(texts, one_each("metadatas", metadatas or None, len(texts)), strict=True)
        documents = [Document(text, metadata=metadata or {}) for text, metadata in pairs]
        return self.add_documents(documents, ids=ids, **kwargs)

    def add_documents(
        self, documents: Iterable[Document], ids: list[str] | None = None, **kwargs: Any
    ) -> list[str]:
        """Store documents, each replacing any with its id. A passage cannot replace its document.

        `batch_size` is how many texts go to a model at once. `progress=True` shows a bar.
        """
        refuse_unknown(kwargs, ("ids", "batch_size", "progress"), DocumentError)
        binding, documents, records = self._source.binding(), list(documents), []
        for given, document in zip(one_each("ids", ids, len(documents)), documents, strict=True):
            own_id = checked_document(document).id or None
            key = own_id if given is None else given
            records.append(to_record(str(uuid4()) if key is None else key, document, binding))
        return binding.upsert(records, **kwargs)

    def update(self, ids: Iterable[str] | None = None, filter: Any = None, **changes: Any) -> int:
        """Change metadata and roles with `set`, `unset`, `add` and `remove`: see `Scope.update`."""
        refuse_unknown(changes, {"ids", "filter", *CHANGES}, DocumentError)
        return self.scope.update(ids, filter, **changes)

    def sync(
        self, documents: Iterable[Document], *, filter: Any, progress: bool = False
    ) -> SyncReport:
        """Make the documents under `filter` equal to those given: see `Scope.sync`."""
        binding = self._source.binding()
        return binding.sync(documents, sync_converter(binding), filter, progress)

    def scan(self, filter: Any = None, **options: Any) -> list[Document]:
        """Whole documents, by `order_by`, `offset` and `limit`: see `Scope.scan`."""
        refuse_unknown(options, {"filter", *SCAN_OPTIONS})
        binding = self._source.binding()
        return from_records(binding.scope.scan(filter, **options), binding)

    def facets(self, key: str, filter: Any = None) -> dict[Any, int]:
        """Each value of `key` with its number of documents, commonest first."""
        return self.scope.facets(key, filter)

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """Whole documents. Unknown and hidden ids are left out."""
        binding = self._source.binding()
        return from_records(get_named(binding.scope, ids), binding)

    def delete(self, ids: list[str] | None = None, **kwargs: Any) -> bool:
        """Delete the documents that have one of `ids` and pass `filter`."""
        refuse_unknown(kwargs, ("ids", "filter"), FilterError)
        self.scope.delete(ids, **kwargs)
        return True  # Also when nothing matched: False would abort the indexing API.

    def similarity_search(
        self, query: str, k: int = 4, filter: Any = None, **kwargs: Any
    ) -> list[Document]:
        return [document for document, _ in self._search(query, k, filter=filter, **kwargs)]

    def similarity_search_with_score(
        self, query: str, k: int = 4, filter: Any = None, **kwargs: Any
    ) -> Scored:
        """Each passage with the score that orders it. Higher is better."""
        found = self._search(query, k, filter=filter, **kwargs)
        return [(document, hit.score) for document, hit in found]

    def similarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> Scored:
        """Each passage with its relevance, from 0 to 1. `score_threshold` is the least one."""
        found = self._search(query, k, **kwargs)
        return [(document, hit.relevance or 0.0) for document, hit in found]

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, filter: Any = None, **kwargs: Any
    ) -> list[Document]:
        found = self._search(None, k, vector=embedding, filter=filter, **kwargs)
        return [document for document, _ in found]

    def max_marginal_relevance_search(
        self,
        query: str,
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Any = None,
        **kwargs: Any,
    ) -> list[Document]:
        return self.similarity_search(query, k, filter, mmr=Mmr(lambda_mult, fetch_k), **kwargs)

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Any = None,
        **kwargs: Any,
    ) -> list[Document]:
        mmr = Mmr(lambda_mult, fetch_k)
        return self.similarity_search_by_vector(embedding, k, filter, mmr=mmr, **kwargs)

    def search(self, query: str, search_type: str, **kwargs: Any) -> list[Document]:
        """Also takes self-query's `generated_filter`, with which a blank query lists documents."""
        if "generated_filter" in kwargs:
            kwargs["filter"] = all_of(kwargs.get("filter"), kwargs.pop("generated_filter"))
            if not query.strip():
                refuse_unknown(kwargs, search_options(search_type))
                options = {name: kwargs[name] for name in SEARCH_OPTIONS & kwargs.keys()}
                binding = self._source.binding()
                return from_records(binding.listing(**{"k": 4, **options}), binding)
        return super().search(query, search_type, **kwargs)

    aadd_texts = _writing(add_texts)
    aadd_documents = _writing(add_documents)
    aupdate = _writing(update)
    async_sync = _writing(sync)
    ascan = _reading(scan)
    afacets = _reading(facets)
    aget_by_ids = _reading(get_by_ids)
    adelete = _writing(delete)
    asearch = _reading(search)
    asimilarity_search = _reading(similarity_search)
    asimilarity_search_with_score = _reading(similarity_search_with_score)
    asimilarity_search_with_relevance_scores = _reading(similarity_search_with_relevance_scores)
    asimilarity_search_by_vector = _reading(similarity_search_by_vector)
    amax_marginal_relevance_search = _reading(max_marginal_relevance_search)
    amax_marginal_relevance_search_by_vector = _reading(max_marginal_relevance_search_by_vector)

    def as_retriever(self, **kwargs: Any) -> SemanticFieldRetriever:
        """Takes `search_type`, and search options in `search_kwargs` or by their own names."""
        tags = kwargs.pop("tags", None) or self._get_retriever_tags()
        return SemanticFieldRetriever(vectorstore=self, tags=tags, **kwargs)

    def as_tool(
        self,
        name: str = "search_documents",
        description: str = "Search the documents. Returns the best passages, each with its id.",
        k: int = 4,
        filterable: Iterable[str] | Mapping[str, Any] | None = (),
        *,
        mapping: Mapping[str, Any] | None = None,
        return_direct: bool = False,
        **options: Any,
    ) -> BaseTool:
        """A search tool, which can only read. The model may filter on the `filterable` fields.

        `mapping` gives those fields their types where the scope comes with each request.
        `options` are `metadata` (the fields that the model sees), `max_chars` and search options.
        """
        typed = self._source.fixed if mapping is None else mapping
        search = SearchTool(typed, k=k, filterable=filterable, **in_core_terms(options))
        return self._tool(search, name=name, description=description, return_direct=return_direct)

    def as_tools(
        self, *args: Any, fetch_name: str = FetchTool.name, **kwargs: Any
    ) -> list[BaseTool]:
        """`as_tool(...)`, and a tool that reads the documents which that one finds."""
        search: Any = self.as_tool(*args, **kwargs)
        fetch = FetchTool(search.tool, self._source.fixed)
        return [search, self._tool(fetch, name=fetch_name, description=fetch.description)]

    def _tool(self, tool: Tool, **fields: Any) -> BaseTool:
        source = replace(self._source, read_only=True)
        return SemanticFieldTool(tool=tool, source=source, args_schema=tool.arguments, **fields)

    def _search(self, query: str | None, k: int, **options: Any) -> list[tuple[Document, Hit]]:
        refuse_unknown(options, search_options())
        binding, offsets = self._source.binding(), options.pop("offsets", False)
        hits = binding.search(query, k, **{"unit": "passage", **in_core_terms(options)})
        return list(zip(from_hits(hits, binding, offsets=offsets), hits, strict=True))

    def __repr__(self) -> str:
        return f"<SemanticFieldStore on {self._source.fixed or 'a scope per request'}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self
