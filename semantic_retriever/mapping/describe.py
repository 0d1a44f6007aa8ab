"""A mapping as OpenSearch reads it back, with each semantic field's generated sibling."""

from collections.abc import Mapping
from copy import deepcopy

from semantic_retriever.documents import Json
from semantic_retriever.encoders.model import Card
from semantic_retriever.mapping.declaration import Declaration
from semantic_retriever.mapping.fields import SemanticField


def describe(declaration: Declaration, cards: Mapping[str, Card]) -> Json:
    nodes = deepcopy(declaration.written)
    for path, field in declaration.fields.items():
        if field.semantic and field.info_path:
            nodes[path]["raw_field_type"] = field.semantic.raw_field_type
            card = cards[field.semantic.model_id]
            nodes[field.info_path] = _info(field.semantic, nodes[path], card)
    for path, node in nodes.items():
        if path:
            parent, _, name = path.rpartition(".")
            nodes[parent].setdefault("properties", {})[name] = node
        if path not in declaration.fields and "type" not in node:
            node.setdefault("properties", {})
    return nodes[""]


def _info(field: SemanticField, written: Json, card: Card) -> Json:
    embedding: Json = {"type": "rank_features"}
    if not card.sparse:
        config = deepcopy(written.get("dense_embedding_config") or {})
        method = {"name": "hnsw", "engine": "faiss", "space_type": card.space, "parameters": {}}
        method |= config.get("method", {})
        embedding = {"type": "knn_vector", "dimension": card.dimension, **config, "method": method}
    stored: Json = {"embedding": embedding}
    if field.chunking:
        stored = {"chunks": {"type": "nested", "properties": {"text": {"type": "text"}, **stored}}}
    model = {name: {"type": "text", "index": False} for name in ("id", "name", "type")}
    return {"properties": {**stored, "model": {"properties": model}}}
