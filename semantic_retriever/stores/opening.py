"""The index that a store opens when it is given no scope, and the encoders of an index."""

import os

from semantic_retriever.encoders.model import Encoder
from semantic_retriever.index import SemanticIndex
from semantic_retriever.mapping.changes import MappingConflict
from semantic_retriever.scope import Scope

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


def own_encoders(scope: Scope) -> dict[str, object]:
    """By field, the encoder objects that the index was opened with."""
    supplied = scope._engine.models.supplied
    return {path: supplied[id] for path, id in scope.semantic_fields.items() if id in supplied}
