"""Splitting text so that every piece fits a model's window."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import regex

# Where to cut, best first: after a paragraph, a sentence, a line, a word.
_BREAKS = [
    regex.compile(pattern, regex.REVERSE)
    for pattern in (r"\n[ \t\r]*\n", r"[.!?…।؟]['\"”’)\]]?\s|[。！？]", r"\n", r"\s")
]
# A vocabulary has a token for a common syllable even where it does not know the word. Any other
# character is a token by itself, and long runs of white space count so that they stay bounded.
_SYLLABLE = re.compile(
    r"[b-df-hl-pr-t]?[aeiou][dlnrst]|[a-z]?[aeiouy]|[aeiou][a-z]|\S|\s{4}", re.IGNORECASE | re.ASCII
)
_HANGUL = re.compile("[가-힣]")


@dataclass(frozen=True)
class Window:
    """What a model reads of a passage.

    `room` is the number of tokens left after the model's prefix and special tokens.
    `token_starts` gives the offset at which each token of a text begins; offsets may repeat.
    """

    room: int
    token_starts: Callable[[str], list[int]]

    def split(self, text: str) -> Iterable[tuple[int, int]]:
        if len(text) < self.room and text.isascii():  # No ASCII character takes two tokens.
            return [(0, len(text))]
        return fit_window(text, self.room, self.token_starts)


def estimated_token_starts(text: str) -> list[int]:
    """For a model whose tokenizer is unknown: no fewer tokens than an English BERT would count."""
    starts = [found.start() for found in _SYLLABLE.finditer(text)]
    if text.isascii():
        return starts
    # BERT spells a Hangul syllable out as up to three letters.
    return sorted(starts + 2 * [found.start() for found in _HANGUL.finditer(text)])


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
