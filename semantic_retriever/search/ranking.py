"""One order of all that a search can find, worked out only as far as it is read.

The order does not depend on how many hits are wanted, so that pages of it fit together.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from semantic_retriever.documents import Floats, Ints
from semantic_retriever.search.context import Leg, Scale, SearchContext
from semantic_retriever.search.controls import recency_factors
from semantic_retriever.search.fusion import Scores, normalised_sum, scaled_sum
from semantic_retriever.search.pool import Pool, fields_of, pool_of

_DEEPER = 4
#: Recency scales scores down, so they are first raised until the best is at least this. Otherwise,
#: among documents that are all about as relevant, there would be nothing to scale.
_LEAST_BEST = 0.64


class Ranked(NamedTuple):
    """Candidates, best first, with their fused scores."""

    pool: Pool
    fused: Scores

    def take(self, columns: Ints) -> "Ranked":
        return Ranked(self.pool.take(columns), self.fused.take(columns))

    def joined(self, later: "Ranked") -> "Ranked":
        return Ranked(
            Pool.joined([self.pool, later.pool]), np.concatenate([self.fused, later.fused])
        )


class Ranking:
    def __init__(self, context: SearchContext, legs: Sequence[Leg]) -> None:
        self._context, self._legs = context, legs
        self._fusion = context.request.fusion
        self._weights = [leg.query.weight * self._chosen_weight(leg) for leg in legs]
        self._best: list[float] = []
        self._scales: list[Scale] | None = None

    @property
    def scales(self) -> list[Scale]:
        """What makes each leg's scores comparable with the others'."""
        if self._scales is None:
            self._scales = [Scale(0, weight) for weight in self._weights]
            request = self._context.request
            if request.recency or (len(self._legs) > 1 and request.mode != "keyword"):
                self._scales = list(map(_scale, self._legs, self._best, self._weights))
        return self._scales

    def prefixes(self, wanted: int) -> Iterator[Ranked]:
        """Ever longer beginnings of the order, the last of which is all of it."""
        fusion, earlier = self._fusion, None
        if len(self._legs) == 1 and not self._context.request.recency:
            depth = wanted
        else:
            depth = max(wanted, fusion.depth) if fusion.method == "auto" else fusion.depth
        while True:
            tops = [leg.top(depth) for leg in self._legs]
            self._best = [float(scores.max()) if len(scores) else np.nan for _, scores in tops]
            pool = pool_of(self._context, self._legs, [items for items, _ in tops])
            complete = all(len(items) < depth for items, _ in tops)
            if fusion.method == "auto":
                yield self._certain(pool, [scores for _, scores in tops], depth, complete)
            else:
                earlier = self._normalised(pool, depth, earlier)
                yield earlier
            if complete:
                return
            depth *= _DEEPER

    def _certain(self, pool: Pool, tops: list[Floats], depth: int, complete: bool) -> Ranked:
        """Those candidates that nothing outside the pool can beat."""
        fused, recency = scaled_sum(pool.scores[:-1], self.scales), self._context.request.recency
        limit = (
            -np.inf if complete or (len(tops) == 1 and not recency) else self._limit(tops, depth)
        )
        if recency:
            best = scaled_sum(np.array(self._best)[:, None], self.scales)[0]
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
        for leg, scores, (floor, slope) in zip(self._legs, tops, self.scales, strict=True):
            if len(scores) >= depth:
                reach[leg.query.field.id] += max(0, (float(scores.min()) - floor) * slope)
        return max(1e-12, (sum if self._context.by_document else max)(reach.values()))

    def _normalised(self, pool: Pool, depth: int, earlier: Ranked | None) -> Ranked:
        """By these methods, what no leg has within the first depth scores nothing, and follows."""
        fused = normalised_sum(pool.scores[:-1], self._weights, self._fusion, depth)
        if recency := self._context.request.recency:
            fused *= recency_factors(self._context, recency, pool.documents)
        order = (-fused).argsort(kind="stable")
        if earlier is None:
            return Ranked(pool.take(order), fused.take(order))
        new = ~np.isin(
            pool.items << 10 | pool.fields, earlier.pool.items << 10 | earlier.pool.fields
        )
        order = order[new.take(order)]
        scores = np.full(len(order), earlier.fused.min(initial=0))
        return earlier.joined(Ranked(pool.take(order), scores))

    def _chosen_weight(self, leg: Leg) -> float:
        if self._fusion.weights is not None:
            return self._fusion.weights[leg.query.kind]
        return leg.query.fluency if self._fusion.method == "auto" else 1.0


def _scale(leg: Leg, best: float, weight: float) -> Scale:
    if np.isnan(best):
        return Scale(0, 0)
    floor, slope = leg.scale(best)
    return Scale(floor, slope * weight)
