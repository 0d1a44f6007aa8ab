"""The tenant and roles that a piece takes from the document it was made of."""

from collections.abc import Iterable
from typing import Any

from semantic_retriever.access import ALL_ROLES
from semantic_retriever.documents import DEFAULT_TENANT, ROLES_KEY, TENANT_KEY, Json, json_copy
from semantic_retriever.errors import brief
from semantic_retriever.schema.access_keys import lookalikes, replaced
from semantic_retriever.scope import Scope

ACCESS_KEYS = (TENANT_KEY, ROLES_KEY)


def inherited(metadata: Json, origin: Json, scope: Scope) -> Json:
    """`metadata` with the access keys that it lacks. A misspelt one in `origin` is a ValueError."""
    missing = [key for key in ACCESS_KEYS if key in origin and key not in metadata]
    merged = metadata | {key: origin[key] for key in missing}
    for path, meant in lookalikes(origin):
        # The index judges a key that the piece has itself, and a named tenant cannot be mistaken.
        settled = path in metadata or (meant == TENANT_KEY and scope.tenant != DEFAULT_TENANT)
        if not (replaced(path, meant, merged) or settled or path in scope.catalog.mapping.written):
            raise ValueError(
                f"{brief(path)} in the source document controls no access; the key for that is "
                f"{meant!r}, at the top level. Rename it, or declare it in the mapping if it is "
                "ordinary metadata"
            )
    return merged


def widened_key(metadata: Json, origins: Iterable[Json]) -> str | None:
    """The access key by which `metadata` admits readers whom one of its origins does not."""
    for origin in origins:
        for key in ACCESS_KEYS:
            if key in origin and not _names(metadata[key]) <= _names(origin[key]):
                return key
    return None


def admits(metadata: Json, scope: Scope) -> bool:
    """Whether the scope's tenant and roles may read something that has this metadata."""
    if TENANT_KEY in metadata and _names(metadata[TENANT_KEY]) != {scope.tenant}:
        return False
    roles = role_names(metadata)
    return roles is None or scope.roles is ALL_ROLES or not scope.roles.isdisjoint(roles)


def role_names(metadata: Json) -> set[str] | None:
    """The roles that may read a document, or None if it is open."""
    return _names(metadata[ROLES_KEY]) if ROLES_KEY in metadata else None


def _names(value: Any) -> set[str]:
    plain = json_copy(value)
    listed = plain if isinstance(plain, list) else [plain]
    return {str(name) for name in listed if name is not None}
