"""Making one score of several legs' scores. In each array, NaN is an item that the leg lacks."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from semantic_retriever.documents import Floats
from semantic_retriever.search.leg import Scale
from semantic_retriever.search.request import Fusion

Scores = NDArray[np.float64]


def scaled_sum(legs: Sequence[Floats], scales: Sequence[Scale]) -> Scores:
    total = np.zeros(len(legs[0]))
    for scores, (floor, slope) in zip(legs, scales, strict=True):
        total += np.where(np.isnan(scores), 0, (scores.astype(np.float64) - floor) * slope)
    return total


def normalised_sum(
    legs: Sequence[Floats], weights: Sequence[float], fusion: Fusion, depth: int
) -> Scores:
    """OpenSearch's methods, which see each leg's best `depth` items alone."""
    total = np.zeros(len(legs[0]))
    for scores, weight in zip(legs, weights, strict=True):
        present = np.flatnonzero(~np.isnan(scores))
        top = present[np.argsort(-scores[present], kind="stable")[:depth]]
        if len(top):
            total[top] += weight * _METHODS[fusion.method](scores[top].astype(np.float64), fusion)
    return total if fusion.method == "rrf" else total / (sum(weights) or 1)


def _rrf(ranked: Scores, fusion: Fusion) -> Scores:
    return 1 / (fusion.rank_constant + np.arange(1.0, len(ranked) + 1))


def _min_max(ranked: Scores, fusion: Fusion) -> Scores:
    if ranked[0] == ranked[-1]:
        return np.ones(len(ranked))
    scaled = (ranked - ranked[-1]) / (ranked[0] - ranked[-1])
    return np.where(scaled == 0, 0.001, scaled)


def _l2(ranked: Scores, fusion: Fusion) -> Scores:
    return ranked / (float(np.linalg.norm(ranked)) or 1)


_METHODS: dict[str, Callable[[Scores, Fusion], Scores]] = {
    "rrf": _rrf,
    "min_max": _min_max,
    "l2": _l2,
}
