"""A document as one JSON object: what `export` writes and `ingest` reads."""

from typing import Any, NamedTuple

from semantic_retriever import Record
from semantic_retriever.cli.files import Origin
from semantic_retriever.documents import ID_KEY, PARENT_KEY, VECTOR_KEY, Json
from semantic_retriever.errors import brief
from semantic_retriever.ingest.encode import EncodedDocument

#: An export's first line has a create-index body, and the fingerprints of any encoder objects.
MAPPING_KEY, MODELS_KEY = "_mapping", "_models"
EMBEDDINGS_KEY = "_embeddings"

BESIDE_TENANT, _SOURCE, _ATTACHMENT = "_tenant", "_source", "_attachment"
ENVELOPE = {ID_KEY, PARENT_KEY, VECTOR_KEY, EMBEDDINGS_KEY, BESIDE_TENANT, _SOURCE, _ATTACHMENT}
_OPENSEARCH_HIT = {"_index", "_type", "_score", "_routing", "sort"}


class MappingLine(NamedTuple):
    place: str
    body: Any
    models: Any = None


class Entry(NamedTuple):
    """A document to store. `place` says where it was read; `tenant` is one named beside it.

    `embeddings` are as an export wrote them, and become `passages` once they have been checked.
    """

    place: str
    record: Record
    tenant: str | None = None
    origin: Origin | None = None
    embeddings: Any = None
    passages: EncodedDocument | None = None


def line_of(record: Record, tenant: str, embeddings: Json | None = None) -> Json:
    # The tenant stands beside the source, so that no key is added to what was stored.
    source = record.source if ENVELOPE.isdisjoint(record.source) else {_SOURCE: record.source}
    extras = {PARENT_KEY: record.parent, _ATTACHMENT: record.attachment, VECTOR_KEY: record.vector}
    extras[EMBEDDINGS_KEY] = embeddings or None
    present = {key: value for key, value in extras.items() if value is not None}
    return {ID_KEY: record.id, BESIDE_TENANT: tenant, **source, **present}


def entry_of(line: Any, place: str, id_field: str | None, default_id: str | None = None) -> Entry:
    """Raises a ValueError. What the index checks for itself is left to it."""
    if not isinstance(line, dict):
        raise ValueError(f"each line must be one JSON object, not {brief(line)}")
    source = {key: value for key, value in line.items() if key not in ENVELOPE}
    if _SOURCE in line:
        if not isinstance(line[_SOURCE], dict) or source.keys() - _OPENSEARCH_HIT:
            raise ValueError(f"{_SOURCE!r} must be an object that holds all of the fields")
        source = line[_SOURCE]
    document_id = source.get(id_field) if id_field else line.get(ID_KEY)
    if document_id is None and default_id is not None:
        document_id = default_id if line.get(ID_KEY) is None else line[ID_KEY]
    if document_id is None:
        raise ValueError(
            f"the document has no {id_field or ID_KEY!r}; add it, or name the key that holds "
            f"the id with --id-field (its keys are {brief(list(source))})"
        )
    if BESIDE_TENANT in line and not isinstance(line[BESIDE_TENANT], str):
        raise ValueError(f"{BESIDE_TENANT!r} must be a string, not {brief(line[BESIDE_TENANT])}")
    record = Record(
        str(document_id) if type(document_id) is int else document_id,
        source,
        line.get(PARENT_KEY),
        line.get(_ATTACHMENT),
        vector=line.get(VECTOR_KEY),
    )
    return Entry(place, record, line.get(BESIDE_TENANT), embeddings=line.get(EMBEDDINGS_KEY))
