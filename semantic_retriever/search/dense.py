"""The dense leg: a first pass over quantized vectors, and exact scores for what may win."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from semantic_retriever.documents import Floats, Ints
from semantic_retriever.search import constants
from semantic_retriever.search.candidates import Block, Candidates, Leg
from semantic_retriever.search.queries import LegQuery
from semantic_retriever.segments.arrays import spanned
from semantic_retriever.segments.vectors import Target, norms_of

#: From this many values on, a first pass over a quarter of the bytes saves more than it costs.
#: Those that have to be picked out of a matrix count several times.
_MANY_VALUES, _PICKED = 600_000, 3
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class _Sample(NamedTuple):
    """Some of the scope's passages, by part, and how many it has.

    `directions` has their mean, and then that of an unrelated text if the model has given one.
    """

    rows: list[Ints]
    passages: int
    directions: Floats
    nbytes: int


class DenseLeg(Leg):
    _drawn: _Sample | None = None

    def __init__(self, candidates: Candidates, query: LegQuery) -> None:
        vector = query.embedding
        assert query.field.fingerprint and isinstance(vector, np.ndarray)
        self.query, self._candidates, self._field = query, candidates, query.field
        norm = math.sqrt(vector.dot(vector))
        self._target = Target(query.field.fingerprint.space, vector, vector / (norm or 1), norm)
        self.known = candidates.at(None, self._scanned)

    def measure(self, places: Ints, target: Target | None = None) -> Floats:
        def measured(block: Block, rows: Ints | None) -> Floats:
            vectors = block.part.segment.fields[self._field.path].vectors
            return block.best(self._field, rows, partial(vectors.scores, target or self._target))

        return self._candidates.at(places, measured)

    def cosines(self, places: Ints) -> Floats:
        if self._target.space == "cosinesimil":
            return self.scores(places)
        return self.measure(places, self._target._replace(space="cosinesimil"))

    def scale(self) -> tuple[float, float]:
        """The floor and slope that give the average passage 0, and the query's own vector 1."""
        mean, *unrelated = np.vecdot(self.sample.directions, self._target.direction).tolist()
        for far in unrelated:
            mean = min(mean, far + constants.NEAREST_AVERAGE * (1 - far))
        slope = 1 / max(1e-3, 1 - mean)
        if self._target.space == "cosinesimil":
            return mean, slope
        scores, cosines = self._of_sample(self._target.space), self._of_sample("cosinesimil")
        if not len(scores) or not scores.std():
            return 0, 1 / (abs(float(scores.sum())) / max(1, len(scores)) or 1)
        ratio = max(1e-3, float(cosines.std())) / float(scores.std())
        return float(scores.mean()) - (float(cosines.mean()) - mean) / ratio, slope * ratio

    @property
    def sample(self) -> _Sample:
        name = "sample", self._field.id, len(self._target.vector)  # The field may have no size yet.
        self._drawn = self._drawn or self._candidates.view.remember(name, self._sample)
        return self._drawn

    def _scanned(self, block: Block, rows: Ints | None) -> Floats:
        """Of many passages it gives only upper bounds, and then marks the leg as rough."""
        vectors = block.part.segment.fields[self._field.path].vectors

        def score(passages: Ints | None) -> Floats:
            count = len(vectors.norms)
            count = count if passages is None else min(count, _PICKED * len(passages))
            # The other blocks are taken to be like this one.
            if count * len(self._target.vector) * self._candidates.size < _MANY_VALUES * block.size:
                return vectors.scores(self._target, passages)
            if self.rough is None:
                self.rough = np.ones(self._candidates.size, bool)
            return vectors.upper_bounds(self._target, passages)

        return block.best(self._field, rows, score)

    def _of_sample(self, space: str) -> Floats:
        pairs = zip(self._candidates.view.parts, self.sample.rows, strict=True)
        drawn = [(part.segment.fields[self._field.path].vectors, rows) for part, rows in pairs]
        target = self._target._replace(space=space)
        return np.concatenate([vectors.scores(target, rows) for vectors, rows in drawn])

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
            drawn.append((data.vectors, rows, lots))
        every_lot = np.concatenate([lots for _, _, lots in drawn])
        last = min(constants.SAMPLE, len(every_lot)) - 1
        cut = np.partition(every_lot, last)[last] if last >= 0 else 0
        chosen = [rows[lots <= cut] for _, rows, lots in drawn]
        # An external field has no probe, and is taken to find unrelated texts at right angles.
        probes = self._field.fingerprint.probes if self._field.fingerprint else []
        unrelated = np.array(probes[:1], np.float32).reshape(-1, len(self._target.vector))
        unrelated /= np.maximum(norms_of(unrelated), 1e-30)[:, None]
        total, count = constants.UNRELATED_TEXTS * unrelated.sum(0), constants.UNRELATED_TEXTS
        for (vectors, _, _), rows in zip(drawn, chosen, strict=True):
            if len(rows):
                total += (1 / vectors.norms.take(rows)) @ vectors.take(rows)
                count += len(rows)
        directions = np.array([total / count, *unrelated])
        return _Sample(chosen, len(every_lot), directions, directions.nbytes + 8 * count)
