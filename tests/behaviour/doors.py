"""A scope's writes, made through a framework's store."""

import json
import pickle
from types import SimpleNamespace

from langchain_core.documents import Document
from llama_index.core.schema import TextNode
from llama_index.vector_stores.semantic_retriever import SemanticFieldStore as LlamaIndexStore

from langchain_semantic_retriever import SemanticFieldStore as LangChainStore


def copy_of(door, scope, key):
    """Reads a document and serialises it. Returns what stores that copy in a scope."""
    if door == "scope":
        records = pickle.loads(pickle.dumps(scope.get([key])))
        return lambda scope: scope.upsert(records)
    if door == "langchain":
        dump = LangChainStore(scope).get_by_ids([key])[0].model_dump_json()
        return lambda scope: LangChainStore(scope).add_documents([Document(**json.loads(dump))])
    dump = LlamaIndexStore(scope).get_nodes([key])[0].to_json()
    return lambda scope: LlamaIndexStore(scope).add([TextNode.from_json(dump)])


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
