"""The index that a store opens when it is given no scope."""

import os

from semantic_retriever.encoders.model import Encoder
from semantic_retriever.index import SemanticIndex
from semantic_retriever.schema.changes import MappingConflict

_MODEL_ID = "embedding"
_MAPPING = {"properties": {"text": {"type": "semantic", "model_id": _MODEL_ID}}}


def open_index(path: str | os.PathLike[str] | None, encoder: Encoder | None) -> SemanticIndex:
    """The index in `path`. A new one has a field `text` on `encoder`, or on the default model."""
    if encoder is None:
        return SemanticIndex(path)
    try:
        return SemanticIndex(path, _MAPPING, models={_MODEL_ID: encoder})
    except MappingConflict:  # An index that was made or changed another way keeps its mapping.
        return SemanticIndex(path, models={_MODEL_ID: encoder})
