"""One search, from request to hits."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from semantic_retriever import tracing
from semantic_retriever.access import Access
from semantic_retriever.chroma.where import chroma_where
from semantic_retriever.documents import Hit, Json
from semantic_retriever.engine import Engine
from semantic_retriever.errors import FilterError, MappingError, QueryError
from semantic_retriever.filters.parse import parse_filter
from semantic_retriever.filters.tree import Node, all_of
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.search import plans
from semantic_retriever.search.context import Leg, SearchContext
from semantic_retriever.search.controls import group_leaders
from semantic_retriever.search.dense import DenseLeg
from semantic_retriever.search.hits import Loaded, load
from semantic_retriever.search.lexical import KeywordLeg, SparseLeg
from semantic_retriever.search.passages import best_passages
from semantic_retriever.search.queries import LegQuery, leg_queries
from semantic_retriever.search.ranking import Ranking
from semantic_retriever.search.reorder import diversify, rerank, widen
from semantic_retriever.search.request import Request
from semantic_retriever.segments.view import View

#: By field path, what Chroma has answered.
_Shortlists = dict[str, list[plans.Shortlist]]


@dataclass(frozen=True)
class Explanation:
    """`plans` has the plan that ran for each dense field. `matching` counts documents."""

    hits: list[Hit]
    plans: dict[str, str]
    where: Json
    matching: int


class _Prepared(NamedTuple):
    """A request, with its filter parsed and its query encoded for one catalog."""

    request: Request
    catalog: Catalog
    filter: Node
    queries: list[LegQuery]


class _Found(NamedTuple):
    loaded: list[Loaded]
    plans: dict[str, str]
    matching: int
    tenant_key: int


class _CatalogChanged(Exception):
    """The mapping is no longer the one that the query was encoded for."""


def search(engine: Engine, access: Access, request: Request) -> list[Hit]:
    return tracing.traced("search", access.tenant, partial(_search, engine, access, request))[0]


def explain(engine: Engine, access: Access, request: Request) -> Explanation:
    work = partial(_search, engine, access, request)
    hits, prepared, found = tracing.traced("search", access.tenant, work)
    where = chroma_where(found.tenant_key, all_of([*access.filters, prepared.filter]))
    return Explanation(hits, found.plans, where, found.matching)


def _search(
    engine: Engine, access: Access, request: Request
) -> tuple[list[Hit], _Prepared, _Found]:
    prepared, found = _run(engine, access, request)
    hits = _finished(engine, request, found.loaded)
    plan = "chroma" if "chroma" in found.plans.values() else "exact"
    tracing.note(mode=request.mode, plan=plan, k=request.k, matching=found.matching, hits=len(hits))
    return hits, prepared, found


def _run(engine: Engine, access: Access, request: Request) -> tuple[_Prepared, _Found]:
    while True:
        prepared = _prepare(engine, request)
        tracing.stage_done("encode")
        try:
            found = engine.view(access, partial(_retrieve, prepared, None))
            if isinstance(found, list):
                shortlists = _ask_chroma(engine, access, prepared, found)
                tracing.stage_done("chroma")
                found = engine.view(access, partial(_retrieve, prepared, shortlists))
        except _CatalogChanged:
            continue
        assert isinstance(found, _Found)
        return prepared, found


def _prepare(engine: Engine, request: Request) -> _Prepared:
    """Models run before any snapshot is open, for the catalog as it was last seen."""
    catalog = engine.ledger.latest_catalog
    while True:
        try:
            node = parse_filter(request.filter, catalog.mapping.fields)
            return _Prepared(request, catalog, node, leg_queries(request, catalog, engine.models))
        except (FilterError, MappingError, QueryError):
            tried, catalog = catalog, engine.ledger.catalog()
            if tried.revision == catalog.revision:
                raise


def _context(prepared: _Prepared, view: View) -> SearchContext:
    if view.reader.catalog.revision != prepared.catalog.revision:
        raise _CatalogChanged
    request = prepared.request
    return SearchContext(request, view, view.select(prepared.filter), request.unit == "document")


def _retrieve(
    prepared: _Prepared, shortlists: _Shortlists | None, view: View
) -> _Found | list[LegQuery]:
    """The hits, or else the legs for which Chroma should be asked first."""
    request, context = prepared.request, _context(prepared, view)
    tracing.stage_done("filter")
    matching = sum([part.size for part in context.selected])
    if not matching:
        return _Found([], {}, 0, view.tenant.key)
    dense = [query for query in prepared.queries if query.dense]
    if shortlists is None:
        if wanting := [query for query in dense if plans.prefers_chroma(context, query)]:
            return wanting
        shortlists = {}
    narrowed = {
        path: plans.candidates(context.selected, lists) for path, lists in shortlists.items()
    }
    legs: list[Leg] = [
        DenseLeg(context, query, narrowed.get(query.field.path, context.selected))
        if query.dense
        else (KeywordLeg if query.kind == "keyword" else SparseLeg)(context, query)
        for query in prepared.queries
    ]
    ranking, fetched, key = Ranking(context, legs), request.fetched, request.group_by
    for ranked in ranking.prefixes(fetched.stop):
        if key:
            ranked = ranked.take(group_leaders(context, key, ranked.pool.documents, fetched.stop))
        if len(ranked.fused) >= fetched.stop:
            break
    else:
        sizes = [sum(part.size for part in parts) for parts in narrowed.values()]
        if min(sizes, default=matching) < matching and len(ranked.fused) < matching:
            return _retrieve(prepared, {}, view)  # Chroma's answer was too short.
    ranked = ranked.take(np.arange(fetched.start, min(fetched.stop, len(ranked.fused))))
    tracing.stage_done("rank")
    loaded = load(context, legs, ranked, best_passages(context, legs, ranking, ranked.pool))
    tracing.stage_done("load")
    ran = {q.field.path: "chroma" if q.field.path in shortlists else "exact" for q in dense}
    return _Found(loaded, ran, matching, view.tenant.key)


def _ask_chroma(
    engine: Engine, access: Access, prepared: _Prepared, queries: list[LegQuery]
) -> _Shortlists:
    follower, request = engine.follower, prepared.request
    if (store := follower.store_to_ask(patient=request.plan == "chroma")) is None:
        return {}

    def list_probes(view: View) -> dict[str, list[plans.Probe]]:
        context = _context(prepared, view)
        return {
            q.field.path: list(plans.probes(context, q, prepared.filter, store)) for q in queries
        }

    probes = engine.view(access, list_probes)
    if request.plan == "chroma" and not all(probes.values()):
        follower.hurry()
        probes = engine.view(access, list_probes)
    ask = partial(plans.ask, follower, by_document=request.unit == "document")
    answers = {path: list(filter(None, map(ask, listed))) for path, listed in probes.items()}
    return {path: shortlists for path, shortlists in answers.items() if shortlists}


def _finished(engine: Engine, request: Request, loaded: list[Loaded]) -> list[Hit]:
    if window := request.window:
        skipped, reordered = request.offset - request.fetched.start, []
        for start in range(0, max(1, len(loaded)), window):
            wanted = skipped + request.k - start
            reordered += _reordered(engine, request, loaded[start : start + window], wanted)
        loaded = reordered[skipped : skipped + request.k]
        tracing.stage_done("reorder")
    return widen(loaded) if request.context else [entry.hit for entry in loaded]


def _reordered(engine: Engine, request: Request, loaded: list[Loaded], wanted: int) -> list[Loaded]:
    if request.rerank and request.query:
        model = request.rerank.model
        reranker = engine.models.reranker(model) if isinstance(model, str) else model
        loaded = loaded and rerank(reranker, request.query, loaded)
    return diversify(loaded, wanted, request.mmr.lambda_mult) if request.mmr and loaded else loaded
