"""Nodes as records, and back."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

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
)

from semantic_retriever import DocumentError, Hit, Record
from semantic_retriever.adapters import ROLES_KEY, Json, brief, json_copy
from semantic_retriever.adapters.binding import Binding
from semantic_retriever.adapters.inheritance import (
    ACCESS_KEYS,
    admits,
    inherited,
    role_names,
    widened_key,
)
from semantic_retriever.adapters.passages import (
    PASSAGE_KEY,
    described,
    description_in,
    undescribed,
)
from semantic_retriever.adapters.sharing import name_in, refuse_shared
from semantic_retriever.content import attached, holds, join, metadata_of, text_of

from .access import (
    EXCLUSION_LISTS,
    ORIGINS,
    carried_dumps,
    carried_metadata,
    exclusions,
    hidden,
    within_roles,
)
from .markdown import SectionNode, preamble_of
from .versions import version

_CLASSES: dict[str, type[BaseNode]] = {
    kind.__name__: kind for kind in (ImageDocument, Document, Node, IndexNode, ImageNode, TextNode)
}
_STORED_ELSEWHERE = {"id_", "text", "metadata", "embedding", "relationships"}
# Among a node's excluded keys, this marks one that was handed out other than as it is stored. There
# it outlasts copying and splitting, and reaches neither the metadata nor a prompt.
_INCOMPLETE = "_incomplete"


class Found(NamedTuple):
    """A hit and its node. The hit's offsets are in the node's text."""

    hit: Hit
    node: BaseNode


def to_record(node: BaseNode, binding: Binding) -> Record:
    if not isinstance(node, TextNode | Node):
        raise DocumentError(f"add() takes LlamaIndex nodes, not {type(node).__name__}.")
    refuse_shared(binding.scope, node.node_id)
    try:
        if _INCOMPLETE in node.excluded_llm_metadata_keys:
            raise ValueError(
                "it was read with its context, or without its obj or some of its metadata. Take "
                "it from get_nodes(), in a scope that may read all of it"
            )
        fields = _fields(node)
        metadata = _with_access(node, fields.get("obj"), binding)
    except ValueError as error:
        raise DocumentError(f"Node {brief(node.node_id)} was refused: {error}.") from error
    text = preamble_of(node) + node.get_content(MetadataMode.NONE)
    source, displaced = join(text, metadata, binding.field)
    base = next(name for name, kind in _CLASSES.items() if isinstance(node, kind))
    links = {name.name: _link(other, metadata) for name, other in node.relationships.items()}
    description: Json = {"class": base, "fields": fields, "relationships": links}
    if type(node) is not _CLASSES[base]:
        description["subclass"] = _full_name(type(node))
    attachment = {"llama_index": description} | ({"metadata": displaced} if displaced else {})
    vector = node.embedding if node.embedding and binding.accepts(node.embedding) else None
    whole = node.ref_doc_id or node.node_id
    return Record(node.node_id, source, node.ref_doc_id, attachment, vector=vector, whole=whole)


def to_nodes(found: Iterable[Record | Hit], binding: Binding) -> list[BaseNode]:
    return [to_node(stored, binding) for stored in found]


def found_nodes(hits: Sequence[Hit], binding: Binding) -> list[Found]:
    pairs = ((hit, to_node(hit, binding)) for hit in hits)
    return [Found(shifted(hit, -len(preamble_of(own)), binding.field), own) for hit, own in pairs]


def shifted(hit: Hit, shift: int, field: str) -> Hit:
    if not shift or hit.field != field:
        return hit
    return replace(hit, start=max(0, hit.start + shift), end=max(0, hit.end + shift))


def add_description(found: Found, binding: Binding) -> None:
    """Note in the node's metadata which passage matched. No model is shown that."""
    hit, node = found
    node.metadata[PASSAGE_KEY] = described(hit, binding.scope)
    for name, keys in exclusions(vars(node), [PASSAGE_KEY]).items():
        setattr(node, name, keys)


def to_node(stored: Record | Hit, binding: Binding) -> BaseNode:
    text, metadata = text_of(stored, binding.field), metadata_of(stored, binding.field)
    description = attached(stored, "llama_index")
    kind = _CLASSES.get(description.get("class", ""), TextNode)
    if subclass := description.get("subclass"):
        # Stored data never causes an import: a class that is not loaded reads as its base.
        kind = next((child for child in _subclasses(kind) if _full_name(child) == subclass), kind)
    relationships = {
        NodeRelationship[relation]: _related(link, metadata)
        for relation, link in description.get("relationships", {}).items()
    }
    if stored.parent is not None and NodeRelationship.SOURCE not in relationships:
        relationships[NodeRelationship.SOURCE] = RelatedNodeInfo(node_id=stored.parent)
    fields = dict(description.get("fields", {}))
    if issubclass(kind, SectionNode):
        text = text.removeprefix(fields.get("preamble", ""))
    if issubclass(kind, TextNode):
        fields["text"] = text
    elif "text_resource" in fields:
        fields["text_resource"] = fields["text_resource"] | {"text": text}
    excluded = [key for key in ACCESS_KEYS if key in metadata]
    if obj := fields.get("obj"):
        # A node that was imported, or given a role by update(), may be more open than its obj.
        scope = binding.scope.within(stored.tenant or binding.scope.tenant)
        if all(admits(carried, scope) for carried in carried_metadata(obj)):
            fields["obj"] = within_roles(obj, metadata)
        else:
            fields["obj"] = None
            excluded.append(_INCOMPLETE)
    if excluded:
        fields |= exclusions(fields, excluded)
    if isinstance(stored, Record) and stored.vector is not None:
        fields["embedding"] = list(stored.vector)
    name = name_in(binding.scope.tenant, stored)
    fields |= {"id_": name, "metadata": metadata, "relationships": relationships}
    return hidden(kind.from_dict(fields)) if obj else kind.from_dict(fields)


def with_only(node: BaseNode, keys: Sequence[str]) -> BaseNode:
    """The node with no other metadata than `keys`."""
    kept = {key: node.metadata[key] for key in keys if key in node.metadata}
    if len(kept) == len(node.metadata):
        return node
    return marked_incomplete(node.model_copy(update={"metadata": kept}))


def marked_incomplete(node: BaseNode) -> BaseNode:
    return node.model_copy(update=exclusions(vars(node), [_INCOMPLETE]))


def _fields(node: BaseNode) -> Json:
    """What makes the node, beside its id, text, metadata, links and vector."""
    fields = node.model_dump(
        mode="json", exclude=_STORED_ELSEWHERE, exclude_defaults=True, fallback=json_copy
    )
    fields.pop("class_name", None)
    for name in EXCLUSION_LISTS if description_in(node.metadata) else ():
        if kept := [key for key in fields.pop(name, ()) if key != PASSAGE_KEY]:
            fields[name] = kept
    for name, value in node:
        if isinstance(value, MediaResource) and value.data:  # Left out of every dump.
            fields[name]["data"] = value.data.decode()
    if fields.get("text_resource"):
        fields["text_resource"].pop("text", None)
    return fields


def _with_access(node: BaseNode, obj: Any, binding: Binding) -> Json:
    """The node's metadata, with the tenant and roles that a splitter may have left out."""
    carried = carried_metadata(obj)
    links = [node.relationships.get(name) for name in ORIGINS]
    origins = [link.metadata for link in links if isinstance(link, RelatedNodeInfo)]
    metadata = undescribed(node.metadata)
    for origin in (*carried, *origins):
        metadata = inherited(metadata, origin, binding.scope)
    if key := widened_key(metadata, carried):
        raise ValueError(f"its {key!r} admits readers who may not read its obj")
    # A stored node's links only repeat its own metadata, so its access can be changed freely.
    if (key := widened_key(metadata, origins)) and not _is_stored(node, binding):
        raise ValueError(
            f"its {key!r} admits readers who may not read its source, {brief(node.ref_doc_id)}. "
            "Change the source too. Pages that differ in access need ids of their own, since a "
            "splitter gives them all the last page's metadata"
        )
    # An obj may be a copy from before a revocation, so its stored node has the last word.
    if ids := [dump["id_"] for dump in carried_dumps(obj) if "id_" in dump]:
        for stored in binding.own.get(ids):
            held, named = role_names(stored.source), role_names(metadata)
            if held is not None and (named is None or named - held):
                metadata = metadata | {ROLES_KEY: sorted(held if named is None else named & held)}
    return metadata


def _is_stored(node: BaseNode, binding: Binding) -> bool:
    stored = binding.own.get([node.node_id])
    return any(version(to_node(record, binding)) == version(node) for record in stored)


def _link(other: RelatedNodeInfo | list[RelatedNodeInfo], own: Json) -> Any:
    """The other node may be hidden from this one's readers, so its metadata is not copied.

    Only the names of the entries that both nodes share are kept.
    """
    if isinstance(other, list):
        return [_link(item, own) for item in other]
    shared = [key for key, value in other.metadata.items() if holds(own, key, value)]
    return {"id": other.node_id, "type": other.node_type, "hash": other.hash, "shared": shared}


def _related(link: Any, metadata: Json) -> Any:
    if isinstance(link, list):
        return [_related(item, metadata) for item in link]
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
