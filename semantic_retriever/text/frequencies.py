"""How common a word is in its language, from `wordfreq`'s lists. They are the same for everyone.

A frequency is the log10 of a word's uses in a billion words. The lists go down to 3.
"""

import math
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
import regex
from numpy.typing import NDArray

from semantic_retriever.text.unicode import normalized
from semantic_retriever.text.word_lists import words_by_frequency

#: By the first word of a letter's Unicode name, the languages to try, most used first.
_LANGUAGES = {
    "LATIN": ["en", "de", "fr", "es", "pt", "it", "nl", "tr", "pl", "sv", "id", "vi"],
    "CYRILLIC": ["ru", "uk", "bg"],
    "ARABIC": ["ar", "fa", "ur"],
    "CJK": ["zh", "ja"],
    "HIRAGANA": ["ja"],
    "KATAKANA": ["ja"],
    "HANGUL": ["ko"],
    "GREEK": ["el"],
    "HEBREW": ["he"],
    "DEVANAGARI": ["hi"],
    "BENGALI": ["bn"],
    "TAMIL": ["ta"],
}
#: What a word that is not listed is taken to have.
_UNLISTED = 2.0
#: Another language has to make the words this many powers of ten likelier than the first does.
_MARGIN = 3.0
#: No other language makes words likelier by that much if they average this.
_SURE = 5.2
_WORDS = regex.compile(r"\p{Latin}+|[\p{L}--\p{Latin}][\p{L}\p{M}--\p{Latin}]*", regex.V1)


def frequencies(words: Sequence[str]) -> list[float]:
    """Of casefolded words that stand together, each in the language that fits its script's best."""
    found = [0.0] * len(words)
    for script in {*map(script_of, words)}:
        own = [at for at, word in enumerate(words) if script_of(word) == script]
        language = _language_of(tuple([words[at] for at in own]), script)
        for at in own:
            found[at] = frequency(words[at], language) if language else 0
    return found


def foreign_script(text: str) -> str | None:
    """The script that most of a text is in, or None if that is English."""
    sizes, words = Counter[str](), _WORDS.findall(normalized(text).casefold())
    for word in words:
        sizes[script_of(word)] += len(word.encode())
    if (script := max(sizes, key=sizes.__getitem__, default=None)) != "LATIN":
        return script
    latin = tuple([word for word in words if script_of(word) == script])
    return None if _language_of(latin, script) == "en" else script


@lru_cache(maxsize=64)
def _language_of(words: tuple[str, ...], script: str) -> str | None:
    best, highest = None, -math.inf
    for language in _LANGUAGES.get(script, ()):
        total = sum([frequency(word, language) or _UNLISTED for word in words])
        if total > highest:
            best, highest = language, total + (0 if best else _MARGIN)
        if highest >= _SURE * len(words) + _MARGIN:
            break
    return best


@lru_cache(maxsize=2**14)
def script_of(word: str) -> str:
    return unicodedata.name(word[:1] or " ", "").partition(" ")[0]


@lru_cache(maxsize=2**15)
def frequency(word: str, language: str) -> float:
    hashes, values = _table(language)
    at = hashes.searchsorted(wanted := hash(word))
    return values.item(at) if at < len(hashes) and hashes.item(at) == wanted else 0.0


@cache
def _table(language: str) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """As arrays, a list takes a tenth of the memory."""
    bands = words_by_frequency(language)
    hashes = np.array([hash(word) for band in bands for word in band], np.int64)
    values = (9 - np.arange(len(bands)) / 100).repeat(list(map(len, bands)))
    order = hashes.argsort()
    return hashes[order], values[order]
