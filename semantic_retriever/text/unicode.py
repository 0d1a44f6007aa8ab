"""Unicode normalisation in linear time, and what counts as blank."""

import unicodedata
from typing import Literal

import regex

# Normalising sorts each run of combining marks, in time that grows with the square of its length.
# Unicode's stream-safe format breaks a run after 30 marks with a joiner that changes no meaning.
_MARK = r"[\p{M}\uff9e\uff9f--\u034f]"
_LONG_RUN = regex.compile(rf"{_MARK}{{30}}(?={_MARK})", regex.V1)
_VISIBLE = regex.compile(r"[^\s\p{Cc}\p{Default_Ignorable_Code_Point}]")


def is_blank(text: str) -> bool:
    return not (text[:1].isalpha() or _VISIBLE.search(text))


def normalized(text: str, form: Literal["NFC", "NFD", "NFKC"] = "NFC") -> str:
    if text.isascii():
        return text
    return unicodedata.normalize(form, _LONG_RUN.sub("\\g<0>\u034f", text))
