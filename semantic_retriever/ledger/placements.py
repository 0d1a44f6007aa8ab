"""The ledger's record of which passages lie in which of Chroma's collections."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from semantic_retriever.ledger.database import Connection
from semantic_retriever.ledger.rows import Tenant


class Placement(NamedTuple):
    """A tenant's serials after `start`, up to `claimed`, belong in `collection`.

    It has those up to `applied`, and the deletions up to the tenant's `version`. `added` and
    `removed` count its records. A `store` is one Chroma: a server, or one machine's folder.
    """

    store: str
    field: int
    tenant: int
    start: int
    applied: int
    claimed: int
    version: int
    collection: str
    added: int = 0
    removed: int = 0


class Usage(NamedTuple):
    """What all placements in a collection add up to."""

    store: str
    field: int
    added: int
    removed: int


class Placements:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def of(self, store: str, field: int, tenant: int) -> list[Placement]:
        statement = """
            SELECT * FROM sr_placements WHERE store = ? AND field = ? AND tenant = ?
            ORDER BY start"""
        return list(map(Placement._make, self._all(statement, store, field, tenant)))

    def within(self, collection: str) -> list[Placement]:
        rows = self._all("SELECT * FROM sr_placements WHERE collection = ?", collection)
        return list(map(Placement._make, rows))

    def collections(self) -> dict[str, Usage]:
        rows = self._all("""
            SELECT collection, store, field, sum(added), sum(removed) FROM sr_placements
            GROUP BY collection, store, field""")
        return {name: Usage(store, *map(int, numbers)) for name, store, *numbers in rows}

    def lagging(self, store: str, field: int) -> list[Tenant]:
        """The tenants on which a store is behind."""
        statement = """
            SELECT name, key, t.version, horizon, size, checksum FROM sr_tenants t
            LEFT JOIN sr_placements p ON store = ? AND field = ? AND tenant = key
            GROUP BY name, key, t.version, horizon, size, checksum
            HAVING (count(start) = 0 AND size > 0) OR min(p.version) < t.version
                OR (size > 0 AND sum(applied - start) < t.version)"""
        return [Tenant(name.decode(), *row) for name, *row in self._all(statement, store, field)]

    def save(self, placements: Iterable[Placement]) -> None:
        self._connection.executemany(
            """INSERT INTO sr_placements VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT (store, field, tenant, start) DO UPDATE SET claimed = excluded.claimed""",
            placements,
        )

    def advance(self, placements: Iterable[Placement]) -> None:
        """Record progress, except in collections that have been forgotten meanwhile."""
        self._connection.executemany(
            """UPDATE sr_placements SET applied = ?, version = ?, added = ?, removed = ?
            WHERE store = ? AND field = ? AND tenant = ? AND start = ? AND collection = ?""",
            [(p.applied, p.version, p.added, p.removed, *p[:4], p.collection) for p in placements],
        )

    def forget(self, collections: Iterable[str]) -> None:
        """What they held will be placed anew, and they will be removed as unknown."""
        rows = [(name,) for name in collections]
        self._connection.executemany("DELETE FROM sr_placements WHERE collection = ?", rows)

    def forget_collections_of(self, tenant: int) -> None:
        rows = self._all("SELECT DISTINCT collection FROM sr_placements WHERE tenant = ?", tenant)
        self.forget(name for (name,) in rows)

    def forget_collections_with_deletions(self) -> None:
        """Chroma's files keep a deleted record, whether or not it has been told of the deletion."""
        rows = self._all("""
            SELECT DISTINCT collection FROM sr_placements p JOIN sr_tenants t ON key = p.tenant
            WHERE removed > 0 OR p.version < horizon OR EXISTS (
                SELECT 1 FROM sr_documents d WHERE d.tenant = p.tenant AND deleted > p.version
                AND serial > start AND serial <= claimed)""")
        self.forget(name for (name,) in rows)

    def _all(self, statement: str, *parameters: Any) -> list[Any]:
        rows: list[Any] = self._connection.execute(statement, parameters).fetchall()
        return rows
