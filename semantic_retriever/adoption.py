"""Adopting a collection that langchain-chroma or LlamaIndex wrote, as our adapters would store it.

Nodes are read as plain JSON, so this needs neither framework.
"""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from semantic_retriever.access import ALL_ROLES, Access, checked_tenant
from semantic_retriever.chroma.foreign import ForeignCollection, Row, foreign_collection
from semantic_retriever.content import join
from semantic_retriever.documents import Floats, Json, Record
from semantic_retriever.encoders.model import Model
from semantic_retriever.encoders.registry import Models
from semantic_retriever.errors import DocumentError, MappingError, brief
from semantic_retriever.index import SemanticIndex
from semantic_retriever.ingest.loading import IngestReport
from semantic_retriever.ingest.store import Options, store
from semantic_retriever.schema.fields import EXTERNAL
from semantic_retriever.schema.validation import OwnVectors

_SAMPLES = 8
#: Well above the noise between devices, and below the effect of a missing prefix.
_TOLERANCE = 0.05
_RELATIONSHIPS = {"1": "SOURCE", "2": "PREVIOUS", "3": "NEXT", "4": "PARENT", "5": "CHILD"}
_STORED_ELSEWHERE = {"id_", "text", "metadata", "embedding", "relationships", "class_name"}


def import_chroma(
    open_index: Callable[[Json], SemanticIndex],
    source: str,
    *,
    collection: str | None,
    model: str,
    field: str,
    tenant: str | None,
    progress: bool,
) -> tuple[SemanticIndex, IngestReport]:
    """`open_index` is given the mapping, once the collection has passed its checks."""
    access = None if tenant is None else Access(checked_tenant(tenant), ALL_ROLES)
    with foreign_collection(source, collection) as foreign:
        if not foreign.size:
            raise DocumentError("The collection is empty.")
        declared: Json = {"type": "semantic", "model_id": model}
        if model != EXTERNAL:
            _require_maker(Models(None).examined(model), model, foreign)
            declared["chunking"] = False
        index = open_index({"properties": {field: declared}})
        engine = index._engine
        field_id = engine.ledger.latest_catalog.fields[field].id

        def with_vector(row: Row) -> Record:
            vector: Any = row.vector if model == EXTERNAL else OwnVectors({field_id: row.vector})
            return replace(_record_of(row, field), vector=vector)

        records = map(with_vector, foreign.rows())
        outcome = store(engine, records, Options(access, changes_only=True), progress)
    outcome.raise_failure()
    return index, IngestReport(len(outcome.stored), len(outcome.unchanged))


def _require_maker(model: Model, name: str, collection: ForeignCollection) -> None:
    """Refuse a model whose queries would be compared with another's vectors."""
    offsets = sorted({collection.size * at // _SAMPLES for at in range(_SAMPLES)})
    rows = [row for offset in offsets for row in collection.page(offset, 1) if row.text.strip()]
    advice = "Name the model that made them, or leave --model out to import them as external."
    if not rows:
        raise MappingError(f"There is no text to check the vectors with. {advice}")
    for row in rows:
        if len(row.vector) != model.fingerprint.dimension:
            raise MappingError(
                f"The vectors have {len(row.vector)} dimensions, "
                f"and {brief(name)} is {model.fingerprint.shape}. {advice}"
            )
        made = model.encoder.embed_documents(list({row.text, _embedded_text(row)}))
        if not any(_alike(vector, row.vector, model) for vector in made):
            raise MappingError(
                f"{brief(name)} does not give the vector of record {brief(row.id)}: it is another "
                f"model, or it was run with another prefix. {advice}"
            )


def _alike(made: Any, stored: Floats, model: Model) -> bool:
    if model.fingerprint.space == "cosinesimil":
        made = made * (np.linalg.norm(stored) / np.linalg.norm(made))
    return bool(np.linalg.norm(made - stored) < _TOLERANCE * np.linalg.norm(stored))


def _record_of(row: Row, field: str) -> Record:
    node = _node(row)
    # Beside the node, Chroma has a flattened copy of its metadata with LlamaIndex's own keys added.
    source, displaced = join(row.text, dict(node["metadata"] if node else row.metadata), field)
    attachment = {"metadata": displaced} if displaced else {}
    parent = None
    if node:
        described = attachment["llama_index"] = _described(node, row.metadata.get("_node_type"))
        parent = described["relationships"].get("SOURCE", {}).get("id")
    return Record(row.id, source, parent, attachment or None)


def _embedded_text(row: Row) -> str:
    """What the row's vector was made from. LlamaIndex puts the metadata before the text."""
    node = _node(row)
    hidden = node.get("excluded_embed_metadata_keys", ())
    pairs = [
        _filled(node.get("metadata_template", "{key}: {value}"), key=key, value=str(value))
        for key, value in node.get("metadata", {}).items()
        if key not in hidden
    ]
    if not pairs:
        return row.text
    template = node.get("text_template", "{metadata_str}\n\n{content}")
    metadata = node.get("metadata_separator", "\n").join(pairs).strip()
    return _filled(template, metadata_str=metadata, content=row.text).strip()


def _node(row: Row) -> Json:
    """Empty unless LlamaIndex wrote the row."""
    try:
        node = json.loads(row.metadata["_node_content"])
    except (KeyError, TypeError, ValueError):
        return {}
    return node if isinstance(node, dict) and isinstance(node.get("metadata"), dict) else {}


def _described(node: Json, kind: str | None) -> Json:
    fields = {key: value for key, value in node.items() if key not in _STORED_ELSEWHERE}
    if kind == "Node":  # LlamaIndex removed this along with the text.
        fields.setdefault("text_resource", {})
    links = {
        _RELATIONSHIPS[number]: _link(other, node["metadata"])
        for number, other in node.get("relationships", {}).items()
    }
    return {"class": kind or "TextNode", "fields": fields, "relationships": links}


def _link(other: Any, own: Json) -> Any:
    """The other node may be hidden from this one's readers, so its metadata is not copied."""
    if isinstance(other, list):
        return [_link(node, own) for node in other]
    shared = [key for key, value in other["metadata"].items() if key in own and own[key] == value]
    return {
        "id": other["node_id"],
        "type": other.get("node_type"),
        "hash": other.get("hash"),
        "shared": shared,
    }


def _filled(template: str, **values: str) -> str:
    return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), template)
