"""Tenants and roles as people type them, in a cell, a tag or front matter."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

import yaml

from semantic_retriever.documents import ROLES_KEY, TENANT_KEY, Json, name_of
from semantic_retriever.errors import brief
from semantic_retriever.schema.access_keys import DENY, lookalikes

ACCESS_KEYS = (ROLES_KEY, TENANT_KEY)
#: A pattern for either key, however it is spelt, and for what is meant as one.
_VERB = f"(allow(ed)?|{DENY})"
ANY_ACCESS_KEY = rf"(?i:{_VERB}[ ._-]?roles?|roles?[ ._-]?{_VERB}|tenant[ ._-]?ids?|_tenant)"
MENTIONS_ACCESS = re.compile(rf"\b{ANY_ACCESS_KEY}\b")


@lru_cache(maxsize=1024)
def is_access_key(key: str) -> bool:
    return key in ACCESS_KEYS or any(lookalikes({key: None}))


def typed_access(metadata: Json) -> Json:
    """Makes names of numbers, and a list of "a, b". Raises a ValueError."""
    typed = {key: name_of(metadata[key]) for key in ACCESS_KEYS if key in metadata}
    if isinstance(roles := typed.get(ROLES_KEY), str):
        typed[ROLES_KEY] = _listed(roles)
    elif isinstance(roles, list):
        typed[ROLES_KEY] = [name_of(role) for role in roles]
    return metadata | typed


def _listed(text: str) -> Any:
    if text.startswith("["):
        with suppress(yaml.YAMLError, RecursionError):
            return yaml.load(text, yaml.BaseLoader)
    elif roles := [role.strip() for role in re.split(r"[,;|\n]", text) if role.strip()]:
        return roles
    raise ValueError(f'{ROLES_KEY!r} must be roles, as in a, b or ["a", "b"], not {brief(text)}')
