"""When to ask Chroma's graph for a dense leg's candidates, and what to make of its answer."""

from collections import Counter
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from semantic_retriever.chroma.client import QUOTA
from semantic_retriever.chroma.follower import Follower, Nearest
from semantic_retriever.documents import Mask
from semantic_retriever.ledger.rows import Tenant
from semantic_retriever.search.queries import LegQuery
from semantic_retriever.search.ranking import candidates_of, leg_of
from semantic_retriever.search.request import Request
from semantic_retriever.segments.arrays import leading
from semantic_retriever.segments.segment import Segment
from semantic_retriever.segments.vectors import GATHER_SHARE
from semantic_retriever.segments.view import Part, View

#: Scanning this many quantized values takes as long as asking a graph and using its answer.
LEAST_VALUES = 100_000_000
#: A graph's answer has a recall of 0.99 if this many times the needed hits pass the filter.
_SPARE = 4
#: A hit that is fairly good in every leg may be among the best of none, so these look further.
_BY_OTHER_LEGS = 3000


class Advice(NamedTuple):
    """What Chroma said, by field path and tenant key, and the best documents of the other legs."""

    nearest: dict[tuple[str, int], Nearest]
    leaders: dict[Segment, Mask]


class NeedsChroma(Exception):
    """Chroma is asked about these tenants once the view has ended. The search then goes on."""

    def __init__(self, tenants: list[Tenant], view: View, selected: list[Part]) -> None:
        self.tenants, self.view, self.selected = tenants, view, selected


def consider_chroma(
    request: Request, view: View, selected: list[Part], queries: list[LegQuery]
) -> None:
    """Recency can lift any document to the top, so a graph is of no use there."""
    least = LEAST_VALUES if request.plan == "auto" else 1
    if view.dense_values < least or request.plan == "exact" or request.recency:
        return
    fields = [query.field for query in queries if query.dense]
    values, passing = Counter[Tenant](), Counter[Tenant]()
    for segment, _, tenant, _, size in selected:
        held = sum([len(segment.fields[field.path]) * field.dimension for field in fields])
        values[tenant] += round(held * min(1, size / len(segment) / GATHER_SHARE))
        passing[tenant] += size
    tenants = [it for it, count in values.items() if fields and count >= least * len(fields)]
    if request.plan == "auto":
        depth = 0 if request.fusion.method == "auto" else request.fusion.depth
        needed = _SPARE * max(request.fetched.stop, depth)
        tenants = [it for it in tenants if passing[it] * QUOTA >= needed * it.size]
    if tenants and request.fetched.stop <= QUOTA:
        raise NeedsChroma(tenants, view, selected)


def ask(follower: Follower, request: Request, queries: list[LegQuery], need: NeedsChroma) -> Advice:
    """The other legs are scored while Chroma looks for its answer."""
    leaders = cache(partial(_leaders, request, need.view, need.selected, queries))
    nearest, patient = dict[tuple[str, int], Nearest](), request.plan == "chroma"
    for query, tenant in product([query for query in queries if query.dense], need.tenants):
        field, vector = query.field, query.embedding
        assert isinstance(vector, np.ndarray)
        # While most of a tenant is still to be sent, the scan alone is quicker.
        if not patient and 2 * follower.records(tenant, field) < tenant.size:
            continue
        if found := follower.nearest(tenant.key, field, vector, leaders, patient=patient):
            nearest[field.path, tenant.key] = found
    return Advice(nearest, leaders() if nearest else {})


def _leaders(
    request: Request, view: View, selected: list[Part], queries: list[LegQuery]
) -> dict[Segment, Mask]:
    listed = {part.segment: np.zeros(len(part.segment), bool) for part in selected}
    others = [query for query in queries if not query.dense]
    if others and (candidates := candidates_of(request, view, selected, queries)).size:
        for leg in map(partial(leg_of, candidates), others):
            for block, rows, _ in candidates.split(leading(leg.known, _BY_OTHER_LEGS, leg.nothing)):
                listed[block.part.segment][block.documents(rows)] = True
    return listed


def shortlist(
    selected: list[Part], queries: list[LegQuery], advice: Advice
) -> tuple[list[Part], int]:
    """What was advised, what Chroma does not hold, and all of a segment that has changed since.

    Also returns how deep a ranking of these can be read: as far as named documents pass the filter.
    """
    parts, passing = [], Counter[tuple[str, int]]()
    for part in selected:
        segment, leaders = part.segment, advice.leaders.get(part.segment)
        listed = np.ones(len(segment), bool) if leaders is None else leaders.copy()
        for path in [query.field.path for query in queries if query.dense]:
            upto, serials = advice.nearest.get((path, part.tenant.key), (0, []))
            first = segment.serials.searchsorted(upto, "right")
            listed[first:] |= np.diff(segment.fields[path].starts[first:]) > 0
            listed[named := segment.rows_of(serials)] = True
            if upto and part.size:
                count = len(named if part.mask is None else named[part.mask[named]])
                passing[path, part.tenant.key] += count
        parts.append(part.within(listed))
    return parts, min(passing.values(), default=0)
