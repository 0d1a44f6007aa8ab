"""Telling a new version of a document from another page of it, by the nodes alone.

LlamaIndex keeps document hashes in a docstore that is empty after reopening, and gives nodes
fresh ids each time it splits. But each node carries the hash of the document it came from.

Documents that share an id are pages if they arrive together: in one call of `add`, in one call
of an index that adds them in batches, or linked as each other's neighbours. Otherwise the later
one is a new version.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

from llama_index.core.callbacks.base import global_stack_trace_ids
from llama_index.core.instrumentation.span import active_span_id
from llama_index.core.schema import BaseNode, Document, MetadataMode

from semantic_retriever import DocumentError
from semantic_retriever.adapters import ROLES_KEY, brief

#: The names under which an index traces a call that adds nodes in batches.
_BATCHED_CALLS = ("index_construction", "insert_nodes")
_UPDATING_CALLS = frozenset({"update_ref_doc", "aupdate_ref_doc"})
_PIPELINE_SPAN = re.compile(r"Pipeline\.a?run-")


def version(node: BaseNode) -> str | None:
    """The hash of the document that the node was split from, if the splitter noted it."""
    return node.source_node.hash if node.source_node else None


def is_current(stored: Sequence[BaseNode], pages: Sequence[BaseNode]) -> bool:
    """Whether the nodes are this version of a document's pages, none missing and none too open."""
    neighbours = {node_id for node in stored for node_id in _neighbours(node)}
    versions = [version(node) or node.hash for node in stored]
    open_versions = {
        at for at, node in zip(versions, stored, strict=True) if ROLES_KEY not in node.metadata
    }
    return (
        set(versions) == {page.hash for page in pages}
        and neighbours <= {node.node_id for node in stored}
        and not any(ROLES_KEY in page.metadata and page.hash in open_versions for page in pages)
    )


def is_updating() -> bool:
    """Whether a stock index or a pipeline is running, which update by deleting and then adding."""
    return _in_pipeline() or not _UPDATING_CALLS.isdisjoint(global_stack_trace_ids.get())


def _in_pipeline() -> bool:
    return bool(_PIPELINE_SPAN.search(active_span_id.get() or ""))


def refuse_partial_update(document_id: str, read: Callable[[], Iterable[BaseNode]]) -> None:
    """A pipeline's docstore has one hash for an id, so it deletes all pages and restores some."""
    if _in_pipeline() and len({version(node) for node in read()} - {None}) > 1:
        raise DocumentError(
            f"Several pages have the id {brief(document_id)}, and a pipeline with a docstore would "
            "lose some of them. Give each an id of its own, and delete() this one."
        )


class _Piece(NamedTuple):
    """What is compared of a node. `content` is equal for the same text of the same version."""

    version: str | None
    content: int
    start: int | None
    neighbours: list[str]

    @classmethod
    def of(cls, node: BaseNode) -> Self:
        # The levels of a hierarchy can hold the same text at the same offset.
        level = type(node), node.parent_node is None, node.child_nodes is None
        content = hash((version(node), level, node.get_content(MetadataMode.NONE)))
        return cls(version(node), content, getattr(node, "start_char_idx", None), _neighbours(node))


_Pieces = dict[str, _Piece]


class Insertion:
    """The batches that one call of an index, or one direct call of `add`, brings to a store."""

    def __init__(self) -> None:
        self._hashes: dict[str, str] = {}
        #: By document, the nodes that it had before this insertion and has not lost since.
        self._earlier: dict[str, _Pieces] = {}

    @classmethod
    def current(cls, store: object) -> Self:
        """Only LlamaIndex's trace tells that two batches belong to one call of an index."""
        traces = global_stack_trace_ids.get()
        if not traces or traces[-1] not in _BATCHED_CALLS:
            return cls()
        if not isinstance(traces, _Traces):
            global_stack_trace_ids.set(traces := _Traces(traces))
        insertion: Self = vars(traces).setdefault(str(id(store)), cls())
        return insertion

    def note(self, node: BaseNode) -> None:
        is_repeated = self._hashes.setdefault(node.node_id, digest := node.hash) != digest
        if is_repeated and (version(node) or isinstance(node, Document)):
            raise DocumentError(
                f"Different pages have the id {brief(node.node_id)}, and only one could be "
                "kept. Give each an id of its own, or split them into nodes that have."
            )

    def superseded(
        self, nodes: Sequence[BaseNode], read: Callable[[list[str]], Iterable[BaseNode]]
    ) -> list[str]:
        """The ids to delete once this batch is stored. `read` gives documents' stored nodes."""
        arriving: defaultdict[str, _Pieces] = defaultdict(dict)
        for node in nodes:
            self.note(node)
            if node.ref_doc_id is not None and version(node):
                arriving[node.ref_doc_id][node.node_id] = _Piece.of(node)
        if unread := [parent for parent in arriving if parent not in self._earlier]:
            self._earlier |= {parent: {} for parent in unread}
            for node in filter(version, read(unread)):
                self._earlier[str(node.ref_doc_id)][node.node_id] = _Piece.of(node)
        stale = []
        for parent, pieces in arriving.items():
            earlier = self._earlier[parent]
            for node_id in _replaced(earlier, pieces) - _linked(earlier, pieces):
                if node_id not in self._hashes:
                    stale.append(node_id)
                    del earlier[node_id]
        return stale


class _Traces(list[str]):
    """LlamaIndex's stack of traces, able to hold insertions. It is dropped when the call ends."""


def _replaced(earlier: _Pieces, arriving: _Pieces) -> set[str]:
    versions = {piece.version for piece in earlier.values()}
    if len(versions | {piece.version for piece in arriving.values()}) == 1:
        # One version may arrive over several calls, so only a node that comes again is replaced.
        places = {(piece.content, piece.start) for piece in arriving.values()}
        return {
            node_id
            for node_id, piece in earlier.items()
            if piece.start is not None and (piece.content, piece.start) in places
        }
    # A node that is edited in place, or added to a stored page, leaves the other pages alone.
    contents = {piece.content for piece in earlier.values()}
    split_anew = any(
        earlier[node_id].version != piece.version
        if node_id in earlier
        else piece.version not in versions or piece.content in contents
        for node_id, piece in arriving.items()
    )
    return set(earlier) if split_anew else set()


def _linked(earlier: _Pieces, arriving: _Pieces) -> set[str]:
    """The ids in the chains that the arriving nodes continue."""
    linked, pending = set(arriving), list(arriving.values())
    while pending:
        for node_id in pending.pop().neighbours:
            if node_id in earlier and node_id not in linked:
                linked.add(node_id)
                pending.append(earlier[node_id])
    return linked


def _neighbours(node: BaseNode) -> list[str]:
    return [link.node_id for link in (node.prev_node, node.next_node) if link]
