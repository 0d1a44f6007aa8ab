"""semantic-retriever for LlamaIndex."""

from importlib.util import find_spec

from semantic_retriever.adapters import needs_extra

if find_spec("llama_index.core") is None:
    raise ImportError(needs_extra("The LlamaIndex adapter", "llamaindex"))

from .access import HideAccessKeys
from .embeddings import DeferredEmbedding
from .index import SemanticFieldIndex
from .markdown import MarkdownSplitter, SectionNode
from .retriever import SemanticFieldRetriever
from .store import SemanticFieldStore

__all__ = [
    "DeferredEmbedding",
    "HideAccessKeys",
    "MarkdownSplitter",
    "SectionNode",
    "SemanticFieldIndex",
    "SemanticFieldRetriever",
    "SemanticFieldStore",
]
