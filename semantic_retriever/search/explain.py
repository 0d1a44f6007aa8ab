"""Saying how a search ran, and why a document came up where it did or not at all."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from semantic_retriever import limits
from semantic_retriever.access import Access
from semantic_retriever.chroma.client import tenant_where
from semantic_retriever.documents import ID_KEY, TENANT_KEY, Hit, Json, Record
from semantic_retriever.engine import Engine
from semantic_retriever.errors import brief
from semantic_retriever.filters import opensearch, qdrant
from semantic_retriever.filters.parse import parse_filter
from semantic_retriever.schema.values import texts
from semantic_retriever.search import listing
from semantic_retriever.search.queries import searched_fields
from semantic_retriever.search.request import Request
from semantic_retriever.search.run import Found, search
from semantic_retriever.text.unicode import is_blank

_Run = Callable[[Request], Found]


@dataclass(frozen=True)
class Standing:
    """Where one document stands in a search. `reason` says it in a sentence.

    `rank` counts from 1, and is None if the search does not give the document. `scores` has what
    each leg gave it, and `condition` is the part of the filter that it fails.
    """

    id: str
    reason: str
    rank: int | None = None
    score: float | None = None
    relevance: float | None = None
    scores: dict[str, float] = field(default_factory=dict)
    condition: Any = None


@dataclass(frozen=True)
class Explanation:
    """`plans` has the plan that ran for each dense field. `matching` counts documents.

    `query` is the text that was searched for, with any typos corrected. `document` is there if
    `explain` was given an id.
    """

    hits: list[Hit]
    plans: dict[str, str]
    where: Json
    matching: int
    query: str | None = None
    document: Standing | None = None


def explain(engine: Engine, access: Access, request: Request, name: bytes | None) -> Explanation:
    run = partial(search, engine, access, embedded={})
    hits, query, plans, matching, key = run(request)
    standing = None if name is None else _standing(engine, access, run, request, name)
    return Explanation(hits, plans, tenant_where(key), matching, query, standing)


def _standing(engine: Engine, access: Access, run: _Run, request: Request, name: bytes) -> Standing:
    if not (found := listing.get(engine, access, [name])):
        return Standing(name.decode(errors="replace"), "This scope has no document with that id.")
    (record,), catalog = found, engine.ledger.latest_catalog
    itself = {ID_KEY: record.id, TENANT_KEY: record.tenant}
    for condition in _conditions(request.filter):
        node = parse_filter({"$and": [itself, condition]}, catalog.mapping.fields)
        if not listing.count(engine, access, node):
            return Standing(record.id, f"It fails {brief(condition)}.", condition=condition)
    fields = [field for field, _ in searched_fields(request, catalog)]
    searched = [text for field in fields for text in texts(field, record.source)]
    lacking = ""
    if record.vector is None and all(map(is_blank, searched)):
        lacking = f"It has no text in {', '.join(field.path for field in fields)}."

    request = request._replace(offset=0, context=0)
    uncut = request._replace(min_relevance=None, group_by=None, distinct=None)
    if placed := _placed(run, request, record):
        rank, hit = placed
        reason = f"It ranks {rank}, with the score {hit.score:.3g}. {lacking}".strip()
        return Standing(record.id, reason, rank, hit.score, hit.relevance, hit.scores)
    if not (placed := _placed(run, uncut, record)):
        alone = run(uncut._replace(filter=itself, rerank=None, mmr=None)).hits
        if not alone:
            reason = lacking or "No leg matches it: it has none of the query's words."
            return Standing(record.id, reason)
        return Standing(record.id, f"It ranks below {limits.K:,}.", scores=alone[0].scores)
    hit, reason = placed[1], "A better hit stands for its group."
    if (hit.relevance or 0) < (request.min_relevance or 0):
        reason = f"Its relevance, {hit.relevance:.3g}, is under min_relevance."
    return Standing(record.id, reason, None, hit.score, hit.relevance, hit.scores)


def _placed(run: _Run, request: Request, record: Record) -> tuple[int, Hit] | None:
    """Beyond what a reranker or MMR sees first, the rank is the one without them."""
    for k in (request.window or 100, 1000, limits.K):
        hits = run(request._replace(k=k)).hits
        for rank, hit in enumerate(hits, 1):
            if (hit.tenant, hit.id) == (record.tenant, record.id):
                return rank, hit
        if len(hits) < k:
            break
        request = request._replace(rerank=None, mmr=None)
    return None


def _conditions(filter: Any) -> Iterator[Any]:
    """The smallest parts of a filter that all have to hold."""
    if (
        not isinstance(filter, Mapping)
        or opensearch.is_opensearch(filter)
        or qdrant.is_qdrant(filter)
    ):
        yield from [] if filter is None else [filter]
        return
    for key, value in filter.items():
        if key == "$and":
            yield from (condition for part in value for condition in _conditions(part))
        else:
            yield {key: value}
