"""The order of a search's candidates. It does not depend on how much of it is read."""

import math
import sys
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from semantic_retriever.documents import Floats, Ints
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.search import constants
from semantic_retriever.search.candidates import Block, Candidates, Leg
from semantic_retriever.search.controls import Groups, Ranked, recency_factors
from semantic_retriever.search.dense import DenseLeg
from semantic_retriever.search.fusion import Sum, normalised, scaled
from semantic_retriever.search.lexical import KeywordLeg, SparseLeg
from semantic_retriever.search.proximity import bonuses
from semantic_retriever.search.queries import LegQuery
from semantic_retriever.search.request import Request
from semantic_retriever.segments.arrays import Ragged, distinct
from semantic_retriever.segments.view import Part, View

FieldLeg = DenseLeg | KeywordLeg | SparseLeg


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
        self._factors = recency_factors(candidates, request.recency) if request.recency else None
        shares = request.fusion.weights or {"semantic": 1, "keyword": 1}
        self._weights = [query.weight * shares[query.kind] for query in queries]
        #: Whether legs are put on one scale. Legs of one kind just add up their own scores.
        self._scaled = self._hybrid or request.recency is not None
        self._balanced = _balanced(queries, shares, by_document=candidates.by_document)
        #: By place, the passages that have been chosen to show documents.
        self._shown: dict[int, tuple[IndexedField, int]] = {}

    def first(self, count: int) -> Ranked:
        """The beginning of the order, after `min_relevance` and `group_by`."""
        if not (key := self._request.group_by):
            return self._first(count)
        leaders = Groups(self.candidates, key).leading(self._first, count)
        if len(leaders.places) < count:  # That there are no more groups is a fact about all of it.
            self.depth = sys.maxsize
        return leaders

    def passages(self, places: Ints) -> list[tuple[IndexedField, int] | None]:
        """The field and row of the passage that shows each candidate, if it has one."""
        if self._is_own_passage():
            return [(b.field or self._fields[0], row) for b, row in self.candidates.locate(places)]
        if unknown := [place for place in places.tolist() if place not in self._shown]:
            self._choose_passages(np.sort(unknown))
        return list(map(self._shown.get, places.tolist()))

    def _first(self, depth: int) -> Ranked:
        least, self.depth = self._request.min_relevance, depth
        by_default = self._request.fusion.method == "auto"
        ranked = self._default(depth) if by_default else self._normalised(depth)
        return ranked.take(ranked.relevance >= least) if least else ranked

    def _default(self, depth: int) -> Ranked:
        """The legs' sum, and a bonus for the best. That only adds, so they stay ahead."""
        candidates, scales, factors = self.candidates, self._scales(self.legs), self._factors
        alone = len(self.legs) == 1 and scales == [(0, 1)] and factors is None
        fused: Leg = self.legs[0] if alone else Sum(self.legs, scales, factors)
        if not (rewarding := self._rewarding(self.legs)):
            places, scores = candidates.top(fused, depth)
            return self._ranked(places, scores, [scores] if alone else None)
        places, scores = candidates.top(fused, max(depth, constants.RESCORED))
        best = [places[: constants.RESCORED]]
        best += [candidates.top(leg, constants.RESCORED_BY_KEYWORD)[0] for leg in rewarding]
        if len(rescored := distinct(np.concatenate(best))):
            if self._is_own_passage():
                bonus = self._bonuses(candidates, self.legs, rescored)
            else:
                bonus = self._choose_passages(rescored)
            totals = Sum(self.legs, scales).scores(rescored) + bonus.astype(np.float32)
            others = rescored.take(rescored.searchsorted(places), mode="clip") != places
            places = np.concatenate([rescored, places[others]])
            scores = np.concatenate([scaled(totals, factors, rescored), scores[others]])
        order = candidates.order(places, scores)[:depth]
        return self._ranked(places.take(order), scores.take(order))

    def _ranked(self, places: Ints, scores: Floats, by_leg: list[Floats] | None = None) -> Ranked:
        by_leg = by_leg or [
            leg.plain_scores(places) if isinstance(leg, KeywordLeg) else leg.scores(places)
            for leg in self.legs
        ]
        return Ranked(places, scores, self._relevance(places, scores, by_leg), by_leg)

    def _normalised(self, depth: int) -> Ranked:
        """These scores mean nothing by themselves, so a hit's relevance is worked out beside them.

        It is that of the most relevant hit from there on, so that a threshold cuts no better one.
        """
        fusion = self._request.fusion
        self.depth = max(depth, fusion.depth)
        places, scores, ends = normalised(
            self.candidates, self.legs, self._weights, fusion, depth, self._factors
        )
        if self._is_cosine() or not len(places):
            return self._ranked(places[:depth], scores[:depth])
        scales, by_leg = [], [leg.scores(places) for leg in self.legs]
        for leg, weight in zip(self.legs, self._balanced, strict=True):
            floor, slope = leg.scale()
            more = constants.KEYWORD_WITHOUT_BONUSES if leg.query.kind == "keyword" else 1
            scales.append((floor, slope * weight * more))
        evidence = Sum(self.legs, scales).total(by_leg)
        for start, end in pairwise([0, *ends]):
            evidence[start:end] = np.maximum.accumulate(evidence[start:end][::-1])[::-1]
        relevance = self._rising(np.minimum.accumulate(evidence))
        return Ranked(places, scores, relevance, by_leg).take(slice(depth))

    def _scales(self, legs: Sequence[FieldLeg]) -> list[tuple[float, float]]:
        if not self._scaled:
            return [(0, weight) for weight in self._weights]
        scales = zip([leg.scale() for leg in legs], self._balanced, strict=True)
        return [(floor, slope * weight) for (floor, slope), weight in scales]

    def _is_cosine(self) -> bool:
        return not self._hybrid and any(leg.query.dense for leg in self.legs)

    def _relevance(self, places: Ints, scores: Floats, by_leg: list[Floats]) -> Floats:
        if self._is_cosine():
            pairs = zip(self.legs, by_leg, strict=True)
            cosines = [leg.cosines(places, own) for leg, own in pairs if isinstance(leg, DenseLeg)]
            best: Floats = cosines[0] if len(cosines) == 1 else np.max(cosines, 0)
            return np.minimum(np.maximum(best, 0), 1)
        if self._scaled:
            return self._rising(scores)
        units = [
            weight * (leg.attainable() if isinstance(leg, KeywordLeg) else 1) / leg.scale()[1]
            for leg, weight in zip(self.legs, self._weights, strict=True)
        ]
        # One word is as close together as words can be, although it gets no bonus for that.
        implied = (
            0
            if self._by_meaning or self._rewarding(self.legs)
            else constants.SENTENCE + constants.PAIRS
        )
        return self._rising(scores / max(units) + implied)

    def _rising(self, evidence: Floats) -> Floats:
        half, trust = constants.HALF_RELEVANT, 0.0
        for leg in self.legs:
            if isinstance(leg, DenseLeg):
                chance = constants.CHANCE * math.log(leg.sample.passages or 1)
                half = min(half, constants.HALF_RELEVANT_OF_ONE + chance)
            trust = max(trust, leg.query.fluency if leg.query.kind == "semantic" else 0)
        half = trust * half + (1 - trust) * constants.HALF_RELEVANT_BY_KEYWORD
        squares = np.maximum(evidence, 0) ** 2
        return squares / (squares + half * half)  # type: ignore[no-any-return]

    def _rewarding(self, legs: Sequence[FieldLeg]) -> list[KeywordLeg]:
        """The legs whose words' closeness tells candidates apart."""
        return [
            leg
            for leg, weight in zip(legs, self._weights, strict=True)
            if isinstance(leg, KeywordLeg) and weight and leg.keywords.weights and not leg.constant
            if self._request.fusion.method == "auto" and (self._hybrid or leg.keywords.is_compound)
        ]

    def _bonuses(self, candidates: Candidates, legs: Sequence[FieldLeg], places: Ints) -> Floats:
        """For candidates that are passages, or documents of one passage."""
        total, located, rewarding = (
            np.zeros(len(places)),
            candidates.locate(places),
            self._rewarding(legs),
        )
        for at, leg in enumerate(legs):
            if isinstance(leg, KeywordLeg) and leg in rewarding:
                tokens = {b.number: leg.index(b.part).tokens for b in candidates.blocks}
                rows = [tokens[b.number][row] if leg.covers(b) else b"" for b, row in located]
                weight = self._balanced[at] if self._scaled else self._weights[at] / leg.scale()[1]
                total += weight * bonuses(leg, Ragged.of_bytes(rows, np.uint32))
        return total

    def _is_own_passage(self) -> bool:
        blocks, (field, *others) = self.candidates.blocks, self._fields
        return not self.candidates.by_document or (
            not others and all(b.part.segment.fields[field.path].one_each for b in blocks)
        )

    def _choose_passages(self, places: Ints) -> Floats:
        """Rank the passages of the documents at ascending places. Returns each one's bonus."""

        def numbered(block: Block, rows: Ints | None) -> Ints:
            assert rows is not None
            return block.documents(rows) + np.int64(block.number << 32)

        documents, gained = self.candidates.among(places), np.zeros(len(places))
        if not (passages := documents.passages(self._fields)).size:
            return gained
        owners = documents.each(numbered).searchsorted(passages.each(numbered))
        legs = [leg_of(passages, leg.query) for leg in self.legs]
        totals = Sum(legs, self._scales(legs)).scores(np.arange(passages.size))
        contenders = _best_of_each(owners, totals, constants.CONTENDERS)
        bonus, owners = self._bonuses(passages, legs, contenders), owners.take(contenders)
        np.maximum.at(gained, owners, bonus)
        winners = _best_of_each(owners, totals.take(contenders) + bonus, 1)
        shown = passages.locate(contenders.take(winners))
        for place, (block, row) in zip(places[owners[winners]].tolist(), shown, strict=True):
            assert block.field
            self._shown[place] = block.field, row
        return gained


def _balanced(
    queries: list[LegQuery], shares: Mapping[str, float], *, by_document: bool
) -> list[float]:
    """Weights under which a score means about the same however many fields are searched.

    Chance scores of several fields add up as the root of their squares. A passage has one field.
    """
    sizes = {}
    for kind in shares:
        own = [query.weight for query in queries if query.kind == kind] or [1]
        sizes[kind] = max(shares.values()) * (math.hypot(*own) if by_document else max(own))
    return [it.weight * it.fluency * shares[it.kind] / sizes[it.kind] for it in queries]


def _best_of_each(owners: Ints, scores: Floats, count: int) -> Ints:
    order = np.lexsort((-scores, owners))
    ranked = owners.take(order)
    return order[np.arange(len(order)) - ranked.searchsorted(ranked) < count]
