"""How well a model knows a text's language, judged by how its tokenizer cuts the words."""

import json
from itertools import groupby
from typing import Any

import regex

_LETTERS = regex.compile(r"[\p{L}\p{M}]+")
#: A vocabulary that knows a language has pieces of at least about this many UTF-8 bytes.
_PIECE_BYTES = 4
# An English vocabulary covers English at about 0.95, German 0.75, Russian 0.55 and Korean 0.2.
# A multilingual one covers them all at 0.9 or more.
_FOREIGN, _NATIVE = 0.55, 0.85
#: Never quite nothing, so that the model still orders what no keyword matches.
_LEAST = 0.05


class Fluency:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        model = json.loads(tokenizer.to_str())["model"]
        unknown = model.get("unk_token")
        self._unknown = tokenizer.token_to_id(unknown) if unknown else model.get("unk_id")

    def __call__(self, text: str) -> float:
        encoded = self._tokenizer.encode(text, add_special_tokens=False)
        tokens = zip(encoded.word_ids, encoded.ids, encoded.offsets, strict=True)
        covered = total = 0.0
        for _, group in groupby(tokens, key=lambda token: token[0]):
            _, ids, offsets = zip(*group, strict=True)
            word = text[offsets[0][0] : offsets[-1][1]]
            if any(map(str.isdigit, word)):  # Codes and numbers belong to no language.
                continue
            size = len("".join(_LETTERS.findall(word)).encode())
            total += size
            if self._unknown not in ids:
                covered += size * (1 if len(ids) == 1 else min(1, size / len(ids) / _PIECE_BYTES))
        coverage = covered / total if total else 1
        return max(_LEAST, min(1.0, (coverage - _FOREIGN) / (_NATIVE - _FOREIGN)))
