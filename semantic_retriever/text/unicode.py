"""Unicode normalisation in linear time, what counts as blank, and JSON that stays on its line."""

import json
import unicodedata
from functools import lru_cache
from typing import Any, Literal

import regex

# Normalising sorts each run of combining marks, in time that grows with the square of its length.
# Unicode's stream-safe format breaks a run after 30 marks with a joiner that changes no meaning.
_MARK = r"[\p{M}\uff9e\uff9f--\u034f]"
_MOST_MARKS = 30
_LONG_RUN = regex.compile(rf"{_MARK}{{{_MOST_MARKS}}}(?={_MARK})", regex.V1)
_VISIBLE = regex.compile(r"[^\s\p{Cc}\p{Default_Ignorable_Code_Point}]")
# JSON leaves these unescaped, yet they can end a line or command a terminal.
_CONTROLS = regex.compile("[\x7f-\x9f\u2028\u2029]")


def json_line(value: Any) -> str:
    """One line that no string inside can end, with text in any script left readable."""
    line = json.dumps(value, ensure_ascii=False)
    return str(_CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", line))


def is_blank(text: str) -> bool:
    return not (text[:1].isalpha() or _VISIBLE.search(text))


@lru_cache(maxsize=2**14)
def script_of(word: str) -> str:
    """The first word of its first letter's Unicode name."""
    return unicodedata.name(word[:1] or " ", "").partition(" ")[0]


def normalized(text: str, form: Literal["NFC", "NFD", "NFKC"] = "NFC") -> str:
    if text.isascii():
        return text
    safe = _LONG_RUN.sub("\\g<0>\u034f", text) if len(text) > _MOST_MARKS else text
    return unicodedata.normalize(form, safe)
