"""Which roles a write gives. This runs inside the write transaction, and so for every door.

1. A write that names no roles keeps the stored ones.
2. A role that `update` took away stays away until `update` gives it back.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import orjson

from semantic_retriever.documents import ROLES_KEY, Json
from semantic_retriever.ledger import Reader, Writer
from semantic_retriever.ledger.rows import DocumentRef, Tenant, id_hash
from semantic_retriever.text.unicode import normalized


class Roles(NamedTuple):
    """`allowed` is None for an open document, and `revoked` until `update` changes its roles."""

    allowed: frozenset[str] | None = None
    revoked: frozenset[str] | None = None

    @classmethod
    def of(cls, source: Json, revoked: bytes | None = None) -> "Roles":
        return cls(
            frozenset(map(normalized, _listed(source[ROLES_KEY]))) if ROLES_KEY in source else None,
            None if revoked is None else frozenset(orjson.loads(revoked)),
        )

    @property
    def record(self) -> bytes | None:
        """What the ledger keeps beside the source."""
        return None if self.revoked is None else orjson.dumps(sorted(self.revoked))


def after_update(before: Roles, source: Json) -> Roles:
    allowed = Roles.of(source).allowed
    if allowed == before.allowed:
        return before
    if allowed is None:  # Opening a document gives it back to everyone.
        return Roles()
    once_held = frozenset([*(before.allowed or ()), *(before.revoked or ())])
    return Roles(allowed, once_held - allowed)


def after_write(source: Json, stored_source: Json, earlier: Roles) -> Json:
    """The source to store, given the one under its id and the roles that it takes over."""
    if ROLES_KEY not in source:
        if earlier.allowed is None:
            return source
        as_stored = Roles.of(stored_source).allowed == earlier.allowed
        kept = stored_source[ROLES_KEY] if as_stored else sorted(earlier.allowed)
        return source | {ROLES_KEY: kept}
    named = _listed(source[ROLES_KEY])
    kept = [role for role in named if normalized(role) not in (earlier.revoked or ())]
    return source if kept == named else source | {ROLES_KEY: kept}


def strictest(earlier: Iterable[Roles]) -> Roles:
    """The roles that may read all of these documents, and all that were taken from any."""
    combined = Roles()
    for allowed, revoked in earlier:
        if allowed is not None and combined.allowed is not None:
            allowed &= combined.allowed
        if revoked is not None and combined.revoked is not None:
            revoked |= combined.revoked
        combined = Roles(
            combined.allowed if allowed is None else allowed,
            combined.revoked if revoked is None else revoked,
        )
    return combined


class Wholes:
    """The roles of the stored parts of each file or source document that one call writes to.

    A page, row or node gets another id when its whole is edited, so one whose text is new takes
    over the roles of the whole.
    """

    def __init__(self) -> None:
        #: The wholes in which this call names roles, so that a part which names none is meant open.
        self.naming_roles: set[str] = set()
        self._parts: dict[tuple[int, str], dict[bytes, Roles]] = {}
        self._kinds: dict[tuple[int, str], tuple[int, set[Roles]]] = {}

    def inherited(self, reader: Reader, tenant: Tenant, whole: str, source: Json) -> Roles:
        """Raises a ValueError if the roles depend on which stored part this one was."""
        kinds, named = self._stored(reader, tenant, whole), Roles.of(source).allowed
        together = strictest(kinds)
        alike = len({kind.allowed for kind in kinds}) <= 1
        if named is None:
            unclear = not alike and together.revoked is not None
        else:
            still_held = {role for kind in kinds for role in kind.allowed or ()}
            unclear = not still_held.isdisjoint(named.intersection(together.revoked or ()))
        if unclear:
            raise ValueError(
                "it is new or changed, and the stored pages, rows or nodes that it may replace "
                "differ in roles that an update has set. Give those the same roles, or delete them"
            )
        if alike and (together.revoked is not None or whole not in self.naming_roles):
            return together
        return Roles(None, together.revoked)

    def _stored(self, reader: Reader, tenant: Tenant, whole: str) -> set[Roles]:
        """Only what has been written since the last look is read, so a long file costs no more."""
        key, name = (tenant.key, whole), id_hash(whole.encode())
        version, kinds = self._kinds.get(key, (0, set()))
        if version != tenant.version:
            parts = self._parts.setdefault(key, {})
            later = reader.refs_of_whole(tenant.key, name, version)
            parts |= stored_roles(reader, tenant, later)
            version, kinds = self._kinds[key] = (
                tenant.version,
                set(parts.values() or _kept(reader, tenant, name)),
            )
        return kinds


def stored_roles(
    reader: Reader, tenant: Tenant, refs: Collection[DocumentRef]
) -> dict[bytes, Roles]:
    pairs = zip(refs, reader.load(tenant.key, refs), strict=True)
    return {ref.id: Roles.of(stored.record().source, ref.revoked) for ref, stored in pairs}


def keep_roles(writer: Writer, tenant: Tenant, refs: Collection[DocumentRef]) -> None:
    """Leave the roles of documents that are about to be deleted to their wholes' next parts."""
    by_id, by_whole = stored_roles(writer, tenant, refs), defaultdict(list)
    for ref in refs:
        by_whole[id_hash(ref.id) if ref.whole is None else ref.whole].append(by_id[ref.id])
    for whole, parts in by_whole.items():
        roles = strictest([*parts, *_kept(writer, tenant, whole)])
        if roles.allowed is not None:
            writer.keep_roles(tenant.key, whole, orjson.dumps(sorted(roles.allowed)), roles.record)


def _kept(reader: Reader, tenant: Tenant, whole: int) -> list[Roles]:
    rows = reader.kept_roles(tenant.key, whole)
    return [Roles.of({ROLES_KEY: orjson.loads(allowed)}, revoked) for allowed, revoked in rows]


def _listed(roles: Any) -> list[str]:
    return roles if type(roles) is list else [roles]
