"""Answering a search body. Each clause is scored so that it can be ranked and fused as one leg."""

from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import numpy as np

from semantic_retriever import tracing
from semantic_retriever.access import Access
from semantic_retriever.documents import Floats, Hit, Ints, Mask
from semantic_retriever.engine import Engine
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.search.body import Body, Scored, parse_body
from semantic_retriever.search.candidates import Block, Candidates, Leg
from semantic_retriever.search.controls import Groups, Ranked
from semantic_retriever.search.fusion import normalised
from semantic_retriever.search.hits import hits_of, load
from semantic_retriever.search.ranking import Ranking, leg_of
from semantic_retriever.search.run import CatalogChanged, for_catalog
from semantic_retriever.segments.values import KeyValues
from semantic_retriever.segments.view import View

_GONE = object()


def search_body(engine: Engine, access: Access, given: object) -> list[Hit]:
    def work(catalog: Catalog) -> list[Hit]:
        body = parse_body(given, catalog, engine.model_for)
        tracing.stage_done("encode")
        return engine.view(access, partial(_answer, body, catalog))

    return tracing.traced("query", access.tenant, partial(for_catalog, engine, work))


def _answer(body: Body, catalog: Catalog, view: View) -> list[Hit]:
    if view.reader.catalog.revision != catalog.revision:
        raise CatalogChanged
    request, candidates, hits = body.request, Candidates.of(view, view.select(body.filter)), []
    tracing.stage_done("filter")
    if candidates.size and request.k:
        everything = np.ones(candidates.size, bool)
        legs = [Leg(_scores(candidates, clause, everything)) for clause in body.clauses]

        first = partial(_first, body, candidates, legs)
        count, key = request.offset + request.k, request.group_by
        ranked = Groups(candidates, key).leading(first, count) if key else first(count)
        tracing.stage_done("rank")
        hits = _shown(body, candidates, ranked.take(slice(request.offset, None)))
        tracing.stage_done("load")
    tracing.note(plan="exact", k=request.k, matching=candidates.size, hits=len(hits))
    return hits


def _first(body: Body, candidates: Candidates, legs: list[Leg], count: int) -> Ranked:
    depth, fusion = candidates.size if body.sort else count, body.request.fusion
    if fusion.method == "auto":
        places, scores = candidates.top(legs[0], depth)
    else:
        places, scores, _ = normalised(candidates, legs, [1] * len(legs), fusion, depth)
    ranked = Ranked(places, scores, scores).take(scores >= np.float32(body.min_score))
    for key, descending in reversed(body.sort):  # Each sort is stable.
        if key == "_score":
            order = (-ranked.scores if descending else ranked.scores).argsort(kind="stable")
        else:
            documents = [located[:2] for located in candidates.locate(ranked.places)]
            order = np.array(KeyValues(candidates.view, key).order(documents, descending), int)
        ranked = ranked.take(order)
    return ranked.take(slice(count))


def _scores(candidates: Candidates, clause: Scored, within: Mask) -> Floats:
    selected = candidates.view.select(clause.filter)

    def passing(block: Block, rows: Ints | None) -> Mask:
        if (mask := selected[block.number].mask) is None:
            return np.ones(block.size, bool)
        return mask if rows is None else mask.take(rows)

    within = within & candidates.at(None, passing)
    total = np.where(within, np.float32(clause.constant), np.float32(-np.inf))
    if not len(places := within.nonzero()[0]):
        return total
    if clause.leg:
        leg = leg_of(passing_ones := candidates.among(places), clause.leg)
        found, scores = passing_ones.top(leg, clause.k or len(places))
        own = np.full(len(total), 0 if clause.leg.kind == "keyword" else -np.inf, np.float32)
        own[places.take(found)] = np.where(scores >= clause.min_score, scores, -np.inf)
        total += own
    for inner in clause.must:
        total += _scores(candidates, inner, within)
    matched, (best, summed) = np.zeros(len(total), np.int16), np.zeros((2, len(total)), np.float32)
    for inner in clause.should:
        scores = _scores(candidates, inner, within)
        matched += (matching := np.isfinite(scores))
        summed[matching] += scores[matching]
        np.maximum(best, scores, out=best)
    total += summed if clause.tie_breaker == 1 else best + clause.tie_breaker * (summed - best)
    total[matched < clause.shoulds_needed] = -np.inf
    total[np.isfinite(total)] *= clause.boost
    return total


def _shown(body: Body, candidates: Candidates, ranked: Ranked) -> list[Hit]:
    """An ordinary search among these documents alone finds their passages and the legs' scores."""
    view, places, hits = candidates.view, np.sort(ranked.places), {}
    queries = [leg for clause in body.clauses for leg in clause.legs()]
    if len(places) and queries:
        request = body.request._replace(group_by=None)
        queries.sort(key=lambda query: query.kind == "keyword")
        ranking = Ranking(request, candidates.among(places), queries)
        found = ranking.first(len(places))
        loaded = load(request, ranking, found)
        hits = {at: it.hit for at, it in zip(places[found.places].tolist(), loaded, strict=True)}
    if unscored := [place for place in places.tolist() if place not in hits]:
        bare = hits_of(view, candidates.locate(np.array(unscored)))
        hits.update(zip(unscored, bare, strict=True))
    pairs = zip(ranked.places.tolist(), ranked.scores.tolist(), strict=True)
    return [
        replace(hits[place], score=score, source=_shown_source(body, hits[place].source, ""))
        for place, score in pairs
    ]


def _shown_source(body: Body, value: Any, path: str, *, included: bool = False) -> Any:
    """What `_source` leaves of a value. It is `_GONE` if nothing is left."""
    if path and any(fnmatchcase(path, pattern) for pattern in body.excludes):
        return _GONE
    included = included or any(fnmatchcase(path, pattern) for pattern in body.includes)
    if type(value) not in (dict, list) or (included and not body.excludes):
        return value if included else _GONE
    inner = partial(_shown_source, body, included=included)
    if type(value) is list:
        kept: Any = [item for it in value if (item := inner(it, path)) is not _GONE]
    else:
        pairs = ((key, inner(it, f"{path}.{key}" if path else key)) for key, it in value.items())
        kept = {key: item for key, item in pairs if item is not _GONE}
    return kept if kept or included or not path else _GONE
