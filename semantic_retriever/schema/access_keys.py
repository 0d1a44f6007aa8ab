"""Finding keys that were meant to control access, but are misspelt or misplaced."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from semantic_retriever.documents import ROLES_KEY, TENANT_KEY, Json

_SPELLINGS = {ROLES_KEY: re.compile("allow(ed)?roles?"), TENANT_KEY: re.compile("tenant?ids?")}
_LONGEST_KEY = 64
_CONTAINERS = dict, list, tuple


def lookalikes(source: Json) -> Iterator[tuple[str, str]]:
    """The path of each such key, with the key that was meant. Only top-level keys are real."""
    for path, meant in _resembling(source, ""):
        if path != meant:
            yield path, meant


def _resembling(node: Any, prefix: str) -> Iterator[tuple[str, str]]:
    if not isinstance(node, dict):
        for item in node:
            if isinstance(item, _CONTAINERS):
                yield from _resembling(item, prefix)
        return
    for key, value in node.items():
        if isinstance(key, str) and (meant := _meant(key[-_LONGEST_KEY:])):
            yield prefix + key, meant
        if isinstance(value, _CONTAINERS):
            yield from _resembling(value, f"{prefix}{key}.")


@lru_cache(maxsize=4096)
def _meant(key: str) -> str | None:
    """Case, width and punctuation are ignored. A dotted key also counts by its last part."""
    folded = unicodedata.normalize("NFKC", key).casefold()
    names = [re.sub(r"[\W_]", "", name) for name in (folded, folded.rpartition(".")[2])]
    for real, spelling in _SPELLINGS.items():
        if any(map(spelling.fullmatch, names)):
            return real
    return None
