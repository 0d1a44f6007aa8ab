"""Choosing a search's legs, and encoding the query for each. No snapshot is open meanwhile."""

from collections import Counter
from typing import Literal, NamedTuple

from semantic_retriever.encoders.model import Embedding
from semantic_retriever.encoders.query_analyzers import query_analyzer
from semantic_retriever.encoders.registry import Models
from semantic_retriever.errors import QueryError, brief
from semantic_retriever.schema.catalog import Catalog, IndexedField
from semantic_retriever.search.request import Request
from semantic_retriever.text.analyzers import analyzer


class LegQuery(NamedTuple):
    """`embedding` is a dense vector, or weights by token or term."""

    kind: Literal["semantic", "keyword"]
    layer: IndexedField
    weight: float
    embedding: Embedding
    fluency: float = 1.0

    @property
    def dense(self) -> bool:
        return self.kind == "semantic" and self.layer.dense


def leg_queries(request: Request, catalog: Catalog, models: Models) -> list[LegQuery]:
    weights = request.fields or dict.fromkeys(catalog.fields, 1.0)
    for path in weights.keys() - catalog.fields.keys():
        raise QueryError(f"{brief(path)} cannot be searched. Use {', '.join(catalog.fields)}.")
    layers = [layer for path, layer in catalog.fields.items() if weights.get(path)]
    if request.unit == "passage":  # A multi-field would give its parent's text a second time.
        paths = {layer.path for layer in layers}
        layers = [one for one in layers if one.source_path not in paths - {one.path}]
    legs = []
    if request.mode != "keyword":
        given = _takers_of_vector(request, layers)
        encoded: dict[str, tuple[Embedding, float]] = {}
        for layer in layers:
            if layer.id in given and request.vector is not None:
                legs.append(LegQuery("semantic", layer, weights[layer.path], request.vector))
            elif layer.fingerprint and request.query:
                embedding = _encode(request, layer, catalog, models, encoded)
                legs.append(LegQuery("semantic", layer, weights[layer.path], *embedding))
    if request.mode != "semantic" and request.query:
        for layer in layers:
            if layer.analyzer:
                name = layer.options.search_analyzer or layer.analyzer
                terms = Counter(analyzer(name).query_terms(request.query))
                legs.append(LegQuery("keyword", layer, weights[layer.path], dict(terms)))
    if not legs:
        raise QueryError(f"None of the searched fields supports {request.mode} search.")
    if (shares := request.fusion.weights) and not any(shares[leg.kind] for leg in legs):
        raise QueryError("'weights' gives 0 to every leg of this search.")
    if not any(leg.dense for leg in legs):
        for name in ("min_relevance", "mmr"):
            if getattr(request, name) is not None:
                raise QueryError(f"{name!r} needs a dense leg, and this search has none.")
    return legs


def _takers_of_vector(request: Request, layers: list[IndexedField]) -> set[int]:
    if request.vector is None:
        return set()
    dense = [one for one in layers if one.external] or [one for one in layers if one.dense]
    fingerprints = {
        layer.fingerprint.token: layer.fingerprint for layer in dense if layer.fingerprint
    }
    if len(fingerprints) != 1:
        raise QueryError("'vector' needs dense fields of exactly one model. Choose with fields=.")
    (fingerprint,) = fingerprints.values()
    if fingerprint.dimension not in (None, given := len(request.vector)):
        path, dimension = brief(dense[0].path), fingerprint.dimension
        raise QueryError(f"The vector has {given} dimensions, and {path} has {dimension}.")
    if fingerprint.space == "cosinesimil" and not request.vector.any():
        raise QueryError("The vector is all zeros, which has no cosine.")
    return {layer.id for layer in dense}


def _encode(
    request: Request,
    layer: IndexedField,
    catalog: Catalog,
    models: Models,
    encoded: dict[str, tuple[Embedding, float]],
) -> tuple[Embedding, float]:
    field, text = layer.semantic, request.query
    assert field and text
    if field.external:
        raise QueryError(
            f"Field {brief(layer.path)} is external, so pass vector=, or use mode='keyword'."
        )
    if field.semantic_field_search_analyzer:
        return query_analyzer(field.semantic_field_search_analyzer)(text), 1.0
    model_id = field.search_model_id or field.model_id
    if model_id not in encoded:
        model = models.get(model_id, catalog.fingerprints[model_id])
        fluency = model.fluency(text) if request.mode == "hybrid" else 1.0
        encoded[model_id] = model.query(text), fluency
    return encoded[model_id]
