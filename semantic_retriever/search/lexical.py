"""The legs that run on postings: BM25, and learned sparse vectors."""

import math
from functools import cached_property, partial
from itertools import filterfalse, repeat
from operator import add, mul
from typing import NamedTuple

import numpy as np

from semantic_retriever.documents import Floats, Ints, Mask
from semantic_retriever.search import constants
from semantic_retriever.search.candidates import Block, Candidates, Leg
from semantic_retriever.search.constants import K1, B
from semantic_retriever.search.queries import LegQuery, priors_of
from semantic_retriever.segments.arrays import Array, distinct
from semantic_retriever.segments.postings import Gathered, Postings
from semantic_retriever.segments.view import Part
from semantic_retriever.text.analyzers import KeywordQuery
from semantic_retriever.text.term_vectors import term_vector

#: From this many on, it pays to drop the postings of other rows before the rest are scored.
_MANY_POSTINGS = 1500
#: A phrase counts as if it occurred this often, so that it gives all of its weight.
_SATURATING = 2**16 - 1


class _Statistics(NamedTuple):
    """Of the rows that a scope sees. `masks` has those of each part."""

    size: int
    mean_length: float
    masks: list[Mask | None]
    nbytes: int


class KeywordLeg(Leg):
    """BM25 as Lucene has it. Documents are scored whole, however they were chunked."""

    nothing = 0.0

    def __init__(self, candidates: Candidates, query: LegQuery) -> None:
        keywords = query.embedding
        assert isinstance(keywords, KeywordQuery)
        self.query, self.keywords, self._candidates = query, keywords, candidates
        self.constant = query.field.options.value_type in ("match_only_text", "wildcard")
        view, terms = candidates.view, list(keywords.weights)
        name = query.field.id, candidates.by_document
        self.size, self.mean_length, masks, _ = view.remember(name, self._statistics)
        self._found: list[tuple[Floats, Gathered]] = []
        held, self._phrased = [0] * len(terms), bool(keywords.phrases or keywords.synonyms)
        for part, visible in zip(view.parts, masks, strict=True):
            postings = self._postings(part)
            found = postings.gather(terms, self._phrases(part) if self._phrased else ())
            self._found.append((postings.lengths, found))
            held = list(map(add, held, found.counts(visible)))
        self._holders = counts = dict(zip(terms, held, strict=True))
        #: By term, its inverse document frequency times its weight in the query.
        self.boosts = self._plain = [
            weight * math.log((self.size + 1) / (count + 0.5))
            for weight, count in zip(keywords.weights.values(), held, strict=True)
        ]
        if keywords.priors:
            # Where texts have "wifi", nothing is lacking of "Wi-Fi", although none has "wi".
            moot = set[int]()
            for own, others in keywords.respelt:
                if any(map(counts.get, others)) or all(map(counts.get, own)):
                    moot.update(filterfalse(counts.get, own + others))
            triples = zip(terms, self._plain, keywords.priors, strict=True)
            self.boosts = [boost * prior * (term not in moot) for term, boost, prior in triples]
        #: The score that the query's words can approach.
        self.highest = 1 if self.constant else sum(self.boosts)
        self.known = candidates.at(None, partial(self._scored, self.boosts))

    def plain_scores(self, places: Ints) -> Floats:
        """Without the priors."""
        if self.boosts is self._plain:
            return self.known.take(places)
        return self._candidates.at(places, partial(self._scored, self._plain))

    def scale(self) -> tuple[float, float]:
        return 0, constants.KEYWORD / (self.highest or 1)

    @cached_property
    def telling(self) -> dict[int, float]:
        """By term its boost with the prior, also where BM25 itself goes without."""
        priors = repeat(1) if self.keywords.priors else priors_of(self.keywords)
        return dict(zip(self._holders, map(mul, self.boosts, priors), strict=True))

    def attainable(self) -> float:
        """The share of `highest` that is left without the common words that no text has."""
        pairs = zip(self._holders.items(), self.boosts, strict=True)
        lost = sum([boost - self.telling[term] for (term, count), boost in pairs if not count])
        return 1 - lost / self.highest if lost and not self.constant else 1

    def _scored(self, boosts: list[float], block: Block, rows: Ints | None) -> Floats:
        if block.field and block.field is not self.query.field:
            return np.zeros(block.size if rows is None else len(rows), np.float32)
        if self._phrased:
            boosts = boosts + self._phrase_boosts(dict(zip(self._holders, boosts, strict=True)))
        lengths, found = self._found[block.number]
        slope, base = K1 * B / (self.mean_length or 1), K1 * (1 - B)
        held, counts = found.rows, found.weights
        factors = np.array(boosts, np.float32).repeat(found.sizes)
        if rows is not None and len(held) > _MANY_POSTINGS and 4 * len(rows) < len(lengths):
            (numbers := np.zeros(len(lengths), np.intp))[rows] = np.arange(1, len(rows) + 1)
            own = ((slots := numbers.take(held)) > 0).nonzero()[0]
            held, counts, factors = held.take(own), counts.take(own), factors.take(own)
            slots, size, kept = slots.take(own) - 1, len(rows), None
        else:
            slots, size, kept = held, len(lengths), rows
        shares = counts / (lengths.take(held) * slope + base + counts) * factors
        # In float64 the order of the terms leaves no trace, so equal texts tie in any segment.
        totals = np.bincount(slots, shares, size).astype(float, copy=False)
        totals = totals if kept is None else totals.take(kept)
        if found.common:
            norms = (lengths if rows is None else lengths.take(rows)) * slope + base
            for number, line in found.common.items():
                shares = (line if rows is None else line.take(rows)).astype(np.float32)
                shares /= norms + shares
                shares *= boosts[number]
                totals += shares
        return (np.sign(totals) if self.constant else totals).astype(np.float32)

    def _phrases(self, part: Part) -> list[tuple[Array, Array]]:
        """Each quoted phrase and each synonym is one more term, with these rows and counts."""
        keywords, data = self.keywords, part.segment.fields[self.query.field.path]
        found, synonyms = [], [(other, 1) for _, other in keywords.synonyms]
        for phrase, count in [*zip(keywords.phrases, repeat(_SATURATING)), *synonyms]:
            rows = data.words.passages_with(phrase)
            rows = distinct(data.owners.take(rows)) if self._candidates.by_document else rows
            found.append((rows, np.full(len(rows), count)))
        return found

    def _phrase_boosts(self, by_term: dict[int, float]) -> list[float]:
        """A phrase can weigh as much as all the words, and a synonym a share of its own word."""
        keywords = self.keywords
        words = [sum([by_term[term] for term in {*word}]) for word, _ in keywords.synonyms]
        phrases = [sum(by_term.values()) * keywords.emphasis] * len(keywords.phrases)
        return phrases + [constants.SYNONYM * word for word in words]

    def _postings(self, part: Part) -> Postings:
        keywords = part.segment.fields[self.query.field.path].words
        return keywords.documents if self._candidates.by_document else keywords.passages

    def _statistics(self) -> _Statistics:
        size, total, masks, nbytes = 0, 0.0, list[Mask | None](), 0
        for part in self._candidates.view.parts:
            lengths, visible = self._postings(part).lengths, part.mask
            if visible is not None:
                if not self._candidates.by_document:
                    visible = part.segment.fields[self.query.field.path].spread(visible)
                lengths, nbytes = lengths * visible, nbytes + len(visible)
            masks.append(visible)
            size += int(np.count_nonzero(lengths > 0))
            total += float(lengths.sum(dtype=np.float64))
        return _Statistics(size, total / max(1, size), masks, nbytes)


class SparseLeg(Leg):
    """The dot product of token weights. A document scores as its best passage."""

    nothing = 0.0

    def __init__(self, candidates: Candidates, query: LegQuery) -> None:
        assert isinstance(query.embedding, dict)
        vector = term_vector({token: w for token, w in query.embedding.items() if w > 0})
        self.query, self._sum = query, float(vector["weight"].sum())

        def dots(block: Block, rows: Ints | None) -> Floats:
            postings = block.part.segment.fields[query.field.path].sparse
            assert postings
            found = postings.gather(vector["term"].tolist())
            shares = found.weights * vector["weight"].repeat(found.sizes)
            totals = np.bincount(found.rows, shares, len(postings.lengths))
            return (totals if rows is None else totals.take(rows)).astype(np.float32)

        best = candidates.at(None, lambda b, rows: b.best(query.field, rows, partial(dots, b)))
        self.known = np.maximum(best, 0)

    def scale(self) -> tuple[float, float]:
        return 0, constants.SPARSE / (self._sum or 1)
