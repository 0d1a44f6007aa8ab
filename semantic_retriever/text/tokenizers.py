"""Lucene's tokenizers, as regular expressions."""

from collections.abc import Iterator

import regex

_LONGEST_TOKEN = 255

_GLUE = r"\p{WB=Extend}\p{WB=Format}\p{WB=ZWJ}"
_STUCK = rf"[{_GLUE}]*+"
_LETTER = r"\p{WB=ALetter}\p{WB=Hebrew_Letter}"
_HEBREW = r"\p{WB=Hebrew_Letter}"
_DIGIT = r"\p{WB=Numeric}"
_MIDDLE = r"\p{WB=MidNumLet}'"
_JOINERS = rf"\p{{WB=ExtendNumLet}}[\p{{WB=ExtendNumLet}}{_GLUE}]*+"

_LETTERS = (
    rf"[{_LETTER}][{_LETTER}{_GLUE}]*+"
    rf"(?:[\p{{WB=MidLetter}}{_MIDDLE}]{_STUCK}(?=[{_LETTER}])"
    rf"|(?=['\"])(?<={_HEBREW}[{_GLUE}]*)(?:'{_STUCK}|\"{_STUCK}(?={_HEBREW})))?"
)
_DIGITS = rf"{_DIGIT}[{_DIGIT}{_GLUE}]*+(?:[\p{{WB=MidNum}}{_MIDDLE}]{_STUCK}(?={_DIGIT}))?"
_RUN = rf"(?:(?:{_LETTERS}|{_DIGITS})++|\p{{WB=Katakana}}[\p{{WB=Katakana}}{_GLUE}]*+)"
_WORD = rf"(?:{_JOINERS})?{_RUN}(?:{_JOINERS}{_RUN}?)*+"

# Lucene's emoji table is older and wider than today's Extended_Pictographic.
_PICTURE = (
    r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\u2605\u2607-\u2612\u2614-\u2685"
    r"\u2690-\u2705\u2708-\u2712\u2765-\u2767\U0001F000-\U0001F0FF]"
)
_EMOJI = (
    rf"{_PICTURE}{_STUCK}(?:(?<=\u200d){_PICTURE}{_STUCK})*+"
    rf"|\p{{Regional_Indicator}}{{2}}{_STUCK}|[#*]\ufe0f?\u20e3{_STUCK}"
)
_IDEOGRAPH = rf"[\p{{Script=Han}}\p{{Script=Hiragana}}]{_STUCK}"
_SOUTHEAST_ASIAN = rf"\p{{Line_Break=SA}}[\p{{Line_Break=SA}}{_GLUE}]*+"
# Stepping over a lone run of underscores in one go keeps the scan linear.
_NO_TOKEN = rf"{_JOINERS}(*SKIP)(*FAIL)"

_ONLY_LETTERS = regex.compile(r"\p{L}+")
TOKENIZERS = {
    "standard": regex.compile("|".join((_WORD, _EMOJI, _IDEOGRAPH, _SOUTHEAST_ASIAN, _NO_TOKEN))),
    "whitespace": regex.compile(
        r"[^\t-\r\x1c-\x20\u1680\u2000-\u2006\u2008-\u200a\u2028\u2029\u205f\u3000]+"
    ),
    "letter": _ONLY_LETTERS,
    "lowercase": _ONLY_LETTERS,
}


def token_spans(text: str, tokenizer: str = "standard") -> Iterator[tuple[int, int]]:
    for match in TOKENIZERS[tokenizer].finditer(text):
        start, end = match.span()
        for piece in range(start, end, _LONGEST_TOKEN):
            yield piece, min(piece + _LONGEST_TOKEN, end)


def tokens(text: str, tokenizer: str = "standard") -> list[str]:
    return [text[start:end] for start, end in token_spans(text, tokenizer)]
