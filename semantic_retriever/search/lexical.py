"""The legs that run on postings: BM25, and learned sparse vectors."""

import math
from collections.abc import Iterable
from functools import cached_property, partial
from itertools import repeat
from operator import mul
from typing import NamedTuple

import numpy as np

from semantic_retriever.documents import Floats, Ints, Mask
from semantic_retriever.search import constants
from semantic_retriever.search.candidates import Block, Candidates
from semantic_retriever.search.constants import K1, B
from semantic_retriever.search.queries import LegQuery, priors_of
from semantic_retriever.segments.arrays import Array, distinct
from semantic_retriever.segments.postings import Postings
from semantic_retriever.segments.segment import Keywords
from semantic_retriever.segments.view import Part
from semantic_retriever.text.analyzers import KeywordQuery
from semantic_retriever.text.term_vectors import term_vector

#: A term with more postings than this is only looked up for the rows that can still win.
_COMMON = 10_000
#: If under this share of the rows are candidates, every term is looked up for those alone.
_FEW = 1 / 64
_SATURATING = 2**16 - 1

#: A term's rows in one segment, and its weight in each.
_Found = tuple[Array, Array]


class _Statistics(NamedTuple):
    """Of the rows that a scope sees, among `all_rows`. `counts` remembers those of common terms."""

    all_rows: int
    size: int
    mean_length: float
    masks: list[Mask | None]
    counts: dict[tuple[int, int], int]
    nbytes: int


class KeywordLeg:
    """BM25 as Lucene has it. Documents are scored whole, however they were chunked."""

    nothing = 0.0

    def __init__(self, candidates: Candidates, query: LegQuery) -> None:
        assert isinstance(query.embedding, KeywordQuery)
        self.query, self.keywords = query, query.embedding
        self._candidates, self._field = candidates, query.field
        self.constant = query.field.options.value_type in ("match_only_text", "wildcard")
        view, terms = candidates.view, list(self.keywords.weights)
        self._statistics = view.remember((self._field.id, candidates.by_document), self._measure)
        hashes = np.array(terms, np.uint64)
        self._found = [_find(self._postings(part), hashes) for part in view.parts]
        self.size = size = self._statistics.size
        self.mean_length = self._statistics.mean_length
        self._holders = counts = dict(zip(terms, self._counts(terms), strict=True))
        #: By term, its inverse document frequency times its weight in the query.
        self.boosts = self._plain = [
            weight * math.log1p((size - counts[term] + 0.5) / (counts[term] + 0.5))
            for term, weight in self.keywords.weights.items()
        ]
        if priors := self.keywords.priors:
            # Where texts have "wifi", nothing is lacking of "Wi-Fi", although none has "wi".
            moot = {
                term
                for own, others in self.keywords.respelt
                if any(map(counts.get, others)) or all(map(counts.get, own))
                for term in own + others
                if not counts[term]
            }
            triples = zip(terms, self._plain, priors, strict=True)
            self.boosts = [boost * prior * (term not in moot) for term, boost, prior in triples]
        #: The score that the query's words can approach.
        self.highest = 1 if self.constant else sum(self.boosts)
        if self.keywords.phrases or self.keywords.synonyms:
            self._add_phrases(terms)
        self._totals: dict[int, Floats] = {}
        self._pending = list(range(len(self.boosts)))
        self._known: Floats | None = None

    def bounds(self, depth: int) -> tuple[Floats, bool]:
        """A term adds less than its boost to any row, so common ones can wait."""
        all_rows = self._statistics.all_rows
        if self._pending and self._candidates.size < _FEW * (all_rows - _COMMON):
            self._known = self._candidates.at(np.arange(self._candidates.size), self._completed)
            self._pending = []
        wanted = self._pending
        if all_rows > _COMMON and not self.constant:
            wanted = [n for n in wanted if max([len(own[n][0]) for own in self._found]) <= _COMMON]
        while True:
            if wanted or self._known is None:
                self._add(wanted)
                self._known = self._candidates.each(self._added)
            if not self._pending:
                return self._known, True
            reach = 1.001 * sum([self.boosts[n] for n in self._pending])
            if np.count_nonzero(self._known > reach) >= depth:
                return self._known + reach, False
            wanted = [max(self._pending, key=self.boosts.__getitem__)]

    def scores(self, places: Ints) -> Floats:
        if self._known is not None and not self._pending:
            return self._known.take(places)
        return self._candidates.at(places, self._completed)

    def plain_scores(self, places: Ints) -> Floats:
        """Without the priors."""
        if self.boosts is self._plain:
            return self.scores(places)
        scores = self._candidates.at(
            places, partial(self._looked_up, range(len(self._plain)), self._plain)
        )
        return np.sign(scores) if self.constant else scores

    def scale(self) -> tuple[float, float]:
        return 0, constants.KEYWORD / (self.highest or 1)

    @cached_property
    def telling(self) -> dict[int, float]:
        """By term its boost with the prior, also where BM25 itself goes without."""
        priors = repeat(1) if self.keywords.priors else priors_of(self.keywords)
        return dict(zip(self._holders, map(mul, self.boosts, priors), strict=False))

    def attainable(self) -> float:
        """The share of `highest` that is left without the common words that no text has."""
        pairs = zip(self._holders.items(), self.boosts, strict=False)
        lost = sum([boost - self.telling[term] for (term, count), boost in pairs if not count])
        return 1 - lost / self.highest if lost and not self.constant else 1

    def _add(self, numbers: list[int]) -> None:
        boosts = np.array([self.boosts[n] for n in numbers], np.float32)
        for block in filter(self.covers, self._candidates.blocks) if numbers else ():
            own, lengths = self._found[block.number], self._postings(block.part).lengths
            each, counts = zip(*[own[n] for n in numbers], strict=True)
            rows = np.concatenate(each, dtype=np.intp)
            shares = self._saturation(lengths.take(rows), np.concatenate(counts, dtype=np.float32))
            shares *= boosts.repeat(list(map(len, each)))
            if block.number not in self._totals:
                self._totals[block.number] = np.zeros(len(lengths), np.float32)
            np.add.at(self._totals[block.number], rows, shares)
        self._pending = sorted({*self._pending} - {*numbers})

    def _added(self, block: Block, rows: Ints | None) -> Floats:
        if (totals := self._totals.get(block.number)) is None or not self.covers(block):
            return np.zeros(block.size if rows is None else len(rows), np.float32)
        totals = totals if rows is None else totals.take(rows)
        return np.sign(totals) if self.constant else totals

    def _completed(self, block: Block, rows: Ints) -> Floats:
        totals = self._added(block, rows) + self._looked_up(self._pending, self.boosts, block, rows)
        return np.sign(totals) if self.constant else totals

    def _looked_up(
        self, numbers: Iterable[int], boosts: list[float], block: Block, rows: Ints
    ) -> Floats:
        own = self._found[block.number]
        numbers = [n for n in numbers if len(own[n][0])]
        if not numbers or not self.covers(block):
            return np.zeros(len(rows), np.float32)
        wanted, found, weights = rows.astype(np.int32), [], []
        for holders, counts in map(own.__getitem__, numbers):
            places = holders.searchsorted(wanted)
            found.append(holders.take(places, mode="clip"))
            weights.append(counts.take(places, mode="clip"))
        counts = np.array(weights, np.float32) * (np.array(found) == wanted)
        shares = self._saturation(self._postings(block.part).lengths.take(rows), counts)
        shares *= np.array([[boosts[n]] for n in numbers], np.float32)
        totals: Floats = np.add.reduce(shares, dtype=np.float64).astype(np.float32)
        return totals

    def _saturation(self, lengths: Floats, counts: Floats) -> Floats:
        lengths *= K1 * B / (self.mean_length or 1)
        lengths += K1 * (1 - B)
        saturated: Floats = counts / (counts + lengths)
        return saturated

    def _add_phrases(self, terms: list[int]) -> None:
        """A quoted phrase is one more term, which can weigh as much as all the words together.

        So is each synonym, which weighs a share of the word that it stands for.
        """
        keywords, priors = self.keywords, self.boosts is not self._plain
        for boosts in [self._plain, self.boosts][: 1 + priors]:
            by_term = dict(zip(terms, boosts, strict=True))
            boosts += [sum(by_term.values()) * keywords.emphasis] * len(keywords.phrases)
            for word, _ in keywords.synonyms:
                boosts.append(constants.SYNONYM * sum([by_term[term] for term in {*word}]))
        phrases = [(phrase, _SATURATING) for phrase in keywords.phrases]
        for phrase, count in [*phrases, *((other, 1) for _, other in keywords.synonyms)]:
            for part, found in zip(self._candidates.view.parts, self._found, strict=True):
                rows = self.index(part).passages_with(phrase).astype(np.int32)
                if self._candidates.by_document:
                    rows = distinct(part.segment.fields[self._field.path].owners.take(rows))
                found.append((rows, np.full(len(rows), count, np.uint16)))

    def covers(self, block: Block) -> bool:
        return block.field is None or block.field is self._field

    def index(self, part: Part) -> Keywords:
        keywords = part.segment.fields[self._field.path].keywords
        assert keywords
        return keywords

    def _postings(self, part: Part) -> Postings:
        keywords = self.index(part)
        return keywords.documents if self._candidates.by_document else keywords.passages

    def _measure(self) -> _Statistics:
        rows, size, total, masks, nbytes = 0, 0, 0.0, list[Mask | None](), 2**14
        for part in self._candidates.view.parts:
            lengths, visible = self._postings(part).lengths, part.mask
            if visible is not None:
                if not self._candidates.by_document:
                    visible = part.segment.fields[self._field.path].spread(visible)
                lengths, nbytes = lengths * visible, nbytes + len(visible)
            masks.append(visible)
            rows += len(lengths)
            size += int(np.count_nonzero(lengths > 0))
            total += float(lengths.sum(dtype=np.float64))
        return _Statistics(rows, size, total / max(1, size), masks, {}, nbytes)

    def _counts(self, terms: list[int]) -> list[int]:
        """In how many visible rows each term occurs."""
        counts, known = [0] * len(terms), self._statistics.counts
        for part, (visible, found) in enumerate(
            zip(self._statistics.masks, self._found, strict=True)
        ):
            for number, (rows, _) in enumerate(found):
                if visible is None or not len(rows):
                    counts[number] += len(rows)
                elif len(rows) <= _COMMON:
                    counts[number] += int(np.count_nonzero(visible.take(rows)))
                else:
                    if (key := (part, terms[number])) not in known:
                        known[key] = int(np.count_nonzero(visible.take(rows)))
                    counts[number] += known[key]
        return counts


class SparseLeg:
    """The dot product of token weights. A document scores as its best passage."""

    nothing = 0.0

    def __init__(self, candidates: Candidates, query: LegQuery) -> None:
        assert isinstance(query.embedding, dict)
        self.query = query
        vector = term_vector({token: w for token, w in query.embedding.items() if w > 0})
        terms, self._boosts = np.ascontiguousarray(vector["term"]), vector["weight"]

        def dots(block: Block, rows: Ints | None) -> Floats:
            postings = block.part.segment.fields[query.field.path].sparse
            assert postings
            totals = np.zeros(len(postings.lengths))
            for boost, (own, weights) in zip(self._boosts, _find(postings, terms), strict=True):
                totals[own] += weights * boost
            return (totals if rows is None else totals.take(rows)).astype(np.float32)

        best = candidates.each(lambda b, rows: b.best(query.field, rows, partial(dots, b)))
        self._scores: Floats = np.maximum(best, 0)

    def bounds(self, depth: int) -> tuple[Floats, bool]:
        return self._scores, True

    def scores(self, places: Ints) -> Floats:
        return self._scores.take(places)

    def scale(self) -> tuple[float, float]:
        return 0, constants.SPARSE / (float(self._boosts.sum()) or 1)


def _find(postings: Postings, terms: Array) -> list[_Found]:
    starts, ends = postings.find(terms)
    rows, weights = postings.rows.values, postings.weights
    spans = zip(starts.tolist(), ends.tolist(), strict=True)
    return [(rows[start:end], weights[start:end]) for start, end in spans]
