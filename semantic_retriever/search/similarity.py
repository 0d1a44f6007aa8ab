"""From vectors to each space's scores."""

import math
from functools import cached_property

import numpy as np

from semantic_retriever.documents import Floats, Ints
from semantic_retriever.encoders.model import Space
from semantic_retriever.segments.vectors import GATHER_SHARE, Quantized, Vectors

_TINY = np.float32(1e-30)
#: Rows are copied out this many at a time, which bounds the memory that a search needs.
_BLOCK = 2048


class Similarity:
    """Compares one query vector with others."""

    def __init__(self, vector: Floats, space: Space) -> None:
        self.vector = vector
        self.space = space
        self._norm = math.sqrt(vector @ vector)
        self._direction = vector / (self._norm or 1)

    def measure(self, vectors: Vectors, rows: Ints | None) -> tuple[Floats, Floats]:
        """The scores and cosines of some rows, or all. A row's do not depend on where it lies."""
        matrix, norms = vectors.matrix, vectors.norms
        if self.space != "l2" and (rows is None or len(rows) > 2 * GATHER_SHARE * len(matrix)):
            scores, cosines = self.compare(matrix, norms)
            return (scores, cosines) if rows is None else (scores.take(rows), cosines.take(rows))
        rows = np.arange(len(matrix)) if rows is None else rows
        if len(rows) <= _BLOCK:
            return self.compare(matrix.take(rows, 0), norms.take(rows))
        blocks = np.split(rows, range(_BLOCK, len(rows), _BLOCK))
        scores, cosines = np.hstack([self.measure(vectors, block) for block in blocks])
        return scores, cosines

    def compare(self, matrix: Floats, norms: Floats) -> tuple[Floats, Floats]:
        # Unlike a matrix product, vecdot rounds each row in the same way.
        along = np.vecdot(matrix, self._direction)
        cosines = along / np.maximum(norms, _TINY)
        if self.space == "cosinesimil":
            return cosines, cosines
        if self.space == "innerproduct":
            return along * self._norm, cosines
        gaps = matrix - self.vector  # Far from the origin, dot products lose small distances.
        return 1 / (1 + np.vecdot(gaps, gaps)), cosines

    def upper_bounds(self, vectors: Vectors, rows: Ints | None) -> Floats:
        """A score for each row that it cannot exceed, from the quantized vectors."""
        cosines = vectors.quantized.upper_bounds(self._quantized, rows)
        if self.space == "cosinesimil":
            return cosines
        norms = vectors.norms if rows is None else vectors.norms.take(rows)
        dots: Floats = cosines * norms * self._norm
        if self.space == "innerproduct":
            return dots
        squares = (norms * norms + self._norm * self._norm) * np.float32(1 - 1e-5)
        bounds: Floats = 1 / (1 + np.maximum(squares - 2 * dots, 0))
        return bounds

    @cached_property
    def _quantized(self) -> Quantized:
        return Quantized.of(self.vector[None], np.array([self._norm], np.float32))
