"""A `VectorStoreIndex` that leaves embedding, and knowing what is stored, to the store."""

from collections.abc import Iterable, Sequence
from inspect import signature
from typing import Any

from llama_index.core import StorageContext, VectorStoreIndex
from llama_index.core.callbacks import CallbackManager
from llama_index.core.chat_engine import (
    CondensePlusContextChatEngine,
    CondenseQuestionChatEngine,
    ContextChatEngine,
)
from llama_index.core.data_structs.data_structs import IndexDict
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.schema import BaseNode, Document, TransformComponent
from llama_index.core.storage.docstore.types import RefDocInfo

from semantic_retriever import SemanticRetrieverError, SyncReport
from semantic_retriever.adapters import async_twin, run_once
from semantic_retriever.adapters.binding import checked_iterable
from semantic_retriever.adapters.sharing import refuse_shared

from .access import HideAccessKeys
from .embeddings import DeferredEmbedding
from .filters import of_documents
from .markdown import MarkdownSplitter
from .retriever import SemanticFieldRetriever
from .splitting import checked_page, transformed
from .vector_store import ScopedVectorStore
from .versions import is_current

# as_query_engine and as_chat_engine hand all their options to as_retriever too.
_ENGINE_OPTIONS = {
    name
    for build in (
        RetrieverQueryEngine.from_args,
        ContextChatEngine.from_defaults,
        CondenseQuestionChatEngine.from_defaults,
        CondensePlusContextChatEngine.from_defaults,
    )
    for name in signature(build).parameters
} - signature(SemanticFieldRetriever).parameters.keys()


class SemanticFieldIndex(VectorStoreIndex):
    """What `store.as_index()` returns. It reads nothing from the global `Settings`.

    Args:
        transformations: What turns a document into nodes. A `MarkdownSplitter` by default.
        embed_model: Only for an "external" field: the model that makes its vectors.
    """

    def __init__(
        self,
        store: ScopedVectorStore,
        *,
        transformations: Sequence[TransformComponent] | None = None,
        embed_model: object = None,
        callback_manager: CallbackManager | None = None,
        show_progress: bool = False,
    ) -> None:
        self._store = store.with_embed_model(embed_model)
        steps = [MarkdownSplitter()] if transformations is None else transformations
        super().__init__(
            nodes=[],
            embed_model=DeferredEmbedding(),
            storage_context=StorageContext.from_defaults(vector_store=self._store),
            transformations=[HideAccessKeys(), *steps],
            callback_manager=callback_manager or CallbackManager(),
            show_progress=show_progress,
        )

    def as_retriever(self, **kwargs: Any) -> SemanticFieldRetriever:
        options = {name: value for name, value in kwargs.items() if name not in _ENGINE_OPTIONS}
        options.setdefault("callback_manager", self._callback_manager)
        options.setdefault("object_map", self._object_map)
        return SemanticFieldRetriever(self._store, **options)

    @property
    def ref_doc_info(self) -> dict[str, RefDocInfo]:
        found: dict[str, RefDocInfo] = {}
        for node in self._store.own_nodes():
            if source := node.source_node:
                info = found.setdefault(source.node_id, RefDocInfo(metadata=source.metadata))
                info.node_ids.append(node.node_id)
        return found

    def insert(self, document: Document, **insert_kwargs: Any) -> None:
        """Store a document in place of any earlier version, which stays if this fails."""
        self._replace([checked_page(document)], **insert_kwargs)

    def update_ref_doc(self, document: Document, **update_kwargs: Any) -> None:
        self.insert(document, **update_kwargs.pop("insert_kwargs", {}), **update_kwargs)

    def refresh_ref_docs(self, documents: Sequence[Document], **update_kwargs: Any) -> list[bool]:
        """Store the documents that are new or have changed, and say which those were.

        Documents that share an id are the pages of one, and are compared and stored together.
        """
        options = update_kwargs.pop("insert_kwargs", {}) | update_kwargs
        documents = list(map(checked_page, documents))
        by_id: dict[str, dict[str, Document]] = {}
        for document in documents:
            by_id.setdefault(document.id_, {}).setdefault(document.hash, document)
        changed = {}
        for document_id, by_hash in by_id.items():
            pages = list(by_hash.values())
            changed[document_id] = not is_current(self._nodes_of(document_id), pages)
            if changed[document_id]:
                self._replace(pages, **options)
        return [changed[document.id_] for document in documents]

    def sync(self, documents: Iterable[Document], *, filters: Any) -> SyncReport:
        """Make the nodes under `filters` those of these documents. The report counts nodes."""
        pages = map(checked_page, checked_iterable(documents))
        nodes = (node for page in pages for node in self._split(page))
        with self._callback_manager.as_trace("insert"):
            return self._store.sync(nodes, filters=filters, show_progress=self._show_progress)

    async_sync = async_twin(sync, run_once)
    ainsert = async_twin(insert, run_once)
    ainsert_nodes = async_twin(VectorStoreIndex.insert_nodes, run_once)
    aupdate_ref_doc = async_twin(update_ref_doc, run_once)
    arefresh_ref_docs = async_twin(refresh_ref_docs, run_once)

    def _add_nodes_to_index(
        self,
        index_struct: IndexDict,
        nodes: Sequence[BaseNode],
        show_progress: bool = False,
        **insert_kwargs: Any,
    ) -> None:
        # One call, so that old nodes go only after all the new ones are stored; and nothing is
        # copied to the docstore, where the scope could not guard it.
        if nodes:
            self._store.add(nodes, show_progress=show_progress, **insert_kwargs)

    def _replace(self, pages: Sequence[Document], **insert_kwargs: Any) -> None:
        with self._callback_manager.as_trace("insert"):
            scope, nodes = self._store.scope, [node for page in pages for node in self._split(page)]
            earlier = {node.node_id for node in self._nodes_of(pages[0].id_)}
            try:
                self.insert_nodes(nodes, **insert_kwargs)
            except SemanticRetrieverError as error:
                scope.delete(set(error.stored) - earlier)
                raise
            scope.delete(earlier - {node.node_id for node in nodes})

    def _split(self, page: Document) -> Sequence[BaseNode]:
        """Each page is split alone, or a splitter would give all of them the last's metadata."""
        refuse_shared(scope := self._store.scope, page.id_)
        return transformed(page, self._transformations, scope)

    def _nodes_of(self, document_id: str) -> list[BaseNode]:
        return self._store.own_nodes(of_documents([document_id]))
