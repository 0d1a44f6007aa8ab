"""Dense vectors in memory: as they are, and rounded to a byte a value for a quick first pass."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numkong
import numpy as np
from numpy.typing import NDArray

from semantic_retriever.documents import Floats, Ints

#: Below this share of the rows, copying the wanted ones out beats multiplying them all.
GATHER_SHARE = 0.25
#: This many rows stay in the CPU's cache between one step and the next.
_BLOCK = 256
#: Of the product of two lengths, far more than float32 arithmetic adds to a dot product.
_ROUNDING = 1e-4


class Vectors(NamedTuple):
    matrix: Floats
    norms: Floats

    @classmethod
    def of(cls, matrix: Floats) -> "Vectors":
        return cls(matrix, np.sqrt(np.einsum("ij,ij->i", matrix, matrix)))

    @property
    def nbytes(self) -> int:
        return self.matrix.nbytes + self.norms.nbytes

    def dots(self, vector: Floats, rows: Ints) -> Floats:
        if len(rows) >= GATHER_SHARE * len(self.matrix):
            return pick(self.matrix @ vector, rows)
        return np.concatenate([block @ vector for block in _gathered(self.matrix, rows, _BLOCK)])


class Rounded(NamedTuple):
    """Each vector is its row of `codes` times its step, give or take half a step."""

    codes: NDArray[np.int8]
    steps: Floats
    norms: Floats

    @classmethod
    def of(cls, vectors: Vectors) -> "Rounded":
        matrix = vectors.matrix
        codes, steps = np.empty(matrix.shape, np.int8), np.empty(len(matrix), np.float32)
        for start in range(0, len(matrix), _BLOCK):
            block = slice(start, start + _BLOCK)
            steps[block] = np.abs(matrix[block]).max(axis=1, initial=1e-30) / 127
            codes[block] = np.rint(matrix[block] / steps[block, None])
        return cls(codes, steps, vectors.norms)

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + self.steps.nbytes + self.norms.nbytes

    def ceilings(self, vector: Floats, rows: Ints) -> Floats:
        """For each row, a little more than its dot product with `vector`, and never less.

        With x' and q' for the rounded vectors, x·q = x'·q' + (x - x')·q' + x·(q - q'). The second
        term is at most half a step times the sum of |q'|, and the third at most |x| |q - q'|.
        """
        (code,), (step,), (norm,) = Rounded.of(Vectors.of(vector[None]))
        if len(rows) >= GATHER_SHARE * len(self.codes):
            dots = pick(_integer_dots(self.codes, code), rows)
        else:
            blocks = _gathered(self.codes, rows, 4 * _BLOCK)
            dots = np.concatenate([_integer_dots(block, code) for block in blocks])
        dots += np.abs(code).sum(dtype=np.float32) / 2
        dots *= pick(self.steps, rows) * step
        dots += pick(self.norms, rows) * (np.linalg.norm(vector - code * step) + _ROUNDING * norm)
        return dots


def pick(values: Floats, rows: Ints) -> Floats:
    """The values at ascending rows, with no copy if that is all of them."""
    return values if len(rows) == len(values) else values.take(rows)


def _gathered(matrix: NDArray[Any], rows: Ints, size: int) -> Iterator[NDArray[Any]]:
    for start in range(0, len(rows), size):
        yield matrix.take(rows[start : start + size], axis=0)


def _integer_dots(codes: NDArray[np.int8], code: NDArray[np.int8]) -> Floats:
    dots = np.empty((1, len(codes)), np.float32)
    numkong.cdist(code[None], codes, "dot", out=dots)
    return dots.ravel()
