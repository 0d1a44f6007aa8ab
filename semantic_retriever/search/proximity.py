"""How closely a passage has the query's words: in one sentence, side by side, or as a code."""

from itertools import pairwise

import numpy as np

from semantic_retriever.documents import Floats, Ints
from semantic_retriever.search.context import look_up
from semantic_retriever.segments.arrays import Array, Ragged, distinct
from semantic_retriever.segments.postings import have_phrase
from semantic_retriever.text.analyzers import BREAK, KeywordQuery

#: A document is sought for its subject more than for one sentence, so closeness counts for less.
_DOCUMENT_SHARE = 0.3
#: Models hardly tell one code from another, so this is about all that a dense leg can add.
_EXACT_WEIGHT = 1.5
#: A code that only one of the best passages has names that passage, so it counts this many times.
#: Among similar passages the dense leg's scores lie far apart, and the code has to outweigh that.
_SOLE_HOLDER = 4
_TERM_BITS = 2**31 - 1


class Proximity:
    """`boosts` has the importance of each of the query's terms."""

    def __init__(self, query: KeywordQuery, boosts: list[float]) -> None:
        total, self._phrases = sum(boosts), query.phrases
        shares = {t & _TERM_BITS: b / total for t, b in zip(query.weights, boosts, strict=True)}
        numbers = {term: number for number, term in enumerate(sorted(shares))}
        self._terms = np.array(list(numbers), np.uint32)
        self._shares = np.array([shares[term] for term in numbers])
        pairs = {
            numbers[first] * len(numbers) + numbers[second]: shares[first] + shares[second]
            for first, second in pairwise(term & _TERM_BITS for term in query.sequence)
        }
        self._pairs = np.array(sorted(pairs), np.int64)
        self._pair_shares = np.array([pairs[p] for p in sorted(pairs)]) / sum(pairs.values())
        self._codes = {numbers[code & _TERM_BITS] for code in query.codes}
        sought = max(1, len(self._codes) + len(self._phrases))
        self._exact_weight = _EXACT_WEIGHT * query.emphasis / sought

    def bonuses(self, passages: Ragged) -> tuple[Floats, Floats]:
        """From the tokens of some passages, what each adds to its own score and to its document's.

        Closeness is the squared share of the query in the best sentence, plus the share of the
        query's neighbouring words that are neighbours there too.
        """
        tokens, count = passages.values, len(passages)
        terms = self._terms.searchsorted(words := tokens >> 1)
        places = (self._terms.take(terms, mode="clip") == words).nonzero()[0]
        terms, owners = terms.take(places), passages.starts[1:].searchsorted(places, "right")
        closeness, exact = np.zeros((2, count), np.float32)
        if len(self._pairs) and len(places):
            sentences = (tokens == BREAK).nonzero()[0].searchsorted(places) + owners
            in_sentence = self._sums(sentences, terms, self._shares, 0).take(sentences)
            np.maximum.at(closeness, owners, (in_sentence * in_sentence).astype(np.float32))
            stacked = (tokens & 1).nonzero()[0]
            own = (tokens.take(places) & 1 == 0).nonzero()[0]
            positions = (places - stacked.searchsorted(places) + sentences).take(own)
            adjacent = (positions[1:] - positions[:-1] == 1).nonzero()[0]
            first, second = own.take(adjacent), own.take(adjacent + 1)
            pairs = terms.take(first) * len(self._terms) + terms.take(second)
            numbers = look_up(self._pairs, np.arange(len(self._pairs)), pairs, -1).astype(np.int64)
            known = numbers >= 0
            closeness += self._sums(owners[first[known]], numbers[known], self._pair_shares, count)
        for code in self._codes:
            holders = distinct(owners[terms == code])
            exact[holders] += max(1, _SOLE_HOLDER / max(1, len(holders)))
        for phrase in self._phrases:
            exact += have_phrase(passages, np.arange(count), phrase)
        exact *= self._exact_weight
        return closeness + exact, _DOCUMENT_SHARE * closeness + exact

    @staticmethod
    def _sums(groups: Ints, members: Ints, shares: Array, size: int) -> Array:
        """For each group, the sum of the shares of its distinct members."""
        groups, members = np.divmod(distinct(groups * len(shares) + members), len(shares))
        return np.bincount(groups, shares.take(members), size)
