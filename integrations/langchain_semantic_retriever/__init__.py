"""semantic-retriever for LangChain: a vector store, its retriever and tools, and agent memory."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from semantic_retriever.adapters import needs_extra

if find_spec("langchain_core") is None:
    raise ImportError(needs_extra("langchain_semantic_retriever", "langchain"))

from langchain_semantic_retriever.retriever import SemanticFieldRetriever
from langchain_semantic_retriever.self_query import SemanticFieldTranslator
from langchain_semantic_retriever.store import SemanticFieldStore

__all__ = ["SemanticFieldRetriever", "SemanticFieldStore", "SemanticFieldTranslator"]
if find_spec("langgraph"):
    __all__ += ["MemoryStore"]

if TYPE_CHECKING:
    from langchain_semantic_retriever.memory import MemoryStore
else:

    def __getattr__(name: str) -> Any:
        """LangGraph is optional, so it is imported only for those who use it."""
        if name != "MemoryStore":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name not in __all__:
            raise ImportError(needs_extra(name, "langgraph"))
        from langchain_semantic_retriever.memory import MemoryStore

        return MemoryStore
