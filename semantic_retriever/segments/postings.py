"""An inverted index over bags. It serves BM25 and learned sparse vectors alike."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, get_index_dtype

from semantic_retriever.documents import Floats, Ints, Mask
from semantic_retriever.text.bags import ENTRY, TermVector

_Terms = NDArray[np.uint64]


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
    def __init__(self, pages: list[TermVector], sizes: Ints) -> None:
        """`pages` has the bags of all rows end to end, and `sizes` their lengths."""
        pages = pages or [np.zeros(0, ENTRY)]
        ends = np.append(0, sizes.cumsum()).astype(get_index_dtype(maxval=sizes.sum()))
        weights = np.concatenate([page["weight"] for page in pages])
        self.lengths = np.zeros(len(sizes), np.float32)
        self.lengths[sizes > 0] = np.add.reduceat(weights, ends[:-1][sizes > 0])
        self._terms, numbers = _numbered([page["term"] for page in pages])
        shape = len(sizes), len(self._terms)
        by_term = csr_array((weights, numbers, ends), shape).tocsc()
        self._starts, self._weights = by_term.indptr.astype(np.int64), by_term.data
        self._rows = by_term.indices.astype(np.min_scalar_type(len(sizes)))
        self.nbytes = self._rows.nbytes + weights.nbytes + 16 * shape[1] + self.lengths.nbytes

    def matches(self, terms: _Terms) -> Matches:
        starts = self._starts[self._terms.searchsorted(terms, "left")]
        ends = self._starts[self._terms.searchsorted(terms, "right")]
        spans = [slice(*span) for span in zip(starts.tolist(), ends.tolist(), strict=True)]
        return Matches(
            np.concatenate([self._rows[span] for span in spans], dtype=np.intp),
            np.concatenate([self._weights[span] for span in spans]),
            ends - starts,
        )


def _numbered(pages: list[_Terms]) -> tuple[_Terms, NDArray[np.int32]]:
    """As `np.unique` with its inverse, but without sorting every occurrence. It may add a 0.

    Terms are hashes, so their top bits pick a slot. Only those that lose theirs are searched for.
    """
    bits = max(1, sum(map(len, pages)).bit_length() - 3)

    def slots(terms: _Terms) -> Ints:
        return (terms >> np.uint64(64 - bits)).view(np.int64)

    table = np.zeros(2**bits, np.uint64)
    for terms in pages:
        table[slots(terms)] = terms
    lost = [table.take(slots(terms)) != terms for terms in pages]
    losers = np.concatenate([terms[mask] for terms, mask in zip(pages, lost, strict=True)])
    distinct = np.unique(np.concatenate([table, losers]))
    by_slot = distinct.searchsorted(table).astype(np.int32)
    numbers = np.concatenate([by_slot.take(slots(terms)) for terms in pages])
    numbers[np.concatenate(lost)] = distinct.searchsorted(losers)
    return distinct, numbers
