"""What a scope may see, as one filter."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from hashlib import blake2b
from itertools import islice
from typing import Literal

from semantic_retriever import limits
from semantic_retriever.documents import (
    DEFAULT_TENANT,
    ROLES_KEY,
    Record,
    checked_name,
    filterable,
)
from semantic_retriever.errors import ScopeError, brief
from semantic_retriever.filters.tree import (
    EVERYTHING,
    ColumnKey,
    Node,
    Not,
    OneOf,
    all_of,
    any_of,
    matches,
)


class Marker(Enum):
    ALL_ROLES = "ALL_ROLES"
    OMITTED = "OMITTED"

    def __repr__(self) -> str:
        return self.name


ALL_ROLES: Literal[Marker.ALL_ROLES] = Marker.ALL_ROLES
OMITTED: Literal[Marker.OMITTED] = Marker.OMITTED
Roles = Iterable[str] | Literal[Marker.ALL_ROLES]
HeldRoles = frozenset[str] | Literal[Marker.ALL_ROLES]

_OPEN = Not(OneOf(ColumnKey(ROLES_KEY, "present"), frozenset([True])))
TENANT_NEEDED = (
    f"no tenant was given, and the index has tenants other than {DEFAULT_TENANT!r}; name the tenant"
)


@dataclass(frozen=True)
class Access:
    """`implicit` marks the default tenant, reached by leaving the tenant out."""

    tenant: str
    roles: HeldRoles
    pinned: Node
    implicit: bool = False

    @cached_property
    def filter(self) -> Node:
        if self.roles is ALL_ROLES:
            return self.pinned
        held = [OneOf(ColumnKey(ROLES_KEY, "string"), self.roles)] if self.roles else []
        return all_of([any_of([_OPEN, *held]), self.pinned])

    @cached_property
    def key(self) -> bytes:
        """Short, and equal only for scopes that see the same documents of a tenant."""
        return blake2b(ascii(self.filter).encode(), digest_size=16).digest()

    def sees(self, record: Record, within: Node = EVERYTHING) -> bool:
        document = filterable(dict(record.source), record.id, record.parent, self.tenant)
        return matches(self.filter, document) and matches(within, document)


def checked_tenant(tenant: object) -> str:
    try:
        return checked_name(tenant, "The tenant")
    except ValueError as error:
        raise ScopeError(f"{error}.") from None


def checked_roles(roles: object) -> HeldRoles:
    if roles is ALL_ROLES:
        return ALL_ROLES
    if isinstance(roles, dict) or not isinstance(roles, Iterable):
        raise ScopeError(f"'roles' must be a list of strings or ALL_ROLES, not {brief(roles)}.")
    listed = [roles] if isinstance(roles, str) else list(islice(roles, limits.ROLES + 1))
    if len(listed) > limits.ROLES:
        raise ScopeError(f"There are more roles than the limit of {limits.ROLES:,}.")
    try:
        return frozenset(checked_name(role, "A role") for role in listed)
    except ValueError as error:
        raise ScopeError(f"{error}.") from None
