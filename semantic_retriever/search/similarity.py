"""From dot products to each space's scores."""

import numpy as np

from semantic_retriever.documents import Floats
from semantic_retriever.encoders.model import Space
from semantic_retriever.segments.vectors import Vectors

_TINY = np.float32(1e-30)
_ROUNDING = 1e-5


class Similarity:
    """Compares one query vector with others."""

    def __init__(self, vector: Floats, space: Space) -> None:
        self.vector = vector
        self.space = space
        self._norm = np.sqrt(vector @ vector)

    def cosines(self, dots: Floats, norms: Floats) -> Floats:
        cosines: Floats = dots / np.maximum(norms * self._norm, _TINY)
        return cosines

    def scores(self, dots: Floats, norms: Floats) -> Floats:
        if self.space == "cosinesimil":
            return self.cosines(dots, norms)
        if self.space == "innerproduct":
            return dots
        squared: Floats = np.maximum(norms * norms + self._norm * self._norm - 2 * dots, 0)
        return 1 / (1 + squared)

    def slack(self, scores: Floats) -> float:
        """Covers the rounding by which the best of these `scores` can differ from `measure`'s."""
        best = float(np.abs(scores).max(initial=0))
        cancelling = best * float(self._norm) ** 2 if self.space == "l2" else 0
        return _ROUNDING * best * (1 + cancelling)

    def measure(self, vectors: Vectors) -> tuple[Floats, Floats]:
        """Scores and cosines. Unlike BLAS, einsum rounds a row the same wherever it lies."""
        dots = np.einsum("ij,j->i", vectors.matrix, self.vector)
        cosines = self.cosines(dots, vectors.norms)
        if self.space == "l2":  # Far from the origin, dot products lose small distances.
            gaps = vectors.matrix - self.vector
            return 1 / (1 + np.einsum("ij,ij->i", gaps, gaps)), cosines
        return self.scores(dots, vectors.norms), cosines
