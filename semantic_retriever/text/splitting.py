"""Splitting a text into passages along its Markdown structure. Plain text is only fitted."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from semantic_retriever.text.markdown import WORD_CHARACTER, Outline, outline_of
from semantic_retriever.text.window import Window, fit_window, natural_cut

#: Headings and a table's header may take this share of a window.
_CONTEXT_SHARE = 1 / 3


def split(text: str, window: Window) -> Iterable[tuple[int, int]]:
    """Adjoining spans that cover `text`, each of which leaves the window room for its context."""
    return split_along(outline_of(text), window)


def split_along(outline: Outline, window: Window) -> Iterable[tuple[int, int]]:
    if outline.headings or outline.blocks:
        return _sections(outline, window)
    if window.surely_fits(outline.text):
        return [(0, len(outline.text))]
    return _fitted(outline, 0, len(outline.text), window)


def with_context(context: str, text: str, window: Window) -> str:
    """What a model is given. If the context is too long, its outermost headings are left out."""
    if not context:
        return text
    starts = window.token_starts(context + text)
    if (excess := len(starts) - window.room) > 0:
        # The cut may fall inside a word, whose remainder can then take a few more tokens.
        context = context[starts[min(excess + 4, len(starts) - 1)] :]
    return context + text


def _sections(outline: Outline, window: Window) -> Iterator[tuple[int, int]]:
    def size(text: str) -> int:
        return len(window.token_starts(text))

    for start, end in outline.sections():
        section = outline.text[start:end]
        headings, above = outline.context(start, end)
        if len(section) < 10 * window.room and size(above + section) <= window.room:
            yield start, end
            continue
        headers = (size(block.header) for block in outline.blocks_within(start, end))
        context = size(" > ".join(headings)) + max(headers, default=0)
        room = window.room - min(context, int(window.room * _CONTEXT_SHARE))
        yield from _fitted(outline, start, end, replace(window, room=room))


def _fitted(outline: Outline, start: int, end: int, window: Window) -> Iterator[tuple[int, int]]:
    last_word = outline.last_word(start, end)
    # What follows the last word keeps that word with it, unless it would fill most of a window.
    last_cut = last_word if end - last_word <= window.room * 3 // 4 else end
    cut = partial(_cut, outline, start, last_cut)
    for first, last in fit_window(outline.text[start:end], window.room, window.token_starts, cut):
        yield start + first, start + last


def _cut(outline: Outline, offset: int, last_cut: int, *positions: int) -> int:
    """Cut a section, which starts at `offset`, after some of its words and not inside a block."""
    start, earliest, latest, limit = (offset + position for position in positions)
    if start < last_cut < latest:
        earliest, latest = (start + last_cut) // 2, last_cut
    own_text = outline.text_start(start, limit)
    if word := WORD_CHARACTER.search(outline.text, own_text, latest):
        own_text = word.start()
    cut = natural_cut(outline.text, min(latest, max(earliest, own_text + 1)), latest)
    block = outline.block_around(cut)
    if block and block.end <= (min(limit, last_cut) if block.start > own_text else limit):
        cut = block.end
    elif block and block.start > own_text:
        cut = block.start
    elif block:  # It fits no window, so it is cut between two of its lines.
        cut = outline.text.rfind("\n", max(start, block.body), latest) + 1 or cut
    return cut - offset
