"""Dense vectors: as they are, and quantized to a byte a value for a quick first pass."""

from dataclasses import dataclass

import numkong
import numpy as np

from semantic_retriever.documents import Floats, Ints
from semantic_retriever.segments.arrays import Array
from semantic_retriever.threads import cores, helpers

#: This many rows stay in the CPU's cache between one step and the next.
_BLOCK = 512
#: Below this share of the rows, copying the wanted ones out is quicker than multiplying them all.
GATHER_SHARE = 0.25
#: Fewer values than this are multiplied in little more time than a thread takes to wake.
_VALUES_A_THREAD = 3_000_000
#: More threads than this would only wait for memory.
_THREADS = min(4, cores())
#: Far more than float32 arithmetic can add to a cosine.
_ROUNDING = 1e-4
_TINY = np.float32(1e-30)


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
            steps[rows] = step / np.maximum(norms[rows], _TINY)
            scaled -= rounded
            error = max(error, float((norms_of(scaled) * steps[rows]).max()))
        return cls(codes, steps, error)

    def upper_bounds(self, query: "Quantized", rows: Ints | None) -> Floats:
        """For these rows or all, a little more than the cosine with the query, and never less.

        With x' and q' for the quantized directions, x·q = x'·q' + (x - x')·q' + x·(q - q').
        """
        if rows is None:
            bounds = _integer_dots(self.codes, query.codes) * self.steps
        elif len(rows) >= GATHER_SHARE * len(self.codes):
            bounds = (_integer_dots(self.codes, query.codes) * self.steps).take(rows)
        else:
            bounds = _integer_dots(self.codes.take(rows, 0), query.codes) * self.steps.take(rows)
        bounds *= query.steps[0]
        bounds += self.error * (1 + query.error) + query.error + _ROUNDING
        return bounds


@dataclass(frozen=True, eq=False)
class Vectors:
    matrix: Floats
    norms: Floats
    quantized: Quantized

    @classmethod
    def of(cls, matrix: Floats) -> "Vectors":
        norms = norms_of(matrix)
        return cls(matrix, norms, Quantized.of(matrix, norms))


def norms_of(matrix: Floats) -> Floats:
    norms: Floats = np.sqrt(np.vecdot(matrix, matrix))
    return norms


def _integer_dots(codes: Array, query: Array) -> Floats:
    dots = np.empty((1, len(codes)), np.float32)
    threads = max(1, min(_THREADS, codes.size // _VALUES_A_THREAD))
    step = len(codes) // threads + 1

    def multiply(start: int) -> None:
        numkong.cdist(query, codes[start : start + step], "dot", out=dots[:, start : start + step])

    helpers.share(multiply, range(0, len(codes), step), threads)
    return dots.ravel()
