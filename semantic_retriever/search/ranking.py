"""The order of a search's candidates. It does not depend on how much of it is read."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from semantic_retriever.chroma.follower import Nearest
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

FieldLeg = DenseLeg | KeywordLeg | SparseLeg


def fields_of(queries: Sequence[LegQuery]) -> list[IndexedField]:
    return list({query.field.id: query.field for query in queries}.values())


def leg_of(
    candidates: Candidates,
    query: LegQuery,
    nearest: Mapping[int, Nearest] | None = None,
) -> FieldLeg:
    if query.dense:
        return DenseLeg(candidates, query, nearest or {})
    return (KeywordLeg if query.kind == "keyword" else SparseLeg)(candidates, query)


class Ranking:
    """`answers` has what Chroma said, by field path and tenant key."""

    def __init__(
        self,
        request: Request,
        candidates: Candidates,
        queries: list[LegQuery],
        answers: Mapping[str, Mapping[int, Nearest]],
    ) -> None:
        self.candidates, self._request, self._fields = candidates, request, fields_of(queries)
        self.legs = [leg_of(candidates, query, answers.get(query.field.path)) for query in queries]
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
        key = self._request.group_by
        return (
            Groups(self.candidates, key).leading(self._first, count) if key else self._first(count)
        )

    def passages(self, places: Ints) -> list[tuple[IndexedField, int] | None]:
        """The field and row of the passage that shows each candidate, if it has one."""
        if self._is_own_passage():
            return [(b.field or self._fields[0], row) for b, row in self.candidates.locate(places)]
        if unknown := [place for place in places.tolist() if place not in self._shown]:
            self._choose_passages(np.sort(unknown))
        return list(map(self._shown.get, places.tolist()))

    def _first(self, depth: int) -> Ranked:
        least, method = self._request.min_relevance, self._request.fusion.method
        ranked = self._default(depth) if method == "auto" else self._normalised(depth)
        return ranked.take(ranked.relevance >= least) if least else ranked

    def _default(self, depth: int) -> Ranked:
        """The legs' sum, and a bonus for the best. That only adds, so they stay ahead."""
        candidates, scales, factors = self.candidates, self._scales(self.legs), self._factors
        alone = len(self.legs) == 1 and scales == [(0, 1)] and factors is None
        fused: Leg = self.legs[0] if alone else Sum(self.legs, scales, factors)
        if not (rewarding := self._rewarding(self.legs)):
            places, scores = candidates.top(fused, depth)
            return Ranked(places, scores, self._relevance(places, scores))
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
        places, scores = places.take(order), scores.take(order)
        return Ranked(places, scores, self._relevance(places, scores))

    def _normalised(self, depth: int) -> Ranked:
        """These scores mean nothing by themselves, so a hit's relevance is worked out beside them.

        It is that of the most relevant hit from there on, so that a threshold cuts no better one.
        """
        fusion, relevances, cap = self._request.fusion, [], 1.0
        rounds = normalised(self.candidates, self.legs, self._weights, fusion, depth, self._factors)
        places, scores = (
            rounds[0] if len(rounds) == 1 else map(np.concatenate, zip(*rounds, strict=True))
        )
        places, scores = places[:depth], scores[:depth]
        if self._is_cosine() or not len(places):
            return Ranked(places, scores, self._relevance(places, scores))
        scales = []
        for leg, weight in zip(self.legs, self._balanced, strict=True):
            floor, slope = leg.scale()
            more = constants.KEYWORD_WITHOUT_BONUSES if leg.query.kind == "keyword" else 1
            scales.append((floor, slope * weight * more))
        for own, _ in rounds:
            evidence = np.maximum.accumulate(Sum(self.legs, scales).scores(own)[::-1])[::-1]
            relevances.append(np.minimum(self._rising(evidence), cap))
            cap = relevances[-1].min(initial=cap)
        return Ranked(places, scores, np.concatenate(relevances)[:depth])

    def _scales(self, legs: Sequence[FieldLeg]) -> list[tuple[float, float]]:
        if not self._scaled:
            return [(0, weight) for weight in self._weights]
        scales = zip([leg.scale() for leg in legs], self._balanced, strict=True)
        return [(floor, slope * weight) for (floor, slope), weight in scales]

    def _is_cosine(self) -> bool:
        return not self._hybrid and any(leg.query.dense for leg in self.legs)

    def _relevance(self, places: Ints, scores: Floats) -> Floats:
        if self._is_cosine():
            cosines = [leg.cosines(places) for leg in self.legs if isinstance(leg, DenseLeg)]
            best: Floats = cosines[0] if len(cosines) == 1 else np.max(cosines, 0)
            return np.minimum(np.maximum(best, 0), 1)
        if self._scaled:
            return self._rising(scores)
        units = [
            weight / leg.scale()[1] for leg, weight in zip(self.legs, self._weights, strict=True)
        ]
        # One word is as close together as words can be, although it gets no bonus for that.
        implied = (
            0
            if self._by_meaning or self._rewarding(self.legs)
            else constants.SENTENCE + constants.PAIRS
        )
        return self._rising(scores / max(units) + implied)

    def _rising(self, evidence: Floats) -> Floats:
        trust = max([leg.query.fluency for leg in self.legs if leg.query.kind == "semantic"] or [0])
        half = trust * constants.HALF_RELEVANT + (1 - trust) * constants.HALF_RELEVANT_BY_KEYWORD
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
