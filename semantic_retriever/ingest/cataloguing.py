"""Working out the catalog for a mapping: its models, checked, and its indexed fields."""

from dataclasses import replace

from xxhash import xxh3_64_intdigest

from semantic_retriever.encoders.model import ModelFingerprint
from semantic_retriever.encoders.query_analyzers import query_analyzer
from semantic_retriever.encoders.registry import Models
from semantic_retriever.errors import MappingError, brief
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.schema.fields import EXTERNAL, UPDATABLE
from semantic_retriever.schema.mapping import FieldMapping, Mapping
from semantic_retriever.text.analyzers import analyzer


def catalog_for(mapping: Mapping, current: Catalog, models: Models) -> Catalog:
    """`current` with this mapping. A field keeps its id unless it has to be built anew."""
    fingerprints: dict[str, ModelFingerprint] = {}
    field_ids: dict[str, int] = {}
    for path, field in mapping.fields.items():
        for model_id in field.semantic.model_ids if field.semantic else ():
            fingerprints[model_id] = fingerprints.get(model_id) or _fingerprint(
                model_id, current, models
            )
        try:
            _check(field, fingerprints)
        except MappingError as error:
            raise MappingError(f"Field {brief(path)}: {error}") from None
        if field.searchable:
            old = current.mapping.semantic.get(path)
            new_model = old and field.semantic and old.model_id != field.semantic.model_id
            if new_model and field.semantic and field.semantic.external:
                raise MappingError(f"Field {brief(path)} cannot become external. Add a new field.")
            kept = None if new_model else current.field_ids.get(path)
            field_ids[path] = kept or _field_id(field, fingerprints)
    if not field_ids:
        raise MappingError("The mapping needs a field of type 'semantic' or 'text' to search.")
    return replace(current, written=mapping.written, fingerprints=fingerprints, field_ids=field_ids)


def _fingerprint(model_id: str, current: Catalog, models: Models) -> ModelFingerprint:
    if model_id in current.fingerprints_in_use:
        return current.fingerprints[model_id]
    if model_id == EXTERNAL:
        return ModelFingerprint()
    model, known = models.examined(model_id), current.fingerprints.get(model_id)
    # An interrupted update left its fingerprint behind. The same model takes up its work.
    return known if known and model.matches(known) else model.fingerprint


def _field_id(field: FieldMapping, fingerprints: dict[str, ModelFingerprint]) -> int:
    token = field.semantic and fingerprints[field.semantic.model_id].token
    fixed = field.options.model_dump_json(exclude={*UPDATABLE, "fields"})
    return xxh3_64_intdigest(ascii((field.path, token, fixed)).encode()) >> 1


def _check(field: FieldMapping, fingerprints: dict[str, ModelFingerprint]) -> None:
    for name in filter(None, (field.options.analyzer, field.options.search_analyzer)):
        analyzer(name)
    if (semantic := field.semantic) is None:
        return
    fingerprint = fingerprints[semantic.model_id]
    other_kind = ("sparse_encoding_config", "semantic_field_search_analyzer")
    for option in ("dense_embedding_config",) if fingerprint.sparse else other_kind:
        if getattr(semantic, option) is not None:
            raise MappingError(
                f"{option!r} does not apply, since the model is {fingerprint.shape}."
            )
    if semantic.semantic_field_search_analyzer:
        query_analyzer(semantic.semantic_field_search_analyzer)
    if (
        semantic.search_model_id
        and (other := fingerprints[semantic.search_model_id]).shape != fingerprint.shape
    ):
        raise MappingError(
            f"search_model_id is {other.shape}, but model_id is {fingerprint.shape}."
        )
