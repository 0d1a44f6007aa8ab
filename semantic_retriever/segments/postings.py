"""An inverted index over hashed terms. It serves BM25 and learned sparse vectors alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from semantic_retriever.documents import Floats, Ints, Mask
from semantic_retriever.segments.arrays import (
    Array,
    Ragged,
    inverted,
    owners_of,
    spanned,
    starts_of,
)
from semantic_retriever.text.analyzers import BREAK

_MOST_OCCURRENCES = 2**16 - 1


@dataclass(frozen=True, eq=False)
class Postings:
    """`rows` has the rows of each of the sorted `terms`, and `weights` runs beside its values.

    `lengths` counts the words of each row.
    """

    terms: Array
    rows: Ragged
    weights: Array
    lengths: Floats

    @classmethod
    def of_tokens(cls, tokens: Ragged) -> "Postings":
        """The weights are the terms' frequencies."""
        owners, values = owners_of(tokens.sizes), tokens.values
        lengths = np.bincount(owners[values & 1 == 0], minlength=len(tokens))
        kept = values != BREAK
        terms, numbers = np.unique(values[kept] >> 1, return_inverse=True)
        rows, counts = inverted(numbers, owners[kept], len(terms))
        weights = np.minimum(counts, _MOST_OCCURRENCES).astype(np.uint16)
        return cls(terms, rows, weights, lengths.astype(np.float32))

    @classmethod
    def of_term_vectors(cls, vectors: Ragged) -> "Postings":
        order = vectors.values["term"].argsort(kind="stable")
        terms, sizes = np.unique(vectors.values["term"], return_counts=True)
        rows = Ragged(owners_of(vectors.sizes)[order], starts_of(sizes))
        return cls(terms, rows, vectors.values["weight"][order], vectors.sizes.astype(np.float32))

    def find(self, terms: Array) -> tuple[Ints, Ints]:
        """Where each term's postings start and end. An unknown term has none."""
        starts = self.rows.starts
        first, last = self.terms.searchsorted(terms), self.terms.searchsorted(terms, "right")
        return starts.take(first), starts.take(last)


def have_phrase(tokens: Ragged, rows: Ints, terms: Sequence[int]) -> Mask:
    """Which of these rows of tokens have the terms one after another."""
    wanted = (np.array(terms, np.uint64) << 1).astype(np.uint32)
    sizes = tokens.starts.take(rows + 1) - tokens.starts.take(rows)
    if sizes.sum() < len(tokens.values) / 8:  # Otherwise looking at all rows is quicker.
        tokens = Ragged(tokens.values.take(spanned(tokens.starts, rows)[0]), starts_of(sizes))
        rows = np.arange(len(rows))
    values = tokens.values
    firsts = places = (values == wanted[0]).nonzero()[0]
    for token in wanted[1:]:
        places = places + 1
        pending = np.arange(len(places))
        while len(pending):  # Step over the tokens that take no position.
            at = places.take(pending)
            pending = pending[(at < len(values)) & (values.take(at, mode="clip") & 1 == 1)]
            places[pending] += 1
        following = values.take(places, mode="clip") == token
        firsts, places = firsts[following], places[following]
    owners = tokens.starts.searchsorted(firsts, "right") - 1
    having = np.zeros(len(tokens), bool)
    having[owners[places < tokens.starts.take(owners + 1)]] = True
    return having.take(rows)
