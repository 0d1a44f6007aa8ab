"""One order of all that a search can find, worked out only as far as it is read.

The order does not depend on how many hits are wanted, so that pages of it fit together.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from semantic_retriever.documents import Floats, Ints
from semantic_retriever.search.context import Leg, Scale, SearchContext
from semantic_retriever.search.controls import recency_factors
from semantic_retriever.search.fusion import Scores, normalised_sum, scaled_sum
from semantic_retriever.search.lexical import KeywordLeg
from semantic_retriever.search.passages import with_passages
from semantic_retriever.search.pool import Pool, fields_of, pool_of
from semantic_retriever.search.queries import LegQuery
from semantic_retriever.search.trust import dense_trust, is_foreign, sparse_trust

_DEEPER = 4
_RESCORED = 20
#: Recency scales scores down, so they are first raised until the best is at least this. Otherwise,
#: among documents that are all about as relevant, there would be nothing to scale.
_LEAST_BEST = 0.64


class Ranked(NamedTuple):
    """Candidates, best first, with their fused scores."""

    pool: Pool
    fused: Scores

    def take(self, columns: Ints) -> "Ranked":
        return Ranked(self.pool.take(columns), self.fused.take(columns))

    def between(self, first: int, last: int) -> "Ranked":
        return Ranked(self.pool.between(first, last), self.fused[first:last])

    def joined(self, later: "Ranked") -> "Ranked":
        return Ranked(
            Pool.joined([self.pool, later.pool]), np.concatenate([self.fused, later.fused])
        )


class Ranking:
    def __init__(self, context: SearchContext, legs: Sequence[Leg]) -> None:
        self._context, self._legs = context, legs
        self._fusion = fusion = context.request.fusion
        self._weights = [
            leg.query.weight * (fusion.weights[leg.query.kind] if fusion.weights else 1)
            for leg in legs
        ]
        self._best: list[float] = []
        self._rescoring = [
            at
            for at, leg in enumerate(legs)
            if isinstance(leg, KeywordLeg) and fusion.method == "auto" and leg.rewards_proximity
        ]

    def prefixes(self, wanted: int) -> Iterator[Ranked]:
        """Ever longer beginnings of the order, the last of which is all of it."""
        fusion, recency, ranked = self._fusion, self._context.request.recency, None
        # One leg has an order of its own, and recency can raise an item from any depth.
        certain = fusion.method == "auto" and (recency or len(self._legs) == 1)
        least = _RESCORED if self._rescoring else 0
        depth = max(wanted, least, fusion.depth if recency else 0) if certain else fusion.depth
        while True:
            tops = [leg.top(depth) for leg in self._legs]
            self._best = [max(scores.tolist(), default=np.nan) for _, scores in tops]
            pool = pool_of(self._context, self._legs, [items for items, _ in tops])
            complete = all(len(items) < depth for items, _ in tops)
            if certain:
                ranked = self._certain(pool, [scores for _, scores in tops], depth, complete)
            else:
                ranked = self._extended(ranked, pool, depth, complete)
            if complete or len(ranked.fused) >= least:
                yield self._rescored(ranked) if self._rescoring else ranked
            if complete:
                return
            depth *= _DEEPER

    def with_passages(self, ranked: Ranked) -> Ranked:
        """With the passage that stands for each candidate."""
        if -1 not in ranked.pool.passages.tolist():
            return ranked
        return Ranked(self._passages(ranked.pool)[0], ranked.fused)

    @cached_property
    def _own_scales(self) -> list[Scale]:
        pairs = zip(self._legs, self._best, strict=True)
        return [leg.scale(best) if best == best else Scale(0, 0) for leg, best in pairs]

    @cached_property
    def _scales(self) -> list[Scale]:
        """What makes each leg's scores comparable with the others'."""
        request = self._context.request
        if not request.recency and (len(self._legs) == 1 or request.mode == "keyword"):
            return [Scale(0, weight) for weight in self._weights]
        return [
            Scale(scale.floor, scale.slope * weight * self._trust(leg.query, scale))
            for leg, scale, weight in zip(self._legs, self._own_scales, self._weights, strict=True)
        ]

    def _trust(self, query: LegQuery, scale: Scale) -> float:
        request = self._context.request
        if query.kind == "keyword" or request.mode != "hybrid" or self._fusion.weights:
            return 1
        if query.fluency is not None:
            return query.fluency
        if not request.query or not is_foreign(request.query):
            return 1
        if isinstance(query.embedding, dict):
            return sparse_trust(request.query, query.embedding)
        shares = [
            best / leg.highest
            for leg, best in zip(self._legs, self._best, strict=True)
            if isinstance(leg, KeywordLeg) and best > 0
        ]
        return dense_trust(scale.prominence, max(shares, default=0))

    def _passages(self, pool: Pool) -> tuple[Pool, Scores]:
        rewards = {
            leg: self._scales[at].slope / self._own_scales[at].slope
            for at in self._rescoring
            if isinstance(leg := self._legs[at], KeywordLeg) and self._best[at] > 0
        }
        return with_passages(self._context, self._legs, lambda: self._scales, pool, rewards)

    def _rescored(self, ranked: Ranked) -> Ranked:
        """Proximity only adds, so the best stay ahead of the rest."""
        best, bonuses = self._passages(ranked.pool.between(0, _RESCORED))
        if (recency := self._context.request.recency) and len(bonuses):
            bonuses *= recency_factors(self._context, recency, best.documents)
        fused, places = ranked.fused.copy(), ranked.pool.places.copy()
        fused[:_RESCORED] += bonuses
        places[:, :_RESCORED] = best.places
        return Ranked(Pool(places, ranked.pool.scores), fused).take((-fused).argsort(kind="stable"))

    def _certain(self, pool: Pool, tops: list[Floats], depth: int, complete: bool) -> Ranked:
        """Those candidates that nothing outside the pool can beat."""
        fused, recency = scaled_sum(pool.scores[:-1], self._scales), self._context.request.recency
        limit = (
            -np.inf if complete or (len(tops) == 1 and not recency) else self._limit(tops, depth)
        )
        if recency:
            best = scaled_sum(np.array(self._best)[:, None], self._scales)[0]
            raised = max(0, _LEAST_BEST - best)
            fused, limit = fused + raised, limit + raised
            fused = np.minimum(
                fused, fused * recency_factors(self._context, recency, pool.documents)
            )
        order = (-fused).argsort(kind="stable")[: np.count_nonzero(fused >= limit)]
        return Ranked(pool.take(order), fused.take(order))

    def _limit(self, tops: list[Floats], depth: int) -> float:
        """A little more than what an item that no leg has put forward can score."""
        reach = dict.fromkeys([field.id for field in fields_of(self._legs)], 0.0)
        for leg, scores, (floor, slope, _) in zip(self._legs, tops, self._scales, strict=True):
            if len(scores) >= depth:
                reach[leg.query.field.id] += max(0, (float(scores.min()) - floor) * slope)
        return max(1e-12, (sum if self._context.by_document else max)(reach.values()))

    def _extended(self, earlier: Ranked | None, pool: Pool, depth: int, complete: bool) -> Ranked:
        """What a greater depth brings follows the earlier items, and scores no more than they."""
        if self._fusion.method == "auto":
            fused = scaled_sum(pool.scores[:-1], self._scales)
            order = (-fused).argsort(kind="stable")[: None if complete else depth]
        else:
            fused = normalised_sum(pool.scores[:-1], self._weights, self._fusion, depth)
            if recency := self._context.request.recency:
                fused *= recency_factors(self._context, recency, pool.documents)
            order = (-fused).argsort(kind="stable")
        if earlier is None:
            return Ranked(pool.take(order), fused.take(order))
        now, before = (known.items << 10 | known.fields for known in (pool, earlier.pool))
        order = order[~np.isin(now, before).take(order)]
        scores = np.minimum(fused.take(order), earlier.fused.min(initial=np.inf))
        return earlier.joined(Ranked(pool.take(order), scores))
