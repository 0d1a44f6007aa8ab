"""A mapping as OpenSearch reads it back, with each semantic field's generated sibling."""

from collections import abc
from copy import deepcopy

from semantic_retriever.documents import Json
from semantic_retriever.encoders.model import ModelFingerprint
from semantic_retriever.schema.fields import SemanticField
from semantic_retriever.schema.mapping import Mapping


def describe(mapping: Mapping, fingerprints: abc.Mapping[str, ModelFingerprint]) -> Json:
    nodes = deepcopy(mapping.written)
    for path, field in mapping.fields.items():
        if field.semantic and field.info_path:
            nodes[path]["raw_field_type"] = field.semantic.raw_field_type
            fingerprint = fingerprints[field.semantic.model_id]
            nodes[field.info_path] = _info(field.semantic, nodes[path], fingerprint)
    for path, node in nodes.items():
        if path:
            parent, _, name = path.rpartition(".")
            nodes[parent].setdefault("properties", {})[name] = node
        if path not in mapping.fields and "type" not in node:
            node.setdefault("properties", {})
    return nodes[""]


def _info(field: SemanticField, written: Json, fingerprint: ModelFingerprint) -> Json:
    embedding: Json = {"type": "rank_features"}
    if not fingerprint.sparse:
        config = deepcopy(written.get("dense_embedding_config") or {})
        method: Json = {
            "name": "hnsw",
            "space_type": fingerprint.space,
            "parameters": {},
        }
        method |= config.get("method", {})
        embedding = {
            "type": "knn_vector",
            "dimension": fingerprint.dimension,
            **config,
            "method": method,
        }
    stored: Json = {"embedding": embedding}
    if field.chunking:
        stored = {"chunks": {"type": "nested", "properties": {"text": {"type": "text"}, **stored}}}
    model = {name: {"type": "text", "index": False} for name in ("id", "name", "type")}
    return {"properties": {**stored, "model": {"properties": model}}}
