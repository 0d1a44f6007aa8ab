"""One search, from request to hits."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from semantic_retriever.access import Access
from semantic_retriever.chroma.where import chroma_where
from semantic_retriever.documents import Hit, Json
from semantic_retriever.engine import Engine
from semantic_retriever.errors import SemanticRetrieverError
from semantic_retriever.filters.parse import parse_filter
from semantic_retriever.filters.tree import Node, all_of
from semantic_retriever.search.dense import DenseLeg
from semantic_retriever.search.hits import Loaded, load
from semantic_retriever.search.leg import Leg, SearchContext
from semantic_retriever.search.lexical import KeywordLeg, SparseLeg
from semantic_retriever.search.queries import LegQuery, leg_queries
from semantic_retriever.search.ranking import rank
from semantic_retriever.search.reorder import diversify, rerank
from semantic_retriever.search.request import Request
from semantic_retriever.segments.view import View


@dataclass(frozen=True)
class Explanation:
    """`plans` has the plan that ran for each dense field. `matching` counts documents."""

    hits: list[Hit]
    plans: dict[str, str]
    where: Json
    matching: int


class _Outcome(NamedTuple):
    loaded: list[Loaded]
    ground: SearchContext
    legs: list[Leg]


def search(engine: Engine, access: Access, request: Request) -> list[Hit]:
    return _finish(engine, request, _run(engine, access, request).loaded)


def explain(engine: Engine, access: Access, request: Request) -> Explanation:
    loaded, ground, legs = _run(engine, access, request)
    return Explanation(
        _finish(engine, request, loaded),
        {leg.query.layer.path: leg.plan for leg in legs if isinstance(leg, DenseLeg)},
        chroma_where(ground.view.tenant.key, ground.filter),
        int(np.count_nonzero(ground.selected)),
    )


def _run(engine: Engine, access: Access, request: Request) -> _Outcome:
    # The query is encoded before the snapshot opens, for the catalog as it was last seen.
    catalog = engine.ledger.latest_catalog
    while True:
        try:
            node = parse_filter(request.filter, catalog.mapping.fields)
            queries = leg_queries(request, catalog, engine.models)
        except SemanticRetrieverError:
            tried, catalog = catalog, engine.ledger.catalog()
            if tried.revision == catalog.revision:
                raise
            continue
        with engine.view(access) as view:
            if view.reader.catalog.revision == catalog.revision:
                return _retrieve(engine, access, request, view, node, queries)
            catalog = view.reader.catalog


def _retrieve(
    engine: Engine,
    access: Access,
    request: Request,
    view: View,
    node: Node,
    queries: list[LegQuery],
) -> _Outcome:
    visible, passing = view.masks(access.filter, node)
    both = all_of([access.filter, node])
    ground = SearchContext(request, view, visible, visible & passing, access.key, both)
    if not ground.selected.any():
        return _Outcome([], ground, [])
    legs = [_leg(engine, ground, query) for query in queries]
    return _Outcome(load(ground, access, legs, *rank(ground, legs)), ground, legs)


def _leg(engine: Engine, ground: SearchContext, query: LegQuery) -> Leg:
    if query.dense:
        return DenseLeg(ground, query, engine.mirror)
    return (KeywordLeg if query.kind == "keyword" else SparseLeg)(ground, query)


def _finish(engine: Engine, request: Request, loaded: list[Loaded]) -> list[Hit]:
    if request.rerank and request.query:
        model = request.rerank.model
        reranker = engine.models.reranker(model) if isinstance(model, str) else model
        loaded = loaded and rerank(reranker, request.query, loaded)
    if request.mmr and loaded:
        loaded = diversify(loaded, request.k, request.mmr.lambda_mult)
    return [hit for hit, _ in loaded[: request.k]]
