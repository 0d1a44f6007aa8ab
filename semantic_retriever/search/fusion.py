"""Making one score of several legs' scores."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from semantic_retriever.documents import Floats, Ints, Mask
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
        total = self._total([bounds for bounds, _ in found])
        return scaled(total, self.factors, None), all(exact for _, exact in found)

    def scores(self, places: Ints) -> Floats:
        return scaled(self._total([leg.scores(places) for leg in self.legs]), self.factors, places)

    def _total(self, by_leg: list[Floats]) -> Floats:
        shares, misses = [], list[Mask | None]()
        for leg, scores, (floor, slope) in zip(self.legs, by_leg, self.scales, strict=True):
            if not leg.nothing:
                shares.append(scores * slope)
                misses.append(None if misses and misses[0] is None else scores == 0)
            else:
                missing = np.isinf(scores) if scores.min(initial=0) == leg.nothing else None
                scores = scores if missing is None else np.where(missing, np.float32(floor), scores)
                shares.append((scores - floor) * slope)
                misses.append(missing)
        total: Floats = reduce(np.add, shares)
        if all(missing is not None for missing in misses):
            total[reduce(np.logical_and, misses)] = self.nothing  # type: ignore[arg-type]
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
) -> list[tuple[Ints, Scores]]:
    """OpenSearch's methods, which see each leg's best `fusion.depth` candidates alone.

    Further rounds look deeper until there are `wanted`. What each adds follows the earlier rounds
    and scores no more than they, so that the order does not depend on how much of it is read.
    """
    rounds: list[tuple[Ints, Scores]] = []
    depth, method = fusion.depth, _METHODS[fusion.method]
    divisor = 1 if fusion.method == "rrf" else sum(weights) or 1
    while True:
        totals: dict[int, float] = {}
        complete = True
        for leg, weight in zip(legs, weights, strict=True):
            places, scores = candidates.top(leg, depth)
            complete &= len(places) < depth
            shares = (method(scores, fusion) * (weight / divisor)).tolist() if len(places) else ()
            for place, share in zip(places.tolist(), shares, strict=True):
                totals[place] = totals.get(place, 0) + share
        for earlier, _ in rounds:
            for place in earlier.tolist():
                totals.pop(place, None)
        places = np.fromiter(totals, np.int64, len(totals))
        fused: Scores = np.fromiter(totals.values(), np.float64, len(totals))
        fused = fused if factors is None else fused * factors.take(places)
        order = candidates.order(places, fused)
        fused = np.minimum(fused, rounds[-1][1][-1]) if rounds else fused
        rounds.append((places.take(order), fused.take(order)))
        wanted -= len(places)
        if complete or wanted <= 0:
            return rounds
        rounds = rounds if len(places) else rounds[:-1]
        depth *= _DEEPER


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
