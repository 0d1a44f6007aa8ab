"""A LangChain document's text and metadata as one source, and back."""

from collections.abc import Mapping
from typing import Any

from langchain_core.documents import Document

from semantic_retriever import Hit, Record
from semantic_retriever.documents import Json, strings_at


def to_record(document_id: str, document: Document, field: str) -> Record:
    """Metadata that stands where the text must go is kept in the attachment."""
    metadata = document.metadata
    source = _with({k: v for k, v in metadata.items() if k != field}, field, document.page_content)
    kept = _without(source, field)
    displaced = {
        key: metadata[key]
        for key in (field, field.partition(".")[0])
        if key in metadata and (key not in kept or kept[key] != metadata[key])
    }
    return Record(document_id, source, attachment={"metadata": displaced} if displaced else None)


def from_record(record: Record, field: str) -> Document:
    text = "\n\n".join(strings_at(record.source, field))
    return Document(text, id=record.id, metadata=_metadata(record, field))


def from_hit(hit: Hit, *, offsets: bool = False) -> Document:
    metadata = _metadata(hit, hit.field)
    if offsets:
        span = {"field": hit.field, "item": hit.item, "start": hit.start, "end": hit.end}
        metadata["_passage"] = span
    return Document(hit.text, id=hit.id, metadata=metadata)


def _metadata(stored: Record | Hit, shown_field: str) -> Json:
    attachment = stored.attachment if isinstance(stored.attachment, dict) else {}
    displaced = attachment.get("metadata")
    metadata: Json = _without(stored.source, shown_field)
    return metadata | displaced if isinstance(displaced, dict) else metadata


def _with(node: Any, path: str, text: str) -> Json:
    key, _, rest = path.partition(".")
    siblings = node if isinstance(node, Mapping) else {}
    return {**siblings, key: _with(siblings.get(key), rest, text) if rest else text}


def _without(node: Any, path: str) -> Any:
    """A copy with nothing at `path`, nor the objects that held only that."""
    if isinstance(node, list):
        return [left for item in node if (left := _without(item, path)) != {}]
    if not isinstance(node, dict):
        return node
    kept = {}
    for key, value in node.items():
        if path.startswith(f"{key}."):
            left = _without(value, path.removeprefix(f"{key}."))
            if left or left == value:
                kept[key] = left
        elif key != path:
            kept[key] = value
    return kept
