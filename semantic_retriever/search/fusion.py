"""Making one score of several legs' scores, which have a row for each leg and NaN for a miss."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from semantic_retriever.documents import Floats
from semantic_retriever.search.context import Scale
from semantic_retriever.search.request import Fusion

Scores = NDArray[np.float64]


def scaled_sum(legs: Floats, scales: Sequence[Scale]) -> Scores:
    floors, slopes, _ = np.array(scales).T[:, :, None]
    shares = (legs - floors) * slopes
    shares[np.isnan(shares)] = 0
    total: Scores = shares.sum(0)
    return total


def normalised_sum(legs: Floats, weights: Sequence[float], fusion: Fusion, depth: int) -> Scores:
    """OpenSearch's methods, which see each leg's best `depth` items alone."""
    total = np.zeros(legs.shape[1])
    orders = (-legs).argsort(kind="stable")[:, :depth]  # NaN sorts last.
    for scores, order, weight in zip(legs, orders, weights, strict=True):
        if len(order) and np.isnan(scores[order[-1]]):
            order = order[: np.count_nonzero(scores == scores)]
        if len(order):
            total[order] += _METHODS[fusion.method](scores.take(order), fusion) * weight
    return total if fusion.method == "rrf" else total / (sum(weights) or 1)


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
