"""Checking a caller's document, and taking a private copy of it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic_core import to_json

from semantic_retriever import limits
from semantic_retriever.access import Access
from semantic_retriever.documents import (
    DEFAULT_TENANT,
    ID_KEY,
    PARENT_KEY,
    ROLES_KEY,
    TENANT_KEY,
    VECTOR_KEY,
    Json,
    Record,
    checked_name,
    checked_vector,
    json_copy,
    strings_at,
)
from semantic_retriever.errors import DocumentError, ScopeError, brief
from semantic_retriever.schema.access_keys import lookalikes
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.schema.values import check_values, drop_generated


class ValidatedDocument(NamedTuple):
    record: Record
    tenant: str
    implicit: bool
    source: bytes
    attachment: bytes | None


def refused(document_id: object, cause: object) -> str:
    return f"Document {brief(document_id)} was refused: {cause}."


def validate(given: object, catalog: Catalog, access: Access | None) -> ValidatedDocument:
    """`access` is None for the operator, whose documents go where their `tenant_id` says."""
    raw = _as_record(given)
    try:
        record = _copy(raw, catalog)
        source = to_json(record.source)
        attachment = None if record.attachment is None else to_json(record.attachment)
        _check_size(record.source, len(source), len(attachment or b""), catalog)
        _check_roles(record.source)
        _check_access_keys(record.source, catalog, access)
        check_values(catalog.mapping, record.source)
        named = TENANT_KEY in record.source
        tenant = access.tenant if access else DEFAULT_TENANT
        if named:
            tenant = checked_name(record.source[TENANT_KEY], repr(TENANT_KEY))
    except ValueError as error:
        raise DocumentError(refused(raw.id, error)) from None
    if access and tenant != access.tenant:
        cause = f"its tenant_id is {brief(tenant)}, and the scope's is {brief(access.tenant)}"
        raise ScopeError(refused(record.id, cause))
    if access and not access.sees(record):
        cause = "the scope could not read it back; check allowed_roles and the scope's filter"
        raise ScopeError(refused(record.id, cause))
    return ValidatedDocument(
        record, tenant, access.implicit if access else not named, source, attachment
    )


def _as_record(given: Any) -> Record:
    if isinstance(given, Record):
        return given
    if not isinstance(given, Mapping):
        raise DocumentError(f"A document must be a dict or a Record, not {type(given).__name__}.")
    if ID_KEY not in given:
        raise DocumentError(f"A document with the keys {brief(list(given))} has no {ID_KEY!r}.")
    source = dict(given)
    document_id, parent = source.pop(ID_KEY), source.pop(PARENT_KEY, None)
    vector = source.pop(VECTOR_KEY, None)
    return Record(document_id, source, parent, vector=vector)


def _copy(raw: Record, catalog: Catalog) -> Record:
    document_id = checked_name(raw.id, "its id")
    if not isinstance(raw.source, Mapping):
        raise ValueError(f"its source must be a dict, not {type(raw.source).__name__}")
    source = json_copy(raw.source)
    drop_generated(catalog.mapping, source)
    parent = None if raw.parent is None else checked_name(raw.parent, "its parent")
    attachment = None if raw.attachment is None else json_copy(raw.attachment)
    return Record(document_id, source, parent, attachment, vector=_vector(raw, source, catalog))


def _vector(raw: Record, source: Json, catalog: Catalog) -> Any:
    layer = catalog.external
    if layer is None or layer.fingerprint is None:
        if raw.vector is not None:
            raise ValueError("it has a vector, but no field has the model_id 'external'")
        return None
    strings = len(strings_at(source, layer.path))
    if strings > 1 or bool(strings) != (raw.vector is not None):
        raise ValueError(
            f"field {brief(layer.path)} is external, so it takes one string together with "
            f"one vector, as {VECTOR_KEY!r} or Record.vector"
        )
    if raw.vector is None:
        return None
    vector = checked_vector(raw.vector, layer.fingerprint.dimension)
    if not vector.any():
        raise ValueError("its vector is all zeros, which has no cosine")
    return vector


def _check_size(source: Json, size: int, attached: int, catalog: Catalog) -> None:
    if size + attached > limits.DOCUMENT_BYTES:
        raise ValueError(f"it is larger than the limit of {limits.DOCUMENT_BYTES:,} bytes")
    if size > limits.METADATA_BYTES:
        paths = {layer.source_path for layer in catalog.fields.values()}
        if size - sum(len(to_json(strings_at(source, at))) for at in paths) > limits.METADATA_BYTES:
            raise ValueError(
                f"its metadata is larger than the limit of {limits.METADATA_BYTES:,} bytes; "
                "declare long text as a field"
            )


def _check_roles(source: Json) -> None:
    roles = source.get(ROLES_KEY, [])
    if not isinstance(roles, str | list):
        raise ValueError(
            f"{ROLES_KEY!r} must be a role or a list of roles, not {brief(roles)}; "
            "leave it out to open the document to its whole tenant"
        )
    for role in [roles] if isinstance(roles, str) else roles:
        checked_name(role, f"each of {ROLES_KEY!r}")


def _check_access_keys(source: Json, catalog: Catalog, access: Access | None) -> None:
    """A misspelt key would leave the document open, or put two customers in one tenant."""
    for path, meant in lookalikes(source):
        scoped = meant == TENANT_KEY and access is not None and not access.implicit
        if not (meant in source or scoped or path in catalog.mapping.written):
            raise ValueError(
                f"{brief(path)} controls no access; the key for that is {meant!r}, at the top "
                "level. Rename it, or declare it in the mapping if it is ordinary metadata"
            )
