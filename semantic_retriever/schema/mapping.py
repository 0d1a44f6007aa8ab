"""A whole mapping, flattened to dotted paths."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from pydantic import Field

from semantic_retriever import limits
from semantic_retriever.documents import (
    ID_KEY,
    PARENT_KEY,
    ROLES_KEY,
    TENANT_KEY,
    VECTOR_KEY,
    Json,
    json_copy,
)
from semantic_retriever.errors import MappingError, brief
from semantic_retriever.options import Flag, Options, parse_options
from semantic_retriever.schema.fields import TEXT_TYPES, AnyField, PlainField, SemanticField
from semantic_retriever.schema.settings import flat_settings, parse_settings

DEFAULT_MODEL = "ibm-granite/granite-embedding-97m-multilingual-r2"


def default_mapping(model_id: str = DEFAULT_MODEL, field: str = "text") -> Json:
    """One semantic field, which is searched along with the titles that documents and files have."""
    return {
        "mappings": {"properties": {field: {"type": "semantic", "model_id": model_id}}},
        "settings": {"title_fields": ["title", "file_name", "sheet", "caption"]},
    }


class _Object(Options):
    type: Literal["object", "nested", "flat_object"] = "object"
    properties: Json = {}
    dynamic: Literal[True, "true", False, "false", "strict"] | None = None
    enabled: Flag = True


class _SourceOptions(Options):
    enabled: Literal[True] = True
    excludes: list[str] = []


class _Root(_Object):
    meta: Json = Field({}, alias="_meta")
    source: _SourceOptions = Field(_SourceOptions(), alias="_source")
    date_detection: Flag = True
    dynamic_templates: list[Any] = Field([], max_length=0)


class _Body(Options):
    mappings: Json = {}
    settings: Json = {}
    aliases: Json = Field({}, max_length=0)


@dataclass(frozen=True)
class FieldMapping:
    """One field. A multi-field such as `title.raw` reads the values of its parent."""

    path: str
    source_path: str
    options: AnyField

    @cached_property
    def binary(self) -> bool:
        return self.options.value_type == "binary"

    @cached_property
    def plain(self) -> bool:
        """Whether a string under its name in a source is all of its text."""
        return "." not in self.source_path and not self.binary

    @cached_property
    def semantic(self) -> SemanticField | None:
        return self.options if isinstance(self.options, SemanticField) else None

    @property
    def searchable(self) -> bool:
        return bool(self.semantic or (self.options.value_type in TEXT_TYPES and self.options.index))

    @cached_property
    def info_path(self) -> str | None:
        """Where OpenSearch keeps a semantic field's embeddings."""
        if self.semantic is None:
            return None
        parent, dot, name = self.path.rpartition(".")
        return parent + dot + (self.semantic.semantic_info_field_name or f"{name}_semantic_info")


@dataclass(frozen=True)
class Mapping:
    """A mapping as it was given. `written` has every field and object, the root under ""."""

    written: dict[str, Json]

    @cached_property
    def fields(self) -> dict[str, FieldMapping]:
        fields: dict[str, FieldMapping] = {}
        for path, options in self.written.items():
            if not _is_object(options):
                fields |= {field.path: field for field in _declare(path, options)}
        return fields

    @cached_property
    def semantic(self) -> dict[str, SemanticField]:
        return {path: field.semantic for path, field in self.fields.items() if field.semantic}

    @cached_property
    def objects(self) -> list[str]:
        """The paths that must hold objects, because fields are declared under them."""
        return sorted({path.rpartition(".")[0] for path in self.written} - {""})

    @cached_property
    def strict(self) -> set[str]:
        """The objects that admit declared keys only."""
        strict: set[str] = set()
        for path, options in self.written.items():
            if options.get("type") == "flat_object" or options.get("enabled") in (False, "false"):
                continue
            inherited = "strict" if path.rpartition(".")[0] in strict else None
            if _is_object(options) and options.get("dynamic", inherited) == "strict":
                strict.add(path)
        return strict


def parse_mapping(given: object) -> tuple[Mapping, Json]:
    """The fields and the flattened settings of a mapping or a create-index body."""
    mapping = plain_json(given, "The mapping")
    settings: Json = {}
    if isinstance(mapping, dict) and mapping.keys() & _Body.model_fields.keys():
        body = parse_options(_Body, mapping, "The create-index body")
        mapping, settings = body.mappings, flat_settings(body.settings)
        parse_settings(settings)
    root = parse_options(_Root, mapping, "The mapping (fields go under 'properties')")
    written: dict[str, Json] = {}
    _flatten("", mapping, written)
    if len(written) > limits.MAPPING_FIELDS:
        raise MappingError(f"The mapping has more than {limits.MAPPING_FIELDS:,} fields.")

    # A mapping that was read back holds the generated siblings; they are generated anew.
    infos = [
        _declare_one(path, path, options).info_path
        for path, options in written.items()
        if options.get("type") == "semantic"
    ]
    for path, options in list(written.items()):
        if any(f"{path}.".startswith(f"{info}.") for info in infos):
            if options.get("type") == "semantic":
                raise MappingError(f"Field {brief(path)} is another's semantic_info_field_name.")
            del written[path]
    for excluded in root.source.excludes:
        if "_semantic_info" not in excluded and excluded.partition(".")[0] not in infos:
            raise MappingError(f"'_source' cannot exclude {brief(excluded)}: sources stay whole.")
    return checked_mapping(written), settings


def plain_json(given: object, subject: str) -> Any:
    try:
        return json_copy(given)
    except ValueError as error:
        raise MappingError(f"{subject} cannot be used: {error}.") from None


def checked_mapping(written: dict[str, Json]) -> Mapping:
    mapping = Mapping(written)
    for path, options in written.items():
        if path.rpartition(".")[0] in mapping.fields:
            raise MappingError(f"Field {brief(path)} lies inside a field that is not an object.")
        if path in (ID_KEY, PARENT_KEY, VECTOR_KEY):
            raise MappingError(f"The field name {path!r} is reserved. Choose another.")
        if path in (TENANT_KEY, ROLES_KEY) and options.get("type") != "keyword":
            raise MappingError(f"Field {path!r} controls access, so its type must be 'keyword'.")
    if sum(field.external for field in mapping.semantic.values()) > 1:
        raise MappingError("Only one field can have the model_id 'external'.")
    return mapping


def _is_object(options: Json) -> bool:
    return options.get("type", "object") in ("object", "nested", "flat_object")


def _flatten(path: str, options: Any, written: dict[str, Json]) -> None:
    if not isinstance(options, dict) or (path and not options.keys() & {"type", "properties"}):
        raise MappingError(f"Field {brief(path)} needs a 'type' or 'properties'.")
    if written.get(path) or (path in written and not _is_object(options)):
        raise MappingError(f"Field {brief(path)} is declared twice.")
    written[path] = {key: value for key, value in options.items() if key != "properties"}
    if not _is_object(options):
        written[path] = options
        return
    if path:
        parse_options(_Object, options, f"Field {brief(path)}")
    for name, child in options.get("properties", {}).items():
        child_path = f"{path}.{name}" if path else name
        parts = child_path.split(".")
        if not all(map(str.strip, parts)) or len(parts) > limits.METADATA_DEPTH:
            raise MappingError(f"The field name {brief(child_path)} is empty or nested too deep.")
        for depth in range(1, len(parts)):
            written.setdefault(".".join(parts[:depth]), {})
        _flatten(child_path, child, written)


def _declare(path: str, options: Json) -> Iterator[FieldMapping]:
    field = _declare_one(path, path, options)
    yield field
    for name, given in field.options.fields.items():
        multi = _declare_one(f"{path}.{name}", path, given)
        if multi.semantic or multi.options.fields:
            raise MappingError(
                f"Multi-field {brief(multi.path)} cannot be semantic or have 'fields' of its own. "
                "Declare it under 'properties'."
            )
        yield multi


def _declare_one(path: str, source_path: str, options: Any) -> FieldMapping:
    subject = f"Field {brief(path)}"
    if isinstance(options, dict) and options.get("type") == "semantic":
        return FieldMapping(path, source_path, parse_options(SemanticField, options, subject))
    return FieldMapping(path, source_path, parse_options(PlainField, options, subject))
