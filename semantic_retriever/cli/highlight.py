"""Showing where a passage matches a query, by the terms that keyword search compares."""

import regex

from semantic_retriever.cli.terminal import printable
from semantic_retriever.schema.mapping import FieldMapping
from semantic_retriever.text.analyzers import analyzer

Span = tuple[int, int]

_UNSPACED = r"[\p{Hangul}\p{Han}\p{Hiragana}\p{Katakana}ー\p{Line_Break=SA}]"
_WORDS = regex.compile(rf"({_UNSPACED}+)|(?:[\w--{_UNSPACED}]|(?<=\d)[.,](?=\d))+", regex.V1)
_SHOWN_CHARS = 500
_LEAD_CHARS = 100
_MARK, _UNMARK = "\x1b[1;33m", "\x1b[0m"


def matches(query: str, text: str, field: FieldMapping | None) -> list[Span]:
    """Whole words, or just the matching characters in a script without spaces. In order."""
    name = (field and field.options.analyzer) or "default"
    wanted = set(analyzer((field and field.options.search_analyzer) or name).query_terms(query))
    terms_of = analyzer(name).document_terms
    found: list[Span] = []
    for word in _WORDS.finditer(text):
        if shared := wanted.intersection(terms_of(word[0])):
            inner = regex.compile(r"\L<terms>", terms=shared) if word[1] else None
            parts = inner.finditer(text, *word.span(), overlapped=True) if inner else ()
            found += [part.span() for part in parts] or [word.span()]
    merged: list[Span] = []
    for start, end in found:
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def excerpt(text: str, spans: list[Span], *, color: bool, whole: bool) -> str:
    """The passage on one line. Unless `whole`, a long one is cut to show its first match."""
    length = len(text) if whole else _SHOWN_CHARS
    first = max(0, min(spans[0][0] - _LEAD_CHARS, len(text) - length)) if spans else 0
    last = first + length
    shown, at = "… " if first else "", first
    for start, end in spans if color else ():
        if end <= last:
            shown += f"{_plain(text[at:start])}{_MARK}{_plain(text[start:end])}{_UNMARK}"
            at = end
    return (shown + _plain(text[at:last]) + (" …" if last < len(text) else "")).strip()


def _plain(text: str) -> str:
    return printable(regex.sub(r"\s+", " ", text))
