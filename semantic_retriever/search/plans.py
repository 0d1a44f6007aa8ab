"""When to ask Chroma's graph for a dense leg's candidates, in place of scanning them."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from semantic_retriever.chroma.client import QUOTA
from semantic_retriever.chroma.follower import Follower, Nearest
from semantic_retriever.ledger.rows import Tenant
from semantic_retriever.search.candidates import Candidates
from semantic_retriever.search.queries import LegQuery
from semantic_retriever.search.request import Request

#: Scanning this many quantized values takes as long as asking a graph and using its answer.
LEAST_VALUES = 100_000_000
#: A graph's answer has a recall of 0.99 if this many times the needed hits pass the filter.
_SPARE = 4


class Question(NamedTuple):
    query: LegQuery
    tenant: Tenant


class NeedsChroma(Exception):
    """Chroma is asked outside the snapshot, and the search then starts again."""

    def __init__(self, questions: list[Question]) -> None:
        self.questions = questions


def consider_chroma(request: Request, documents: Candidates, queries: list[LegQuery]) -> None:
    if request.plan == "exact" or request.fetched.stop > QUOTA:
        return
    questions = []
    for query in filter(lambda query: query.dense, queries):
        passing = defaultdict[Tenant, float](float)
        for block in documents.blocks:
            segment = block.part.segment
            passages = len(segment.fields[query.field.path]) * block.size / len(segment)
            passing[block.part.tenant] += passages
        for tenant, passages in passing.items():
            if request.plan == "chroma" or (
                passages * query.field.dimension >= LEAST_VALUES
                and _passing_share(documents, tenant) * QUOTA >= _SPARE * _needed(request)
            ):
                questions.append(Question(query, tenant))
    if questions:
        raise NeedsChroma(questions)


def ask(
    follower: Follower, request: Request, questions: list[Question]
) -> dict[str, dict[int, Nearest]]:
    """By field path and tenant key, the answers that Chroma could give."""
    answers: dict[str, dict[int, Nearest]] = {}
    for query, tenant in questions:
        assert isinstance(query.embedding, np.ndarray)
        patient = request.plan == "chroma"
        # While most of a tenant is still to be sent, the scan alone is quicker.
        if not patient and 2 * follower.coverage(tenant, query.field).records < tenant.size:
            continue
        if found := follower.nearest(
            tenant.key, query.field, query.embedding, QUOTA, patient=patient
        ):
            answers.setdefault(query.field.path, {})[tenant.key] = found
    return answers


def _passing_share(documents: Candidates, tenant: Tenant) -> float:
    return (
        sum([block.size for block in documents.blocks if block.part.tenant == tenant]) / tenant.size
    )


def _needed(request: Request) -> int:
    return max(request.fetched.stop, 0 if request.fusion.method == "auto" else request.fusion.depth)
