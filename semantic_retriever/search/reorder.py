"""Reordering loaded hits: by a cross-encoder, or for variety."""

from dataclasses import replace

import numpy as np

from semantic_retriever.encoders.reranker import Reranker
from semantic_retriever.errors import QueryError
from semantic_retriever.search.hits import Loaded


def rerank(reranker: Reranker, query: str, loaded: list[Loaded]) -> list[Loaded]:
    try:
        scores = np.asarray(reranker.predict([(query, hit.text) for hit, _ in loaded]), float)
        if scores.shape != (len(loaded),) or not np.isfinite(scores).all():
            raise ValueError("it must return one finite score for each pair")
    except Exception as error:
        raise QueryError(f"The reranker failed: {error}") from error
    rescored = [
        Loaded(replace(hit, score=score, scores={**hit.scores, "rerank": score}), vector)
        for (hit, vector), score in zip(loaded, scores.tolist(), strict=True)
    ]
    return sorted(rescored, key=lambda one: -one.hit.score)


def diversify(loaded: list[Loaded], k: int, lambda_mult: float) -> list[Loaded]:
    """Maximal marginal relevance.

    The hits' relevances are dealt out in rank order. That is the usual rule in semantic search,
    and lets a hybrid or reranked order count on the cosine's scale.
    """
    gains = np.sort([hit.relevance or 0.0 for hit, _ in loaded])[::-1]
    width = max((len(vector) for _, vector in loaded if vector is not None), default=1)
    matrix = np.array([np.zeros(width) if vector is None else vector for _, vector in loaded])
    matrix = matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-30)
    chosen, likeness = [0], np.full(len(loaded), -1.0)
    while len(chosen) < min(k, len(loaded)):
        likeness = np.maximum(likeness, matrix @ matrix[chosen[-1]])
        margins = lambda_mult * gains - (1 - lambda_mult) * likeness
        margins[chosen] = -np.inf
        chosen.append(int(margins.argmax()))
    return [loaded[at] for at in chosen]
