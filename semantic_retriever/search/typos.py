"""Correcting a word that no visible document has, to one that is a slip of the finger away.

Segments hold only hashes of terms, so the slips are tried one by one. Nothing hidden takes part.
"""

import math
import string
from collections.abc import Iterator
from itertools import chain

import numpy as np
import regex

from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.schema.values import passages_at, texts
from semantic_retriever.search.hits import records
from semantic_retriever.search.queries import searched_fields
from semantic_retriever.search.request import Request
from semantic_retriever.segments.arrays import Array
from semantic_retriever.segments.view import Part, View
from semantic_retriever.text.analyzers import QUOTED, analyzer
from semantic_retriever.text.frequencies import frequencies, frequency, script_of
from semantic_retriever.text.unicode import normalized

_ALPHABETS = {
    "LATIN": string.ascii_lowercase,
    "CYRILLIC": "".join(map(chr, range(0x430, 0x450))),
    "GREEK": "".join(map(chr, range(0x3B1, 0x3CA))),
}
_JAMO = [range(0x1100, 0x1113), range(0x1161, 0x1176), range(0x11A8, 0x11C3)]
#: A plain word: no part of a code, a number, an address or a name from a program.
_WORD = regex.compile(
    r"(?<![^\s(\[])(?:\p{Lu}\p{Ll}{3,23}|\p{Ll}{4,24}|\p{Hangul}{2,12})(?=[.,;:!?)\]]*(?:\s|$))"
)
_RUNS = regex.compile(r"\p{L}+")
#: Vowels that sound the same in Korean: ae, yae and ye as e, and wae and oe as we.
_ALIKE = str.maketrans("\u1162\u1164\u1168\u116b\u116c", "\u1166\u1166\u1166\u1170\u1170")
#: A slip of this length hardly ever has a visible stem by chance.
_LONG = 9
#: Korean particles and endings are more frequent than this.
_ENDING = 5.7
_MOST_WORDS, _MOST_TRIED, _MOST_READ = 8, 20, 4


def suspects(request: Request) -> list[str]:
    """The query's plain words that are in no dictionary. Most queries have none."""
    if not (request.typos and request.query and request.mode != "semantic"):
        return []
    text = QUOTED.sub(" ", normalized(request.query))
    plain = dict.fromkeys(map(str.casefold, _WORD.findall(text)))
    words = _RUNS.findall(text.casefold()) if plain else []
    known = {word for word, often in zip(words, frequencies(words), strict=True) if often}
    known.update(word for phrase in request.synonyms for word in phrase.casefold().split())
    in_sentence = len(words) > 1
    return [word for word in plain if word not in known and not _is_korean(word, in_sentence)]


def corrected(request: Request, words: list[str], view: View) -> str:
    fields = [field for field, _ in searched_fields(request, view.reader.catalog)]
    lexicons = [_Lexicon(view, f) for f in fields if f.analyzer not in (None, "keyword")]
    unknown = [word for word in words if not any(lexicon.has(word) for lexicon in lexicons)]
    replacements = {word: _correction(word, lexicons) for word in unknown[:_MOST_WORDS]}
    assert request.query
    if not any(replacements.values()):
        return request.query
    text = normalized(request.query)
    quoted = [range(*found.span()) for found in QUOTED.finditer(text)]

    def replaced(found: regex.Match) -> str:
        spared = any(found.start() in span for span in quoted)
        return str((not spared and replacements.get(found[0].casefold())) or found[0])

    return str(_WORD.sub(replaced, text))


def _correction(word: str, lexicons: list["_Lexicon"]) -> str | None:
    """A Korean word is tried again without each ending, and is left alone once it is found."""
    for stem in _stems(word):
        if any(lexicon.has(stem) for lexicon in lexicons):
            return None
        for lexicon in lexicons:
            if meant := lexicon.nearest(stem):
                return meant + word[len(stem) :]
    return None


class _Lexicon:
    """The words of one field that a scope sees."""

    def __init__(self, view: View, field: IndexedField) -> None:
        assert field.analyzer
        self._view, self._field, self._analyzer = view, field, analyzer(field.analyzer)

    def has(self, word: str) -> bool:
        terms = self._analyzer.sequence(word)
        return bool(terms and self._holders(terms))

    def nearest(self, word: str) -> str | None:
        """A slip can share its stem with a visible word by chance, so real words come first."""
        slips = list({*_slips(word)} - {word, ""})
        terms = self._analyzer.sequences(slips)
        present = self._present(np.array([term for own in terms for term in own], np.uint64))
        pairs = zip(slips, terms, strict=True)
        held = [(it, self._holders(own)) for it, own in pairs if own and present.issuperset(own)]
        held.sort(key=lambda pair: (-_likelihood(word, *pair), pair[0]))
        tried = [(slip, holders) for slip, holders in held[:_MOST_TRIED] if holders]
        words = (slip for slip, own in tried if _is_listed(slip) or self._is_written(slip, own))
        return next(chain(words, (slip for slip, _ in tried if len(slip) >= _LONG)), None)

    def _present(self, terms: Array) -> set[int]:
        """A quick first test, which does not yet ask who may see them."""
        present: set[int] = set()
        for part in self._view.parts:
            keywords = part.segment.fields[self._field.path].keywords
            assert keywords
            starts, ends = keywords.passages.find(terms)
            present.update(terms[starts < ends].tolist())
        return present

    def _holders(self, terms: list[int]) -> list[tuple[Part, Array]]:
        """The visible passages that have all of these terms."""
        found = []
        for part in self._view.parts:
            data = part.segment.fields[self._field.path]
            assert data.keywords
            rows = data.keywords.passages_with_all(terms)
            if len(rows := rows if part.mask is None else rows[part.mask[data.owners[rows]]]):
                found.append((part, rows))
        return found

    def _is_written(self, word: str, holders: list[tuple[Part, Array]]) -> bool:
        """Whether one of the first few documents that have a word's terms has the word."""
        firsts = []
        for part, rows in holders:
            data, ids = part.segment.fields[self._field.path], part.segment.ids
            owners = data.owners[rows]
            for at in part.segment.id_ranks[owners].argsort(kind="stable")[:_MOST_READ].tolist():
                firsts.append((ids[owners[at]], part.tenant.name, part, owners.item(at), rows[at]))
        title = self._view.reader.catalog.title
        written = regex.compile(
            rf"(?<![\p{{L}}--\p{{Hangul}}]){word}(?![\p{{L}}--\p{{Hangul}}])", regex.V1
        )
        for *_, part, owner, row in sorted(firsts, key=lambda first: first[:2])[:_MOST_READ]:
            (record,) = records(self._view, [(part, owner)])
            span = part.segment.fields[self._field.path].spans[row].tolist()
            (passage,) = passages_at(texts(self._field, record.source), [span])
            text = f"{title.text(record.source) if title else ''} {passage.in_context}"
            if written.search(normalized(text).casefold()):
                return True
        return False


def _is_listed(word: str) -> bool:
    """Korean is matched by pairs of syllables, which say too little of whether a word is there."""
    return script_of(word) != "HANGUL" and frequencies([word])[0] > 0


def _likelihood(typed: str, meant: str, holders: list[tuple[Part, Array]]) -> float:
    """Common words are likelier, and so are those that need no letter which was not typed."""
    typed, meant = (normalized(word, "NFD").translate(_ALIKE) for word in (typed, meant))
    return math.log1p(sum([len(rows) for _, rows in holders])) * (20 if {*typed} <= {*meant} else 1)


def _slips(word: str) -> Iterator[str]:
    """One letter more, less or other, or two swapped. In Korean a letter is a jamo."""
    if (script := script_of(word)) == "HANGUL":
        for at, syllable in enumerate(word):
            jamo = [*normalized(syllable, "NFD"), ""][:3]
            for number, codes in enumerate(_JAMO):
                for letter in (*map(chr, codes), ""):
                    changed = normalized("".join([*jamo[:number], letter, *jamo[number + 1 :]]))
                    if len(changed) == 1 and "가" <= changed <= "힣":
                        yield word[:at] + changed + word[at + 1 :]
        return
    letters = _ALPHABETS.get(script, "")
    for head, rest in [(word[:at], word[at:]) for at in range(len(word) + 1)]:
        yield from (head + rest[1:], head + rest[1:2] + rest[:1] + rest[2:])
        yield from [head + letter + tail for tail in (rest, rest[1:]) for letter in letters]


def _stems(word: str) -> list[str]:
    """The word, and in Korean also what is left without each ending that it may have."""
    ends = range(len(word) - 1, 1, -1) if script_of(word) == "HANGUL" else ()
    return [word, *(word[:end] for end in ends if _is_made_of(word[end:], _ENDING))]


def _is_korean(word: str, in_sentence: bool) -> bool:
    """The list has morphemes. A word alone is a noun, but a sentence has verbs in many forms."""
    if script_of(word) != "HANGUL":
        return False
    listed = any(frequency(stem, "ko") for stem in _stems(word))
    return listed or (in_sentence and _is_made_of(word, 0))


def _is_made_of(syllables: str, least: float) -> bool:
    """Whether they divide into morphemes of more than this frequency."""
    return not syllables or any(
        frequency(syllables[:at], "ko") > least and _is_made_of(syllables[at:], least)
        for at in range(1, len(syllables) + 1)
    )
