"""An inverted index over hashed terms. It serves BM25 and learned sparse vectors alike."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, repeat
from operator import add, sub

import numpy as np

from semantic_retriever.documents import Floats, Ints, Mask
from semantic_retriever.segments.arrays import (
    Array,
    Ragged,
    firsts_of,
    order_of_hashes,
    owners_of,
    spanned,
    starts_of,
)
from semantic_retriever.text.analyzers import BREAK

_MOST_OCCURRENCES = 2**16 - 1
#: For a term in this share of the rows, and this many, a count for every row is quicker to score.
_COMMON_SHARE, _LEAST_COMMON = 0.2, 2000


@dataclass(slots=True)
class Gathered:
    """The postings of a query's terms, end to end. `sizes` says how many each term has there.

    Those in `common` have none, and in their place a weight for every row, by the term's number.
    `holders` says how many rows have each term.
    """

    rows: Ints
    weights: Floats
    sizes: list[int]
    common: dict[int, Array]
    holders: list[int]

    def counts(self, visible: Mask | None) -> list[int]:
        """In how many of the visible rows each term occurs."""
        if visible is None:
            return self.holders
        seen = visible.take(self.rows).nonzero()[0]
        ends = seen.searchsorted([0, *accumulate(self.sizes)]).tolist()
        counts = list(map(sub, ends[1:], ends))
        for number, line in self.common.items():
            counts[number] = int(np.count_nonzero(line * visible))
        return counts


@dataclass(frozen=True, eq=False)
class Postings:
    """`rows` has the rows of each of the sorted `terms`, and `weights` runs beside its values.

    `lengths` counts the words of each row. `table` has the weights of the `common` terms once
    more, a line for each.
    """

    terms: Array
    rows: Ragged
    weights: Array
    lengths: Floats
    common: Array
    table: Array

    @classmethod
    def of(cls, terms: Array, rows: Ragged, weights: Array, lengths: Floats) -> "Postings":
        """Whole numbers get the narrowest type that holds them."""
        common = np.zeros(0, np.intp)
        if weights.dtype.kind != "f":
            weights = weights.astype(np.min_scalar_type(weights.max(initial=0)))
            common = (rows.sizes > max(_LEAST_COMMON, _COMMON_SHARE * len(lengths))).nonzero()[0]
        table = np.zeros((len(common), len(lengths)), weights.dtype)
        for line, start, end in zip(
            table, rows.starts[common], rows.starts[common + 1], strict=True
        ):
            line[rows.values[start:end]] = weights[start:end]
        rows = Ragged(rows.values.astype(np.min_scalar_type(len(lengths))), rows.starts)
        return cls(terms, rows, weights, lengths, terms[common], table)

    @classmethod
    def of_tokens(cls, tokens: Ragged) -> "Postings":
        """The weights are the terms' frequencies."""
        owners, values = owners_of(tokens.sizes), tokens.values
        lengths = np.bincount(owners[values & 1 == 0], minlength=len(tokens))
        kept = values != BREAK
        order = order_of_hashes(terms := values[kept] >> 1)
        terms, owners = terms.take(order), owners[kept].take(order)
        opening = firsts_of(terms)
        pairs = (opening | firsts_of(owners)).nonzero()[0]
        starts = np.append(opening.take(pairs).nonzero()[0], len(pairs))
        weights = np.minimum(np.diff(pairs, append=len(terms)), _MOST_OCCURRENCES)
        rows = Ragged(owners.take(pairs), starts)
        return cls.of(terms[opening], rows, weights, lengths.astype(np.float32))

    @classmethod
    def of_term_vectors(cls, vectors: Ragged) -> "Postings":
        order = vectors.values["term"].argsort(kind="stable")
        terms, sizes = np.unique(vectors.values["term"], return_counts=True)
        rows = Ragged(owners_of(vectors.sizes)[order], starts_of(sizes))
        weights = vectors.values["weight"][order]
        return cls.of(terms, rows, weights, vectors.sizes.astype(np.float32))

    def find(self, terms: list[int]) -> list[slice]:
        """Where each term's postings lie. They end where those of the next hash would start."""
        wanted = np.array([*terms, *map(add, terms, repeat(1))], np.uint64)
        ends = self.rows.starts.take(self.terms.searchsorted(wanted)).tolist()
        return list(map(slice, ends, ends[len(terms) :]))

    def among(self, terms: Array) -> Array:
        """Those of many terms that occur here."""
        places = self.terms.searchsorted(terms)
        return (
            terms[self.terms.take(places, mode="clip") == terms] if len(self.terms) else terms[:0]
        )

    def gather(self, terms: list[int], more: Iterable[tuple[Array, Array]] = ()) -> Gathered:
        """`more` has the rows and weights of further terms."""
        spans, common = [*self.find(terms), slice(0)], {}  # NumPy cannot join no arrays at all.
        holders = [span.stop - span.start for span in spans[:-1]]
        for number, term in enumerate(terms) if self._lines else ():
            if term in self._lines:
                common[number], spans[number] = self._lines[term], slice(0)
        *rows, no_rows = map(self.rows.values.__getitem__, spans)
        weights = list(map(self.weights.__getitem__, spans))
        for own, counts in more:
            rows.append(own)
            weights.append(counts)
        joined = np.concatenate([*rows, no_rows], dtype=np.intp)
        sizes = list(map(len, rows))
        return Gathered(joined, np.concatenate(weights, dtype=np.float32), sizes, common, holders)

    @cached_property
    def _lines(self) -> dict[int, Array]:
        return dict(zip(self.common.tolist(), self.table, strict=True))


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
