"""Where a document's text and metadata lie in a record."""

from typing import Any

from semantic_retriever.documents import Hit, Json, Record, json_copy, strings_at


def join(text: str, metadata: Json, field: str) -> tuple[Json, Json]:
    """The source, and the metadata that it cannot give back, having stood in the text's way."""
    source = _placed(text, _without(metadata, field), field.split("."))
    left = _without(source, field)
    return source, {key: value for key, value in metadata.items() if not holds(left, key, value)}


def holds(metadata: Json, key: str, value: Any) -> bool:
    """Compares values as they are stored, since `==` fails on NaN, `pd.NA` and arrays."""
    try:
        return key in metadata and (
            metadata[key] is value or json_copy(metadata[key]) == json_copy(value)
        )
    except ValueError:  # The index refuses such a value itself, and says where it is.
        return False


def text_of(stored: Record | Hit, field: str) -> str:
    return "\n\n".join(strings_at(stored.source, field))


def metadata_of(stored: Record | Hit, field: str) -> Json:
    metadata: Json = _without(stored.source, field)
    displaced = stored.attachment and attached(stored, "metadata")
    return _restored(metadata, displaced, field) if displaced else metadata


def attached(stored: Record | Hit, key: str) -> Json:
    """One part of the attachment, which other writers may have filled with anything."""
    part = stored.attachment.get(key) if isinstance(stored.attachment, dict) else None
    return part if isinstance(part, dict) else {}


def _restored(metadata: Json, displaced: Json, path: str) -> Json:
    """Only what stands in the text's way comes back, since `update` may have changed the rest."""
    restored = dict(metadata)
    for key, value in displaced.items():
        held = metadata.get(key, {})
        if isinstance(value, dict) and isinstance(held, dict) and path.startswith(f"{key}."):
            restored[key] = _restored(held, value, path[len(key) + 1 :])
        elif f"{path}.".startswith(f"{key}."):
            restored.setdefault(key, value)
    return restored


def _placed(text: str, node: Any, keys: list[str]) -> Any:
    if not keys:
        return text
    around = node if isinstance(node, dict) else {}
    return around | {keys[0]: _placed(text, around.get(keys[0]), keys[1:])}


def _without(node: Any, path: str) -> Any:
    if isinstance(node, list):
        pairs = ((item, _without(item, path)) for item in node)
        return [rest for item, rest in pairs if not isinstance(item, dict) or rest or not item]
    if not isinstance(node, dict):
        return node
    if "." not in path:
        (node := dict(node)).pop(path, None)
        return node
    kept = {}
    for key, value in node.items():
        rest = _without(value, path[len(key) + 1 :]) if path.startswith(f"{key}.") else value
        # An object that held nothing but the text goes with it.
        if key != path and (rest is value or rest or not value):
            kept[key] = rest
    return kept
