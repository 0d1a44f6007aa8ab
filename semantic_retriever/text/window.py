"""Splitting text so that every piece fits a model's window."""

from collections.abc import Callable, Iterator

import regex

# Where to cut, best first: after a paragraph, a sentence, a line, a word.
_BREAKS = [
    regex.compile(pattern, regex.REVERSE)
    for pattern in (r"\n[ \t\r]*\n", r"[.!?…।؟]['\"”’)\]]?\s|[。！？]", r"\n", r"\s")
]


def fit_window(
    text: str, room: int, token_starts: Callable[[str], list[int]]
) -> Iterator[tuple[int, int]]:
    """Adjoining spans that cover `text`, each of at most `room` tokens."""
    start = 0
    while True:
        # Only what lies just ahead is tokenised, so that memory does not grow with the text.
        reach = room * 10
        starts = token_starts(text[start : start + reach])
        while len(starts) <= room * 3 // 2 and start + reach < len(text):
            reach *= 2
            starts = token_starts(text[start : start + reach])
        if len(starts) <= room:
            yield start, len(text)
            return
        # A remainder of a few words would mean little alone, so the last piece keeps a share.
        most = max(1, min(room, len(starts) - room // 4))
        end = _cut(text, start + starts[most // 3], start + max(1, starts[most]))
        # Text can tokenise differently once it is cut.
        while end - start > 1 and len(token_starts(text[start:end])) > room:
            end = start + (end - start) * 9 // 10
        yield start, end
        start = end


def _cut(text: str, earliest: int, latest: int) -> int:
    for pattern in _BREAKS:
        if found := pattern.search(text, earliest, latest):
            return int(found.end())
    return latest
