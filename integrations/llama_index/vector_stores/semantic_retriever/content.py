"""Where a document's text and metadata lie in a record. The LangChain adapter agrees."""

from typing import Any

from semantic_retriever import Hit, Record, Scope
from semantic_retriever.documents import Json, strings_at
from semantic_retriever.errors import MappingError, brief


def content_field_of(scope: Scope, chosen: str | None) -> str:
    fields = list(scope.semantic_fields)
    if fields and chosen is None:
        return fields[0]
    if chosen is None or chosen not in fields:
        raise MappingError(
            f"'content_field' must be one of the semantic fields {fields}, not {brief(chosen)}."
        )
    return chosen


def join(text: str, metadata: Json, field: str) -> tuple[Json, Json]:
    """The source, and the metadata that would have stood in the text's way."""
    displaced = {key: value for key, value in metadata.items() if _collides(key, value, field)}
    kept = {key: value for key, value in metadata.items() if key not in displaced}
    return {field: text, **kept}, displaced


def split(stored: Record | Hit, field: str) -> tuple[str, Json]:
    """The text and the metadata."""
    text = "\n\n".join(strings_at(stored.source, field))
    return text, _without(stored.source, field) | attached(stored, "metadata")


def attached(stored: Record | Hit, key: str) -> Json:
    """One part of the attachment, which other writers may have filled with anything."""
    part = stored.attachment.get(key) if isinstance(stored.attachment, dict) else None
    return part if isinstance(part, dict) else {}


def _collides(key: str, value: Any, field: str) -> bool:
    return _without({key: value}, field) != {key: value}


def _without(node: Any, path: str) -> Any:
    if isinstance(node, list):
        return [_without(item, path) for item in node]
    if not isinstance(node, dict):
        return node
    kept = {}
    for key, value in node.items():
        rest = _without(value, path[len(key) + 1 :]) if path.startswith(f"{key}.") else value
        # An object that held nothing but the text goes with it.
        if key != path and (rest is value or rest or not value):
            kept[key] = rest
    return kept
