"""Finishing loaded hits: reordering them by a cross-encoder or for variety, and widening them."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace

import numpy as np

from semantic_retriever.documents import Hit
from semantic_retriever.encoders.registry import Models
from semantic_retriever.encoders.reranker import Reranker, can_read, scores_of
from semantic_retriever.search.hits import Loaded
from semantic_retriever.search.request import Request


def unrepeated(loaded: list[Loaded], key: Callable[[Hit], Hashable]) -> list[Loaded]:
    """The best hit of each key. A passage that a better hit's context shows is a repeat too."""
    firsts: dict[Hashable, Loaded] = {}
    shown = defaultdict[Hashable, list[tuple[int, int, str]]](list)
    for entry in loaded:
        hit = entry.hit
        contexts = shown[hit.tenant, hit.id, hit.field, hit.item]
        covered = any(start <= hit.start and hit.end <= end for start, end, _ in contexts)
        if not covered and firsts.setdefault(key(hit), entry) is entry and entry.around:
            contexts.append(entry.around)
    return list(firsts.values())


def reordered(request: Request, loaded: list[Loaded], models: Models) -> list[Loaded]:
    """The request's page. Each window is reordered by itself, whichever page is asked for."""
    model = request.rerank and request.rerank.model
    reranker = models.reranker(model) if isinstance(model, str) else model
    skipped, size, done = request.offset - request.fetched.start, request.window or 1, []
    for start in range(0, len(loaded), size):
        window = loaded[start : start + size]
        if reranker and request.query:
            window = _reranked(reranker, request.query, window, request.mode)
        if request.mmr:
            window = _diversified(window, skipped + request.k - start, request.mmr.lambda_mult)
        done += window
    return done[skipped : skipped + request.k]


def _reranked(reranker: Reranker, query: str, loaded: list[Loaded], mode: str) -> list[Loaded]:
    if not can_read(reranker, query, texts := [entry.hit.text for entry in loaded]):
        return loaded
    scores = np.array(scores_of(reranker, query, texts))
    order, rescored = (-scores).argsort(kind="stable").tolist(), []
    for at, displaced in zip(order, loaded, strict=True):
        hit, score = loaded[at].hit, scores.item(at)
        # Relevance stays with the rank, so that it rises with the score. A cosine is the hit's own.
        relevance = (hit if mode == "semantic" else displaced.hit).relevance
        hit = replace(hit, score=score, scores=hit.scores | {"rerank": score}, relevance=relevance)
        rescored.append(replace(loaded[at], hit=hit))
    return rescored


def _diversified(loaded: list[Loaded], k: int, lambda_mult: float) -> list[Loaded]:
    """Maximal marginal relevance.

    The hits' cosines are dealt out in rank order. That is the usual rule in semantic search,
    and lets a hybrid or reranked order count on the cosine's scale.
    """
    gains = np.sort([entry.cosine for entry in loaded])[::-1]
    width = max((len(entry.vector) for entry in loaded if entry.vector is not None), default=1)
    matrix = np.array([np.zeros(width) if it.vector is None else it.vector for it in loaded])
    matrix = matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-30)
    chosen, likeness = [0], np.full(len(loaded), -1.0)
    while len(chosen) < min(k, len(loaded)):
        likeness = np.maximum(likeness, matrix @ matrix[chosen[-1]])
        margins = lambda_mult * gains - (1 - lambda_mult) * likeness
        margins[chosen] = -np.inf
        chosen.append(int(margins.argmax()))
    return [loaded[at] for at in chosen]


def widened(loaded: list[Loaded]) -> list[Hit]:
    """Each hit with its context. Hits that then overlap become one, in the place of the best."""
    by_string = defaultdict(list)
    for place, entry in enumerate(loaded):
        assert entry.around
        hit = entry.hit
        by_string[hit.tenant, hit.id, hit.field, hit.item].append((*entry.around, place))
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
