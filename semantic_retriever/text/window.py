"""Splitting text so that every piece fits a model's window."""

import math
import string
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import regex

from semantic_retriever.text.unicode import normalized

# Where to cut, best first: after a paragraph, a sentence, a line, a word.
_BREAKS = [
    regex.compile(pattern, regex.REVERSE)
    for pattern in (r"\n[ \t\r]*\n", r"[.!?…।؟]['\"”’)\]]?\s|[。！？]", r"\n", r"\s")
]
_GRAPHEME = regex.compile(r"\X")
# The quarters of a token that an ASCII character is estimated to take. Any other takes a token.
_COSTS = {
    **dict.fromkeys(string.ascii_lowercase + string.whitespace, 1),
    **dict.fromkeys(string.ascii_uppercase + string.digits, 3),
}
_QUARTERS = bytes(_COSTS.get(chr(byte), 4) for byte in range(256))

#: Chooses where a piece ends, from its start, the earliest and the latest end that would give it a
#: good size, and the furthest that fits.
Cut = Callable[[int, int, int, int], int]


def _most_tokens(text: str) -> float:
    """No ASCII character takes two tokens."""
    return len(text) + 1 if text.isascii() else math.inf


@dataclass(frozen=True)
class Window:
    """What a model reads of a passage.

    `room` is the number of tokens left after the model's prefix and special tokens.
    `tokenize` gives the offset at which each token of a text begins; offsets may repeat.
    `most_tokens` is a quick upper bound on their number. `passage` bounds the tokens of a passage
    where the mapping declares no chunks, since a longer one blurs its vector and cites poorly.
    """

    room: int
    tokenize: Callable[[str], list[int]]
    most_tokens: Callable[[str], float] = _most_tokens
    passage: int = 512

    def token_starts(self, text: str) -> list[int]:
        """The tokens are those of the text in NFC, which is what the model gets."""
        if normalized(text) == text:
            return self.tokenize(text)
        letters, origins = list[str](), list[int]()
        for letter in _GRAPHEME.finditer(text):
            letters.append(normalized(letter[0]))
            start, end = letter.span()
            origins += [min(start + at, end - 1) for at in range(len(letters[-1]))]
        origins.append(len(text))
        return [origins[start] for start in self.tokenize("".join(letters))]

    def surely_fits(self, text: str) -> bool:
        """Whether that can be told without tokenising the text."""
        return len(text) <= 4 * self.room and self.most_tokens(normalized(text)) <= self.room

    def split(self, text: str) -> Iterable[tuple[int, int]]:
        if self.surely_fits(text):
            return [(0, len(text))]
        return fit_window(text, self.room, self.token_starts)


def estimated_window(room: int) -> Window:
    """For an unknown tokenizer. In English it counts about a third more than BERT's does."""
    return Window(room, _estimated_starts, _estimated_tokens)


def _estimated_tokens(text: str) -> float:
    quarters = _quarters(text)
    return (len(quarters) + 2 * quarters.count(3) + 3 * quarters.count(4)) / 4


def _quarters(text: str) -> bytes:
    return text.encode("ascii", "replace").translate(_QUARTERS)


def _estimated_starts(text: str) -> list[int]:
    taken = np.frombuffer(_quarters(text), np.uint8).cumsum(dtype=np.int64)
    starts: list[int] = taken.searchsorted(np.arange(1, taken[-1] + 1, 4)).tolist() if text else []
    return starts


def fit_window(
    text: str, room: int, token_starts: Callable[[str], list[int]], cut: Cut | None = None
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
        earliest, latest = start + starts[most // 3], start + max(1, starts[most])
        limit = start + max(1, starts[room])
        end = cut(start, earliest, latest, limit) if cut else natural_cut(text, earliest, latest)
        # Text can tokenise differently once it is cut.
        while end - start > 1 and len(token_starts(text[start:end])) > room:
            end = start + (end - start) * 9 // 10
        yield start, end
        start = end


def natural_cut(text: str, earliest: int, latest: int) -> int:
    for pattern in _BREAKS:
        if found := pattern.search(text, earliest, latest):
            return int(found.end())
    return latest
