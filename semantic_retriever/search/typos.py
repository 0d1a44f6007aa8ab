"""Correcting a word that no visible document has, to one that is a slip of the finger away.

Segments hold only hashes of terms, so the slips are tried one by one. Nothing hidden takes part.
"""

import string
from collections.abc import Iterator

import numpy as np
import regex

from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.schema.values import passages_at, texts
from semantic_retriever.search.hits import records
from semantic_retriever.search.queries import searched_fields
from semantic_retriever.search.request import Request
from semantic_retriever.segments.arrays import Array
from semantic_retriever.segments.view import Part, View
from semantic_retriever.text.analyzers import QUOTED, Analyzer, analyzer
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
_MOST_WORDS, _MOST_TRIED = 8, 3


def suspects(request: Request) -> list[str]:
    """The query's plain words that are in no dictionary. Most queries have none."""
    if not (request.typos and request.query and request.mode != "semantic"):
        return []
    text = QUOTED.sub(" ", normalized(request.query))
    plain = dict.fromkeys(map(str.casefold, _WORD.findall(text)))
    words = _RUNS.findall(text.casefold()) if plain else []
    known = {word for word, often in zip(words, frequencies(words), strict=True) if often}
    known.update(word for phrase in request.synonyms for word in phrase.casefold().split())
    return [word for word in plain if word not in known and _good_syllables(word) < len(word)]


def corrected(request: Request, words: list[str], view: View) -> str:
    fields = [field for field, _ in searched_fields(request, view.reader.catalog)]
    lexicons = [_Lexicon(view, f) for f in fields if f.analyzer not in (None, "keyword")]
    unknown = [word for word in words if not any(lexicon.has(word) for lexicon in lexicons)]
    replacements = {}
    for word in unknown[:_MOST_WORDS]:
        found = filter(None, (lexicon.correction(word) for lexicon in lexicons))
        replacements[word] = next(found, None)
    assert request.query
    if not any(replacements.values()):
        return request.query
    text = normalized(request.query)
    quoted = [range(*found.span()) for found in QUOTED.finditer(text)]

    def replaced(found: regex.Match) -> str:
        spared = any(found.start() in span for span in quoted)
        return str((not spared and replacements.get(found[0].casefold())) or found[0])

    return str(_WORD.sub(replaced, text))


class _Lexicon:
    """The words of one field that a scope sees."""

    def __init__(self, view: View, field: IndexedField) -> None:
        assert field.analyzer
        self._view, self._field, self._analyzer = view, field, analyzer(field.analyzer)

    def has(self, word: str) -> bool:
        """A Korean word counts as there whatever its particle."""
        terms = [self._analyzer.sequence(stem) for stem in _stems(word)]
        return any(own and self._holders(own) for own in terms)

    def correction(self, word: str) -> str | None:
        for stem in _stems(word):
            slips = sorted({*_slips(stem)} - {stem, ""})
            terms = self._analyzer.sequences(slips)
            present = self._present(np.array([term for own in terms for term in own], np.uint64))
            by_terms: dict[tuple[int, ...], list[str]] = {}
            for slip, own in zip(slips, terms, strict=True) if present else ():
                if own and present.issuperset(own):
                    by_terms.setdefault(tuple(own), []).append(slip)
            held = [(self._holders(list(own)), spellings) for own, spellings in by_terms.items()]
            held.sort(key=lambda pair: -_likelihood(stem, *pair))
            for holders, spellings in held[:_MOST_TRIED]:
                if holders and (written := self._as_written(holders, spellings)):
                    return written + word[len(stem) :]
        return None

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

    def _as_written(self, holders: list[tuple[Part, Array]], spellings: list[str]) -> str | None:
        """The word as the first document that has its terms spells it."""
        firsts = []
        for part, rows in holders:
            owners = part.segment.fields[self._field.path].owners[rows]
            first = part.segment.id_ranks[owners].argmin()
            firsts.append((part.segment.ids[owners[first]], part.tenant.name, part, rows[first]))
        *_, part, row = min(firsts, key=lambda first: first[:2])
        data, title = part.segment.fields[self._field.path], self._view.reader.catalog.title
        (record,) = records(self._view, [(part, data.owners.item(row))])
        (passage,) = passages_at(texts(self._field, record.source), [data.spans[row].tolist()])
        text = normalized(f"{title.text(record.source) if title else ''} {passage.in_context}")
        return _written(spellings, text.casefold(), self._analyzer)


def _written(spellings: list[str], text: str, terms: Analyzer) -> str | None:
    if script_of(spellings[0]) == "HANGUL":
        return next((spelling for spelling in spellings if spelling in text), None)
    words = _RUNS.findall(text)
    if same := [spelling for spelling in spellings if spelling in words]:
        return same[0]
    wanted = terms.sequence(spellings[0])  # The text has another form of the word.
    return next((word for word in words if terms.sequence(word) == wanted), None)


def _likelihood(word: str, holders: list[tuple[Part, Array]], spellings: list[str]) -> float:
    """Common words are likelier, and so are those that need no letter which was not typed."""
    typed = {*normalized(word, "NFD")}
    kept = any(typed <= {*normalized(spelling, "NFD")} for spelling in spellings)
    return sum([len(rows) for _, rows in holders]) * (20 if kept else 1)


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
    if script_of(word) != "HANGUL":
        return [word]
    return [word, *(word[:end] for end in range(len(word) - 1, 1, -1) if _is_ending(word[end:]))]


def _is_ending(syllables: str) -> bool:
    splits = range(1, len(syllables) + 1)
    return not syllables or any(
        frequency(syllables[:at], "ko") >= 5.7 and _is_ending(syllables[at:]) for at in splits
    )


def _good_syllables(word: str) -> int:
    """All of a Korean word that is a known one with endings, and none of any other."""
    return len(word) * any(script_of(word) == "HANGUL" and frequency(s, "ko") for s in _stems(word))
