"""The dense leg. Chroma may narrow its candidates, but every score is computed here."""

import math
from typing import NamedTuple

import numpy as np

from semantic_retriever.documents import Floats, Ints
from semantic_retriever.search.context import (
    Scale,
    SearchContext,
    best_by_document,
    by_part,
    look_up,
    top_k,
    top_of_parts,
)
from semantic_retriever.search.queries import LegQuery
from semantic_retriever.search.similarity import Similarity
from semantic_retriever.segments.arrays import spanned
from semantic_retriever.segments.segment import FieldData
from semantic_retriever.segments.vectors import norms_of
from semantic_retriever.segments.view import Part

#: Against 1 for the best keyword match. Ranking changes little between 1.6 and 2.
_WEIGHT = 1.8
_SAMPLE = 128
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
#: From this many values on, a first pass over a quarter of the bytes saves more than it costs.
_MANY_VALUES = 600_000


class _Sample(NamedTuple):
    matrix: Floats
    norms: Floats
    nbytes: int


class DenseLeg:
    """`candidates` are the documents to choose from, part for part."""

    def __init__(self, context: SearchContext, query: LegQuery, candidates: list[Part]) -> None:
        assert query.field.fingerprint and isinstance(query.embedding, np.ndarray)
        self.query = query
        self._context = context
        self._candidates = candidates
        self._data = context.data(query.field)
        self._similarity = Similarity(query.embedding, query.field.fingerprint.space)

    def top(self, depth: int) -> tuple[Ints, Floats]:
        tops = [
            (number, *self._top_of(number, part, depth))
            for number, part in enumerate(self._candidates)
            if part.size
        ]
        return top_of_parts(tops, depth)

    def score(self, items: Ints) -> Floats:
        scores: Floats = self.measure(items)[0]
        return scores

    def measure(self, items: Ints) -> Floats:
        """A row of scores, and a row of cosines."""
        return by_part(items, self._measure)

    def score_passages(self, number: int, rows: Ints) -> Floats:
        return self._passages(self._data[number], rows)[0]

    def scale(self, best: float) -> Scale:
        """From 0 for the scope's average passage to `_WEIGHT` for one identical to the query.

        A model that finds everything about equally similar therefore moves the ranking little.
        """
        matrix, norms, _ = self._context.view.remember(self.query.field.id, self._sample)
        scores, cosines = np.array(self._similarity.compare(matrix, norms), np.float64)
        slope = _WEIGHT / max(1e-3, 1 - cosines.sum() / len(cosines))
        mean = scores.sum() / len(scores)
        spread = math.sqrt((gaps := scores - mean) @ gaps / len(scores)) or abs(best) or 1
        if self._similarity.space != "cosinesimil":
            slope *= max(1e-3, cosines.std()) / spread
        return Scale(mean, slope, (best - mean) / spread)

    def _top_of(self, number: int, part: Part, depth: int) -> tuple[Ints, Floats]:
        data, similarity = self._data[number], self._similarity
        assert data.dense
        rows = None if part.mask is None else data.spread(part.mask).nonzero()[0]
        least = self._context.request.min_relevance
        count = len(data) if rows is None else len(rows)
        # Only in cosine space are the best passages sure to be the ones over a threshold.
        if count * len(similarity.vector) >= _MANY_VALUES and (
            not least or similarity.space == "cosinesimil"
        ):
            bounds = similarity.upper_bounds(data.dense, rows)
            promising, _ = self._top_items(data, rows, bounds, depth)
            contending = (bounds >= self._measure(number, promising)[0].min()).nonzero()[0]
            rows = contending if rows is None else rows.take(contending)
        scores, cosines = similarity.measure(data.dense, rows)
        if least:
            kept = (cosines >= np.float32(least)).nonzero()[0]
            rows, scores = kept if rows is None else rows.take(kept), scores.take(kept)
        return self._top_items(data, rows, scores, depth)

    def _top_items(
        self, data: FieldData, rows: Ints | None, scores: Floats, depth: int
    ) -> tuple[Ints, Floats]:
        if self._context.by_document:
            rows, scores = best_by_document(data, rows, scores)
        return top_k(rows, scores, depth)

    def _measure(self, number: int, rows: Ints) -> Floats:
        data = self._data[number]
        if data.one_each or not self._context.by_document:
            return np.array(self._passages(data, rows))
        passages, _ = spanned(data.starts, rows)
        found = (best_by_document(data, passages, row) for row in self._passages(data, passages))
        return np.array([look_up(known, best, rows) for known, best in found if known is not None])

    def _passages(self, data: FieldData, rows: Ints) -> tuple[Floats, Floats]:
        assert data.dense
        return self._similarity.measure(data.dense, rows)

    def _sample(self) -> _Sample:
        """Passages of the scope, drawn by hash, so that nothing outside it sways the draw."""
        drawn = []
        for part, data in zip(self._context.view.parts, self._data, strict=True):
            rows = part.rows if data.one_each else spanned(data.starts, part.rows)[0]
            owners = rows if data.one_each else data.owners.take(rows)
            lots = part.segment.id_hashes.take(owners)
            if not data.one_each:
                lots += (rows - data.starts.take(owners)).astype(np.uint64) * _GOLDEN
            drawn.append((data.dense, rows, lots))
        every_lot = np.concatenate([lots for _, _, lots in drawn])
        last = min(_SAMPLE, len(every_lot)) - 1
        cut = np.partition(every_lot, last)[last]
        matrix = np.concatenate([d.matrix[rows[lots <= cut]] for d, rows, lots in drawn if d])
        return _Sample(matrix, norms_of(matrix), matrix.nbytes)
