"""How closely a passage has the query's words: in one sentence, side by side, or as a code."""

import math
from array import array
from itertools import pairwise, repeat
from operator import add, xor

import numpy as np

from semantic_retriever.documents import Floats
from semantic_retriever.search import constants
from semantic_retriever.search.lexical import KeywordLeg
from semantic_retriever.segments.arrays import Ragged, distinct, positions_of
from semantic_retriever.segments.segment import IN_TITLE, in_text_or_title
from semantic_retriever.text.analyzers import BREAK

#: No sentence holds more of a long query than this, so only its most telling terms are looked for.
_MOST_TERMS = 64
_TERM_BITS = 2**31 - 1
_END = array("I", [BREAK]).tobytes()


def bonuses(leg: KeywordLeg, rows: list[bytes]) -> Floats:
    """From the tokens of some passages, what each adds to its fused score."""
    query, boosts = leg.keywords, leg.telling
    telling = sorted(boosts, key=boosts.__getitem__, reverse=True)[:_MOST_TERMS]
    passages = Ragged.of_bytes(list(map(add, rows, repeat(_END))), np.uint32)
    tokens, ends = passages.values, passages.starts[1:]
    wanted = np.array([*telling, *map(xor, telling, repeat(IN_TITLE))]) & _TERM_BITS
    places, terms = positions_of(tokens >> 1, wanted.astype(np.uint32))
    terms %= len(telling)

    sentences = (breaks := (tokens == BREAK).nonzero()[0]).searchsorted(places)
    held = np.zeros((len(breaks), len(telling)))
    held[sentences, terms] = 1
    weights = held.dot(list(map(boosts.__getitem__, telling)))
    best = np.maximum.reduceat(weights, breaks.searchsorted(passages.starts[:-1]))
    # A query of one word has no pairs, and a text that has the word has it as closely as can be.
    weight = constants.SENTENCE + (constants.PAIRS if len(query.sequence) < 2 else 0)
    total: Floats = best * best * (weight / (sum(boosts.values()) ** 2 or 1))
    if leg.mean_length >= constants.LEAST_WORDS_FOR_RARITY:
        chance = math.log(2 + leg.size)
        total += np.maximum(best - chance, 0) * (constants.RARITY / chance)

    if pairs := {pair: boosts[pair[0]] + boosts[pair[1]] for pair in pairwise(query.sequence)}:
        stacked = (tokens & 1).astype(bool)
        own = (~stacked.take(places)).nonzero()[0]
        positions = (places - stacked.nonzero()[0].searchsorted(places) + sentences).take(own)
        lefts = (positions[1:] - positions[:-1] == 1).nonzero()[0]
        left, right = own.take(lefts), own[1:].take(lefts)
        owners = ends.searchsorted(places.take(left), "right").tolist()
        words = [map(telling.__getitem__, terms.take(side).tolist()) for side in (left, right)]
        share = constants.PAIRS / (sum(pairs.values()) or 1)
        for owner, pair in sorted({*zip(owners, zip(*words, strict=True), strict=True)}):
            if pair in pairs:
                total[owner] += share * pairs[pair]

    if not (query.codes or query.phrases):
        return total
    exact, codes = np.zeros(len(rows)), {*query.codes}
    for code in codes.intersection(telling):
        holders = distinct(ends.searchsorted(places[terms == telling.index(code)], "right"))
        exact[holders] += max(1, constants.SOLE_HOLDER / max(1, len(holders)))
    for phrase in query.phrases:
        exact += in_text_or_title(passages, np.arange(len(rows)), phrase)
    return total + exact * (constants.EXACT * query.emphasis / (len(codes) + len(query.phrases)))
