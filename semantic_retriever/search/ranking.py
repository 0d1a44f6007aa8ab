"""Pooling the legs' candidates, scoring each by every leg, and ordering them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from semantic_retriever.documents import Floats, Ints
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.search.dense import DenseLeg
from semantic_retriever.search.fusion import normalised_sum, scaled_sum
from semantic_retriever.search.leg import Leg, Scale, SearchContext


class Ranked(NamedTuple):
    """`passage` is (layer, ordinal), or None where a whole document was ranked."""

    serial: int
    passage: tuple[IndexedField, int] | None
    score: float
    leg_scores: list[float]
    relevance: float | None


class _Pool(NamedTuple):
    """Candidates: each one's document, its layer's number and ordinal, and how it scores."""

    positions: Ints
    layers: Ints
    ordinals: Ints
    cosines: Floats
    scores: Floats

    def take(self, places: Ints) -> "_Pool":
        return _Pool._make(part[places] for part in self)


def rank(ground: SearchContext, legs: Sequence[Leg]) -> tuple[list[Ranked], list[Scale]]:
    """The best items, and the scale that makes each leg's scores comparable."""
    request, roster = ground.request, ground.view.roster
    fusion = request.fusion
    depth = request.fetch if len(legs) == 1 else max(request.fetch, fusion.depth)
    layers = list({leg.query.layer.id: leg.query.layer for leg in legs}.values())
    pool = _pool(ground, legs, layers, depth)
    if request.min_relevance:
        pool = pool.take(np.flatnonzero(pool.cosines >= np.float32(request.min_relevance)))
    # Every later sort is stable, so ties break by id, field and offset.
    ids = roster.ids(pool.positions)
    pool = pool.take(np.array(sorted(range(len(ids)), key=ids.__getitem__), np.int64))

    weights = [leg.query.weight * _chosen_weight(ground, leg) for leg in legs]
    by_leg = list(pool.scores.T)
    scales = [Scale(0, weight) for weight in weights]
    if len(legs) > 1 and request.mode != "keyword":
        scales = list(map(_scale, legs, by_leg, weights))
    if fusion.method == "auto":
        fused = scaled_sum(by_leg, scales)
    else:
        fused = normalised_sum(by_leg, weights, fusion, depth)

    best = np.argsort(-fused, kind="stable")[: request.fetch]
    pool = pool.take(best)
    dense = any(leg.query.dense for leg in legs)
    columns = (
        roster.serials[pool.positions],
        pool.layers,
        pool.ordinals,
        fused[best],
        pool.scores,
        np.fmin(np.fmax(pool.cosines, 0), 1),
    )
    return [
        Ranked(
            serial,
            None if ground.by_document else (layers[layer], ordinal),
            score,
            leg_scores,
            relevance if dense else None,
        )
        for serial, layer, ordinal, score, leg_scores, relevance in zip(
            *(column.tolist() for column in columns), strict=True
        )
    ], scales


def _chosen_weight(ground: SearchContext, leg: Leg) -> float:
    fusion = ground.request.fusion
    if fusion.weights is not None:
        return fusion.weights[leg.query.kind]
    return leg.query.fluency if fusion.method == "auto" else 1.0


def _scale(leg: Leg, scores: Floats, weight: float) -> Scale:
    best = float(np.fmax.reduce(scores, initial=-np.inf))
    if best == -np.inf:
        return Scale(0, 0)
    floor, slope = leg.scale(best)
    return Scale(floor, slope * weight)


def _pool(
    ground: SearchContext, legs: Sequence[Leg], layers: list[IndexedField], depth: int
) -> _Pool:
    """Documents are scored by all legs; a passage by the legs of its own field."""
    parts = []
    for number, layer in enumerate(layers[:1] if ground.by_document else layers):
        own = {
            at: leg for at, leg in enumerate(legs) if ground.by_document or leg.query.layer is layer
        }
        items = np.unique(np.concatenate([leg.top(depth) for leg in own.values()]))
        scores = np.full((len(items), len(legs)), np.nan, np.float32)
        cosines = np.full(len(items), np.nan, np.float32)
        for at, leg in own.items():
            scores[:, at] = leg.score(items)
            if isinstance(leg, DenseLeg):
                cosines = np.fmax(cosines, leg.cosines)
        positions, ordinals = items, np.zeros_like(items)
        if not ground.by_document:
            layout = ground.view.layout(layer)
            positions, ordinals = layout.owners(items), layout.ordinals(items)
        parts.append(_Pool(positions, np.full(len(items), number), ordinals, cosines, scores))
    return (
        parts[0] if len(parts) == 1 else _Pool._make(map(np.concatenate, zip(*parts, strict=True)))
    )
