"""The search option `context`: each node joined with its neighbours, as passages are."""

from llama_index.core.schema import BaseNode, NodeRelationship, RelatedNodeInfo, TextNode

from semantic_retriever import Hit
from semantic_retriever.adapters.binding import Binding

from .markdown import SectionNode, preamble_of
from .nodes import Found, marked_incomplete, shifted, to_node

_SIDES = (NodeRelationship.PREVIOUS, NodeRelationship.NEXT)


def widened(found: list[Found], reach: int, binding: Binding) -> list[Found]:
    """Hits that then touch become one, in the place of the best. `binding` has the filter."""
    by_tenant: dict[str, dict[str, BaseNode]] = {}
    for hit, node in found:
        by_tenant.setdefault(hit.tenant, {})[hit.id] = node
    for hit, node in found:
        _add_neighbours(node, hit.tenant, reach, binding, by_tenant[hit.tenant])
    joined = []
    for hit, node in found:
        if (unused := by_tenant[hit.tenant]).pop(hit.id, None) is not None:
            before, after = (_take_run(node, side, unused) for side in _SIDES)
            joined.append(_joined(hit, node, before[::-1], after, binding.field))
    return joined


def _add_neighbours(
    node: BaseNode, tenant: str, reach: int, binding: Binding, known: dict[str, BaseNode]
) -> None:
    scope = binding.scope.within(tenant)
    for side in _SIDES:
        last = node
        for _ in range(reach):
            if (wanted := _linked(last, side)) and wanted not in known:
                known |= {stored.id: to_node(stored, binding) for stored in scope.get([wanted])}
            if wanted not in known:
                break
            last = known[wanted]


def _take_run(
    node: BaseNode, side: NodeRelationship, unused: dict[str, BaseNode]
) -> list[TextNode]:
    run: list[TextNode] = []
    while isinstance(neighbour := unused.get(wanted := _linked(node, side)), TextNode):
        if neighbour.ref_doc_id != node.ref_doc_id:
            break
        del unused[wanted]
        run.append(node := neighbour)
    return run


def _linked(node: BaseNode, side: NodeRelationship) -> str:
    link = node.relationships.get(side) if isinstance(node, TextNode) else None
    return link.node_id if isinstance(link, RelatedNodeInfo) else ""


def _joined(
    hit: Hit, node: BaseNode, before: list[TextNode], after: list[TextNode], field: str
) -> Found:
    if not isinstance(node, TextNode) or not (before or after):
        return Found(hit, node)
    run = [*before, node, *after]
    texts = [run[0].text, *map(_continuation, run, run[1:])]
    changes = {
        "text": "".join(texts),
        "start_char_idx": run[0].start_char_idx,
        "end_char_idx": run[-1].end_char_idx,
    }
    if isinstance(node, SectionNode):
        changes["preamble"] = preamble_of(run[0])
    shift = sum(map(len, texts[: len(before) + 1])) - len(node.text)
    return Found(shifted(hit, shift, field), marked_incomplete(node.model_copy(update=changes)))


def _continuation(first: TextNode, second: TextNode) -> str:
    """The second text, without what a splitter's overlap repeats of the first."""
    if first.end_char_idx is not None and second.start_char_idx is not None:
        overlap = first.end_char_idx - second.start_char_idx
        if overlap >= 0 and first.text.endswith(second.text[:overlap]):
            return second.text[overlap:]
    return f"\n{second.text}"
