"""Making one score of several legs' scores."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from semantic_retriever.documents import Floats, Ints
from semantic_retriever.search.candidates import Candidates, Leg
from semantic_retriever.search.request import Fusion

Scores = NDArray[np.float64]

_DEEPER = 4


class Sum(NamedTuple):
    """A leg that adds `(score - floor) * slope` for each of several, and matches what any does.

    `factors` scale each candidate's total.
    """

    legs: Sequence[Leg]
    scales: Sequence[tuple[float, float]]
    factors: Floats | None = None
    nothing: float = -math.inf

    def bounds(self, depth: int) -> tuple[Floats, bool]:
        found = [leg.bounds(depth) for leg in self.legs]
        total = self.total([bounds for bounds, _ in found])
        return scaled(total, self.factors, None), all(exact for _, exact in found)

    def scores(self, places: Ints) -> Floats:
        return scaled(self.total([leg.scores(places) for leg in self.legs]), self.factors, places)

    def total(self, by_leg: list[Floats]) -> Floats:
        """From each leg's scores, and before the factors."""
        pairs = list(zip(self.legs, by_leg, strict=True))
        matching = [scores > leg.nothing for leg, scores in pairs if leg.nothing]
        whole = [np.count_nonzero(own) == len(own) for own in matching]
        shares = []
        for (leg, scores), (floor, slope) in zip(pairs, self.scales, strict=True):
            if leg.nothing and not all(whole):
                scores = np.where(scores > leg.nothing, scores, np.float32(floor))
            shares.append((scores - floor if floor else scores) * slope)
        total: Floats = reduce(np.add, shares)
        if not any(whole):
            missing = [scores == leg.nothing for leg, scores in pairs]
            total[reduce(np.logical_and, missing)] = self.nothing
        return total


def scaled(scores: Floats, factors: Floats | None, places: Ints | None) -> Floats:
    """A factor under 1 lowers a score, also one that is negative."""
    if factors is None:
        return scores
    own = factors if places is None else factors.take(places)
    return scores * np.where(scores > 0, own, 2 - own)


def normalised(
    candidates: Candidates,
    legs: Sequence[Leg],
    weights: Sequence[float],
    fusion: Fusion,
    wanted: int,
    factors: Floats | None = None,
) -> tuple[Ints, Scores, list[int]]:
    """OpenSearch's methods, which see each leg's best `fusion.depth` candidates alone.

    Further rounds look deeper until there are `wanted`. What each adds follows the earlier rounds
    and scores no more than they, so that the order does not depend on how much of it is read.
    Returns the places, their scores, and where each round ends.
    """
    ranked, ranked_scores, ends = np.zeros(0, np.int64), np.zeros(0), []
    depth, method = fusion.depth, _METHODS[fusion.method]
    divisor = 1 if fusion.method == "rrf" else sum(weights) or 1
    while True:
        totals: dict[int, float] = {}
        complete = True
        for leg, weight in zip(legs, weights, strict=True):
            places, scores = candidates.top(leg, depth)
            complete &= len(places) < depth
            shares = (method(scores, fusion) * (weight / divisor)).tolist() if len(places) else ()
            own = dict(zip(places.tolist(), shares, strict=True))
            totals |= own | {place: own[place] + totals[place] for place in own.keys() & totals}
        for place in ranked.tolist():
            totals.pop(place, None)
        places = np.fromiter(totals, np.int64, len(totals))
        fused: Scores = np.fromiter(totals.values(), np.float64, len(totals))
        fused = fused if factors is None else fused * factors.take(places)
        order = candidates.order(places, fused)
        places, fused = places.take(order), fused.take(order)
        if len(ranked):
            places = np.concatenate([ranked, places])
            fused = np.concatenate([ranked_scores, np.minimum(fused, ranked_scores[-1])])
        ranked, ranked_scores, depth = places, fused, depth * _DEEPER
        ends.append(len(ranked))
        if complete or len(ranked) >= wanted:
            return ranked, ranked_scores, ends


def _rrf(ranked: Floats, fusion: Fusion) -> Scores:
    return 1 / np.arange(fusion.rank_constant + 1.0, fusion.rank_constant + len(ranked) + 1)


def _min_max(ranked: Floats, fusion: Fusion) -> Scores:
    if ranked[0] == ranked[-1]:
        return np.ones(len(ranked))
    raised = ranked.astype(np.float64) - ranked[-1]
    return np.where(raised == 0, 0.001, raised / raised[0])


def _l2(ranked: Floats, fusion: Fusion) -> Scores:
    exact = ranked.astype(np.float64)
    return exact / (float(np.linalg.norm(exact)) or 1)


_METHODS: dict[str, Callable[[Floats, Fusion], Scores]] = {
    "rrf": _rrf,
    "min_max": _min_max,
    "l2": _l2,
}
