"""An inverted index over bags. It serves BM25 and learned sparse vectors alike."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from semantic_retriever.documents import Floats, Ints, Mask
from semantic_retriever.text.bags import ENTRY, Bag


class Matches(NamedTuple):
    """The postings of several terms, end to end. `counts` says how many each term has."""

    rows: NDArray[np.intp]
    weights: Floats
    counts: Ints

    def counts_among(self, rows: Mask) -> Ints:
        if rows.all():
            return self.counts
        passing, ends = rows.take(self.rows), [0, *self.counts.cumsum().tolist()]
        return np.array([np.count_nonzero(passing[start:end]) for start, end in pairwise(ends)])

    def among(self, rows: Mask) -> "Matches":
        kept = np.flatnonzero(rows.take(self.rows))
        counts = kept.searchsorted(self.counts.cumsum())
        counts[1:] -= counts[:-1].copy()
        return Matches(self.rows.take(kept), self.weights.take(kept), counts)


class Postings:
    def __init__(self, pages: list[Bag], sizes: Ints) -> None:
        """`pages` has the bags of all rows end to end, and `sizes` their lengths."""
        pages = pages or [np.zeros(0, ENTRY)]
        terms, weights = (
            np.concatenate([one[part] for one in pages]) for part in ("term", "weight")
        )
        self.lengths = np.zeros(len(sizes), np.float32)
        if len(terms):
            self.lengths[sizes > 0] = np.add.reduceat(weights, (sizes.cumsum() - sizes)[sizes > 0])
        order, terms = _sorted(terms)
        firsts = np.flatnonzero(np.concatenate(([True], terms[1:] != terms[:-1])))[: len(terms)]
        self._terms = terms[firsts]
        self._starts = np.append(firsts, len(terms))
        rows = np.repeat(np.arange(len(sizes), dtype=np.min_scalar_type(len(sizes))), sizes)
        self._rows, self._weights = rows.take(order, mode="clip"), weights.take(order, mode="clip")
        self.nbytes = self._rows.nbytes + weights.nbytes + 16 * len(firsts) + self.lengths.nbytes

    def matches(self, terms: NDArray[np.uint64]) -> Matches:
        starts = self._starts[self._terms.searchsorted(terms, "left")]
        ends = self._starts[self._terms.searchsorted(terms, "right")]
        spans = [slice(*span) for span in zip(starts.tolist(), ends.tolist(), strict=True)]
        return Matches(
            np.concatenate([self._rows[span] for span in spans], dtype=np.intp),
            np.concatenate([self._weights[span] for span in spans]),
            ends - starts,
        )


def _sorted(terms: NDArray[np.uint64]) -> tuple[Ints, NDArray[np.uint64]]:
    """A stable argsort, several times faster: sort each hash with its place in its low bits."""
    low = np.uint64((1 << len(terms).bit_length()) - 1)
    packed = terms & ~low
    packed |= np.arange(len(terms), dtype=np.min_scalar_type(len(terms)))
    packed.sort()
    packed &= low
    order = packed.view(np.int64)
    ordered = terms.take(order)
    if (ordered[1:] < ordered[:-1]).any():  # Two hashes differ in their low bits alone.
        again = ordered.argsort(kind="stable")
        return order[again], ordered[again]
    return order, ordered
