"""Finding keys that were meant to control access, but are misspelt or misplaced."""

import re
import unicodedata
from collections.abc import Container
from functools import lru_cache
from typing import Any

from semantic_retriever.documents import ROLES_KEY, TENANT_KEY, Json

DENY = "(deny|denied|disallow(ed)?|notallowed|forbid(den)?|block(ed)?|excluded?|restricted|banned)"
_DENIAL = re.compile(f"{DENY}roles?|roles?{DENY}")
_SPELLINGS = {
    ROLES_KEY: re.compile(f"allow(ed)?roles?|roles?allowed|{_DENIAL.pattern}"),
    TENANT_KEY: re.compile("tenant?ids?"),
}
_LONGEST_KEY = 64
_CONTAINERS = dict, list, tuple


def lookalikes(source: Json) -> list[tuple[str, str]]:
    """The path of each such key, with the key that was meant. Only top-level keys are real."""
    found: list[tuple[str, str]] = []
    _find(source, "", found)
    return found


def replaced(path: str, meant: str, keys: Container[str]) -> bool:
    """Whether the real key, among `keys`, does a lookalike's job. No key can deny a role."""
    return meant in keys and not any(map(_DENIAL.fullmatch, _names(path[-_LONGEST_KEY:])))


def _find(node: Any, prefix: str, found: list[tuple[str, str]]) -> None:
    if not isinstance(node, dict):
        for item in node:
            if isinstance(item, _CONTAINERS):
                _find(item, prefix, found)
        return
    for key, value in node.items():
        if (
            isinstance(key, str)
            and (meant := _meant(key[-_LONGEST_KEY:]))
            and prefix + key != meant
        ):
            found.append((prefix + key, meant))
        if isinstance(value, _CONTAINERS):
            _find(value, f"{prefix}{key}.", found)


@lru_cache(maxsize=4096)
def _meant(key: str) -> str | None:
    names = _names(key)
    return next((real for real, it in _SPELLINGS.items() if any(map(it.fullmatch, names))), None)


def _names(key: str) -> list[str]:
    """Case, width and punctuation are ignored. A dotted key also counts by its last part."""
    folded = unicodedata.normalize("NFKC", key).casefold()
    return [re.sub(r"[\W_]", "", name) for name in (folded, folded.rpartition(".")[2])]
