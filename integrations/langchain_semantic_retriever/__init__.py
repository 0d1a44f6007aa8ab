"""semantic-retriever for LangChain: a vector store, its retriever and its agent tool."""

try:
    import langchain_core  # noqa: F401
except ImportError as error:
    raise ImportError(
        "langchain_semantic_retriever needs the extra 'langchain': "
        "pip install 'semantic-retriever[langchain]'"
    ) from error

from langchain_semantic_retriever.retriever import SemanticFieldRetriever
from langchain_semantic_retriever.self_query import SemanticFieldTranslator
from langchain_semantic_retriever.store import SemanticFieldStore

__all__ = ["SemanticFieldRetriever", "SemanticFieldStore", "SemanticFieldTranslator"]
