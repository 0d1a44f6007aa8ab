"""Scoring a clause of a search body, so that it can be ranked and fused as one leg."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from semantic_retriever.documents import Floats, Ints, Mask
from semantic_retriever.search.body import Scored
from semantic_retriever.search.context import ROW, Leg, Scale, SearchContext, top_k
from semantic_retriever.search.queries import LegQuery
from semantic_retriever.segments.arrays import starts_of
from semantic_retriever.segments.view import Part

LegMaker = Callable[[SearchContext, LegQuery], Leg]


class ClauseLeg:
    """Its arrays have a place for each document of each part, with NaN for no match."""

    def __init__(self, context: SearchContext, clause: Scored, make_leg: LegMaker) -> None:
        self._context, self._make_leg = context, make_leg
        self._starts = starts_of(np.array([len(part.segment) for part in context.selected]))
        self._scores = self._of_clause(clause, self._mask(context.selected))
        # A clause may have any number of fields, but fusion needs only a weight from its query.
        any_field = next(iter(context.view.reader.catalog.fields.values()))
        self.query = LegQuery("keyword", any_field, 1.0, {})

    def top(self, depth: int) -> tuple[Ints, Floats]:
        places = (~np.isnan(self._scores)).nonzero()[0]
        places, scores = top_k(places, self._scores[places], depth)
        numbers = self._starts.searchsorted(places, "right") - 1
        return self._cut((numbers << 32) + places - self._starts[numbers], scores, depth)

    def score(self, items: Ints) -> Floats:
        return self._scores[self._places(items)]

    def score_passages(self, number: int, rows: Ints) -> Floats:
        return np.zeros(len(rows), np.float32)

    def scale(self, best: float) -> Scale:
        return Scale(0, 1)

    def _of_clause(self, clause: Scored, within: Mask) -> Floats:
        within = within & self._mask(self._context.view.select(clause.filter))
        total = np.where(within, np.float32(clause.constant), np.float32(np.nan))
        if not within.any():
            return total
        if clause.leg:
            total += self._of_leg(clause.leg, clause.k, within)
        for inner in clause.must:
            total += self._of_clause(inner, within)
        matched = np.zeros(len(total), np.int16)
        for inner in clause.should:
            scores = self._of_clause(inner, within)
            matched += ~np.isnan(scores)
            total += np.nan_to_num(scores)
        total[matched < clause.shoulds_needed] = np.nan
        return total * np.float32(clause.boost)

    def _of_leg(self, query: LegQuery, k: int | None, within: Mask) -> Floats:
        masks = np.split(within.copy(), self._starts[1:-1])
        selected = list(map(Part.within, self._context.selected, masks))
        leg = self._make_leg(replace(self._context, selected=selected), query)
        depth = k or len(within)
        items, found = self._cut(*leg.top(depth), depth)
        scores = np.full(len(within), 0 if query.kind == "keyword" else np.nan, np.float32)
        scores[self._places(items)] = found
        return scores

    def _cut(self, items: Ints, scores: Floats, depth: int) -> tuple[Ints, Floats]:
        """Of those that tie for the last place, the first by id stay."""
        if len(items) <= depth:
            return items, scores
        kept, tied = scores > scores.min(), []
        room = depth - np.count_nonzero(kept)
        for number, part in enumerate(self._context.selected):
            places = (~kept & (items >> 32 == number)).nonzero()[0]
            for at in places[part.segment.id_ranks[items[places] & ROW].argsort()[:room]].tolist():
                tied.append((part.segment.ids[items.item(at) & ROW], part.tenant.name, at))
        kept[[at for _, _, at in sorted(tied)[:room]]] = True
        return items[kept], scores[kept]

    def _places(self, items: Ints) -> Ints:
        places: Ints = self._starts[items >> 32] + (items & ROW)
        return places

    def _mask(self, parts: list[Part]) -> Mask:
        masks = [np.ones(part.size, bool) if part.mask is None else part.mask for part in parts]
        return np.concatenate(masks)
