"""Analyzers turn text into the terms that keyword search and `$match` compare.

A term is a 63-bit hash, so no vocabulary is shared between tenants or processes. A token is a
term shifted left by one bit, and that bit is set if the token takes no position in the text.
"""

import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from importlib.metadata import version
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

import regex
import Stemmer
from xxhash import xxh3_64_intdigest

from semantic_retriever import plugins
from semantic_retriever.errors import MappingError, brief, needs_extra
from semantic_retriever.text.tokenizers import tokens
from semantic_retriever.text.unicode import normalized
from semantic_retriever.text.words import (
    HANGUL,
    LONGEST_STEMMED,
    SENTENCE_END,
    Word,
    chunks,
    cleaned,
    words,
)

T = TypeVar("T")

#: The token after each sentence. Its term is 0, and it takes no position.
BREAK = 1
#: Raise this when a built-in analyzer's output changes, so that segments are built again.
_REVISION = 3
_REMEMBERED_CHUNKS, _REMEMBERED_CHARS = 2**17, 24
#: Each phrase is looked for in the whole scope, so later ones count only as their words.
_MOST_PHRASES = 8
_SHORT_QUERY = 12
QUOTED = re.compile(r'["“„«]([^"“”„«»]+)["”“»]')
_PLAIN_WORD = re.compile(f"[a-z]{{1,{LONGEST_STEMMED}}}")
_PUNCTUATION = regex.compile(r"^\p{P}+|(?<!\p{P})\p{P}++$")
_KOREAN_CONTENT_TAGS = ("NN", "NR", "VV", "VA", "XR", "MM", "MAG")


class KeywordQuery(NamedTuple):
    """`sequence` has the terms in order. `phrases` were quoted, and `codes` look like codes.

    `words` and `priors` run beside `weights`: the word that each term is of, and a factor for it.
    `respelt` has the terms and the other spellings of each word that has any.
    `synonyms` has some of the query's terms, each with a phrase that they also find.
    """

    weights: dict[int, float]
    sequence: list[int]
    phrases: list[list[int]]
    codes: list[int]
    words: list[str]
    respelt: list[tuple[list[int], list[int]]]
    synonyms: Sequence[tuple[list[int], list[int]]] = ()
    priors: list[float] | None = None

    @property
    def is_compound(self) -> bool:
        """Whether one text can hold it more closely than another that has its words."""
        return len(self.sequence) > 1 or bool(self.codes or self.phrases)

    @property
    def emphasis(self) -> float:
        """A short query looks its phrases and codes up. A long one merely mentions them."""
        return min(1, _SHORT_QUERY / max(1, len(self.sequence))) ** 2


#: Of one chunk of a query: its (term, weight, word), its sequence, its codes and what is respelt.
_QueryPart = tuple[Sequence[Any], ...]
_NO_PART: _QueryPart = ((), (), (), ())
_flat = chain.from_iterable


def term_of(text: str) -> int:
    return xxh3_64_intdigest(text.encode()) >> 1


class Analyzer:
    """`split` cuts a text into chunks, each of which `read` can analyse on its own.

    `stemmer` gives the terms of plain words in lower-case ASCII, if that is all that `read` does.
    """

    def __init__(
        self,
        read: Callable[[str], Iterable[Word]],
        split: Callable[[str], list[str]] = lambda text: [text],
        stemmer: Any = None,
    ) -> None:
        self._read, self._split, self._stemmer = read, split, stemmer
        self._tokens = _Remembered(self._chunk_tokens)
        self._query_parts = _Remembered(self._chunk_query)

    def tokens(self, text: str) -> bytes:
        """A document's tokens, as 64-bit integers."""
        return b"".join(map(self._tokens.__getitem__, self._split(text)))

    def terms(self, text: str) -> set[int]:
        return {token >> 1 for token in array("Q", self.tokens(text)) if token != BREAK}

    def spellings(self, text: str) -> Iterator[tuple[tuple[int, ...], ...]]:
        """For each word, the sets of terms of which a text needs one to hold that word."""
        for word in self._words(text):
            spellings = word.spellings or (word.terms,)
            yield tuple(tuple(map(term_of, spelling)) for spelling in spellings)

    def length(self, text: str) -> int:
        return sum(len(spellings[0]) for spellings in self.spellings(text))

    def document_terms(self, text: str) -> list[str]:
        return [t for word in self._words(text) for t in word.terms + word.variants + word.indexed]

    def query_terms(self, text: str) -> list[str]:
        return [term for word in self._words(text) for term in word.terms + word.variants]

    def query(self, text: str, synonyms: Sequence[tuple[str, str]] = ()) -> KeywordQuery:
        parts = map(self._query_parts.__getitem__, self._split(text))
        # Each of the four is joined over all chunks, of which there may be none.
        terms, sequence, codes, respelt = map(list, map(_flat, zip(_NO_PART, *parts, strict=True)))
        weights: dict[int, float] = {}
        words: dict[int, str] = {}
        for term, weight, word in terms:
            weights[term] = weights.get(term, 0) + weight
            words.setdefault(term, word)
        phrases: list[list[int]] = []
        query = KeywordQuery(weights, sequence, phrases, codes, list(words.values()), respelt)
        if quoted := QUOTED.findall(text):
            phrases += islice(
                filter(None, map(self.sequence, dict.fromkeys(quoted))), _MOST_PHRASES
            )
        if not synonyms:
            return query
        pairs = [
            ([t for t in self.sequence(w) if t in weights], self.sequence(o)) for w, o in synonyms
        ]
        return query._replace(synonyms=[pair for pair in pairs if all(pair)])

    def sequence(self, text: str) -> list[int]:
        """The terms that take a position, in order."""
        return [token >> 1 for token in array("Q", self.tokens(text)) if not token & 1]

    def sequences(self, words: list[str]) -> list[list[int]]:
        """The same for many made-up words, which are not worth remembering."""
        if self._stemmer and "".join(words).isascii():  # This is ten times as quick.
            return [[term_of(stem)] for stem in self._stemmer.stemWords(words)]
        return [[term_of(t) for word in self._words(text) for t in word.terms] for text in words]

    def _words(self, text: str) -> Iterator[Word]:
        return (word for chunk in self._split(text) for word in self._read(chunk) if word.terms)

    def _chunk_tokens(self, chunk: str) -> bytes:
        if plain := self._plain(chunk):
            return array("Q", [plain << 1]).tobytes()
        packed = array("Q")
        for word in self._read(chunk):
            packed.extend([term_of(term) << 1 for term in word.terms] or [BREAK])
            packed.extend([term_of(other) << 1 | 1 for other in word.variants + word.indexed])
        return packed.tobytes()

    def _plain(self, chunk: str) -> int:
        """The term of a plain word in lower-case ASCII, which most chunks are, or else 0."""
        if self._stemmer and _PLAIN_WORD.fullmatch(chunk):
            return term_of(self._stemmer.stemWord(chunk))
        return 0

    def _chunk_query(self, chunk: str) -> _QueryPart:
        if plain := self._plain(chunk):
            return ((plain, 1.0, chunk),), (plain,), (), ()
        weights: defaultdict[int, float] = defaultdict(float)
        sequence: list[int] = []
        codes: list[int] = []
        words: dict[int, str] = {}
        read = [word for word in self._read(chunk) if word.terms]
        written = _PUNCTUATION.sub("", normalized(chunk).replace("’", "'").casefold())
        alone = " " not in written and sum([len(word.terms) for word in read]) <= 1 + (
            "'" in written
        )
        for word in read:
            # A word weighs the same however many other spellings it has.
            terms = word.terms + word.variants
            for term in terms:
                weights[term_of(term)] += len(word.terms) / len(terms)
                # A stem stands for the word as it was written, and a pair of characters for itself.
                words[term_of(term)] = written if alone else term
            sequence += map(term_of, word.terms)
            codes += [term_of(word.code)] if word.code else []
        respelt = [
            ([*map(term_of, it.terms)], [*map(term_of, it.variants)]) for it in read if it.variants
        ]
        return [(it, weights[it], word) for it, word in words.items()], sequence, codes, respelt


class _Remembered(dict[str, T]):
    """Words recur, so the analysis of each short chunk is kept."""

    def __init__(self, analyse: Callable[[str], T]) -> None:
        self._analyse = analyse

    def __missing__(self, chunk: str) -> T:
        analysed = self._analyse(chunk)
        if len(chunk) < _REMEMBERED_CHARS:
            if len(self) >= _REMEMBERED_CHUNKS:
                self.clear()
            self[chunk] = analysed
        return analysed


def _korean() -> Analyzer:
    try:
        from kiwipiepy import Kiwi
    except ImportError as error:
        raise MappingError(needs_extra("The 'korean' analyzer", "korean")) from error
    kiwi, hangul = Kiwi(), regex.compile(rf"[{HANGUL}]+")

    def read(text: str) -> Iterator[Word]:
        text = cleaned(text)
        for start in range(0, len(text), 50_000):  # Kiwi's memory grows with its input.
            for token in kiwi.tokenize(text[start : start + 50_000]):
                if token.tag.startswith(_KOREAN_CONTENT_TAGS) and hangul.match(token.form):
                    yield Word((token.form,))
                elif token.tag == "SF":
                    yield SENTENCE_END
        for chunk in chunks(hangul.sub(" ", text)):
            yield from words(chunk, None)

    return Analyzer(read)


_PLAIN: dict[str, Callable[[str], list[str]]] = {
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
        stemmer = Stemmer.Stemmer(language or "english", maxCacheSize=0)
        return Analyzer(partial(words, language=language), chunks, stemmer)
    if name in ("korean", "nori"):
        return _korean()
    if name in _PLAIN:
        terms = _PLAIN[name]
    elif plugin := plugins.installed("analyzers").get(name):
        terms = plugin.load()
    else:
        known = ["default", *_PLAIN, "korean", *plugins.installed("analyzers"), *languages]
        raise MappingError(f"Unknown analyzer {brief(name)}. Use one of: {', '.join(known)}.")
    return Analyzer(lambda text: [Word((term,)) for term in terms(normalized(text))])


@cache
def analyzer_fingerprint(name: str) -> str:
    """Changes with whatever could change the analyzer's terms."""
    libraries = [unicodedata.unidata_version, regex.__version__, Stemmer.version()]
    if name in ("korean", "nori"):
        analyzer(name)  # This names the extra if it is missing.
        libraries.append(version("kiwipiepy"))
    elif name not in ("default", *_PLAIN) and (plugin := plugins.installed("analyzers").get(name)):
        libraries.append(plugin.dist.version if plugin.dist else "")
    return f"{name} {_REVISION} {libraries}"
