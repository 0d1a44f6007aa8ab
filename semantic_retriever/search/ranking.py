"""The order of a search's candidates. It does not depend on how much of it is read."""

import math
import sys
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter

import numpy as np

from semantic_retriever.documents import Floats, Ints
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.search import constants
from semantic_retriever.search.candidates import Block, Candidates, Located
from semantic_retriever.search.controls import Groups, Ranked, recency_factors
from semantic_retriever.search.dense import DenseLeg
from semantic_retriever.search.fusion import Scales, Sum, normalised, scaled, total
from semantic_retriever.search.lexical import KeywordLeg, SparseLeg
from semantic_retriever.search.proximity import bonuses
from semantic_retriever.search.queries import LegQuery
from semantic_retriever.search.request import Request
from semantic_retriever.segments.view import Part, View

FieldLeg = DenseLeg | KeywordLeg | SparseLeg
_KINDS, _WEIGHING = ("semantic", "keyword"), attrgetter("kind", "weight", "fluency")


def candidates_of(
    request: Request, view: View, selected: list[Part], queries: list[LegQuery]
) -> Candidates:
    documents = Candidates.of(view, selected)
    return documents.passages(_fields_of(queries)) if request.unit == "passage" else documents


def _fields_of(queries: Sequence[LegQuery]) -> list[IndexedField]:
    return list({query.field.id: query.field for query in queries}.values())


def leg_of(candidates: Candidates, query: LegQuery) -> FieldLeg:
    if query.kind == "keyword":
        return KeywordLeg(candidates, query)
    return (DenseLeg if query.field.dense else SparseLeg)(candidates, query)


class Ranking:
    def __init__(self, request: Request, candidates: Candidates, queries: list[LegQuery]) -> None:
        self.candidates, self._request, self._fields = candidates, request, _fields_of(queries)
        self.legs = [leg_of(candidates, query) for query in queries]
        #: How much of the order has been read.
        self.depth = 0
        self._by_meaning = queries[0].kind == "semantic"
        self._hybrid = self._by_meaning and queries[-1].kind == "keyword"
        self._dense = [leg for leg in self.legs if isinstance(leg, DenseLeg)]
        self._factors = recency_factors(candidates, request.recency) if request.recency else None
        #: Whether legs are put on one scale. Legs of one kind just add up their own scores.
        self._scaled = self._hybrid or request.recency is not None
        named = request.fusion.weights
        shares = tuple([float(named[kind]) for kind in _KINDS]) if named else (1, 1)
        given = tuple(map(_WEIGHING, queries))
        self._weights, self._balanced = _weights(given, shares, by_document=candidates.by_document)
        #: Whether each candidate is a passage, or a document of one passage.
        self._unsplit = not candidates.by_document or len(self._fields) == 1
        for block in candidates.blocks if candidates.by_document else ():
            self._unsplit &= block.part.segment.fields[self._fields[0].path].one_each
        #: By place, the passages that have been chosen to show documents.
        self._shown: dict[int, Located] = {}

    def first(self, count: int) -> Ranked:
        """The beginning of the order, after `min_relevance` and `group_by`."""
        if not (key := self._request.group_by):
            return self._first(count)
        leaders = Groups(self.candidates, key).leading(self._first, count)
        if len(leaders.places) < count:  # That there are no more groups is a fact about all of it.
            self.depth = sys.maxsize
        return leaders

    def shown(self, places: Ints) -> list[Located]:
        """Each candidate with the passage that shows it, if it has one."""
        if self._unsplit:
            return self.candidates.locate(places, self._fields[0])
        if unknown := [place for place in places.tolist() if place not in self._shown]:
            self._choose_passages(np.sort(unknown))
        return list(map(self._shown.get, places.tolist(), self.candidates.locate(places)))

    def _first(self, depth: int) -> Ranked:
        least, self.depth = self._request.min_relevance, depth
        by_default = self._request.fusion.method == "auto"
        ranked = self._default(depth) if by_default else self._normalised(depth)
        return ranked.take(ranked.relevance >= least) if least else ranked

    def _default(self, depth: int) -> Ranked:
        """The legs' sum, and a bonus for the best. That only adds, so they stay ahead."""
        candidates, legs, factors = self.candidates, self.legs, self._factors
        scales, rewarding = self._scales(legs), self._rewarding(legs)
        fused = legs[0] if scales == [(0, 1)] and factors is None else Sum(legs, scales, factors)
        places, scores = candidates.top(fused, max(depth, constants.RESCORED * bool(rewarding)))
        if rewarding and len(places):
            best = {*places[: constants.RESCORED].tolist()}
            for leg, _ in rewarding:
                best.update(candidates.top(leg, constants.RESCORED_BY_KEYWORD)[0].tolist())
            rescored = np.array(sorted(best))
            if self._unsplit:
                bonus = _bonuses(rewarding, candidates.locate(rescored))
            else:
                bonus = self._choose_passages(rescored)
            sums = fused.scores(rescored) if factors is None else total(legs, scales, rescored)
            totals = scaled(sums + bonus.astype(np.float32), factors, rescored)
            if depth > constants.RESCORED:
                others = ~np.isin(places, rescored)
                rescored, totals = np.r_[rescored, places[others]], np.r_[totals, scores[others]]
            order = candidates.order(rescored, totals, depth)[:depth]
            places, scores = rescored.take(order), totals.take(order)
        if self._dense and not self._hybrid:
            return Ranked(places, scores, self._cosines(places))
        if self._scaled:
            return Ranked(places, scores, self._rising(scores))
        unit = max(
            weight * (leg.attainable() if isinstance(leg, KeywordLeg) else 1) / leg.scale()[1]
            for leg, weight in zip(legs, self._weights, strict=True)
        )
        # One word is as close together as words can be, although it gets no bonus for that.
        implied = 0 if self._by_meaning or rewarding else constants.SENTENCE + constants.PAIRS
        return Ranked(places, scores, self._rising(scores / unit + implied))

    def _normalised(self, depth: int) -> Ranked:
        """These scores mean nothing by themselves, so a hit's relevance is worked out beside them.

        It is that of the most relevant hit from there on, so that a threshold cuts no better one.
        """
        fusion, legs = self._request.fusion, self.legs
        self.depth = max(depth, fusion.depth)
        places, scores, starts = normalised(
            self.candidates, legs, self._weights, fusion, depth, self._factors
        )
        if self._dense and not self._hybrid:
            return Ranked(places[:depth], scores[:depth], self._cosines(places[:depth]))
        scales = []
        for leg, weight in zip(legs, self._balanced, strict=True):
            floor, slope = leg.scale()
            more = constants.KEYWORD_WITHOUT_BONUSES if leg.query.kind == "keyword" else 1
            scales.append((floor, slope * weight * more))
        evidence = total(legs, scales, places)
        for start, end in zip(starts, [*starts[1:], None], strict=True):
            np.maximum.accumulate(backwards := evidence[start:end][::-1], out=backwards)
        evidence = np.minimum.accumulate(evidence[:depth])
        return Ranked(places[:depth], scores[:depth], self._rising(evidence))

    def _scales(self, legs: Sequence[FieldLeg]) -> Scales:
        if not self._scaled:
            return [(0, weight) for weight in self._weights]
        scales = zip([leg.scale() for leg in legs], self._balanced, strict=True)
        return [(floor, slope * weight) for (floor, slope), weight in scales]

    def _cosines(self, places: Ints) -> Floats:
        best: Floats = np.zeros(len(places), np.float32)
        for leg in self._dense:
            best = np.maximum(best, leg.cosines(places))
        return np.minimum(best, 1)

    def _rising(self, evidence: Floats) -> Floats:
        half, trust = constants.HALF_RELEVANT, 0.0
        for dense in self._dense:
            chance = constants.CHANCE * math.log(dense.sample.passages or 1)
            half = min(half, constants.HALF_RELEVANT_OF_ONE + chance)
        for leg in self.legs:
            trust = max(trust, leg.query.fluency if leg.query.kind == "semantic" else 0)
        half = trust * half + (1 - trust) * constants.HALF_RELEVANT_BY_KEYWORD
        squares: Floats = np.square(np.maximum(evidence, 0))
        return squares / (squares + half * half)

    def _rewarding(self, legs: Sequence[FieldLeg]) -> list[tuple[KeywordLeg, float]]:
        """The legs whose words' closeness tells candidates apart, and what their bonuses weigh."""
        return [
            (leg, balanced if self._scaled else weight / leg.scale()[1])
            for leg, weight, balanced in zip(legs, self._weights, self._balanced, strict=True)
            if isinstance(leg, KeywordLeg) and weight and leg.keywords.weights and not leg.constant
            if self._request.fusion.method == "auto" and (self._hybrid or leg.keywords.is_compound)
        ]

    def _choose_passages(self, places: Ints) -> Floats:
        """Rank the passages of the documents at ascending places. Returns each one's bonus."""

        def numbered(block: Block, rows: Ints | None) -> Ints:
            assert rows is not None
            return block.documents(rows) + np.int64(block.number << 32)

        documents, gained = self.candidates.among(places), np.zeros(len(places))
        if not (passages := documents.passages(self._fields)).size:
            return gained
        owners = documents.at(None, numbered).searchsorted(passages.at(None, numbered))
        legs = [leg_of(passages, leg.query) for leg in self.legs]
        fused = Sum(legs, self._scales(legs), None)
        contenders = _best_of_each(owners, fused.known, constants.CONTENDERS)
        if fused.rough is not None:  # Only what can reach those that promise most is measured.
            least = np.full(len(places), np.inf, np.float32)
            np.minimum.at(least, owners.take(contenders), fused.scores(contenders))
            close = (fused.known >= least.take(owners)).nonzero()[0]
            scores = fused.scores(close)
            contenders = close[_best_of_each(owners.take(close), scores, constants.CONTENDERS)]
        located, owners = passages.locate(contenders), owners.take(contenders)
        np.maximum.at(gained, owners, bonus := _bonuses(self._rewarding(legs), located))
        for winner in _best_of_each(owners, fused.known.take(contenders) + bonus, 1).tolist():
            self._shown[places.item(owners[winner])] = located[winner]
        return gained


@lru_cache(maxsize=256)
def _weights(
    legs: tuple[tuple[str, float, float], ...], shares: tuple[float, ...], *, by_document: bool
) -> tuple[list[float], list[float]]:
    """The legs' weights, and those under which a score means the same for any number of fields.

    Chance scores of several fields add up as the root of their squares. A passage has one field.
    """
    weights, balanced = [], []
    for kind, weight, fluency in legs:
        alike = [weight for other, weight, _ in legs if other == kind]
        size = max(shares) * (math.hypot(*alike) if by_document else max(alike))
        weights.append(weight * shares[_KINDS.index(kind)])
        balanced.append(weights[-1] * fluency / size)
    return weights, balanced


def _bonuses(rewarding: list[tuple[KeywordLeg, float]], located: list[Located]) -> Floats:
    """For candidates that are passages, or documents of one passage."""
    summed = np.zeros(len(located))
    for leg, weight in rewarding:
        own = leg.query.field
        rows = [
            part.segment.fields[own.path].words.tokens[row] if (field or own) is own else b""
            for part, _, field, row in located
        ]
        summed += weight * bonuses(leg, rows)
    return summed


def _best_of_each(owners: Ints, scores: Floats, count: int) -> Ints:
    order = np.lexsort((-scores, owners))
    ranked = owners.take(order)
    return order[np.arange(len(order)) - ranked.searchsorted(ranked) < count]
