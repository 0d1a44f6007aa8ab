"""Tenant-scoped hybrid retrieval on semantic fields."""

from semantic_retriever.access import ALL_ROLES
from semantic_retriever.documents import Hit, Record
from semantic_retriever.encoders.model import Encoder
from semantic_retriever.encoders.transformer import TransformerEncoder
from semantic_retriever.errors import (
    DocumentError,
    FilterError,
    MappingError,
    ModelError,
    QueryError,
    ScopeError,
    SemanticRetrieverError,
    StorageError,
)
from semantic_retriever.evaluation import Evaluation
from semantic_retriever.files.reading import Files, read_files
from semantic_retriever.index import SemanticIndex
from semantic_retriever.ingest.loading import IngestReport
from semantic_retriever.ingest.sync import SyncReport
from semantic_retriever.maintenance import Report, Usage
from semantic_retriever.scope import Scope
from semantic_retriever.search.explain import Explanation
from semantic_retriever.search.request import Fusion, Mmr, Recency, Rerank
from semantic_retriever.text.chunking import chunk
from semantic_retriever.text.pruning import prune

__all__ = [
    "ALL_ROLES",
    "DocumentError",
    "Encoder",
    "Evaluation",
    "Explanation",
    "Files",
    "FilterError",
    "Fusion",
    "Hit",
    "IngestReport",
    "MappingError",
    "Mmr",
    "ModelError",
    "QueryError",
    "Recency",
    "Record",
    "Report",
    "Rerank",
    "Scope",
    "ScopeError",
    "SemanticIndex",
    "SemanticRetrieverError",
    "StorageError",
    "SyncReport",
    "TransformerEncoder",
    "Usage",
    "chunk",
    "prune",
    "read_files",
]
