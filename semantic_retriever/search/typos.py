"""Correcting a word that no visible document has, to one that is a slip of the finger away.

Segments hold only hashes of terms, so the slips are tried one by one. Nothing hidden takes part.
"""

import math
from itertools import chain, filterfalse

import numpy as np
import regex

from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.schema.values import passages_at, texts
from semantic_retriever.search.hits import hits_of
from semantic_retriever.search.queries import searched_fields
from semantic_retriever.search.request import Request
from semantic_retriever.segments.arrays import Array
from semantic_retriever.segments.view import Part, View
from semantic_retriever.text import typos
from semantic_retriever.text.analyzers import analyzer
from semantic_retriever.text.unicode import normalized

#: A slip of this length hardly ever has a visible stem by chance.
_LONG = 9
_MOST_WORDS, _MOST_TRIED, _MOST_READ = 8, 20, 4
#: This matches a word, a space and a text that has the word, so no word needs its own pattern.
_HAS_WORD = regex.compile(r"(?sV1)(\S+) .*?(?<![\p{L}--\p{Hangul}])\1(?![\p{L}--\p{Hangul}])")


def suspects(request: Request) -> list[str]:
    if not (request.typos and request.query and request.mode != "semantic"):
        return []
    spared = " ".join(request.synonyms or ()).casefold().split()
    return list(filterfalse({*spared}.__contains__, typos.unlisted(request.query)))


def corrected(request: Request, words: list[str], view: View) -> str | None:
    lexicons = []
    for field, _ in searched_fields(request, view.reader.catalog):
        if field.analyzer not in (None, "keyword"):
            lexicons.append(lexicon := _Lexicon(view, field))
            words = lexicon.lacking(words)
    replacements = {word: _correction(word, lexicons) for word in words[:_MOST_WORDS]}
    query = request.query
    return typos.respelt(query, replacements) if query and any(replacements.values()) else query


def _correction(word: str, lexicons: list["_Lexicon"]) -> str | None:
    """A Korean word is tried again without each ending, and is left alone once it is found."""
    for stem in typos.stems_of(word):
        if not all(lexicon.lacking([stem]) for lexicon in lexicons):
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

    def lacking(self, words: list[str]) -> list[str]:
        pairs = zip(words, self._analyzer.sequences(words), strict=True)
        return [word for word, terms in pairs if not (terms and self._holders(terms))]

    def nearest(self, word: str) -> str | None:
        """A slip can share its stem with a visible word by chance, so real words come first."""
        slips = list({*typos.slips_of(word)} - {word, ""})
        terms = self._analyzer.sequences(slips)
        # This quick first test does not yet ask who may see them.
        wanted, path = np.fromiter(chain.from_iterable(terms), np.uint64), self._field.path
        postings = [part.segment.fields[path].words.passages for part in self._view.parts]
        present = {term for own in postings for term in own.among(wanted).tolist()}
        pairs = zip(slips, terms, strict=True)
        held = [(it, self._holders(own)) for it, own in pairs if own and present.issuperset(own)]
        held.sort(key=lambda pair: (-_likelihood(word, *pair), pair[0]))
        tried = [(slip, holders) for slip, holders in held[:_MOST_TRIED] if holders]
        words = (
            slip for slip, own in tried if typos.is_listed(slip) or self._is_written(slip, own)
        )
        return next(chain(words, (slip for slip, _ in tried if len(slip) >= _LONG)), None)

    def _holders(self, terms: list[int]) -> list[tuple[Part, Array]]:
        """The visible passages that have all of these terms."""
        found = []
        for part in self._view.parts:
            data = part.segment.fields[self._field.path]
            rows = data.words.passages_with_all(terms)
            if part.mask is not None:
                rows = rows[part.mask.take(data.owners.take(rows))]
            if len(rows):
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
        for *_, part, owner, row in sorted(firsts, key=lambda first: first[:2])[:_MOST_READ]:
            (hit,) = hits_of(self._view, [(part, owner, None, 0)])
            span = part.segment.fields[self._field.path].spans[row].tolist()
            ((text, _, context),) = passages_at(texts(self._field, hit.source), [span])
            text = f"{title.text(hit.source) if title else ''} {context}{text}"
            if _HAS_WORD.match(f"{word} {normalized(text).casefold()}"):
                return True
        return False


def _likelihood(typed: str, meant: str, holders: list[tuple[Part, Array]]) -> float:
    """Common words are likelier, and so are those that need no letter which was not typed."""
    count = sum([len(rows) for _, rows in holders])
    return math.log1p(count) * (20 if typos.has_letters(meant, typed) else 1)
