"""A document as one JSON object: what an export holds, and what JSON and JSON Lines are read as."""

import json
import re
from collections import Counter
from typing import Any, NamedTuple

from semantic_retriever.documents import (
    ID_KEY,
    PARENT_KEY,
    VECTOR_KEY,
    ExportedRecord,
    Json,
    Record,
    name_of,
)
from semantic_retriever.errors import DocumentError, brief
from semantic_retriever.files.messages import option
from semantic_retriever.files.sources import SourceFile

#: An export's first line has a create-index body, fingerprints of models, and its length.
MAPPING_KEY, MODELS_KEY, COUNT_KEY = "_mapping", "_models", "_count"
EMBEDDINGS_KEY, REVOKED_KEY, WHOLE_KEY = "_embeddings", "_revoked", "_whole_hash"
BESIDE_TENANT, _SOURCE, _ATTACHMENT = "_tenant", "_source", "_attachment"
_ENVELOPE = {ID_KEY, PARENT_KEY, VECTOR_KEY, BESIDE_TENANT, _SOURCE, _ATTACHMENT}
_ENVELOPE |= {EMBEDDINGS_KEY, REVOKED_KEY, WHOLE_KEY}
_OPENSEARCH_HIT = {"_index", "_type", "_score", "_routing", "sort"}
_HASH = re.compile("0x[0-7][0-9a-f]{15}")
#: What follows a file's id in that of a page or row.
PART = re.compile(r"#(?:page=|row=|sheet=.*&row=)\d+$")


class ExportHeader(NamedTuple):
    place: str
    file: SourceFile
    mapping: Any
    models: Any


class Entry(NamedTuple):
    """A document to store. `place` says where it was read, and `tenant` is one named beside it.

    Its id is its file's followed by `part`, such as "" or "#page=3", unless that is None.
    """

    place: str
    file: SourceFile
    record: Record
    part: str | None = None
    tenant: str | None = None
    embeddings: Any = None


def line_of(record: Record, tenant: str, **extras: Any) -> Json:
    # The tenant stands beside the source, so that no key is added to what was stored.
    source = record.source if _ENVELOPE.isdisjoint(record.source) else {_SOURCE: record.source}
    extras |= {PARENT_KEY: record.parent, _ATTACHMENT: record.attachment, VECTOR_KEY: record.vector}
    present = {key: value for key, value in extras.items() if value is not None}
    return {ID_KEY: record.id, BESIDE_TENANT: tenant, **source, **present}


def entry_of(line: Any, place: str, file: SourceFile, part: str, id_field: str | None) -> Entry:
    """Raises a ValueError. What the index checks for itself is left to it."""
    if not isinstance(line, dict):
        raise ValueError(f"each line must be one JSON object, not {brief(line)}")
    source = {key: value for key, value in line.items() if key not in _ENVELOPE}
    if _SOURCE in line:
        if not isinstance(line[_SOURCE], dict) or source.keys() - _OPENSEARCH_HIT:
            raise ValueError(f"{_SOURCE!r} must be an object that holds all of the fields")
        source = line[_SOURCE]
    own = source.get(id_field) if id_field else None
    if (own := line.get(ID_KEY) if own is None else own) is None and not file.id:
        raise ValueError(
            f"the document has no {id_field or ID_KEY!r}; add it, or name the key that holds "
            f"the id with {option('id_field')} (its keys are {brief(list(source))})"
        )
    tenant, revoked = line.get(BESIDE_TENANT), line.get(REVOKED_KEY)
    if BESIDE_TENANT in line and not isinstance(tenant, str):
        raise ValueError(f"{BESIDE_TENANT!r} must be a string, not {brief(tenant)}")
    if revoked is not None and (type(revoked) is not list or {*map(type, revoked)} - {str}):
        raise ValueError(f"{REVOKED_KEY!r} must be a list of roles, not {brief(revoked)}")
    if (hashed := line.get(WHOLE_KEY)) is not None and not _HASH.fullmatch(str(hashed)):
        raise ValueError(f"{WHOLE_KEY!r} is not as export wrote it")
    name: Any = file.id + part if own is None else name_of(own)
    # A page or row of an export is a part of its file again.
    whole = PART.sub("", name) if own is None or (type(own) is str and PART.search(own)) else None
    extras = line.get(PARENT_KEY), line.get(_ATTACHMENT)
    record = Record(name, source, *extras, vector=line.get(VECTOR_KEY), whole=whole or None)
    if hashed or revoked is not None:
        record = ExportedRecord(
            **vars(record), revoked=revoked, whole_hash=hashed and int(hashed, 16)
        )
    return Entry(
        place, file, record, part if own is None else None, tenant, line.get(EMBEDDINGS_KEY)
    )


def parsed(text: str | bytes, name: str, line: int = 0, advice: str = "") -> Any:
    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        cause = f"not valid JSON at column {error.colno} ({error.msg}).{advice}"
        line += error.lineno - 1 if line else 0
    except (ValueError, RecursionError) as error:
        cause = f"not valid JSON: {'it is too deep' if type(error) is RecursionError else error}."
    raise DocumentError(f"{name}:{line}: {cause}" if line else f"{name} is {cause}")


def without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    """JSON keeps the last of a repeated key, which would drop a restriction or a condition."""
    if len(found := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it repeats the key {brief(key)}")
    return found
