"""Which words of a text may be misspelt, and what they may have been meant to be."""

import string
from collections.abc import Iterator, Mapping
from itertools import compress

import regex

from semantic_retriever.text.analyzers import QUOTED
from semantic_retriever.text.frequencies import frequencies, frequency
from semantic_retriever.text.unicode import normalized, script_of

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
#: Korean particles and endings are more frequent than this.
_ENDING = 5.7


def unlisted(text: str) -> list[str]:
    """The plain words outside quotes that are in no dictionary. Most queries have none."""
    text = QUOTED.sub(" ", normalized(text))
    if not (plain := dict.fromkeys(map(str.casefold, _WORD.findall(text)))):
        return []
    words = _RUNS.findall(text.casefold())
    known = {*compress(words, frequencies(words))}
    return [word for word in plain if word not in known and not _is_korean(word, len(words) > 1)]


def respelt(text: str, replacements: Mapping[str, str | None]) -> str:
    """With some of its unlisted words replaced."""
    text = normalized(text)
    quoted = [range(*found.span()) for found in QUOTED.finditer(text)]

    def replaced(found: regex.Match) -> str:
        spared = any(found.start() in span for span in quoted)
        return str((not spared and replacements.get(found[0].casefold())) or found[0])

    return str(_WORD.sub(replaced, text))


def is_listed(word: str) -> bool:
    """Korean is matched by pairs of syllables, which say too little of whether a word is there."""
    return script_of(word) != "HANGUL" and frequencies([word])[0] > 0


def has_letters(meant: str, typed: str) -> bool:
    """Whether a word has every letter that was typed."""
    typed, meant = (normalized(word, "NFD").translate(_ALIKE) for word in (typed, meant))
    return {*typed} <= {*meant}


def slips_of(word: str) -> Iterator[str]:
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


def stems_of(word: str) -> list[str]:
    """The word, and in Korean also what is left without each ending that it may have."""
    ends = range(len(word) - 1, 1, -1) if script_of(word) == "HANGUL" else ()
    return [word, *(word[:end] for end in ends if _is_made_of(word[end:], _ENDING))]


def _is_korean(word: str, in_sentence: bool) -> bool:
    """The list has morphemes. A word alone is a noun, but a sentence has verbs in many forms."""
    if script_of(word) != "HANGUL":
        return False
    listed = any(frequency(stem, "ko") for stem in stems_of(word))
    return listed or (in_sentence and _is_made_of(word, 0))


def _is_made_of(syllables: str, least: float) -> bool:
    """Whether they divide into morphemes of more than this frequency."""
    return not syllables or any(
        frequency(syllables[:at], "ko") > least and _is_made_of(syllables[at:], least)
        for at in range(1, len(syllables) + 1)
    )
