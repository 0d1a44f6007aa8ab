"""Analyzers turn text into the terms that keyword search and `$match` compare."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain

import regex
import Stemmer

from semantic_retriever import plugins
from semantic_retriever.errors import MappingError, brief
from semantic_retriever.text.tokenizers import tokens

Terms = Callable[[str], list[str]]


@dataclass(frozen=True)
class Analyzer:
    document_terms: Terms
    query_terms: Terms


_SYLLABIC = r"\p{Script=Hangul}"
_CJ = r"\p{Script=Han}\p{Script=Hiragana}\p{Script=Katakana}ー"
_UNSPACED = r"\p{Line_Break=SA}"
_WORD = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_SYLLABIC}{_CJ}{_UNSPACED}]]+"
_RUNS = regex.compile(
    rf"([{_SYLLABIC}]+)|([{_CJ}]+)|([{_UNSPACED}]+)|({_WORD}(?:(?<=\d)[.,](?=\d){_WORD})*+)(?:['’]s\b)?",
    regex.V1,
)
_INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}--\u200b]", regex.V1)
_ACCENTS = regex.compile(r"(?<=\p{Script=Latin})\p{Mn}+")
_STEMMER_BY_SCRIPT = {
    "LATIN": "english",
    "CYRILLIC": "russian",
    "GREEK": "greek",
    "ARABIC": "arabic",
    "DEVANAGARI": "hindi",
    "TAMIL": "tamil",
    "ARMENIAN": "armenian",
}
_KOREAN_CONTENT_TAGS = ("NN", "NR", "VV", "VA", "XR", "MM", "MAG")
_LONGEST_WORD = 64

_stemmer = cache(partial(Stemmer.Stemmer, maxCacheSize=0))


def _stem(word: str, language: str | None) -> str:
    if language is None:
        if not word.isascii():
            bare = _ACCENTS.sub("", unicodedata.normalize("NFD", word))
            word = unicodedata.normalize("NFC", bare).replace("ı", "i")
        language = _STEMMER_BY_SCRIPT.get(unicodedata.name(word[0], "").partition(" ")[0])
    if language is None or len(word) > _LONGEST_WORD:
        return word
    return str(_stemmer(language).stemWord(word))


def _grams(run: str, size: int) -> list[str]:
    return [run[at : at + size] for at in range(max(1, len(run) - size + 1))]


def _split(text: str, language: str | None, indexing: bool) -> list[str]:
    """Stems where spaces separate words; overlapping character pairs where they do not."""
    text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
    if language == "turkish":
        text = text.replace("I", "ı").replace("İ", "i")
    terms: list[str] = []
    for korean, ideographs, unspaced, word in _RUNS.findall(text.casefold()):
        if word:
            terms.append(_stem(word, language))
            continue
        run = korean or ideographs or unspaced
        terms += _grams(run, 2)
        if indexing and len(run) > 1:  # So that a query of one character finds its word.
            terms += korean[:1] + ideographs
    return terms


class _ByScript(dict[str, tuple[str, ...]]):
    """Words recur, so each one's terms are remembered."""

    def __init__(self, language: str | None, *, indexing: bool) -> None:
        self._split = partial(_split, language=language, indexing=indexing)

    def __call__(self, text: str) -> list[str]:
        return list(chain.from_iterable(map(self.__getitem__, text.split())))

    def __missing__(self, word: str) -> tuple[str, ...]:
        terms = tuple(self._split(word))
        if len(word) < 24:
            if len(self) >= 2**16:
                self.clear()
            self[word] = terms
        return terms


def _korean() -> Terms:
    try:
        from kiwipiepy import Kiwi
    except ImportError as error:
        raise MappingError(
            "The 'korean' analyzer needs the extra 'korean': install semantic-retriever[korean]."
        ) from error
    kiwi = Kiwi()
    other_scripts = analyzer("default").document_terms
    hangul = regex.compile(rf"[{_SYLLABIC}]+")

    def terms(text: str) -> list[str]:
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
        morphemes = [
            token.form
            for start in range(0, len(text), 50_000)  # Kiwi's memory grows with its input.
            for token in kiwi.tokenize(text[start : start + 50_000])
            if token.tag.startswith(_KOREAN_CONTENT_TAGS) and hangul.match(token.form)
        ]
        return morphemes + other_scripts(hangul.sub(" ", text))

    return terms


_PLAIN: dict[str, Terms] = {
    "standard": lambda text: [token.lower() for token in tokens(text)],
    "simple": lambda text: [token.lower() for token in tokens(text, "letter")],
    "whitespace": lambda text: tokens(text, "whitespace"),
    "keyword": lambda text: [text],
}


@cache
def analyzer(name: str) -> Analyzer:
    """The analyzer of this name: built in, a Snowball language, or from a plugin."""
    languages = Stemmer.algorithms()
    if name in ("default", "cjk", "thai") or name in languages:
        language = name if name in languages else None
        return Analyzer(_ByScript(language, indexing=True), _ByScript(language, indexing=False))
    if name in _PLAIN:
        terms = _PLAIN[name]
    elif name in ("korean", "nori"):
        terms = _korean()
    elif plugin := plugins.installed("analyzers").get(name):
        terms = plugin.load()
    else:
        known = ["default", *_PLAIN, "korean", *plugins.installed("analyzers"), *languages]
        raise MappingError(f"Unknown analyzer {brief(name)}. Use one of: {', '.join(known)}.")
    return Analyzer(terms, terms)
