"""Telling versions of a document apart by their nodes alone.

LlamaIndex keeps document hashes in a docstore that is empty after reopening, and gives nodes
fresh ids each time it splits. But each node also carries the hash of the document it came from.
"""

from collections.abc import Iterable, Sequence

from llama_index.core.schema import BaseNode


def version(node: BaseNode) -> str | None:
    """The hash of the document that the node was split from, if the splitter noted it."""
    return node.source_node.hash if node.source_node else None


def superseded(stored: Iterable[BaseNode], arriving: Sequence[BaseNode]) -> list[str]:
    """The stored nodes that come from another version, or that arrive again under a new id.

    Other nodes of the same version stay, because one document may span several calls of `add`.
    """
    ids = {node.node_id for node in arriving}
    versions = {(node.ref_doc_id, version(node)) for node in arriving}
    places = set(map(_place, arriving)) - {None}
    return [
        node.node_id
        for node in stored
        if node.node_id not in ids
        and version(node)
        and ((node.ref_doc_id, version(node)) not in versions or _place(node) in places)
    ]


def is_current(stored: Sequence[BaseNode], document: BaseNode) -> bool:
    """Whether the nodes are this version of the document, with none lost to an interruption."""
    neighbours = {one.node_id for node in stored for one in (node.prev_node, node.next_node) if one}
    versions = {version(node) or node.hash for node in stored}
    return versions == {document.hash} and neighbours <= {node.node_id for node in stored}


def _place(node: BaseNode) -> tuple[object, ...] | None:
    start = getattr(node, "start_char_idx", None)
    if start is None:
        return None
    # The levels of a hierarchy can hold the same text at the same offset.
    level = (node.parent_node is None, node.child_nodes is None)
    return node.ref_doc_id, version(node), start, level, node.hash
