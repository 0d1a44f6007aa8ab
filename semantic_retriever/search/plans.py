"""When to ask Chroma's graph for a dense leg's candidates, and what to make of its answer."""

from collections import Counter
from functools import partial

import numpy as np

from semantic_retriever.chroma.client import QUOTA
from semantic_retriever.chroma.follower import Follower, Nearest
from semantic_retriever.ledger.rows import Tenant
from semantic_retriever.search.queries import LegQuery
from semantic_retriever.search.ranking import candidates_of, leg_of
from semantic_retriever.search.request import Request
from semantic_retriever.segments.arrays import leading
from semantic_retriever.segments.vectors import GATHER_SHARE
from semantic_retriever.segments.view import Part, View

#: Scanning this many quantized values takes as long as asking a graph and using its answer.
LEAST_VALUES = 100_000_000
#: A graph's answer has a recall of 0.99 if this many times the needed hits pass the filter.
_SPARE = 4
#: A hit that is fairly good in every leg may be among the best of none, so these look further.
_BY_OTHER_LEGS = 3000

#: What Chroma said, by field path and tenant key.
Answers = dict[str, dict[int, Nearest]]


class NeedsChroma(Exception):
    """Chroma is asked outside the view, about these legs and tenants. The search then goes on."""

    def __init__(self, questions: list[tuple[LegQuery, Tenant]]) -> None:
        self.questions = questions


def consider_chroma(
    request: Request, view: View, selected: list[Part], queries: list[LegQuery]
) -> None:
    """Recency can lift any document to the top, so a graph is of no use there."""
    least = LEAST_VALUES if request.plan == "auto" else 1
    if view.dense_values < least or request.plan == "exact" or request.recency:
        return
    questions = []
    for query in queries:
        if query.dense:
            values: dict[Tenant, float] = {}
            for segment, _, tenant, _, size in selected:
                scanned = min(1, size / len(segment) / GATHER_SHARE)
                passages = len(segment.fields[query.field.path]) * scanned
                values[tenant] = values.get(tenant, 0) + passages * query.field.dimension
            questions += [(query, it) for it, count in values.items() if count >= least]
    if questions and request.plan == "auto":
        depth = 0 if request.fusion.method == "auto" else request.fusion.depth
        needed, passing = _SPARE * max(request.fetched.stop, depth), Counter[Tenant]()
        for part in selected:
            passing[part.tenant] += part.size
        questions = [(leg, it) for leg, it in questions if passing[it] * QUOTA >= needed * it.size]
    if questions and request.fetched.stop <= QUOTA:
        raise NeedsChroma(questions)


def ask(follower: Follower, request: Request, questions: list[tuple[LegQuery, Tenant]]) -> Answers:
    answers: Answers = {}
    for query, tenant in questions:
        assert isinstance(query.embedding, np.ndarray)
        patient = request.plan == "chroma"
        # While most of a tenant is still to be sent, the scan alone is quicker.
        if not patient and 2 * follower.records(tenant, query.field) < tenant.size:
            continue
        found = follower.nearest(tenant.key, query.field, query.embedding, QUOTA, patient=patient)
        if found:
            answers.setdefault(query.field.path, {})[tenant.key] = found
    return answers


def shortlist(
    request: Request, view: View, selected: list[Part], queries: list[LegQuery], answers: Answers
) -> tuple[list[Part], int]:
    """What Chroma named or does not hold, and the best of the other legs. Scores stay our own.

    Also returns how deep a ranking of these can be read: as far as named documents pass the filter.
    """
    listed = {part.segment: np.zeros(len(part.segment), bool) for part in selected}
    passing, others = Counter[tuple[str, int]](), []
    for query in queries:
        if not (query.dense and (answered := answers.get(query.field.path))):
            others.append(query)
            continue
        for segment, _, tenant, mask, size in selected:
            upto, serials = answered.get(tenant.key, (0, []))
            listed[segment][segment.serials.searchsorted(upto, "right") :] = True
            listed[segment][named := segment.rows_of(serials)] = True
            if upto and size:
                count = len(named if mask is None else named[mask[named]])
                passing[query.field.path, tenant.key] += count
    if others and (candidates := candidates_of(request, view, selected, queries)).size:
        for leg in map(partial(leg_of, candidates), others):
            best = leading(leg.known, _BY_OTHER_LEGS, leg.nothing)
            for block, rows, _ in candidates.split(best):
                listed[block.part.segment][block.documents(rows)] = True
    reach = min(passing.values(), default=0)
    return [part.within(listed[part.segment]) for part in selected], reach
