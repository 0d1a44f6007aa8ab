"""The Chroma plan: when to take it, what to ask, and how the answers narrow the candidates.

Chroma is asked between two snapshots. So no connection waits for it, and whatever it had dropped
by then is gone from the snapshot that is searched, too.
"""

import numpy as np

from semantic_retriever.chroma.client import QUOTA
from semantic_retriever.chroma.filling import LARGE_TENANT
from semantic_retriever.chroma.follower import Nearest
from semantic_retriever.search.context import SearchContext
from semantic_retriever.search.queries import LegQuery
from semantic_retriever.segments.view import Part


def prefers_chroma(context: SearchContext, query: LegQuery) -> bool:
    request, field = context.request, query.field
    assert field.fingerprint
    # Only in cosine space are the nearest passages sure to be the ones over a threshold.
    if request.fetched.stop > QUOTA or (
        request.min_relevance and field.fingerprint.space != "cosinesimil"
    ):
        return False
    if request.plan != "auto":
        return request.plan == "chroma"
    stored = selected = 0.0
    for part, data in zip(context.selected, context.data(field), strict=True):
        stored += len(data)
        selected += len(data) * part.size / len(part.segment)
    if selected < max(LARGE_TENANT, stored / 2):  # The graph would need a `where`, which is slow.
        return False
    # While the quantized vectors stay in memory, scanning them is quicker than asking a graph.
    return selected * field.dimension > context.view.cache.budget


def candidates(context: SearchContext, answers: dict[int, Nearest]) -> list[Part]:
    """The documents that Chroma put forward, and those that it does not have."""
    narrowed = []
    for part in context.selected:
        mask = np.ones(len(part.segment), bool)
        if nearest := answers.get(key := part.tenant.key):
            mask = part.segment.serials > nearest.covered[0][1]
            serials = context.view.reader.placements.serials_of(key, nearest.contents.tolist())
            mask[part.segment.rows_of(serials)] = True
        narrowed.append(part.within(mask))
    return narrowed
