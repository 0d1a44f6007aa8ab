"""The legs that run on postings: BM25, and learned sparse vectors."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from semantic_retriever.documents import Floats, Ints
from semantic_retriever.ledger.rows import Passages
from semantic_retriever.search.leg import Scale, SearchContext, leaders, look_up
from semantic_retriever.search.queries import LegQuery
from semantic_retriever.segments.postings import Matches
from semantic_retriever.segments.view import Blob
from semantic_retriever.text.bags import TermVector, bag

K1 = 1.2
B = 0.75
#: A match that reaches this share of the highest possible BM25 score is a good one.
_FAIR_SHARE = 0.25
_SPARSE_WEIGHT = 1.6


class _Found(NamedTuple):
    """The query's postings in the segment that has the rows `place`, and all its rows' lengths."""

    place: slice
    matches: Matches
    lengths: Floats


class _Corpus(NamedTuple):
    size: int
    mean_length: float
    nbytes: int = 0


class _PostingsLeg:
    def __init__(self, query: LegQuery) -> None:
        self.query = query
        assert isinstance(query.embedding, dict)
        self._bag = bag({term: weight for term, weight in query.embedding.items() if weight > 0})
        self._items: Ints = np.zeros(0, np.int64)
        self._scores: Floats = np.zeros(0, np.float32)

    def top(self, depth: int) -> Ints:
        return leaders(self._items, self._scores, depth)

    def score(self, items: Ints) -> Floats:
        return look_up(self._items, self._scores, items)

    def _find(self, ground: SearchContext, blob: Blob) -> tuple[list[_Found], Ints]:
        """The postings to score, and in how many visible rows each term occurs."""
        view, layer = ground.view, self.query.layer
        visible, self._selected = ground.visible, ground.selected
        places = [place for _, place in view.roster.slices()]
        if blob != "whole_terms":
            layout = view.layout(layer)
            visible, self._selected = layout.spread(visible), layout.spread(ground.selected)
            places = layout.slices
        terms = np.ascontiguousarray(self._bag["term"])
        frequencies = np.zeros(len(terms), np.int64)
        found = []
        for segment, place in zip(view.roster.segments, places, strict=True):
            postings = view.postings(segment, layer, blob)
            matches = postings.matches(terms)
            frequencies += matches.counts_among(visible[place])
            selected = self._selected[place]
            if 2 * np.count_nonzero(selected) < len(selected):  # Or sifting costs what it saves.
                matches = matches.among(selected)
            found.append(_Found(place, matches, postings.lengths))
        return found, frequencies

    def _sum(self, found: list[_Found], boosts: Floats, weigh: Callable[[_Found], Floats]) -> None:
        """Score each selected row: over its postings, the weight times the term's boost."""
        totals = np.empty(len(self._selected), np.float32)
        for part in found:
            shares = weigh(part) * boosts.repeat(part.matches.counts)
            totals[part.place] = np.bincount(part.matches.rows, shares, len(part.lengths))
        self._items = np.flatnonzero((totals > 0) & self._selected)
        self._scores = totals.take(self._items)

    def _shared(self, entries: TermVector) -> Floats:
        """The weight of each of the query's terms in a bag."""
        order = entries["term"].argsort()
        found = look_up(entries["term"][order], entries["weight"][order], self._bag["term"])
        return np.nan_to_num(found)


class KeywordLeg(_PostingsLeg):
    """BM25 as Lucene has it. Documents are scored whole, however they were chunked."""

    def __init__(self, ground: SearchContext, query: LegQuery) -> None:
        super().__init__(query)
        if not len(self._bag):
            return
        # Where each document is one passage, both units share one set of postings.
        whole = ground.by_document or ground.view.layout(query.layer).one_each
        blob: Blob = "whole_terms" if whole else "terms"
        key = (ground.scope_key, query.layer.id, blob)
        corpus = ground.view.remember(key, lambda: self._corpus(ground, blob))
        found, frequencies = self._find(ground, blob)
        idf = np.log1p((corpus.size - frequencies + 0.5) / (frequencies + 0.5))
        self._boosts = (self._bag["weight"] * idf).astype(np.float32)

        def saturated(part: _Found) -> Floats:
            lengths = part.lengths.take(part.matches.rows)
            return _saturation(part.matches.weights, lengths, corpus.mean_length)

        self._sum(found, self._boosts, saturated)
        self._ceiling = float(self._boosts.sum())
        if query.layer.options.value_type in ("match_only_text", "wildcard"):
            self._scores, self._ceiling = np.ones_like(self._scores), 1

    def scale(self, best: float) -> Scale:
        """The best match counts 1, unless it has only the query's least telling words."""
        return Scale(0, 1 / max(best, _FAIR_SHARE * self._ceiling))

    def passage_scores(self, passages: Passages, score: float) -> Floats:
        bags = passages.bags("terms")
        lengths = np.array([[one["weight"].sum()] for one in bags])
        counts = np.array([self._shared(one) for one in bags])
        scores: Floats = _saturation(counts, lengths, float(lengths.mean())) @ self._boosts
        return scores * (score / (scores.max() or 1))

    def _corpus(self, ground: SearchContext, blob: Blob) -> _Corpus:
        view, layer = ground.view, self.query.layer
        lengths = np.concatenate(
            [view.postings(s, layer, blob).lengths for s in view.roster.segments]
        )
        visible = ground.visible
        lengths *= visible if blob == "whole_terms" else view.layout(layer).spread(visible)
        size = int(np.count_nonzero(lengths > 0))
        return _Corpus(size, float(lengths.sum(dtype=np.float64)) / max(1, size))


class SparseLeg(_PostingsLeg):
    """The dot product of token weights. A document scores as its best passage."""

    def __init__(self, ground: SearchContext, query: LegQuery) -> None:
        super().__init__(query)
        if not len(self._bag):
            return
        found, _ = self._find(ground, "vectors")
        self._sum(found, self._bag["weight"], lambda part: part.matches.weights)
        if ground.by_document:
            self._items, self._scores = ground.view.layout(query.layer).best(
                self._items, self._scores
            )

    def scale(self, best: float) -> Scale:
        return Scale(0, _SPARSE_WEIGHT / best)

    def passage_scores(self, passages: Passages, score: float) -> Floats:
        weights = self._bag["weight"]
        return np.array([self._shared(one) @ weights for one in passages.bags("vectors")])


def _saturation(counts: Floats, lengths: Floats, mean_length: float) -> Floats:
    return counts / (counts + lengths * np.float32(K1 * B / (mean_length or 1)) + K1 * (1 - B))
