"""Which roles a write gives. This runs inside the write transaction, and so for every door.

1. A write that names no roles keeps the stored ones.
2. A role that `update` took away stays away until `update` gives it back.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from semantic_retriever.documents import ROLES_KEY, Json, strings_at
from semantic_retriever.ledger import Reader, Writer
from semantic_retriever.ledger.rows import DocumentRef, Tenant, id_hash
from semantic_retriever.schema.catalog import Catalog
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


def text_digest(source: Json, catalog: Catalog) -> int:
    """Equal for the same text. White space differs from one converter's version to the next."""
    fields = catalog.fields.values()
    chosen = [field for field in fields if field.semantic] or fields
    text = "".join([text for field in chosen for text in strings_at(source, field.source_path)])
    return hash(normalized("".join(text.split())))


@dataclass
class _Parts:
    """What is stored of a whole at a version. `by_text` also remembers what has been replaced.

    A whole is `new` if it had no parts when the call first looked, and then it stays empty here.
    """

    version: int = -1
    new: bool = False
    by_id: dict[bytes, Roles] = field(default_factory=dict)
    by_text: dict[int, set[Roles]] = field(default_factory=dict)
    kinds: set[Roles] = field(default_factory=set)


class Wholes:
    """The roles of the stored parts of each file or source document that one call writes to.

    A page, row or node gets another id when its whole is edited, so its id does not tell which
    stored part it was.
    """

    def __init__(self) -> None:
        #: By tenant, the wholes in which this call names roles. A part there with none is open.
        self.naming_roles: set[tuple[str, str]] = set()
        #: By tenant and id, the roles of each document at the moment when this call replaced it.
        self.replaced: dict[tuple[str, bytes], Roles] = {}
        self._parts: defaultdict[tuple[str, str], _Parts] = defaultdict(_Parts)
        self._updated: dict[tuple[Tenant, str], bool] = {}

    def updated(self, reader: Reader, tenant: Tenant, whole: str) -> bool:
        """Whether `update` has set the roles of any of its parts. No part is read for that."""
        if (tenant, whole) not in self._updated:
            self._updated[tenant, whole] = reader.has_revoked(tenant.key, id_hash(whole.encode()))
        return self._updated[tenant, whole]

    def former(self, reader: Reader, tenant: Tenant, ids: Collection[bytes]) -> list[Roles]:
        """The roles of texts that had these ids, under which the call may have stored others."""
        now = stored_roles(reader, tenant, reader.refs_by_id(tenant.key, ids))
        return [self.replaced.get((tenant.name, name), now.get(name, Roles())) for name in ids]

    def inherited(
        self, reader: Reader, tenant: Tenant, whole: str, source: Json, before: Json
    ) -> Roles:
        """`before` is stored under the part's id. Raises a ValueError if the roles are in doubt."""
        text = text_digest(source, reader.catalog)
        same_text = bool(before) and text == text_digest(before, reader.catalog)
        if same_text and all(before.get(k) == v for k, v in source.items() if k != ROLES_KEY):
            return Roles()
        parts, named = self._stored(reader, tenant, whole), Roles.of(source).allowed
        twins, kinds = parts.by_text.get(text, ()), parts.kinds
        if same_text and len(twins) <= 1:
            return Roles()
        together, allowed = strictest(kinds), {kind.allowed for kind in kinds}
        if named is None:
            unclear = len(allowed) > 1 and together.revoked is not None
        else:
            still_held = {role for roles in allowed for role in roles or ()}
            unclear = not still_held.isdisjoint(named.intersection(together.revoked or ()))
        if unclear:
            raise ValueError(
                "it is new or changed, and the stored pages, rows or nodes that it may replace "
                "differ in roles that an update has set. Give those the same roles, or delete them"
            )
        if together.revoked is not None:
            return together
        if (tenant.name, whole) in self.naming_roles:
            return Roles()
        return strictest(twins) if twins or None in allowed or ROLES_KEY in before else together

    def _stored(self, reader: Reader, tenant: Tenant, whole: str) -> _Parts:
        """Only what has been written since the last look is read, so a long file costs no more."""
        parts, name = self._parts[tenant.name, whole], whole.encode()
        if parts.version != tenant.version and not parts.new:
            later = reader.refs_of_whole(tenant.key, id_hash(name), parts.version)
            later += reader.refs_by_id(tenant.key, [name])  # It may be stored in one piece.
            for ref, stored in zip(later, reader.load(tenant.key, later), strict=True):
                roles = Roles.of(source := stored.record().source, ref.revoked)
                if ref.whole == id_hash(name) or roles.allowed is not None:
                    parts.by_id[ref.id] = roles
                    parts.by_text.setdefault(text_digest(source, reader.catalog), set()).add(roles)
            parts.kinds = set(parts.by_id.values() or _kept(reader, tenant, id_hash(name)))
            parts.version, parts.new = tenant.version, not parts.kinds
        return parts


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
