"""One search, from request to hits."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from semantic_retriever import tracing
from semantic_retriever.access import Access
from semantic_retriever.chroma.client import QUOTA, tenant_where
from semantic_retriever.chroma.follower import Nearest
from semantic_retriever.documents import Hit, Ints, Json
from semantic_retriever.engine import Engine
from semantic_retriever.errors import FilterError, MappingError, QueryError
from semantic_retriever.filters.parse import parse_filter
from semantic_retriever.filters.tree import Node
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.search import plans
from semantic_retriever.search.body import Body, parse_body
from semantic_retriever.search.clauses import ClauseLeg
from semantic_retriever.search.context import ROW, Leg, SearchContext
from semantic_retriever.search.controls import group_leaders
from semantic_retriever.search.dense import DenseLeg
from semantic_retriever.search.hits import Loaded, load, load_whole
from semantic_retriever.search.lexical import KeywordLeg, SparseLeg
from semantic_retriever.search.queries import LegQuery, leg_queries
from semantic_retriever.search.ranking import Ranked, Ranking
from semantic_retriever.search.reorder import diversify, rerank, widen
from semantic_retriever.search.request import Fusion, Request
from semantic_retriever.segments.view import Part, View

T = TypeVar("T")

#: By field path, what Chroma has answered.
_Shortlists = dict[str, dict[int, Nearest]]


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
    hits, _, found = tracing.traced("search", access.tenant, work)
    return Explanation(hits, found.plans, tenant_where(found.tenant_key), found.matching)


def _search(
    engine: Engine, access: Access, request: Request
) -> tuple[list[Hit], _Prepared, _Found]:
    prepared, found = _run(engine, access, request)
    hits = _finished(engine, request, found.loaded)
    plan = "chroma" if "chroma" in found.plans.values() else "exact"
    tracing.note(mode=request.mode, plan=plan, k=request.k, matching=found.matching, hits=len(hits))
    return hits, prepared, found


def _run(engine: Engine, access: Access, request: Request) -> tuple[_Prepared, _Found]:
    if request.plan == "chroma":
        engine.follower.require()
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
    def prepare(catalog: Catalog) -> _Prepared:
        node = parse_filter(request.filter, catalog.mapping.fields)
        return _Prepared(request, catalog, node, leg_queries(request, catalog, engine.models))

    return _for_catalog(engine, prepare)


def _for_catalog(engine: Engine, prepare: Callable[[Catalog], T]) -> T:
    """Models run before any snapshot is open, for the catalog as it was last seen."""
    catalog = engine.ledger.latest_catalog
    while True:
        try:
            return prepare(catalog)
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
    narrowed = {path: plans.candidates(context, lists) for path, lists in shortlists.items()}
    legs = [_leg(context, query, narrowed.get(query.field.path)) for query in prepared.queries]
    ranking, fetched = Ranking(context, legs), request.fetched
    ranked = _leading(context, ranking)
    if len(ranked.fused) < fetched.stop:
        sizes = [sum(part.size for part in parts) for parts in narrowed.values()]
        if min(sizes, default=matching) < matching and len(ranked.fused) < matching:
            return _retrieve(prepared, {}, view)  # Chroma's answer was too short.
    ranked = ranked.between(fetched.start, fetched.stop)
    tracing.stage_done("rank")
    loaded = load(context, legs, ranking.with_passages(ranked))
    tracing.stage_done("load")
    ran = {q.field.path: "chroma" if q.field.path in shortlists else "exact" for q in dense}
    return _Found(loaded, ran, matching, view.tenant.key)


def _leg(context: SearchContext, query: LegQuery, candidates: list[Part] | None = None) -> Leg:
    if query.dense:
        return DenseLeg(context, query, candidates or context.selected)
    return (KeywordLeg if query.kind == "keyword" else SparseLeg)(context, query)


def _leading(context: SearchContext, ranking: Ranking) -> Ranked:
    """The ranking as far as the request reads it, or all of it if it is shorter."""
    wanted, key = context.request.fetched.stop, context.request.group_by
    for ranked in ranking.prefixes(wanted):
        if key:
            ranked = ranked.take(group_leaders(context, key, ranked.pool.documents, wanted))
        if len(ranked.fused) >= wanted:
            break
    return ranked


def _ask_chroma(
    engine: Engine, access: Access, prepared: _Prepared, queries: list[LegQuery]
) -> _Shortlists:
    ask = partial(engine.follower.nearest, patient=prepared.request.plan == "chroma")
    keys = engine.view(access, lambda view: {part.tenant.key for part in view.parts})
    shortlists: _Shortlists = {}
    for query in queries:
        assert isinstance(query.embedding, np.ndarray)
        for key in keys:
            if nearest := ask(key, query.field, query.embedding, QUOTA):
                shortlists.setdefault(query.field.path, {})[key] = nearest
    return shortlists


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


def search_body(engine: Engine, access: Access, given: object) -> list[Hit]:
    def prepare(catalog: Catalog) -> tuple[Body, _Prepared]:
        body = parse_body(given, catalog, engine.models)
        queries = [leg for clause in body.clauses for leg in clause.legs()]
        return body, _Prepared(body.request, catalog, body.filter, queries)

    def work() -> list[Hit]:
        while True:
            body, prepared = _for_catalog(engine, prepare)
            tracing.stage_done("encode")
            with suppress(_CatalogChanged):
                return engine.view(access, partial(_answer, body, prepared))

    return tracing.traced("query", access.tenant, work)


def _answer(body: Body, prepared: _Prepared, view: View) -> list[Hit]:
    request, context = body.request, _context(prepared, view)
    matching = sum(part.size for part in context.selected)
    tracing.stage_done("filter")
    hits = []
    if matching and request.k:
        legs = [ClauseLeg(context, clause, _leg) for clause in body.clauses]
        ranked = _leading(context, Ranking(context, legs))
        page = slice(request.offset, request.offset + request.k)
        tracing.stage_done("rank")
        shown = _shown(context, prepared.queries, ranked.pool.documents[page])
        scores = ranked.fused[page].tolist()
        hits = [replace(hit, score=score) for hit, score in zip(shown, scores, strict=True)]
        tracing.stage_done("load")
    tracing.note(plan="exact", k=request.k, matching=matching, hits=len(hits))
    return hits


def _shown(context: SearchContext, queries: list[LegQuery], documents: Ints) -> list[Hit]:
    """An ordinary search among these documents alone finds their passages and the legs' scores."""
    hits: dict[int, Hit] = {}
    if len(documents) and queries:
        among = []
        for number, part in enumerate(context.selected):
            mask = np.zeros(len(part.segment), bool)
            mask[documents[documents >> 32 == number] & ROW] = True
            among.append(part.within(mask))
        request = context.request._replace(
            k=len(documents), offset=0, group_by=None, fusion=Fusion()
        )
        context = replace(context, request=request, selected=among)
        legs = [_leg(context, query) for query in queries]
        ranked = _leading(context, ranking := Ranking(context, legs))
        loaded = load(context, legs, ranking.with_passages(ranked))
        hits.update(zip(ranked.pool.documents.tolist(), [e.hit for e in loaded], strict=True))
    unscored = [document for document in documents.tolist() if document not in hits]
    hits.update(zip(unscored, load_whole(context, unscored), strict=True))
    return [hits[document] for document in documents.tolist()]
