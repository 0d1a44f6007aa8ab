"""The Chroma plan: when to take it, what to ask, and how the answers narrow the candidates.

Chroma is asked between two snapshots. So no connection waits for it, and whatever it had dropped
by then is gone from the snapshot that is searched, too.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from semantic_retriever.chroma.client import QUOTA, parse_record_id
from semantic_retriever.chroma.follower import Follower
from semantic_retriever.chroma.replay import LARGE_TENANT, is_own
from semantic_retriever.chroma.where import chroma_where
from semantic_retriever.documents import Floats, Ints, Json, Mask
from semantic_retriever.filters.tree import Node, all_of
from semantic_retriever.ledger.placements import Placement
from semantic_retriever.search.context import NO_ITEMS, SearchContext
from semantic_retriever.search.queries import LegQuery
from semantic_retriever.segments.view import Part

#: Asking a graph for this many records makes it search widely enough for a recall of 0.99.
_WIDE = 200
#: Where at least this share of a collection passes, a `where` costs more than it saves.
_COMMON_SHARE = 0.05


class Probe(NamedTuple):
    """What to ask one collection about one tenant. `passing` has the serials that may be hits."""

    placements: list[Placement]
    vector: Floats
    attempts: list[tuple[int, Json | None]]
    passing: Ints
    needed: int


class Shortlist(NamedTuple):
    """Of the serials that `placements` have applied, only these need to be scored."""

    placements: list[Placement]
    serials: list[int]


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


def probes(context: SearchContext, query: LegQuery, node: Node, store: str) -> Iterator[Probe]:
    assert isinstance(query.embedding, np.ndarray)
    request = context.request
    depth = max(request.fetched.stop, 0 if request.mode == "semantic" else request.fusion.depth)
    for key, access in {part.tenant.key: part.access for part in context.selected}.items():
        placed = context.view.reader.placements.of(store, query.field.id, key)
        # What a large tenant left in shared collections while it was small is quicker to scan.
        placed = [p for p in placed if is_own(p.collection)] or placed
        by_collection = defaultdict(list)
        for placement in placed:
            by_collection[placement.collection].append(placement)
        where = chroma_where(key, all_of([*access.filters, node]))
        for name, placements in by_collection.items():
            passing, passages = _passing(context, query, placements)
            attempts: list[tuple[int, Json | None]] = [(QUOTA, where)]
            share = passages / max(1, sum(p.added - p.removed for p in placements))
            if is_own(name) and share >= _COMMON_SHARE:
                attempts.insert(0, (min(QUOTA, max(_WIDE, int(2 * depth / share))), None))
            if len(passing):
                needed = min(depth, QUOTA // 2, len(passing) if context.by_document else passages)
                yield Probe(placements, query.embedding, attempts, passing, needed)


def ask(follower: Follower, probe: Probe, *, by_document: bool) -> Shortlist | None:
    """None if Chroma cannot be asked, or if its answer stays short."""
    first = probe.placements[0]
    for count, where in probe.attempts:
        if (names := follower.nearest(first.collection, probe.vector, count, where)) is None:
            return None
        records = map(parse_record_id, names)
        serials = np.array([serial for key, serial, _ in records if key == first.tenant], np.int64)
        passing = probe.passing.take(probe.passing.searchsorted(serials), mode="clip") == serials
        found = serials[passing].tolist()
        if len(set(found) if by_document else found) >= probe.needed:
            return Shortlist(probe.placements, found)
    return None


def candidates(selected: list[Part], shortlists: list[Shortlist]) -> list[Part]:
    """The documents that Chroma put forward, and those that it does not have."""
    narrowed = []
    for part in selected:
        mask = np.ones(len(part.segment), bool)
        for placements, serials in shortlists:
            if placements[0].tenant == part.tenant.key:
                mask &= ~_applied(part, placements)
                mask[part.segment.rows_of(serials)] = True
        narrowed.append(part.within(mask))
    return narrowed


def _passing(
    context: SearchContext, query: LegQuery, placements: list[Placement]
) -> tuple[Ints, int]:
    """The selected serials that these placements have applied, and how many passages they have."""
    serials, passages = [NO_ITEMS], 0
    for part, data in zip(context.selected, context.data(query.field), strict=True):
        if part.tenant.key == placements[0].tenant:
            sizes = np.diff(data.starts)
            rows = part.within(_applied(part, placements) & (sizes > 0)).rows
            serials.append(part.segment.serials.take(rows))
            passages += int(sizes.take(rows).sum())
    return np.concatenate(serials), passages


def _applied(part: Part, placements: list[Placement]) -> Mask:
    mask = np.zeros(len(part.segment), bool)
    for placement in placements:
        first, last = part.segment.serials.searchsorted(
            [placement.start, placement.applied], "right"
        )
        mask[first:last] = True
    return mask
