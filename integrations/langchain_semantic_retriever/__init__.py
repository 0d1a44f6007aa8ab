"""semantic-retriever for LangChain: a vector store, its retriever and its agent tool."""

from importlib.util import find_spec

from semantic_retriever.adapters import needs_extra

if find_spec("langchain_core") is None:
    raise ImportError(needs_extra("langchain_semantic_retriever", "langchain"))

from langchain_semantic_retriever.retriever import SemanticFieldRetriever
from langchain_semantic_retriever.self_query import SemanticFieldTranslator
from langchain_semantic_retriever.store import SemanticFieldStore

__all__ = ["SemanticFieldRetriever", "SemanticFieldStore", "SemanticFieldTranslator"]
