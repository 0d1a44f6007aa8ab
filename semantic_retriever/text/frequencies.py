"""How common a word is in its language, from `wordfreq`'s lists. They are the same for everyone.

A frequency is the log10 of a word's uses in a billion words. The lists go down to 3.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import chain, compress

import numpy as np
import regex
from numpy.typing import NDArray

from semantic_retriever.text.unicode import normalized, script_of
from semantic_retriever.text.word_lists import words_by_frequency

#: By the first word of a letter's Unicode name, the languages to try, most used first.
_LANGUAGES = {
    "LATIN": ("en", "de", "fr", "es", "pt", "it", "nl", "tr", "pl", "sv", "id", "vi"),
    "CYRILLIC": ("ru", "uk", "bg"),
    "ARABIC": ("ar", "fa", "ur"),
    "CJK": ("zh", "ja"),
    "HIRAGANA": ("ja",),
    "KATAKANA": ("ja",),
    "HANGUL": ("ko",),
    "GREEK": ("el",),
    "HEBREW": ("he",),
    "DEVANAGARI": ("hi",),
    "BENGALI": ("bn",),
    "TAMIL": ("ta",),
}
#: What a word that is not listed is taken to have.
_UNLISTED = 2.0
#: Another language has to make the words this many powers of ten likelier than the first does.
_MARGIN = 3.0
#: No other language makes words likelier by that much if they average this.
_SURE = 5.2
#: The frequency of each place in a list. No word has the first, so it stands for none.
_BY_BAND = np.r_[0, 9 - np.arange(1, 901) / 100]
_WORDS = regex.compile(r"\p{Latin}+|[\p{L}--\p{Latin}][\p{L}\p{M}--\p{Latin}]*", regex.V1)


def frequencies(words: Sequence[str]) -> list[float]:
    """Of casefolded words that stand together, each in the language that fits its script's best."""
    found: dict[str, float] = {}
    for script, own in _by_script(words).items():
        found.update(zip(own, _in_best_language(own, script)[1], strict=True))
    return list(map(found.__getitem__, words))


def foreign_script(text: str) -> str | None:
    """The script that most of a text is in, or None if that is English."""
    words = _by_script(_WORDS.findall(normalized(text).casefold()))
    script = max(words, key=lambda script: len("".join(words[script]).encode()), default=None)
    english = script == "LATIN" and _in_best_language(words[script], script)[0] == "en"
    return None if english else script


@lru_cache(maxsize=2**12)
def frequency(word: str, language: str) -> float:
    return _looked_up([word], (language,)).item()


def _by_script(words: Sequence[str]) -> dict[str, tuple[str, ...]]:
    scripts = list(map(script_of, words))
    return {it: tuple(compress(words, map(it.__eq__, scripts))) for it in dict.fromkeys(scripts)}


@lru_cache(maxsize=64)
def _in_best_language(words: tuple[str, ...], script: str) -> tuple[str | None, list[float]]:
    """The other languages' lists are not even read while the first fits well."""
    if not (languages := _LANGUAGES.get(script)):
        return None, [0.0] * len(words)
    found = _looked_up(words, languages[:1]).ravel().tolist()
    total = sum(found) + _UNLISTED * found.count(0)
    if total < _SURE * len(words) and len(languages) > 1:
        others = _looked_up(words, languages[1:])
        totals = np.add.reduce(np.maximum(others, _UNLISTED)).tolist()
        if (highest := max(totals)) > total + _MARGIN:
            return languages[1 + totals.index(highest)], others[:, totals.index(highest)].tolist()
    return languages[0], found


def _looked_up(words: Sequence[str], languages: tuple[str, ...]) -> NDArray[np.float64]:
    """A row for each word, and a column for each language."""
    hashes, bands = _table(languages)
    rows = hashes.searchsorted(wanted := np.array(list(map(hash, words))))
    rows *= hashes.take(rows, mode="clip") == wanted
    found: NDArray[np.float64] = _BY_BAND.take(bands.take(rows, 0))
    return found


@cache
def _table(languages: tuple[str, ...]) -> tuple[NDArray[np.int64], NDArray[np.uint16]]:
    """Words' sorted hashes, and their places in each list. Row 0 stands for all other words."""
    listed, sizes = [np.array([-(2**63)])], []
    for bands in map(words_by_frequency, languages):
        listed.append(np.fromiter(map(hash, chain.from_iterable(bands)), np.int64))
        sizes.append(list(map(len, bands)))
    hashes = np.sort(np.concatenate(listed))
    hashes = hashes[np.r_[True, hashes[1:] != hashes[:-1]]]
    table = np.zeros((len(hashes), len(languages)), np.uint16)
    for column, own, counts in zip(table.T, listed[1:], sizes, strict=True):
        column[hashes.searchsorted(own)] = np.arange(len(counts), dtype=np.uint16).repeat(counts)
    return hashes, table
