"""Answering a search body. Each clause is scored so that it can be ranked and fused as one leg."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from semantic_retriever import tracing
from semantic_retriever.access import Access
from semantic_retriever.documents import Floats, Hit, Ints, Mask
from semantic_retriever.engine import Engine
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.search.body import Body, Scored, parse_body
from semantic_retriever.search.candidates import Block, Candidates
from semantic_retriever.search.controls import Groups, Ranked
from semantic_retriever.search.fusion import normalised
from semantic_retriever.search.hits import documents_at, hit_of, load, records
from semantic_retriever.search.ranking import Ranking, leg_of
from semantic_retriever.search.request import Fusion
from semantic_retriever.search.run import CatalogChanged, for_catalog
from semantic_retriever.segments.view import View


class _ClauseLeg(NamedTuple):
    known: Floats
    nothing: float = -np.inf

    def bounds(self, depth: int) -> tuple[Floats, bool]:
        return self.known, True

    def scores(self, places: Ints) -> Floats:
        return self.known.take(places)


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
        legs = [_ClauseLeg(_scores(candidates, clause, everything)) for clause in body.clauses]

        def first(depth: int) -> Ranked:
            if request.fusion.method == "auto":
                places, scores = candidates.top(legs[0], depth)
            else:
                rounds = normalised(candidates, legs, [1] * len(legs), request.fusion, depth)
                places, scores = (np.concatenate(own)[:depth] for own in zip(*rounds, strict=True))
            return Ranked(places, scores, scores)

        count, key = request.offset + request.k, request.group_by
        ranked = Groups(candidates, key).leading(first, count) if key else first(count)
        tracing.stage_done("rank")
        hits = _shown(body, candidates, ranked.take(slice(request.offset, None)))
        tracing.stage_done("load")
    tracing.note(plan="exact", k=request.k, matching=candidates.size, hits=len(hits))
    return hits


def _scores(candidates: Candidates, clause: Scored, within: Mask) -> Floats:
    selected = candidates.view.select(clause.filter)

    def passing(block: Block, rows: Ints | None) -> Mask:
        if (mask := selected[block.number].mask) is None:
            return np.ones(block.size, bool)
        return mask if rows is None else mask.take(rows)

    within = within & candidates.each(passing)
    total = np.where(within, np.float32(clause.constant), np.float32(-np.inf))
    if not len(places := within.nonzero()[0]):
        return total
    if clause.leg:
        leg = leg_of(passing_ones := candidates.among(places), clause.leg)
        found, scores = passing_ones.top(leg, clause.k or len(places))
        own = np.full(len(total), 0 if clause.leg.kind == "keyword" else -np.inf, np.float32)
        own[places.take(found)] = scores
        total += own
    for inner in clause.must:
        total += _scores(candidates, inner, within)
    matched = np.zeros(len(total), np.int16)
    for inner in clause.should:
        scores = _scores(candidates, inner, within)
        matched += (matching := np.isfinite(scores))
        total[matching] += scores[matching]
    total[matched < clause.shoulds_needed] = -np.inf
    total[np.isfinite(total)] *= clause.boost
    return total


def _shown(body: Body, candidates: Candidates, ranked: Ranked) -> list[Hit]:
    """An ordinary search among these documents alone finds their passages and the legs' scores."""
    view, places, hits = candidates.view, np.sort(ranked.places), {}
    queries = [leg for clause in body.clauses for leg in clause.legs()]
    if len(places) and queries:
        request = body.request._replace(group_by=None, fusion=Fusion())
        queries.sort(key=lambda query: query.kind == "keyword")
        found = (ranking := Ranking(request, candidates.among(places), queries, {})).first(
            len(places)
        )
        loaded = load(request, ranking, found)
        hits = {at: it.hit for at, it in zip(places[found.places].tolist(), loaded, strict=True)}
    if unscored := [place for place in places.tolist() if place not in hits]:
        documents = documents_at(candidates, np.array(unscored))
        for place, (part, _), record in zip(
            unscored, documents, records(view, documents), strict=True
        ):
            hits[place] = hit_of(view, part, record, None, 0, None, {})
    pairs = zip(ranked.places.tolist(), ranked.scores.tolist(), strict=True)
    return [replace(hits[place], score=score) for place, score in pairs]
