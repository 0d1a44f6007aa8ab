"""How far a model's leg counts in hybrid search, given that it may not know the query's language.

English is taken to be known. Neither rule needs the model's tokenizer.
"""

import numpy as np
import regex

from semantic_retriever.text.unicode import normalized

_BEYOND_ASCII = regex.compile(r"[\p{L}--\p{ASCII}]", regex.V1)
_NO_LETTER = regex.compile(r"\P{L}+")
_IDEOGRAPH = regex.compile(r"\p{Script=Han}")
#: Chance alone puts the best of some hundred scores 3 standard deviations above their mean.
_PROMINENCES = 3, 6
#: The shares of the highest BM25 score between which a keyword match comes to mean something.
_KEYWORD_SHARES = 0.035, 0.105
_COVERED_SHARES = 0.5, 0.9
#: Never quite nothing, so that the model still orders what no keyword matches.
_TRUST = 0.05, 1


def is_foreign(query: str) -> bool:
    return bool(_BEYOND_ASCII.search(query))


def dense_trust(prominence: float, keyword_share: float) -> float:
    """A model that does not know the language has no match that stands out.

    Where the keywords hardly match, though, it is all that there is to go by.
    """
    doubt = np.interp(keyword_share, _KEYWORD_SHARES, (0, 1))
    return float(np.interp(prominence, _PROMINENCES, _TRUST) ** doubt)


def sparse_trust(query: str, tokens: dict[str, float]) -> float:
    """A model that does not know the language drops its words, or spells them letter by letter."""
    letters, pieces = _letters(query), set(filter(None, map(_letters, tokens)))
    if tokens and not pieces:  # The tokens are numbers, which tell us nothing.
        return 1
    covered = np.zeros(len(letters), bool)
    for piece in pieces:
        if len(piece) > 1 or _IDEOGRAPH.match(piece):
            for found in regex.finditer(regex.escape(piece), letters):
                covered[found.start() : found.end()] = True
    return float(np.interp(covered.mean(), _COVERED_SHARES, _TRUST))


def _letters(text: str) -> str:
    return str(_NO_LETTER.sub("", normalized(text, "NFD").casefold()))
