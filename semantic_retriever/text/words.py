"""How the default analyzer reads words: stems, the parts of names and codes, character pairs."""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache, partial
from itertools import combinations, filterfalse
from typing import Any, NamedTuple

import regex
import Stemmer

from semantic_retriever.text.unicode import normalized, script_of


class Word(NamedTuple):
    """The terms of one word.

    `terms` follow each other in the text. `variants` are other spellings, which take no position,
    and `indexed` are more of those for documents alone. A text has the word if it has all
    of one of its `spellings`. `code` is its whole term if it is a name, number or code.
    """

    terms: tuple[str, ...]
    variants: tuple[str, ...] = ()
    indexed: tuple[str, ...] = ()
    spellings: tuple[tuple[str, ...], ...] = ()
    code: str | None = None


SENTENCE_END = Word(())
HANGUL = r"\p{Script=Hangul}"

_IDEOGRAPHS = r"\p{Script=Han}\p{Script=Hiragana}\p{Script=Katakana}ー"
_UNSPACED = r"\p{Line_Break=SA}"
#: Stands for a line break between two Korean syllables, which may or may not end a word.
_WRAP = "\ue000"
_LETTERS = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{HANGUL}{_IDEOGRAPHS}{_UNSPACED}]]"
_PIECE = regex.compile(rf"{_LETTERS}+(?:(?<=\d)[.,](?=\d){_LETTERS}+)*+", regex.V1)
_NAME = regex.compile(rf"{_PIECE.pattern}(?:(?:[-‐‒–−]|_+){_PIECE.pattern})*+", regex.V1)
_RUNS = regex.compile(
    rf"(?P<korean>[{HANGUL}]+(?:{_WRAP}[{HANGUL}]+)*+)"
    rf"|(?P<ideographs>[{_IDEOGRAPHS}]+)|(?P<unspaced>[{_UNSPACED}]+)"
    rf"|(?P<spaced>(?:(?<![\w.])\.(?=[A-Za-z]))?{_NAME.pattern}(?:\.{_NAME.pattern})*+"
    rf"(?:(?<=\p{{L}})(?:\+\+|#)(?!{_LETTERS}(?<!\d)))?)(?:['’][sS]\b)?"
    r"|[.!?।؟]['\"”’)\]]*$|。",
    regex.V1,
)
#: In a run of parts, a number stays with the letters before it, as in `KT4821` of `KT4821B`.
_RUN_BREAK = regex.compile(
    r"(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})|(?<=\d)(?=\p{L})", regex.V1
)
_PART_BREAK = regex.compile(rf"{_RUN_BREAK.pattern}|(?<=\p{{L}})(?=\d)", regex.V1)
_THOUSANDS = regex.compile(r"(?<![\d.,])\d{1,3}(?:,\d{3})++(?![\d,])")
#: Commas that are left once thousands are joined part a list, unless this is a decimal comma.
_NUMBER_LIST = regex.compile(r"(?!\d+,\d\d?$)\d+(?:,\d+)+")
_VERSION = regex.compile(r"[vV]\d+\.\d")
#: A name from a program, a part number, a hash, a long number or a version; no year or `S3`.
_CODE = regex.compile(
    r"[_+#]|^\.|\p{Ll}{2}\p{Lu}\p{Ll}|\d{5}|\d\.\d"
    r"|\p{L}[-‐]?\d{3}|^(?:\p{Lu}+|\p{L}\p{L}?)[-‐]?\d\d|^(?=.{6}).*\p{L}\d+\p{L}"
)
#: What is invisible goes. NFKC would make a Korean vowel of the dot `ㆍ`, and `106` of `10⁶`.
_BEFORE_NFKC = regex.compile(
    r"[\p{Default_Ignorable_Code_Point}--\u200b]"
    r"|(?P<parts_words>[ㆍ\u119e]|(?<=\d)(?=\p{No}))",
    regex.V1,
)
#: Persian and Arabic keyboards differ in these letters, and writers often leave a hamza out.
_RESPELLINGS = dict(zip("یىکأإآٱةۀە٫٬", "ييكااااههه.,", strict=True))
#: Those letters, other scripts' digits, and what is dropped: vowel points and Arabic's filler.
_RESPELT = regex.compile(
    rf"[{''.join(_RESPELLINGS)}\u0640[\d--0-9][\p{{Mn}}&&\u0591-\u06ed]]", regex.V1
)
_ACCENTS = regex.compile(r"(?<=\p{Script=Latin})\p{Mn}+")
_NEXT_LINE = r"[ \t]*+\r?\n[ \t]*+"
_LINE_BREAKS = [
    (regex.compile(rf"(?<=\w)([-‐\xad]){_NEXT_LINE}(?=\w)"), r"\1"),
    (regex.compile(r"\n(?=[ \t\r]*+(?:[\n#|>]|[-*+] |\d+\. ))"), " . "),
]
_UNSPACED_BREAKS = [
    (regex.compile(rf"(?<=[{script}]){_NEXT_LINE}(?=[{script}])"), joint)
    for script, joint in ((_IDEOGRAPHS + _UNSPACED, ""), (HANGUL, _WRAP))
]
_STEMMER_BY_SCRIPT = {
    "LATIN": "english",
    "CYRILLIC": "russian",
    "GREEK": "greek",
    "ARABIC": "arabic",
    "DEVANAGARI": "hindi",
    "TAMIL": "tamil",
    "ARMENIAN": "armenian",
}
# Korean particles, by whether the syllable before them ends in a consonant.
_ANY_PARTICLES = ["", "의", "에", "에서", "에게", "에는", "도", "만", "로", "까지", "부터", "보다"]
_PARTICLES = {
    True: {*_ANY_PARTICLES, "이", "은", "을", "과", "으로", "이나", "이랑", "이다", "입니다"},
    False: {*_ANY_PARTICLES, "가", "는", "를", "와", "나", "랑"},
}
LONGEST_STEMMED = 64
#: A name with more parts than this is a hash or a key, of which nobody types a piece.
_MOST_PARTS = 8
#: Unicode does not take these letters apart into a plain letter and a mark.
_PLAIN_LETTERS = str.maketrans(
    {"ı": "i", "đ": "d", "ð": "d", "ħ": "h", "ł": "l", "ø": "o", "ŧ": "t", "æ": "ae", "œ": "oe"}
)

_stemmer = cache(partial(Stemmer.Stemmer, maxCacheSize=0))


def cleaned(text: str) -> str:
    """The text with one spelling for each letter and digit that has several."""
    if text.isascii():
        return text
    text = _BEFORE_NFKC.sub(lambda found: "·" if found.lastgroup else "", text)
    return str(_RESPELT.sub(_respelt, normalized(text, "NFKC")))


def _respelt(found: regex.Match) -> str:
    letter: str = found[0]
    return str(int(letter)) if letter.isdecimal() else _RESPELLINGS.get(letter, "")


@cache
def _simplified(ideograph: str) -> str:
    """Each is converted alone, so that a word is spelt alike wherever it stands."""
    convert = _opencc().convert
    return str(convert(convert(ideograph)))  # A few are the simple form of one, and have their own.


@cache
def _opencc() -> Any:
    from opencc import OpenCC

    return OpenCC("tw2s")


def chunks(text: str) -> list[str]:
    """The runs between spaces. Words that a line break cut are rejoined, and blocks end in "."."""
    if "\n" in text:
        for pattern, joint in _LINE_BREAKS + ([] if text.isascii() else _UNSPACED_BREAKS):
            text = pattern.sub(joint, text)
    return text.split()


def words(chunk: str, language: str | None) -> Iterator[Word]:
    """`language` names the stemmer. Without one, each word's script chooses it."""
    if chunk.isascii() and chunk.isalpha() and chunk[1:].islower():
        yield Word((_term(chunk, language),))
        return
    if chunk and min(chunk) >= "가" and max(chunk) <= "힣":
        yield from _korean(chunk)
        return
    for run in _RUNS.finditer(cleaned(chunk)):
        match run.lastgroup:
            case "spaced":
                short = len(written := run["spaced"]) <= LONGEST_STEMMED
                yield (_remembered if short else _spaced)(written, language)
            case "korean":
                yield from _korean(run[0])
            case "ideographs":
                simple = "".join(map(_simplified, run[0]))
                yield Word(_pairs(simple), indexed=tuple(simple) if len(simple) > 1 else ())
            case "unspaced":
                yield Word(_pairs(run[0]))
            case _:
                yield SENTENCE_END


def _spaced(written: str, language: str | None) -> Word:
    """`os.getUser_id` has two names, the second of two pieces, the first of which has two parts.

    Only documents are indexed by their parts, so that a search for `A4` does not find `B4`.
    """
    if written.isascii() and written.isalpha() and (written[1:].islower() or written.isupper()):
        return Word((_term(written, language),))
    written = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), written)
    names = [_PIECE.findall(name) for name in _NAME.findall(written)]
    pieces = [piece for name in names for piece in name]
    terms = tuple(_term(piece, language) for piece in pieces)
    whole = _term("".join(pieces), language).removeprefix("v" if _VERSION.match(written) else "")
    spellings = [terms, (whole,)]
    variants = [*(_term("".join(name), language) for name in names if len(name) > 1), whole]
    if language is None and not written.isascii():
        variants += [_term(piece, language, fold=False) for piece in pieces]
    if written[0] == "." or written[-1] in "+#":
        whole = written.casefold()
        variants, spellings = [*variants, whole], [(whole,)]
    parts = [part for name in names for part in _parts(name)]
    indexed = [_term(part, language) for part in _new(parts, pieces)]
    indexed += [part.casefold() for part in _parts_with_signs(written, names)]
    return Word(
        terms,
        _new(variants, terms),
        _new(indexed, [*terms, *variants]),
        tuple(dict.fromkeys(spellings)),
        whole if _CODE.search(written) else None,
    )


#: A name recurs with other signs around it, and inside addresses and paths.
_remembered = lru_cache(2**13)(_spaced)


def _parts(name: list[str]) -> Iterator[str]:
    """Each part of a name, each run of its parts, and the numbers of a list or a round amount."""
    parts = [part for piece in name for part in _PART_BREAK.split(piece)]
    yield from parts
    if 2 < len(parts) <= _MOST_PARTS:
        units = [unit for piece in name for unit in _RUN_BREAK.split(piece)]
        for first, last in combinations(range(len(units) + 1), 2):
            yield "".join(units[first:last])
    for part in parts:
        if part.endswith(".00"):
            yield part.removesuffix(".00")
        elif "," in part and _NUMBER_LIST.fullmatch(part):
            yield from part.split(",")


def _parts_with_signs(written: str, names: list[list[str]]) -> Iterator[str]:
    """`ASP.NET` and `.NET6` hold `.NET`, and `Objective-C++` holds `C++`."""
    for name in names if written[0] == "." else names[1:]:
        yield from (f".{name[0]}", f".{_PART_BREAK.split(name[0])[0]}")
    if signs := written[len(written.rstrip("+#")) :]:
        yield _PART_BREAK.split(names[-1][-1])[-1] + signs


def _new(terms: list[str], known: Iterable[str]) -> tuple[str, ...]:
    seen = set(known)
    return tuple(filterfalse(seen.__contains__, dict.fromkeys(terms)))


def _korean(run: str) -> Iterator[Word]:
    """A noun of one syllable is in no pair that two of its forms share, so it gets a term."""
    previous = ""
    for word in run.split(_WRAP):
        closed = (ord(word[0]) - ord("가")) % 28 > 0
        noun = (f"{word[0]}·",) if word[1:] in _PARTICLES[closed] else ()
        across_lines = (previous[-1] + word[0],) if previous else ()
        yield Word(_pairs(word), noun, ((word[0],) if len(word) > 1 else ()) + across_lines)
        previous = word


def _pairs(run: str) -> tuple[str, ...]:
    return tuple(run[at : at + 2] for at in range(max(1, len(run) - 1)))


def _term(word: str, language: str | None, *, fold: bool = True) -> str:
    if language == "turkish":
        word = word.replace("I", "ı").replace("İ", "i")
    word = word.casefold()
    if language is None:
        if fold and not word.isascii():
            word = normalized(_ACCENTS.sub("", normalized(word, "NFD"))).translate(_PLAIN_LETTERS)
        language = _STEMMER_BY_SCRIPT.get(script_of(word[0]))
    if language is None or len(word) > LONGEST_STEMMED:
        return word
    if language == "arabic" and word[-1] == "ه":  # The stemmer knows this ending as "ة".
        word = word[:-1] + "ة"
    return str(_stemmer(language).stemWord(word))
