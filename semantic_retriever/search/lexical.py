"""The legs that run on postings: BM25, and learned sparse vectors."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from semantic_retriever.documents import Floats, Ints, Mask
from semantic_retriever.search.context import (
    NO_ITEMS,
    ROW,
    Scale,
    SearchContext,
    best_by_document,
    by_part,
    kth_best,
    look_up,
    passages_of,
    top_k,
    top_of_parts,
)
from semantic_retriever.search.proximity import Proximity
from semantic_retriever.search.queries import LegQuery
from semantic_retriever.segments.arrays import Array, Ragged, distinct
from semantic_retriever.segments.postings import Postings
from semantic_retriever.segments.view import Part
from semantic_retriever.text.analyzers import KeywordQuery
from semantic_retriever.text.term_vectors import term_vector

K1 = 1.2
B = 0.75
#: A match that reaches this share of the highest possible BM25 score is a good one.
_FAIR_SHARE = 0.25
_SPARSE_WEIGHT = 1.6
#: A term with more postings than this in a segment is only looked up for rows that can still win.
_COMMON = 3000
_SATURATING = np.uint16(2**16 - 1)

#: From the postings, some rows and their weights to what those rows score before the boost.
_Weigh = Callable[[Postings, Array, Array], Floats]


class _Term(NamedTuple):
    """One of the query's terms in one segment."""

    number: int
    rows: Array
    weights: Array


class _Statistics(NamedTuple):
    """Of the rows that a scope sees. `frequencies` remembers those of common terms, by part."""

    size: int
    mean_length: float
    frequencies: dict[tuple[int, int], int]
    nbytes: int = 2**14


class _Scorer:
    """Sums one segment's postings. The `deferred` terms are not in `totals` yet."""

    def __init__(self, postings: Postings, terms: list[_Term], boosts: list[float], weigh: _Weigh):
        self._postings, self._boosts, self._weigh = postings, boosts, weigh
        self._totals: Array | None = None
        self._deferred = terms

    def top(self, selected: Mask | None, depth: int) -> tuple[Ints, Floats]:
        """Needs a `weigh` of at most 1, so that a term adds no more than its boost to any row."""
        self._add([term for term in self._deferred if len(term.rows) <= _COMMON])
        while True:
            rows, scores = self._matching(selected)
            if not self._deferred:
                return top_k(rows, scores, depth)
            reach = sum([self._boosts[term.number] for term in self._deferred])
            if (least := kth_best(scores, depth) - 1.001 * reach) > 0:
                rows = rows[scores >= least]
                return top_k(rows, self.score(rows), depth)
            self._add([max(self._deferred, key=lambda term: self._boosts[term.number])])

    def all(self, selected: Mask | None) -> tuple[Ints, Floats]:
        self._add(self._deferred)
        return self._matching(selected)

    def score(self, rows: Ints) -> Floats:
        """0 for a row that has none of the terms."""
        totals = np.zeros(len(rows)) if self._totals is None else self._totals.take(rows)
        if self._deferred:
            wanted = rows.astype(np.int32)
            weights = np.array([look_up(t.rows, t.weights, wanted, 0) for t in self._deferred])
            boosts = np.array([[self._boosts[t.number]] for t in self._deferred], np.float32)
            totals += (self._weigh(self._postings, rows, weights) * boosts).sum(0, np.float64)
        return totals.astype(np.float32)

    def _add(self, terms: list[_Term]) -> None:
        if not terms:
            return
        rows = np.concatenate([term.rows for term in terms], dtype=np.intp)
        weights = np.concatenate([term.weights for term in terms], dtype=np.float32)
        boosts = np.array([self._boosts[term.number] for term in terms], np.float32)
        shares = self._weigh(self._postings, rows, weights)
        shares *= boosts.repeat([len(term.rows) for term in terms])
        totals = np.bincount(rows, shares, len(self._postings.lengths))
        self._totals = totals if self._totals is None else self._totals + totals
        added = {term.number for term in terms}
        self._deferred = [term for term in self._deferred if term.number not in added]

    def _matching(self, selected: Mask | None) -> tuple[Ints, Floats]:
        if self._totals is None:
            return NO_ITEMS, NO_ITEMS.astype(np.float32)
        matching = self._totals > 0
        if selected is not None:
            matching &= selected
        rows = matching.nonzero()[0]
        return rows, self._totals.take(rows).astype(np.float32)


class KeywordLeg:
    """BM25 as Lucene has it. Documents are scored whole, however they were chunked."""

    def __init__(self, context: SearchContext, query: LegQuery) -> None:
        assert isinstance(query.embedding, KeywordQuery)
        self.query = query
        self._context = context
        self._data = context.data(query.field)
        self._constant = query.field.options.value_type in ("match_only_text", "wildcard")
        self._keywords = query.embedding
        weights = query.embedding.weights
        self._terms = np.array(list(weights), np.uint64)
        found = [_find(part, self._terms) for part in self._postings(context.by_document)]
        statistics = self._statistics(context.by_document)
        #: By term, its inverse document frequency times its weight in the query.
        self.boosts = [
            weight * math.log1p((statistics.size - count + 0.5) / (count + 0.5))
            for weight, count in zip(weights.values(), self._counts(found, statistics), strict=True)
        ]
        self._scorers = [
            self._scorer(number, terms, context.by_document) for number, terms in enumerate(found)
        ]

    @property
    def rewards_proximity(self) -> bool:
        keywords = self._keywords
        several = len(keywords.sequence) > 1 or keywords.codes or keywords.phrases
        return bool(several) and not self._constant

    def bonuses(self, passages: Ints) -> tuple[Floats, Floats]:
        """What proximity adds to each of these passages, and to their documents."""
        tokens = [data.keywords.tokens for data in self._data if data.keywords]
        rows = [tokens[item >> 32][item & ROW] for item in passages.tolist()]
        return Proximity(self._keywords, self.boosts).bonuses(Ragged.of_bytes(rows, np.uint32))

    def top(self, depth: int) -> tuple[Ints, Floats]:
        tops = []
        for number, (part, scorer) in enumerate(
            zip(self._context.selected, self._scorers, strict=True)
        ):
            if part.size:
                selected = self._mask(number, part, self._context.by_document)
                rows, scores = (
                    scorer.all(selected) if self._constant else scorer.top(selected, depth)
                )
                tops.append((number, rows, np.sign(scores) if self._constant else scores))
        return top_of_parts(tops, depth)

    def score(self, items: Ints) -> Floats:
        scores = by_part(items, lambda number, rows: self._scorers[number].score(rows))
        scores[scores == 0] = np.nan
        return np.sign(scores) if self._constant else scores

    def score_passages(self, number: int, rows: Ints) -> Floats:
        terms = _find(self._postings(by_document=False)[number], self._terms)
        return self._scorer(number, terms, by_document=False).score(rows)

    def scale(self, best: float) -> Scale:
        """The best match counts 1, unless it has only the query's least telling words."""
        return Scale(0, 1 / max(best, _FAIR_SHARE * self.highest))

    @property
    def highest(self) -> float:
        """The score that the query's words can approach."""
        return 1 if self._constant else sum(self.boosts)

    def _scorer(self, number: int, terms: list[_Term], by_document: bool) -> _Scorer:
        """A quoted phrase is one more term, which can weigh as much as all the words together."""
        data, boosts = self._data[number], self.boosts
        assert data.keywords
        for phrase in self._keywords.phrases:
            rows = data.keywords.passages_with(phrase)
            rows = distinct(data.owners.take(rows)) if by_document else rows
            terms = [*terms, _Term(len(boosts), rows, np.full(len(rows), _SATURATING))]
            boosts = [*boosts, self.highest * self._keywords.emphasis]
        postings = data.keywords.documents if by_document else data.keywords.passages
        weigh = partial(_saturation, self._statistics(by_document).mean_length)
        return _Scorer(postings, terms, boosts, weigh)

    def _postings(self, by_document: bool) -> list[Postings]:
        keywords = [data.keywords for data in self._data if data.keywords]
        return [found.documents if by_document else found.passages for found in keywords]

    def _mask(self, number: int, part: Part, by_document: bool) -> Mask | None:
        return part.mask if by_document else passages_of(self._data[number], part)

    def _statistics(self, by_document: bool) -> _Statistics:
        def compute() -> _Statistics:
            size, total = 0, 0.0
            for number, postings in enumerate(self._postings(by_document)):
                visible = self._mask(number, view.parts[number], by_document)
                lengths = postings.lengths if visible is None else postings.lengths * visible
                size += int(np.count_nonzero(lengths > 0))
                total += float(lengths.sum(dtype=np.float64))
            return _Statistics(size, total / max(1, size), {})

        view = self._context.view
        return view.remember((self.query.field.id, by_document), compute)

    def _counts(self, found: list[list[_Term]], statistics: _Statistics) -> list[int]:
        """In how many visible rows each term occurs."""
        counts, known = [0] * len(self._terms), statistics.frequencies
        for number, (part, terms) in enumerate(zip(self._context.view.parts, found, strict=True)):
            visible = self._mask(number, part, self._context.by_document)
            for term in terms:
                count = len(term.rows)
                if visible is not None:
                    key = number, int(self._terms[term.number])
                    count = known.get(key) or int(np.count_nonzero(visible.take(term.rows)))
                    if len(term.rows) > _COMMON:
                        known[key] = count
                counts[term.number] += count
        return counts


class SparseLeg:
    """The dot product of token weights. A document scores as its best passage."""

    def __init__(self, context: SearchContext, query: LegQuery) -> None:
        assert isinstance(query.embedding, dict)
        self.query = query
        vector = term_vector({token: w for token, w in query.embedding.items() if w > 0})
        terms, boosts = np.ascontiguousarray(vector["term"]), vector["weight"].tolist()
        self._scorers, self._found = [], []
        for part, data in zip(context.selected, context.data(query.field), strict=True):
            assert data.sparse
            scorer = _Scorer(data.sparse, _find(data.sparse, terms), boosts, lambda _, __, w: w)
            rows, scores = scorer.all(passages_of(data, part))
            if context.by_document:
                documents, scores = best_by_document(data, rows, scores)
                rows = rows if documents is None else documents
            self._scorers.append(scorer)
            self._found.append((rows, scores))

    def top(self, depth: int) -> tuple[Ints, Floats]:
        tops = [(number, *top_k(*found, depth)) for number, found in enumerate(self._found)]
        return top_of_parts(tops, depth)

    def score(self, items: Ints) -> Floats:
        return by_part(items, lambda number, rows: look_up(*self._found[number], rows))

    def score_passages(self, number: int, rows: Ints) -> Floats:
        return self._scorers[number].score(rows)

    def scale(self, best: float) -> Scale:
        return Scale(0, _SPARSE_WEIGHT / best)


def _find(postings: Postings, terms: Array) -> list[_Term]:
    starts, ends = postings.find(terms)
    rows, weights = postings.rows.values, postings.weights
    spans = enumerate(zip(starts.tolist(), ends.tolist(), strict=True))
    return [
        _Term(n, rows[start:end], weights[start:end]) for n, (start, end) in spans if start < end
    ]


def _saturation(mean_length: float, postings: Postings, rows: Array, counts: Array) -> Floats:
    norms = postings.lengths.take(rows)
    norms *= K1 * B / (mean_length or 1)
    norms += K1 * (1 - B)
    saturated: Floats = counts / (counts + norms)
    return saturated
