"""Nodes as records, and back."""

from collections.abc import Iterator, Sequence
from typing import Any

from llama_index.core.schema import (
    BaseNode,
    Document,
    ImageDocument,
    ImageNode,
    IndexNode,
    MediaResource,
    MetadataMode,
    Node,
    NodeRelationship,
    RelatedNodeInfo,
    TextNode,
    TransformComponent,
)

from semantic_retriever import DocumentError, Hit, Record
from semantic_retriever.adapters.content import attached, join, split
from semantic_retriever.documents import ROLES_KEY, TENANT_KEY, Json
from semantic_retriever.errors import brief

_CLASSES: dict[str, type[BaseNode]] = {
    kind.__name__: kind for kind in (ImageDocument, Document, Node, IndexNode, ImageNode, TextNode)
}
_STORED_ELSEWHERE = {"id_", "text", "metadata", "embedding", "relationships"}


class HideAccessKeys(TransformComponent):
    """Keeps `tenant_id` and `allowed_roles` out of the text that is embedded or sent to an LLM.

    Put it first in `transformations` wherever LlamaIndex's own embed model or extractors run.
    """

    @classmethod
    def class_name(cls) -> str:
        return "HideAccessKeys"

    def __call__(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[BaseNode]:
        return [_hidden(node) for node in nodes]


def to_record(node: BaseNode, field: str) -> Record:
    if not isinstance(node, TextNode | Node):
        raise DocumentError(f"add() takes LlamaIndex nodes, not {type(node).__name__}.")
    try:
        source, displaced = join(node.get_content(MetadataMode.NONE), node.metadata, field)
        attachment = {"llama_index": _describe(node)}
    except ValueError as error:
        raise DocumentError(f"Node {brief(node.node_id)} was refused: {error}.") from error
    if displaced:
        attachment["metadata"] = displaced
    return Record(node.node_id, source, node.ref_doc_id, attachment)


def to_node(stored: Record | Hit, field: str) -> BaseNode:
    text, metadata = split(stored, field)
    described = attached(stored, "llama_index")
    kind = _CLASSES.get(described.get("class", ""), TextNode)
    if name := described.get("subclass"):
        # Stored data never causes an import: a class that is not loaded reads as its base.
        kind = next((one for one in _subclasses(kind) if _full_name(one) == name), kind)
    relationships = {
        NodeRelationship[name]: _related(link, metadata)
        for name, link in described.get("relationships", {}).items()
    }
    if stored.parent is not None:
        relationships.setdefault(NodeRelationship.SOURCE, RelatedNodeInfo(node_id=stored.parent))
    fields = dict(described.get("fields", {}))
    if issubclass(kind, TextNode):
        fields["text"] = text
    elif "text_resource" in fields:
        fields["text_resource"] = fields["text_resource"] | {"text": text}
    node = kind.from_dict(fields, id_=stored.id, metadata=metadata, relationships=relationships)
    if isinstance(stored, Record) and stored.vector is not None:
        node.embedding = list(stored.vector)
    return _hidden(node)


def _hidden(node: BaseNode) -> BaseNode:
    changes: Json = {}
    present = [key for key in (TENANT_KEY, ROLES_KEY) if key in node.metadata]
    for name in ("excluded_embed_metadata_keys", "excluded_llm_metadata_keys"):
        excluded = getattr(node, name)
        changes[name] = [*excluded, *(key for key in present if key not in excluded)]
    if isinstance(node, IndexNode) and isinstance(node.obj, BaseNode):
        changes["obj"] = _hidden(node.obj)
    return node.model_copy(update=changes)


def _describe(node: BaseNode) -> Json:
    """What makes the node, beside its id, text, metadata and vector."""
    fields = node.model_dump(mode="json", exclude=_STORED_ELSEWHERE, exclude_defaults=True)
    fields.pop("class_name", None)
    for name, value in node:
        if isinstance(value, MediaResource) and value.data:  # Left out of every dump.
            fields[name]["data"] = value.data.decode()
    if fields.get("text_resource"):
        fields["text_resource"].pop("text", None)
    base = next(name for name, kind in _CLASSES.items() if isinstance(node, kind))
    links = {name.name: _link(other, node) for name, other in node.relationships.items()}
    described: Json = {"class": base, "fields": fields, "relationships": links}
    if type(node) is not _CLASSES[base]:
        described["subclass"] = _full_name(type(node))
    return described


def _link(other: RelatedNodeInfo | list[RelatedNodeInfo], node: BaseNode) -> Any:
    """The other node may be hidden from this one's readers, so its metadata is not copied.

    Only the names of the entries that both nodes share are kept.
    """
    if isinstance(other, list):
        return [_link(one, node) for one in other]
    own = node.metadata
    shared = [key for key, value in other.metadata.items() if key in own and own[key] == value]
    return {"id": other.node_id, "type": other.node_type, "hash": other.hash, "shared": shared}


def _related(link: Any, metadata: Json) -> Any:
    if isinstance(link, list):
        return [_related(one, metadata) for one in link]
    shared = {key: metadata[key] for key in link["shared"] if key in metadata}
    return RelatedNodeInfo(
        node_id=link["id"], node_type=link["type"], hash=link["hash"], metadata=shared
    )


def _subclasses(kind: type[BaseNode]) -> Iterator[type[BaseNode]]:
    for child in kind.__subclasses__():
        yield child
        yield from _subclasses(child)


def _full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
