"""The store that users make: a vector store with its own index, retriever and tool."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from llama_index.core.tools import FunctionTool

from semantic_retriever.adapters import PARENT_KEY
from semantic_retriever.adapters.tool import FetchTool, SearchTool, Tool

from .index import SemanticFieldIndex
from .retriever import SemanticFieldRetriever
from .tool import SemanticFieldTool, StrictMetadata
from .vector_store import ScopedVectorStore


class SemanticFieldStore(ScopedVectorStore):
    """A LlamaIndex vector store that reads and writes within one scope.

    Args:
        scope: A scope, or a function that returns each request's. The function reads a
            `ContextVar`, or for `as_tool` may take the agent's `Context` and be async.
            Without either, the store opens an index itself.
        embedding: The model of the content field, or of an "external" field. Vectors that come
            with nodes and queries are taken to be this model's, and it makes the missing ones.
        persist_directory: That index's folder. Without one it is temporary.
        tenant: The tenant within that index.
        roles: The roles within that index.
        shared: Other tenants to read within that index.
        read_only: Refuses every write and delete, wherever the scope comes from.
        content_field: The semantic field that holds a node's text. The first, by default.
    """

    @classmethod
    def class_name(cls) -> str:
        return "SemanticFieldStore"

    def as_index(self, **options: Any) -> SemanticFieldIndex:
        """A `VectorStoreIndex` that embeds once. See `SemanticFieldIndex` for the options."""
        return SemanticFieldIndex(self, **options)

    def as_retriever(self, **options: Any) -> SemanticFieldRetriever:
        """A hybrid retriever. See `SemanticFieldRetriever` for the options."""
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
        """A search tool, which can only read. The nodes it cites are in `raw_output.source_nodes`.

        Args:
            filterable: The fields that the model may filter on, as names or as `{name: type}`.
            mapping: Gives those fields their types where the scope comes with each request.
            options: `metadata` (the fields to show), `max_chars`, and those of `Scope.search`.
        """
        typed = self._source().fixed if mapping is None else mapping
        if options.get("group_by") == "ref_doc_id":
            options["group_by"] = PARENT_KEY
        search = SearchTool(typed, k=k, filterable=filterable, **options)
        return self._reading(search, name, description, return_direct)

    def as_tools(
        self, *args: Any, fetch_name: str = FetchTool.name, **kwargs: Any
    ) -> list[FunctionTool]:
        """`as_tool(...)`, and a tool that reads the nodes which that one finds."""
        search: Any = self.as_tool(*args, **kwargs)
        fetch = FetchTool(search.tool, self._source().fixed)
        return [search, self._reading(fetch, fetch_name, fetch.description, return_direct=False)]

    def _reading(
        self, tool: Tool, name: str, description: str, return_direct: bool
    ) -> FunctionTool:
        metadata = StrictMetadata(description, name, tool.arguments, return_direct)
        return SemanticFieldTool(tool, metadata, replace(self._source(), read_only=True))
