"""From a document to its nodes, for `as_index()`."""

from collections.abc import Sequence

from llama_index.core.node_parser import NodeParser
from llama_index.core.schema import BaseNode, Document, MetadataMode, TransformComponent

from semantic_retriever import DocumentError, Scope
from semantic_retriever.adapters import brief
from semantic_retriever.adapters.inheritance import inherited

from .access import EXCLUSION_LISTS, exclusions

_SHORT_METADATA_CHARS = 100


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
    return nodes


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
