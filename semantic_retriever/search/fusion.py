"""Making one score of several legs' scores."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from semantic_retriever.documents import Floats, Ints
from semantic_retriever.search.candidates import Candidates, Leg
from semantic_retriever.search.request import Fusion

_DEEPER = 4
#: For each leg a floor and a slope. The leg adds `(score - floor) * slope`.
Scales = Sequence[tuple[float, float]]


class Sum(Leg):
    """It matches what any of the legs does. `factors` scale each candidate's total."""

    def __init__(self, legs: Sequence[Leg], scales: Scales, factors: Floats | None) -> None:
        self._legs, self._scales, self._factors = legs, scales, factors
        self.known = scaled(total(legs, scales, None), factors, None)
        for leg in legs:
            if leg.rough is not None:
                self.rough = np.ones(len(self.known), bool)

    def measure(self, places: Ints) -> Floats:
        return scaled(total(self._legs, self._scales, places), self._factors, places)


def total(legs: Sequence[Leg], scales: Scales, places: Ints | None) -> Floats:
    """At some places, or at all as far as it is known."""
    shares, matches = [], []
    for leg, (floor, slope) in zip(legs, scales, strict=True):
        scores = leg.known if places is None else leg.scores(places)
        if leg.nothing == 0:
            matches.append(scores)
        elif np.count_nonzero(unmatched := scores == leg.nothing):
            matches.append(~unmatched)
            scores = np.where(unmatched, np.float32(floor), scores)
        shares.append((scores - floor if floor else scores) * slope)
    summed: Floats = reduce(np.add, shares)
    if len(matches) == len(legs):  # Otherwise one of the legs matches every candidate.
        summed[~reduce(np.logical_or, matches).astype(bool)] = -np.inf
    return summed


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
) -> tuple[Ints, Floats, list[int]]:
    """OpenSearch's methods, which see each leg's best `fusion.depth` candidates alone.

    Further rounds look deeper until there are `wanted`. What each adds follows the earlier rounds
    and scores no more than they, so that the order does not depend on how much of it is read.
    Returns the places, their scores, and where each round starts.
    """
    ranked: Ints | None = None
    starts = [0]
    depth, method = fusion.depth, _METHODS[fusion.method]
    divisor = 1 if fusion.method == "rrf" else sum(weights) or 1
    while True:
        totals, listed, complete = np.zeros(candidates.size), np.zeros(candidates.size, bool), True
        for leg, weight in zip(legs, weights, strict=True):
            places, scores = candidates.top(leg, depth)
            complete &= len(places) < depth
            if len(places):
                totals[places] += method(scores, fusion, weight / divisor)
                listed[places] = True
        if ranked is not None:
            listed[ranked] = False
        fused = totals.take(places := listed.nonzero()[0])
        fused = fused if factors is None else fused * factors.take(places)
        order = candidates.order(places, fused, wanted)
        if ranked is None:
            ranked, best = places.take(order), fused.take(order)
        else:
            ranked, best = (
                np.r_[ranked, places[order]],
                np.r_[best, fused[order].clip(max=best[-1])],
            )
        if complete or len(ranked) >= wanted:
            return ranked, best, starts
        starts, depth = [*starts, len(ranked)], depth * _DEEPER


def _rrf(ranked: Floats, fusion: Fusion, weight: float) -> Floats:
    return weight / np.arange(fusion.rank_constant + 1.0, fusion.rank_constant + len(ranked) + 1)


def _min_max(ranked: Floats, fusion: Fusion, weight: float) -> Floats:
    raised = ranked.astype(np.float64) - ranked[-1]
    return weight * (np.where(raised == 0, 0.001, raised / raised[0]) if raised[0] else raised + 1)


def _l2(ranked: Floats, fusion: Fusion, weight: float) -> Floats:
    exact = ranked.astype(np.float64)
    return exact / (float(np.linalg.norm(exact)) or 1) * weight


_METHODS: dict[str, Callable[[Floats, Fusion, float], Floats]] = {
    "rrf": _rrf,
    "min_max": _min_max,
    "l2": _l2,
}
