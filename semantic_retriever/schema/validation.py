"""Checking a caller's document, and taking a private copy of it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic_core import to_json

from semantic_retriever import limits
from semantic_retriever.dates import instant
from semantic_retriever.documents import (
    ID_KEY,
    MAPPINGS,
    PARENT_KEY,
    ROLES_KEY,
    TENANT_KEY,
    VECTOR_KEY,
    Json,
    Record,
    checked_name,
    checked_vector,
    json_copy,
    made,
    strings_at,
    values_at,
)
from semantic_retriever.errors import DocumentError, brief
from semantic_retriever.schema.access_keys import lookalikes, replaced
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.schema.values import check_values, drop_generated

_EACH_ROLE = f"each of {ROLES_KEY!r}"


class OwnVectors(dict[int, Any]):
    """A record's `vector` where a framework has run the field's own model: vectors by field id.

    After a change of model the id is unknown, and the text is embedded as usual.
    """


class ValidatedDocument(NamedTuple):
    """A private copy of a record, and its JSON. `tenant` is the one that it names, if it does."""

    record: Record
    tenant: str | None
    source: bytes
    attachment: bytes | None


def refused(document_id: object, cause: object) -> str:
    return f"Document {brief(document_id)} was refused: {cause}."


def validate(
    given: object, catalog: Catalog, *, scoped: bool, embedding: bool = False
) -> ValidatedDocument:
    """`scoped` says that the caller has named the tenant some other way, and `embedding` that
    there is a model for the external field."""
    raw = as_record(given)
    try:
        record = _copy(raw, catalog, embedding)
        check_access_keys(record.source, catalog, scoped=scoped)
        return serialised(record, catalog)
    except ValueError as error:
        raise DocumentError(refused(raw.id, error)) from None


def serialised(record: Record, catalog: Catalog) -> ValidatedDocument:
    """For a record that is plain JSON already. Raises a ValueError."""
    source = to_json(record.source)
    attachment = None if record.attachment is None else to_json(record.attachment)
    _check_size(record.source, len(source), len(attachment or b""), catalog)
    if ROLES_KEY in record.source:
        _check_roles(record.source[ROLES_KEY])
    check_values(catalog.mapping, record.source)
    if path := catalog.settings.expiry_field:
        check_expiry(path, record.source)
    named = TENANT_KEY in record.source
    tenant = checked_name(record.source[TENANT_KEY], "'tenant_id'") if named else None
    return ValidatedDocument(record, tenant, source, attachment)


def as_record(given: Any) -> Record:
    if isinstance(given, Record):
        return given
    if not isinstance(given, MAPPINGS):
        raise DocumentError(f"A document must be a dict or a Record, not {type(given).__name__}.")
    if ID_KEY not in given:
        raise DocumentError(f"A document with the keys {brief(list(given))} has no {ID_KEY!r}.")
    source = dict(given)
    document_id, parent = source.pop(ID_KEY), source.pop(PARENT_KEY, None)
    vector = source.pop(VECTOR_KEY, None)
    return made(Record, {"id": document_id, "source": source, "parent": parent, "vector": vector})


def _copy(raw: Record, catalog: Catalog, embedding: bool) -> Record:
    document_id = checked_name(raw.id, "its id")
    if not isinstance(raw.source, MAPPINGS):
        raise ValueError(f"its source must be a dict, not {type(raw.source).__name__}")
    if isinstance(tenant := raw.source.get(TENANT_KEY), str):
        checked_name(tenant, "'tenant_id'")  # Mending its text could make it another tenant's.
    source = json_copy(raw.source)
    drop_generated(catalog.mapping, source)
    parent = None if raw.parent is None else checked_name(raw.parent, "its parent")
    attachment = None if raw.attachment is None else json_copy(raw.attachment)
    whole = None if raw.whole is None else checked_name(raw.whole, "its whole")
    vector = _vector(raw, source, catalog, embedding)
    members = {
        "id": document_id,
        "source": source,
        "parent": parent,
        "attachment": attachment,
        "vector": vector,
        "whole": whole,
        "loose": raw.loose,
    }
    return made(Record, members)


def _vector(raw: Record, source: Json, catalog: Catalog, embedding: bool) -> Any:
    if isinstance(raw.vector, OwnVectors):
        fields = [field for field in catalog.fields.values() if field.id in raw.vector]
        return OwnVectors({f.id: checked_vector(raw.vector[f.id], f.dimension) for f in fields})
    field = catalog.external
    if field is None or field.fingerprint is None:
        if raw.vector is not None:
            raise ValueError("it has a vector, but no field has the model_id 'external'")
        return None
    strings = strings_at(source, field.path)
    lacking = any(map(str.strip, strings)) and not embedding
    if len(strings) > 1 or (lacking if raw.vector is None else not strings):
        raise ValueError(
            f"field {brief(field.path)} is external, so it takes one string together with "
            f"one vector, as {VECTOR_KEY!r} or Record.vector"
        )
    if raw.vector is None:
        return None
    vector = checked_vector(raw.vector, field.fingerprint.dimension)
    if not vector.any():
        raise ValueError("its vector is all zeros, which has no cosine")
    return vector


def _check_size(source: Json, size: int, attached: int, catalog: Catalog) -> None:
    if size + attached > limits.DOCUMENT_BYTES:
        raise ValueError(f"it is larger than the limit of {limits.DOCUMENT_BYTES:,} bytes")
    if size > limits.METADATA_BYTES:
        paths = {field.source_path for field in catalog.mapping.fields.values() if field.searchable}
        if size - sum(len(to_json(strings_at(source, at))) for at in paths) > limits.METADATA_BYTES:
            raise ValueError(
                f"its metadata is larger than the limit of {limits.METADATA_BYTES:,} bytes; "
                "declare long text as a field"
            )


def check_expiry(path: str, source: Json) -> None:
    for value in values_at(source, path):
        is_date = type(value) is str and instant(value) is not None
        if not (is_date or value is None or type(value) in (int, float)):
            raise ValueError(
                f"its expiry, {brief(path)}, takes a date with the year first, not {brief(value)}"
            )


def _check_roles(roles: object) -> None:
    if not isinstance(roles, (str, list)):
        raise ValueError(
            f"{ROLES_KEY!r} must be a role or a list of roles, not {brief(roles)}; "
            "leave it out to open the document to its whole tenant"
        )
    for role in [roles] if isinstance(roles, str) else roles:
        if not isinstance(role, str):
            raise ValueError(f"{_EACH_ROLE} must be a string, not {brief(role)}")
        checked_name(role, _EACH_ROLE)


def misspelt_access_keys(
    source: Json, catalog: Catalog, *, scoped: bool
) -> Iterator[tuple[str, str]]:
    """The lookalikes that no real key, scope or mapping settles, each with the key meant."""
    for path, meant in lookalikes(source):
        settled = replaced(path, meant, source) or (scoped and meant == TENANT_KEY)
        if not settled and path not in catalog.mapping.written:
            yield path, meant


def check_access_keys(source: Json, catalog: Catalog, *, scoped: bool) -> None:
    """A misspelt key would leave the document open, or put two customers in one tenant."""
    for path, meant in misspelt_access_keys(source, catalog, scoped=scoped):
        raise ValueError(
            f"{brief(path)} controls no access; the key for that is {meant!r}, at the top "
            "level. Rename it, or declare it in the mapping if it is ordinary metadata"
        )
