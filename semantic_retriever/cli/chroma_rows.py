"""What langchain-chroma and LlamaIndex wrote to Chroma, as the records that our adapters write.

Nodes are read as plain JSON, so importing needs neither framework.
"""

import json
import re
from typing import Any

from semantic_retriever import Record
from semantic_retriever.chroma.foreign import Row
from semantic_retriever.content import join
from semantic_retriever.documents import Json

_RELATIONSHIPS = {"1": "SOURCE", "2": "PREVIOUS", "3": "NEXT", "4": "PARENT", "5": "CHILD"}
_STORED_ELSEWHERE = {"id_", "text", "metadata", "embedding", "relationships", "class_name"}


def record_of(row: Row, field: str) -> Record:
    node = _node(row)
    # Beside the node, Chroma has a flattened copy of its metadata with LlamaIndex's own keys added.
    source, displaced = join(row.text, dict(node["metadata"] if node else row.metadata), field)
    attachment = {"metadata": displaced} if displaced else {}
    parent = None
    if node:
        described = attachment["llama_index"] = _described(node, row.metadata.get("_node_type"))
        parent = described["relationships"].get("SOURCE", {}).get("id")
    return Record(row.id, source, parent, attachment or None)


def embedded_text(row: Row) -> str:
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
