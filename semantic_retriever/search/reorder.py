"""Finishing loaded hits: reordering them by a cross-encoder or for variety, and widening them."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from semantic_retriever.documents import Hit
from semantic_retriever.encoders.calls import is_outage
from semantic_retriever.encoders.reranker import Reranker
from semantic_retriever.errors import ModelError, QueryError
from semantic_retriever.search.hits import Loaded


def rerank(reranker: Reranker, query: str, loaded: list[Loaded]) -> list[Loaded]:
    try:
        scores = np.asarray(reranker.predict([(query, entry.hit.text) for entry in loaded]), float)
        if scores.shape != (len(loaded),) or not np.isfinite(scores).all():
            raise ValueError("it must return one finite score for each pair")
    except Exception as error:
        kind = ModelError if is_outage(error) else QueryError
        raise kind(f"The reranker failed: {error}") from error
    rescored = [
        Loaded(replace(hit, score=score, scores={**hit.scores, "rerank": score}), vector, widened)
        for (hit, vector, widened), score in zip(loaded, scores.tolist(), strict=True)
    ]
    return sorted(rescored, key=lambda entry: -entry.hit.score)


def diversify(loaded: list[Loaded], k: int, lambda_mult: float) -> list[Loaded]:
    """Maximal marginal relevance.

    The hits' relevances are dealt out in rank order. That is the usual rule in semantic search,
    and lets a hybrid or reranked order count on the cosine's scale.
    """
    gains = np.sort([hit.relevance or 0.0 for hit, _, _ in loaded])[::-1]
    width = max((len(vector) for _, vector, _ in loaded if vector is not None), default=1)
    matrix = np.array([np.zeros(width) if vector is None else vector for _, vector, _ in loaded])
    matrix = matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-30)
    chosen, likeness = [0], np.full(len(loaded), -1.0)
    while len(chosen) < min(k, len(loaded)):
        likeness = np.maximum(likeness, matrix @ matrix[chosen[-1]])
        margins = lambda_mult * gains - (1 - lambda_mult) * likeness
        margins[chosen] = -np.inf
        chosen.append(int(margins.argmax()))
    return [loaded[at] for at in chosen]


def widen(loaded: list[Loaded]) -> list[Hit]:
    """Each hit with its context. Hits that then overlap become one, in the place of the best."""
    by_string = defaultdict(list)
    for place, (hit, _, widened) in enumerate(loaded):
        assert widened
        by_string[hit.tenant, hit.id, hit.field, hit.item].append((*widened, place))
    hits = {}
    for spans in by_string.values():
        merged: list[tuple[int, int, int]] = []
        for start, end, _, place in sorted(spans):
            if merged and start < merged[-1][1]:
                start, last, best = merged.pop()
                end, place = max(end, last), min(place, best)
            merged.append((start, end, place))
        text = spans[0][2]
        for start, end, place in merged:
            hits[place] = replace(loaded[place].hit, text=text[start:end], start=start, end=end)
    return [hits[place] for place in sorted(hits)]
