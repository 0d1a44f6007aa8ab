"""From a document to its nodes, for `as_index()`."""

import re
from collections.abc import Sequence
from typing import cast
from uuid import NAMESPACE_OID, uuid5

from llama_index.core.node_parser import NodeParser
from llama_index.core.schema import (
    BaseNode,
    Document,
    IndexNode,
    MetadataMode,
    RelatedNodeInfo,
    TransformComponent,
)

from semantic_retriever import DocumentError, Scope
from semantic_retriever.adapters import brief, json_scalar
from semantic_retriever.adapters.inheritance import inherited

from .access import EXCLUSION_LISTS, exclusions

_SHORT_METADATA_CHARS = 100
_RANDOM_UUID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")


def checked_page(given: object) -> Document:
    """LlamaIndex cannot hash a lone surrogate, such as a PDF may give, so it is replaced."""
    if not isinstance(given, BaseNode):
        raise DocumentError(f"{brief(given)} is not a LlamaIndex Document.")
    text = given.get_content(MetadataMode.NONE)
    if (mended := json_scalar(text)) != text:
        given = given.model_copy(deep=True)
        given.set_content(mended)
    return cast(Document, given)


def transformed(
    document: Document, steps: Sequence[TransformComponent], scope: Scope
) -> Sequence[BaseNode]:
    """Whatever the steps do, the nodes have the document's tenant and roles, or their own."""
    nodes: Sequence[BaseNode] = [document]
    for step in steps:
        nodes = _split(step, nodes) if isinstance(step, NodeParser) else step(nodes)
    try:
        for node in nodes:
            node.metadata = inherited(node.metadata, document.metadata, scope)
    except ValueError as error:
        raise DocumentError(f"Document {brief(document.id_)} was refused: {error}.") from error
    _replace_random_ids(nodes, document)
    return nodes


def _replace_random_ids(nodes: Sequence[BaseNode], document: Document) -> None:
    """The same document then gives the same nodes again, which a sync finds unchanged."""
    version = uuid5(NAMESPACE_OID, ascii((document.id_, document.hash)))
    stable = {
        node.node_id: str(uuid5(version, ascii((number, node.get_content(MetadataMode.NONE)))))
        for number, node in enumerate(nodes)
        if node.node_id != document.id_ and _RANDOM_UUID.fullmatch(node.node_id)
    }
    for node in nodes:
        node.id_ = stable.get(node.id_, node.id_)
        if isinstance(node, IndexNode):
            node.index_id = stable.get(node.index_id, node.index_id)
        for linked in node.relationships.values():
            for link in [linked] if isinstance(linked, RelatedNodeInfo) else linked:
                link.node_id = stable.get(link.node_id, link.node_id)


def _split(parser: NodeParser, nodes: Sequence[BaseNode]) -> Sequence[BaseNode]:
    """A splitter counts metadata against its chunk size, and fails on long metadata.

    Here only the text is embedded, so long metadata is hidden from the splitter.
    """
    keys = {
        key
        for node in nodes
        if max(len(node.get_metadata_str(mode)) for mode in (MetadataMode.EMBED, MetadataMode.LLM))
        > _SHORT_METADATA_CHARS
        for key in node.metadata
    }
    if not keys:
        return parser(nodes)
    added = {
        name: keys.difference(*(getattr(node, name) for node in nodes)) for name in EXCLUSION_LISTS
    }
    pieces = parser([node.model_copy(update=exclusions(vars(node), list(keys))) for node in nodes])
    for piece in pieces:
        for name in EXCLUSION_LISTS:
            setattr(piece, name, [key for key in getattr(piece, name) if key not in added[name]])
    return pieces
