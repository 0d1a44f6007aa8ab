"""What a scope may see of one tenant."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum
from hashlib import blake2b
from itertools import islice
from typing import Literal
from uuid import UUID

from semantic_retriever import dates, limits
from semantic_retriever.documents import (
    DEFAULT_TENANT,
    ROLES_KEY,
    Hit,
    Record,
    checked_name,
    filterable,
)
from semantic_retriever.errors import ScopeError, brief
from semantic_retriever.filters.tree import (
    EVERYTHING,
    NOTHING,
    And,
    Bound,
    ColumnKey,
    Node,
    Not,
    OneOf,
    any_of,
    as_of,
    follows_the_clock,
    has,
    matches,
)
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.text.unicode import normalized


class Marker(Enum):
    ALL_ROLES = "ALL_ROLES"
    OMITTED = "OMITTED"

    def __repr__(self) -> str:
        return self.name


ALL_ROLES: Literal[Marker.ALL_ROLES] = Marker.ALL_ROLES
OMITTED: Literal[Marker.OMITTED] = Marker.OMITTED
Roles = Iterable[str] | Literal[Marker.ALL_ROLES]
TenantName = str | int | UUID
HeldRoles = frozenset[str] | Literal[Marker.ALL_ROLES]

_OPEN = Not(has(ROLES_KEY, "present"))
TENANT_NEEDED = (
    f"no tenant was given, and the index has tenants other than {DEFAULT_TENANT!r}; name the tenant"
)


@dataclass(frozen=True)
class Access:
    """`implicit` marks the default tenant, reached by leaving the tenant out.

    `shared` has what the scope may read, but not change, of other tenants. Only the operator's
    own calls work `with_expired` documents.
    """

    tenant: str
    roles: HeldRoles
    pinned: tuple[Node, ...] = ()
    implicit: bool = False
    shared: tuple["Access", ...] = ()
    read_only: bool = False
    with_expired: bool = False

    @property
    def own(self) -> "Access":
        return replace(self, shared=())

    @property
    def filters(self) -> tuple[Node, ...]:
        """What a document has to pass: the roles' filter, then the pinned ones."""
        if self.roles is ALL_ROLES:
            return self.pinned
        held = OneOf(ColumnKey(ROLES_KEY, "string"), self.roles)
        return any_of([_OPEN, held]), *self.pinned

    @property
    def key(self) -> bytes:
        """Equal only for scopes that see the same documents of a tenant, and always small."""
        roles = None if self.roles is ALL_ROLES else sorted(self.roles)
        described = repr((roles, self.pinned, self.with_expired))
        return blake2b(described.encode(errors="surrogatepass"), digest_size=16).digest()

    @property
    def follows_the_clock(self) -> bool:
        """Whether a pinned filter has a bound such as "now-7d"."""
        if not (self.pinned or self.shared):
            return False
        return any(follows_the_clock(n) for access in (self, *self.shared) for n in access.pinned)

    def as_of(self, now: int) -> "Access":
        pinned = tuple(as_of(node, now) for node in self.pinned)
        return replace(self, pinned=pinned, shared=tuple(other.as_of(now) for other in self.shared))

    def pinning(self, node: Node) -> "Access":
        """With one more filter, which holds in every tenant that the scope reads."""
        if node == EVERYTHING:
            return self
        shared = tuple(other.pinning(node) for other in self.shared)
        return replace(self, pinned=(*self.pinned, node), shared=shared)

    def unexpired(self, catalog: Catalog) -> "Access":
        """For `sees`, since that knows nothing of the index's settings."""
        gone = NOTHING if self.with_expired else expired(catalog)
        return self if gone is NOTHING else self.pinning(Not(gone))

    def sharing(self, others: Iterable["Access"]) -> "Access":
        by_tenant = {self.tenant: self}
        for other in others:
            known = by_tenant.setdefault(other.tenant, other)
            # A tenant's bare name adds nothing to what a scope of it with no filter sees.
            if (known.roles, known.pinned) != (other.roles, other.pinned) and (
                other.roles or other.pinned or known.pinned
            ):
                raise ScopeError(
                    f"Tenant {brief(other.tenant)} is given twice, with other roles or filters."
                )
            if len(by_tenant) > 1 + limits.SHARED_TENANTS:
                raise ScopeError(f"A scope can share at most {limits.SHARED_TENANTS} tenants.")
        return replace(self, shared=tuple(by_tenant.values())[1:])

    def sees(self, record: Record | Hit) -> bool:
        """Judges one document by itself, apart from any segment."""
        if self.roles is not ALL_ROLES and ROLES_KEY in record.source:
            allowed = record.source[ROLES_KEY]
            names = allowed if type(allowed) is list else [allowed]
            if self.roles.isdisjoint(map(normalized, names)):
                return False
        if not self.pinned:
            return True
        document = filterable(dict(record.source), record.id, record.parent, self.tenant)
        return all(matches(node, document) for node in self.pinned)


def expired(catalog: Catalog) -> Node:
    """Passes the documents whose date has passed. A number is Unix seconds or milliseconds."""
    if (path := catalog.settings.expiry_field) is None:
        return NOTHING
    now, number = dates.now(), ColumnKey(path, "number")
    millis = And(
        (Bound(number, "$gte", dates.LEAST_MILLISECONDS), Bound(number, "$lte", now / 1e3))
    )
    return any_of(
        [Bound(ColumnKey(path, "instant"), "$lte", now), Bound(number, "$lte", now / 1e6), millis]
    )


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
        return frozenset([normalized(checked_name(role, "A role")) for role in listed])
    except ValueError as error:
        raise ScopeError(f"{error}.") from None
