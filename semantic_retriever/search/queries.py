"""Choosing a search's legs, and encoding the query for each. No snapshot is open meanwhile."""

from typing import Literal, NamedTuple

from semantic_retriever.encoders.model import Embedding
from semantic_retriever.encoders.query_analyzers import query_analyzer
from semantic_retriever.encoders.registry import Models
from semantic_retriever.errors import QueryError, brief
from semantic_retriever.schema.catalog import Catalog, IndexedField
from semantic_retriever.search.request import Request
from semantic_retriever.text.analyzers import KeywordQuery, analyzer


class LegQuery(NamedTuple):
    """`embedding` is a dense vector, a sparse one, or the analysed keywords."""

    kind: Literal["semantic", "keyword"]
    field: IndexedField
    weight: float
    embedding: Embedding | KeywordQuery
    fluency: float | None = None

    @property
    def dense(self) -> bool:
        return self.kind == "semantic" and self.field.dense


def leg_queries(request: Request, catalog: Catalog, models: Models) -> list[LegQuery]:
    weights = request.fields or dict.fromkeys(catalog.fields, 1.0)
    for path in weights.keys() - catalog.fields.keys():
        raise QueryError(f"{brief(path)} cannot be searched. Use {', '.join(catalog.fields)}.")
    fields = [field for path, field in catalog.fields.items() if weights.get(path)]
    if request.unit == "passage":  # A multi-field would give its parent's text a second time.
        paths = {field.path for field in fields}
        fields = [field for field in fields if field.source_path not in paths - {field.path}]
    legs = []
    if request.mode != "keyword":
        given = _takers_of_vector(request, fields)
        encoded: dict[str, tuple[Embedding, float | None]] = {}
        for field in fields:
            if field.id in given and request.vector is not None:
                legs.append(LegQuery("semantic", field, weights[field.path], request.vector))
            elif field.fingerprint and request.query:
                embedding = _encode(request, field, catalog, models, encoded)
                legs.append(LegQuery("semantic", field, weights[field.path], *embedding))
    if request.mode != "semantic" and request.query:
        for field in fields:
            if field.analyzer:
                name = field.options.search_analyzer or field.analyzer
                terms = analyzer(name).query(request.query)
                legs.append(LegQuery("keyword", field, weights[field.path], terms))
    if not legs:
        raise QueryError(f"None of the searched fields supports {request.mode} search.")
    if (shares := request.fusion.weights) and not any(shares[leg.kind] for leg in legs):
        raise QueryError("'weights' gives 0 to every leg of this search.")
    if not any(leg.dense for leg in legs):
        for name in ("min_relevance", "mmr"):
            if getattr(request, name) is not None:
                raise QueryError(f"{name!r} needs a dense leg, and this search has none.")
    return legs


def _takers_of_vector(request: Request, fields: list[IndexedField]) -> set[int]:
    if request.vector is None:
        return set()
    dense = [field for field in fields if field.external] or [
        field for field in fields if field.dense
    ]
    fingerprints = {
        field.fingerprint.token: field.fingerprint for field in dense if field.fingerprint
    }
    if len(fingerprints) != 1:
        raise QueryError("'vector' needs dense fields of exactly one model. Choose with fields=.")
    (fingerprint,) = fingerprints.values()
    if fingerprint.dimension not in (None, given := len(request.vector)):
        path, dimension = brief(dense[0].path), fingerprint.dimension
        raise QueryError(f"The vector has {given} dimensions, and {path} has {dimension}.")
    if fingerprint.space == "cosinesimil" and not request.vector.any():
        raise QueryError("The vector is all zeros, which has no cosine.")
    return {field.id for field in dense}


def _encode(
    request: Request,
    field: IndexedField,
    catalog: Catalog,
    models: Models,
    encoded: dict[str, tuple[Embedding, float | None]],
) -> tuple[Embedding, float | None]:
    options, text = field.semantic, request.query
    assert options and text
    if options.external:
        raise QueryError(
            f"Field {brief(field.path)} is external, so pass vector=, or use mode='keyword'."
        )
    if options.semantic_field_search_analyzer:
        return query_analyzer(options.semantic_field_search_analyzer)(text), None
    model_id = options.search_model_id or options.model_id
    if model_id not in encoded:
        model = models.get(model_id, catalog.fingerprints[model_id])
        fluency = model.fluency(text) if request.mode == "hybrid" else None
        encoded[model_id] = model.query(text), fluency
    return encoded[model_id]
