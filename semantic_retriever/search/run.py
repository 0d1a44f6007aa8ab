"""One search, from request to hits."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from semantic_retriever import tracing
from semantic_retriever.access import Access
from semantic_retriever.documents import Hit
from semantic_retriever.engine import Engine
from semantic_retriever.errors import FilterError, MappingError, QueryError
from semantic_retriever.filters.parse import parse_filter
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.search import plans
from semantic_retriever.search.hits import Loaded, load
from semantic_retriever.search.queries import Embedded, LegQuery, leg_queries
from semantic_retriever.search.ranking import Ranking, candidates_of
from semantic_retriever.search.reorder import reordered, unrepeated, widened
from semantic_retriever.search.request import Request
from semantic_retriever.search.typos import corrected, suspects
from semantic_retriever.segments.view import Part, View

T = TypeVar("T")


class Found(NamedTuple):
    """`query` is the text after correction, and `plans` has the plan of each dense field."""

    hits: list[Hit]
    query: str | None
    plans: dict[str, str]
    matching: int
    tenant_key: int


class CatalogChanged(Exception):
    """The mapping is no longer the one that the query was encoded for."""


def search(
    engine: Engine, access: Access, request: Request, embedded: Embedded | None = None
) -> Found:
    """Searches that share `embedded` have each of their texts embedded once."""
    work = partial(for_catalog, engine, partial(_search, engine, access, request, embedded))
    return tracing.traced("search", access.tenant, work)


def _search(
    engine: Engine, access: Access, request: Request, embedded: Embedded | None, catalog: Catalog
) -> Found:
    """Models and Chroma are called between views, so that no connection waits for them."""
    node = parse_filter(request.filter, catalog.mapping.fields)
    if words := suspects(request):
        request = request._replace(query=engine.view(access, partial(corrected, request, words)))
    queries = leg_queries(request, catalog, engine.model_for, embedded)
    tracing.stage_done("encode")
    if request.plan == "chroma":
        engine.follower.require()
    advice: plans.Advice | None = None

    def retrieve(view: View) -> tuple[list[Loaded], int, int]:
        if view.reader.catalog.revision != catalog.revision:
            raise CatalogChanged
        selected = view.select(node)
        tracing.stage_done("filter")
        matching = sum([part.size for part in selected])
        key = view.tenant.key if view.parts and view.parts[0].tenant is view.tenant else 0
        if advice is None:
            plans.consider_chroma(request, view, selected, queries)
        elif advice.nearest:
            shortlist, reach = plans.shortlist(selected, queries, advice)
            if reach >= request.fetched.stop:
                loaded, depth = _page(request, queries, view, shortlist)
                if depth <= reach:
                    return loaded, matching, key
        return _page(request, queries, view, selected)[0], matching, key

    try:
        loaded, matching, tenant_key = engine.view(access, retrieve)
    except plans.NeedsChroma as need:
        advice = plans.ask(engine.follower, request, queries, need)
        tracing.stage_done("chroma")
        loaded, matching, tenant_key = engine.view(access, retrieve)
    if request.rerank or request.mmr:
        loaded = reordered(request, loaded, engine.models)
        tracing.stage_done("reorder")
    hits = widened(loaded) if request.context else [entry.hit for entry in loaded]
    answered = {path: "chroma" for path, _ in advice.nearest} if advice else {}
    ran = {query.field.path: "exact" for query in queries if query.dense} | answered
    plan = "chroma" if answered else "exact"
    tracing.note(mode=request.mode, plan=plan, k=request.k, matching=matching, hits=len(hits))
    return Found(hits, request.query, ran if matching else {}, matching, tenant_key)


def _page(
    request: Request, queries: list[LegQuery], view: View, selected: list[Part]
) -> tuple[list[Loaded], int]:
    """The hits, and how deep the ranking had to be read for them."""
    if not (candidates := candidates_of(request, view, selected, queries)).size:
        return [], 0
    ranking, wanted = Ranking(request, candidates, queries), request.fetched
    depth, skipped = wanted.stop, 0 if request.distinct else wanted.start
    while True:
        ranked = ranking.first(depth)
        tracing.stage_done("rank")
        loaded = load(request, ranking, ranked.take(slice(skipped, None)) if skipped else ranked)
        tracing.stage_done("load")
        if not request.distinct:
            return loaded, ranking.depth
        loaded = unrepeated(loaded, request.distinct)
        if len(loaded) >= wanted.stop or len(ranked.places) < depth:
            return loaded[wanted.start : wanted.stop], ranking.depth
        depth *= 2


def for_catalog(engine: Engine, work: Callable[[Catalog], T]) -> T:
    """Run `work` for the catalog as it was last seen, and again if that was out of date."""
    catalog = engine.ledger.latest_catalog
    while True:
        try:
            return work(catalog)
        except CatalogChanged:
            catalog = engine.ledger.catalog()
        except (FilterError, MappingError, QueryError):
            tried, catalog = catalog, engine.ledger.catalog()
            if tried.revision == catalog.revision:
                raise
