"""A scope's `sync` and `update`, made through a framework's store."""

from types import SimpleNamespace

from langchain_core.documents import Document
from llama_index.core.schema import TextNode
from llama_index.vector_stores.semantic_retriever import SemanticFieldStore as LlamaIndexStore

from langchain_semantic_retriever import SemanticFieldStore as LangChainStore


def through(door, scope):
    if door == "scope":
        return scope
    store = (LangChainStore if door == "langchain" else LlamaIndexStore)(scope)

    def sync(documents, filter):
        parts = [(source.pop("_id"), source.pop("text"), source) for source in documents]
        if door == "langchain":
            return store.sync([Document(t, id=k, metadata=m) for k, t, m in parts], filter=filter)
        return store.sync(
            [TextNode(id_=k, text=t, metadata=m) for k, t, m in parts], filters=filter
        )

    return SimpleNamespace(sync=sync, update=store.update)
