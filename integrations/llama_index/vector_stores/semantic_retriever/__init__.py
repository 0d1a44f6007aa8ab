"""semantic-retriever for LlamaIndex."""

from importlib.util import find_spec

if find_spec("llama_index.core") is None:
    raise ImportError(
        "The LlamaIndex adapter needs llama-index-core. "
        "Install the extra: pip install 'semantic-retriever[llamaindex]'"
    )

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
