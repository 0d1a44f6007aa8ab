"""Where a passage matches a query, by the terms that keyword search compares."""

import regex

from semantic_retriever.text.analyzers import analyzer

_UNSPACED = r"[\p{Hangul}\p{Han}\p{Hiragana}\p{Katakana}ー\p{Line_Break=SA}]"
_WORDS = regex.compile(rf"({_UNSPACED}+)|(?:[\w--{_UNSPACED}]|(?<=\d)[.,](?=\d))+", regex.V1)


def matches(
    query: str, text: str, name: str | None, search_name: str | None
) -> list[tuple[int, int]]:
    """Whole words, or just the matching characters in a script without spaces. In order."""
    name = name or "default"
    wanted = set(analyzer(search_name or name).query_terms(query))
    spans: list[tuple[int, int]] = []
    for word in _WORDS.finditer(text):
        if shared := wanted.intersection(analyzer(name).document_terms(word[0])):
            inner = regex.compile(r"\L<terms>", terms=shared) if word[1] else None
            parts = inner.finditer(text, *word.span(), overlapped=True) if inner else ()
            for start, end in [part.span() for part in parts] or [word.span()]:
                touched = spans.pop() if spans and start <= spans[-1][1] else (start, end)
                spans.append((touched[0], max(end, touched[1])))
    return spans
