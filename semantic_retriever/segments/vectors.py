"""Dense vectors: as they are, and quantized to a byte a value for a quick first pass."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numkong
import numpy as np

from semantic_retriever.documents import Floats, Ints
from semantic_retriever.segments.arrays import Array
from semantic_retriever.threads import cores, helpers

#: This many rows stay in the CPU's cache between one step and the next.
_BLOCK = 512
#: Rows are copied out this many at a time, which bounds the memory that a search needs.
_MOST_TAKEN = 2048
#: Below this share of the rows, copying the wanted ones out is quicker than multiplying them all.
GATHER_SHARE = 0.25
#: Fewer values than this are multiplied in little more time than a thread takes to wake.
_VALUES_A_THREAD = 3_000_000
#: More threads than this would only wait for memory.
_THREADS = min(4, cores())
#: Far more than float32 arithmetic can add to a cosine.
_ROUNDING = 1e-4
_TINY = np.float32(1e-30)
_LARGE_BYTES = 2**22

# Until glibc has seen a large block freed, it gives a search's working memory back each time, and
# every search pays for the page faults. This block is never touched.
np.empty(_LARGE_BYTES, np.uint8)


class Damaged(Exception):
    """What a segment says differs from its checksum, or from the ledger."""


class Target(NamedTuple):
    """A query's vector, which is `direction` times `norm`, and the space that compares it."""

    space: str
    vector: Floats
    direction: Floats
    norm: float


@dataclass(frozen=True, eq=False)
class Quantized:
    """A vector's direction is its row of `codes` times its step, to within `error` in length."""

    codes: Array
    steps: Floats
    error: float

    @classmethod
    def of(cls, matrix: Floats, norms: Floats) -> "Quantized":
        codes, steps = np.empty(matrix.shape, np.int8), np.empty(len(matrix), np.float32)
        error = 0.0
        for start in range(0, len(matrix), _BLOCK):
            rows = slice(start, start + _BLOCK)
            step = np.maximum(np.abs(matrix[rows]).max(axis=1), _TINY) / 127
            scaled = matrix[rows] / step[:, None]
            codes[rows] = rounded = np.rint(scaled)
            steps[rows] = step / norms[rows]
            scaled -= rounded
            error = max(error, float((norms_of(scaled) * steps[rows]).max()))
        return cls(codes, steps, error)

    def upper_bounds(self, direction: Floats, rows: Ints | None) -> Floats:
        """For these rows or all, a little more than the cosine with a unit vector, never less.

        With x' and q' for the quantized directions, x·q = x'·q' + (x - x')·q' + x·(q - q').
        """
        step = max(float(np.abs(direction).max()), 1e-30) / 127
        rounded = np.rint(scaled := direction / step)
        scaled -= rounded
        query, error = rounded.astype(np.int8)[None], step * math.sqrt(scaled @ scaled)
        if rows is None or len(rows) >= GATHER_SHARE * len(self.codes):
            bounds = _integer_dots(self.codes, query)
            bounds *= self.steps
            bounds = bounds if rows is None else bounds.take(rows)
        else:
            bounds = _integer_dots(self.codes.take(rows, 0), query) * self.steps.take(rows)
        bounds *= step
        bounds += self.error * (1 + error) + error + _ROUNDING
        return bounds


@dataclass(frozen=True, eq=False)
class Vectors:
    matrix: Floats
    norms: Floats
    checksums: Array
    quantized: Quantized

    @classmethod
    def of(cls, matrix: Floats) -> "Vectors":
        norms = np.maximum(norms_of(matrix), _TINY)
        return cls(matrix, norms, _checksums(matrix), Quantized.of(matrix, norms))

    def take(self, rows: Ints) -> Floats:
        taken = self.matrix.take(rows, 0)
        if is_checked_by_row(self.matrix) and (_checksums(taken) != self.checksums[rows]).any():
            raise Damaged
        return taken

    def scores(self, target: Target, rows: Ints | None) -> Floats:
        """Of these rows or all. A row's score does not depend on where it lies."""
        matrix, norms = self.matrix, self.norms
        if (rows is not None and 2 * len(rows) < len(norms)) or is_checked_by_row(matrix):
            rows = np.arange(len(norms)) if rows is None else rows
            if len(rows) > _MOST_TAKEN:
                runs = np.split(rows, range(_MOST_TAKEN, len(rows), _MOST_TAKEN))
                return np.concatenate([self.scores(target, run) for run in runs])
            matrix, norms, rows = self.take(rows), norms.take(rows), None
        if target.space == "l2":
            gaps = matrix - target.vector  # Far from the origin, dot products lose small distances.
            scores: Floats = 1 / (1 + np.vecdot(gaps, gaps))
        else:
            scores = np.vecdot(matrix, target.direction)  # A matrix product rounds rows unequally.
            scores = scores / norms if target.space == "cosinesimil" else scores * target.norm
        return scores if rows is None else scores.take(rows)

    def upper_bounds(self, target: Target, rows: Ints | None) -> Floats:
        """A little more than `scores`, never less, from a quarter of the bytes."""
        cosines = self.quantized.upper_bounds(target.direction, rows)
        if target.space == "cosinesimil":
            return cosines
        norms = self.norms if rows is None else self.norms.take(rows)
        dots: Floats = cosines * norms * target.norm
        if target.space == "innerproduct":
            return dots
        squares = (norms * norms + target.norm * target.norm) * np.float32(1 - 1e-5)
        bounds: Floats = 1 / (1 + np.maximum(squares - 2 * dots, 0))
        return bounds


def is_checked_by_row(array: Array) -> bool:
    """Checking all of a large matrix would take several times as long as a first search."""
    return array.nbytes > _LARGE_BYTES and array.ndim == 2 and array.dtype == np.float32


def _checksums(matrix: Floats) -> Array:
    sums: Array = np.add.reduce(matrix.view(np.uint32), 1, np.uint32)
    return sums


def norms_of(matrix: Floats) -> Floats:
    norms: Floats = np.sqrt(np.vecdot(matrix, matrix))
    return norms


def _integer_dots(codes: Array, query: Array) -> Floats:
    dots = np.empty((1, len(codes)), np.float32)
    if (threads := min(_THREADS, codes.size // _VALUES_A_THREAD)) < 2:
        numkong.cdist(query, codes, "dot", out=dots)
        return dots.ravel()
    # The caller has the first part, and a head start while the others wake.
    ahead = _VALUES_A_THREAD // 3 // codes.shape[1]
    ends = [ahead + (len(codes) - ahead) * n // threads for n in range(1, threads + 1)]

    def multiply(rows: slice) -> None:
        numkong.cdist(query, codes[rows], "dot", out=dots[:, rows])

    helpers.share(multiply, list(map(slice, [0, *ends], ends)), threads)
    return dots.ravel()
