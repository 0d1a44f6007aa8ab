"""How closely a passage has the query's words: in one sentence, side by side, or as a code."""

import math
from heapq import nlargest
from itertools import pairwise

import numpy as np

from semantic_retriever.documents import Floats
from semantic_retriever.search import constants
from semantic_retriever.search.lexical import KeywordLeg
from semantic_retriever.segments.arrays import Ragged, distinct
from semantic_retriever.segments.segment import IN_TITLE, in_text_or_title
from semantic_retriever.text.analyzers import BREAK

#: No sentence holds more of a long query than this, so only its most telling terms are looked for.
_MOST_TERMS = 64
_TERM_BITS = 2**31 - 1


def bonuses(leg: KeywordLeg, passages: Ragged) -> Floats:
    """From the tokens of some passages, what each adds to its fused score."""
    query, tokens, count = leg.keywords, passages.values, len(passages)
    boosts = leg.telling
    telling = nlargest(_MOST_TERMS, boosts, key=boosts.__getitem__)
    numbers = {term: number for number, term in enumerate(telling)}
    known = sorted(
        [((t ^ mark) & _TERM_BITS, n) for t, n in numbers.items() for mark in (0, IN_TITLE)]
    )
    wanted, numbered = np.array(known, np.uint32).T
    found = wanted.searchsorted(words := tokens >> 1)
    places = (wanted.take(found, mode="clip") == words).nonzero()[0]
    total = np.zeros(count)
    if not len(places):
        return total
    terms = numbered.take(found.take(places))
    owners = passages.starts[1:].searchsorted(places, "right")

    sentences = (tokens == BREAK).nonzero()[0].searchsorted(places) + owners
    held = np.zeros((sentences[-1] + 1, len(telling)))
    held[sentences, terms] = 1
    weights = np.array([boosts[term] for term in telling])
    np.maximum.at(total, owners, (held @ weights).take(sentences))
    long = leg.mean_length >= constants.LEAST_WORDS_FOR_RARITY
    rarity = np.maximum(total / math.log(2 + leg.size) - 1, 0) if long else 0
    # A query of one word has no pairs, and a text that has the word has it as closely as can be.
    weight = constants.SENTENCE + (constants.PAIRS if len(query.sequence) < 2 else 0)
    total = weight * (total / sum(boosts.values())) ** 2 + constants.RARITY * rarity

    if pairs := dict.fromkeys(pairwise(query.sequence)):
        shares = np.zeros((len(telling), len(telling)))
        for first, second in pairs:
            if first in numbers and second in numbers:
                shares[numbers[first], numbers[second]] = boosts[first] + boosts[second]
        stacked = (tokens & 1).nonzero()[0]
        own = (tokens.take(places) & 1 == 0).nonzero()[0]
        positions = (places - stacked.searchsorted(places) + sentences).take(own)
        adjacent = (positions[1:] - positions[:-1] == 1).nonzero()[0]
        left, right = own.take(adjacent), own.take(adjacent + 1)
        side_by_side = np.zeros((count, *shares.shape), bool)
        side_by_side[owners.take(left), terms.take(left), terms.take(right)] = True
        whole = sum([boosts[first] + boosts[second] for first, second in pairs])
        total += side_by_side.reshape(count, -1) @ shares.ravel() * (constants.PAIRS / (whole or 1))

    if query.codes or query.phrases:
        exact, codes = np.zeros(count), {*query.codes}
        for code in codes & numbers.keys():
            holders = distinct(owners[terms == numbers[code]])
            exact[holders] += max(1, constants.SOLE_HOLDER / max(1, len(holders)))
        for phrase in query.phrases:
            exact += in_text_or_title(passages, np.arange(count), phrase)
        total += exact * (constants.EXACT * query.emphasis / (len(codes) + len(query.phrases)))
    return total
