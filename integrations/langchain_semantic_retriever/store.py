"""The vector store. Its async methods run these in a thread, as the core is thread-safe."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, Literal, Self
from uuid import uuid4

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.runnables.config import run_in_executor
from langchain_core.tools import BaseTool
from langchain_core.vectorstores import VectorStore

from langchain_semantic_retriever.context import run_context
from langchain_semantic_retriever.documents import from_hit, from_record, refuse_passages, to_record
from langchain_semantic_retriever.options import in_core_terms, one_each, positive, search_options
from langchain_semantic_retriever.retriever import SemanticFieldRetriever
from langchain_semantic_retriever.tool import SemanticFieldTool
from semantic_retriever import DocumentError, FilterError, Hit, Mmr, Scope
from semantic_retriever.adapters import OMITTED, Marker, Roles, brief
from semantic_retriever.adapters.binding import Binding
from semantic_retriever.adapters.opening import identifying, returned_scope, store_scope
from semantic_retriever.adapters.options import all_of, refuse_unknown
from semantic_retriever.adapters.tool import SearchTool

Scored = list[tuple[Document, float]]


class SemanticFieldStore(VectorStore):
    """Hybrid search within one scope. Searches take every option of `Scope.search`.

    Args:
        scope: A scope, or a function from the run's context to the scope of that request.
            Without one, the store opens an index itself.
        embedding: The model of an index that the store opens, or of an "external" field.
        persist_directory: The folder of the index to open. Without one it is temporary.
        tenant: The tenant in the index that the store opens.
        roles: The roles in the index that the store opens.
        content_field: The semantic field that holds `page_content`. By default the first.
    """

    def __init__(
        self,
        scope: Scope | Callable[[Any], Scope] | None = None,
        *,
        embedding: Embeddings | None = None,
        persist_directory: str | os.PathLike[str] | None = None,
        tenant: str | Literal[Marker.OMITTED] = OMITTED,
        roles: Roles = (),
        content_field: str | None = None,
    ) -> None:
        self._source = store_scope(
            scope, embedding, persist_directory, tenant, roles, content_field
        )
        self._content_field, self._embedding = content_field, embedding
        if isinstance(self._source, Scope):
            self._content_field = self._binding().field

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
        return await run_in_executor(None, cls.from_texts, *args, **kwargs)

    @classmethod
    async def afrom_documents(cls, *args: Any, **kwargs: Any) -> Self:
        return await run_in_executor(None, cls.from_documents, *args, **kwargs)

    @property
    def scope(self) -> Scope:
        """The scope, or that of the current request."""
        if isinstance(self._source, Scope):
            return self._source
        context = run_context()
        with identifying():
            found = self._source(context)
        return returned_scope(found)

    @property
    def embeddings(self) -> Embeddings | None:
        if isinstance(self._source, Scope):
            own = self._source.encoders.get(self._binding().field)
            if isinstance(own, Embeddings):
                return own
        return self._embedding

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
        if kwargs.get("batch_size") is not None:
            positive("batch_size", kwargs["batch_size"], DocumentError)
        binding, documents, records, named = self._binding(), list(documents), [], []
        for given, document in zip(one_each("ids", ids, len(documents)), documents, strict=True):
            if not isinstance(document, Document):
                raise DocumentError(f"{brief(document)} is not a Document. Try add_texts().")
            key = (document.id or None) if given is None else given
            if key is not None:
                named.append((key, document))
            records.append(to_record(str(uuid4()) if key is None else key, document, binding.field))
        refuse_passages(binding, named)
        return binding.upsert(records, **kwargs)

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """Whole documents. Unknown and hidden ids are left out."""
        binding = self._binding()
        return [from_record(record, binding.field) for record in binding.scope.get(ids)]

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
        """Each passage with its dense similarity, 0 to 1. `score_threshold` applies before `k`."""
        if kwargs.get("score_threshold") is None and kwargs.get("min_relevance") is None:
            kwargs["min_relevance"] = 0.0  # So that a search with no dense leg is refused.
        found = self._search(query, k, **kwargs)
        return [(document, hit.relevance or 0.0) for document, hit in found]

    async def asimilarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> Scored:
        search = self.similarity_search_with_relevance_scores
        return await run_in_executor(None, search, query, k, **kwargs)

    _similarity_search_with_relevance_scores = similarity_search_with_relevance_scores
    _asimilarity_search_with_relevance_scores = asimilarity_search_with_relevance_scores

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
                binding, k = self._binding(), positive("k", kwargs.get("k", 4))
                records = islice(binding.scope.scan(kwargs["filter"]), k)
                return [from_record(record, binding.field) for record in records]
        return super().search(query, search_type, **kwargs)

    async def asearch(self, query: str, search_type: str, **kwargs: Any) -> list[Document]:
        return await run_in_executor(None, self.search, query, search_type, **kwargs)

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
        """A tool whose arguments are `query` and the `filterable` fields.

        `mapping` gives those fields their types where the scope comes with each request.
        `options` are `metadata` (the fields that the model sees), `max_chars` and search options.
        """
        typed = self._source if mapping is None and isinstance(self._source, Scope) else mapping
        search = SearchTool(typed, k=k, filterable=filterable, **in_core_terms(options))
        return SemanticFieldTool(
            name=name,
            description=description,
            args_schema=search.arguments,
            return_direct=return_direct,
            search=search,
            binding=self._binding,
        )

    def _binding(self) -> Binding:
        return Binding.of(self.scope, self._content_field, self._embedding)

    def _search(self, query: str | None, k: int, **options: Any) -> list[tuple[Document, Hit]]:
        refuse_unknown(options, search_options())
        binding, offsets = self._binding(), options.pop("offsets", False)
        hits = binding.search(query, k, **{"unit": "passage", **in_core_terms(options)})
        return [(from_hit(hit, binding.field, offsets=offsets), hit) for hit in hits]

    def __repr__(self) -> str:
        scope = self._source if isinstance(self._source, Scope) else "a scope per request"
        return f"<SemanticFieldStore on {scope}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self
