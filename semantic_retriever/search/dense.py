"""The dense leg: a first pass over quantized vectors, and exact scores for what may win."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from semantic_retriever.documents import Floats, Ints
from semantic_retriever.search import constants
from semantic_retriever.search.candidates import Block, Candidates
from semantic_retriever.search.queries import LegQuery
from semantic_retriever.segments.arrays import spanned
from semantic_retriever.segments.vectors import Vectors, is_checked_by_row, norms_of

#: From this many values on, a first pass over a quarter of the bytes saves more than it costs.
_MANY_VALUES = 600_000
#: Rows are copied out this many at a time, which bounds the memory that a search needs.
_BLOCK = 2048
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class _Sample(NamedTuple):
    """Some of the scope's passages, by part, and how many it has.

    `directions` has their mean, and then that of an unrelated text if the model has given one.
    """

    rows: list[Ints]
    passages: int
    directions: Floats
    nbytes: int


class DenseLeg:
    nothing = -math.inf

    def __init__(self, candidates: Candidates, query: LegQuery) -> None:
        assert query.field.fingerprint and isinstance(query.embedding, np.ndarray)
        self.query = query
        self._candidates, self._field = candidates, query.field
        self._vector, self._space = query.embedding, query.field.fingerprint.space
        self._norm = math.sqrt(self._vector @ self._vector)
        self._direction = self._vector / (self._norm or 1)
        self._known: tuple[Floats, bool] | None = None
        self._drawn: _Sample | None = None
        self._exact = True

    def bounds(self, depth: int) -> tuple[Floats, bool]:
        if not self._known:
            bounds = self._candidates.each(
                lambda block, rows: block.best(self._field, rows, partial(self._scanned, block))
            )
            self._known = bounds, self._exact
        return self._known

    def scores(self, places: Ints) -> Floats:
        if self._known and self._exact:
            return self._known[0].take(places)
        return self._measured(self._space, places)

    def cosines(self, places: Ints, scores: Floats) -> Floats:
        """Of candidates with these scores."""
        return scores if self._space == "cosinesimil" else self._measured("cosinesimil", places)

    def scale(self) -> tuple[float, float]:
        """The floor and slope that give the average passage 0, and the query's own vector 1."""
        mean, *unrelated = np.vecdot(self.sample.directions, self._direction).tolist()
        mean = min([mean, *[far + constants.NEAREST_AVERAGE * (1 - far) for far in unrelated]])
        slope = 1 / max(1e-3, 1 - mean)
        if self._space == "cosinesimil":
            return mean, slope
        scores, cosines = self._of_sample(self._space), self._of_sample("cosinesimil")
        if not len(scores) or not scores.std():
            return 0, 1 / (abs(float(scores.sum())) / max(1, len(scores)) or 1)
        ratio = max(1e-3, float(cosines.std())) / float(scores.std())
        return float(scores.mean()) - (float(cosines.mean()) - mean) / ratio, slope * ratio

    @property
    def sample(self) -> _Sample:
        self._drawn = self._drawn or self._candidates.view.remember(self._field.id, self._sample)
        return self._drawn

    def _measured(self, space: str, places: Ints) -> Floats:
        def measured(block: Block, rows: Ints) -> Floats:
            return block.best(
                self._field, rows, partial(self._compare, space, self._vectors(block))
            )

        return self._candidates.at(places, measured)

    def _vectors(self, block: Block) -> Vectors:
        vectors = block.part.segment.fields[self._field.path].dense
        assert vectors
        return vectors

    def _compare(self, space: str, vectors: Vectors, rows: Ints | None) -> Floats:
        """A row's score does not depend on where it lies."""
        matrix, norms = vectors.matrix, vectors.norms
        if (rows is not None and 2 * len(rows) < len(norms)) or is_checked_by_row(matrix):
            rows = np.arange(len(norms)) if rows is None else rows
            if len(rows) > _BLOCK:
                runs = np.split(rows, range(_BLOCK, len(rows), _BLOCK))
                return np.concatenate([self._compare(space, vectors, run) for run in runs])
            matrix, norms, rows = vectors.take(rows), norms.take(rows), None
        if space == "l2":
            gaps = matrix - self._vector  # Far from the origin, dot products lose small distances.
            scores: Floats = 1 / (1 + np.vecdot(gaps, gaps))
        else:
            scores = np.vecdot(matrix, self._direction)  # A matrix product rounds rows unequally.
            scores = scores / norms if space == "cosinesimil" else scores * self._norm
        return scores if rows is None else scores.take(rows)

    def _scanned(self, block: Block, rows: Ints | None) -> Floats:
        vectors = self._vectors(block)
        count = len(vectors.norms if rows is None else rows)
        if count * len(self._vector) < _MANY_VALUES:
            return self._compare(self._space, vectors, rows)
        self._exact = False
        cosines = vectors.quantized.upper_bounds(self._direction, rows)
        if self._space == "cosinesimil":
            return cosines
        norms = vectors.norms if rows is None else vectors.norms.take(rows)
        dots: Floats = cosines * norms * self._norm
        if self._space == "innerproduct":
            return dots
        squares = (norms * norms + self._norm * self._norm) * np.float32(1 - 1e-5)
        bounds: Floats = 1 / (1 + np.maximum(squares - 2 * dots, 0))
        return bounds

    def _of_sample(self, space: str) -> Floats:
        pairs = zip(self._candidates.view.parts, self.sample.rows, strict=True)
        drawn = [(part.segment.fields[self._field.path].dense, rows) for part, rows in pairs]
        return np.concatenate([self._compare(space, own, rows) for own, rows in drawn if own])

    def _sample(self) -> _Sample:
        """It is drawn by hash, so that nothing outside the scope sways the draw."""
        drawn = []
        for part in self._candidates.view.parts:
            data = part.segment.fields[self._field.path]
            rows = part.rows if data.one_each else spanned(data.starts, part.rows)[0]
            owners = rows if data.one_each else data.owners.take(rows)
            lots = part.segment.id_hashes.take(owners)
            if not data.one_each:
                lots += (rows - data.starts.take(owners)).astype(np.uint64) * _GOLDEN
            drawn.append((data.dense, rows, lots))
        every_lot = np.concatenate([lots for _, _, lots in drawn])
        last = min(constants.SAMPLE, len(every_lot)) - 1
        cut = np.partition(every_lot, last)[last] if last >= 0 else 0
        chosen = [rows[lots <= cut] for _, rows, lots in drawn]
        # An external field has no probe, and is taken to find unrelated texts at right angles.
        probes = self._field.fingerprint.probes if self._field.fingerprint else []
        unrelated = np.array(probes[:1], np.float32).reshape(-1, len(self._vector))
        unrelated /= np.maximum(norms_of(unrelated), 1e-30)[:, None]
        total, count = constants.UNRELATED_TEXTS * unrelated.sum(0), constants.UNRELATED_TEXTS
        for (vectors, _, _), rows in zip(drawn, chosen, strict=True):
            if vectors and len(rows):
                total += (1 / vectors.norms.take(rows)) @ vectors.take(rows)
                count += len(rows)
        directions = np.array([total / count, *unrelated])
        return _Sample(chosen, len(every_lot), directions, directions.nbytes + 8 * count)
