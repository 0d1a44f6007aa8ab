"""The ledger's record of which tenants lie in which of Chroma's collections."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from semantic_retriever.ledger.database import Connection
from semantic_retriever.ledger.rows import Passages, Tenant, damaged

_LIVE = """
    FROM sr_passages WHERE tenant = ? AND field = ? AND serial > ? AND serial <= ?
    AND spans IS NOT NULL"""


class Placement(NamedTuple):
    """`collection` holds a tenant's passages whose serial is at most `upto`.

    A `store` is one Chroma: a server, or one machine's folder. `sent` counts the records that may
    have reached it, and `live` those of them that were not deleted when they were last counted.
    `size` is the tenant's at `upto`, and `day` is when the store was last known to be in use.
    """

    store: str
    field: int
    tenant: int
    collection: str = ""
    upto: int = 0
    sent: int = 0
    live: int = 0
    size: int = 0
    day: int = 0


class Totals(NamedTuple):
    """What the placements in a collection add up to. `dropped` counts tenants that are gone."""

    store: str
    field: int
    sent: int = 0
    live: int = 0
    day: int = 0
    dropped: int = 0


class Placements:
    """Only who holds the lock on Chroma changes these rows."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def of(self, store: str, field: int, tenant: int) -> Placement:
        """That of a tenant which has not been placed yet names no collection."""
        statement = "SELECT * FROM sr_placements WHERE store = ? AND field = ? AND tenant = ?"
        rows = self._all(statement, store, field, tenant)
        return Placement(*rows[0]) if rows else Placement(store, field, tenant)

    def within(self, collection: str) -> list[Placement]:
        rows = self._all("SELECT * FROM sr_placements WHERE collection = ?", collection)
        return list(map(Placement._make, rows))

    def collections(self) -> dict[str, Totals]:
        rows = self._all("""
            SELECT collection, store, field, sum(sent), sum(live), min(day),
                count(*) - count((SELECT 1 FROM sr_tenants WHERE key = tenant))
            FROM sr_placements GROUP BY collection, store, field""")
        return {name: Totals(store, *map(int, numbers)) for name, store, *numbers in rows}

    def lagging(self, store: str, field: int, most: int) -> list[Tenant]:
        """The tenants on which a store is behind. Small ones come first, as they are quick."""
        statement = """
            SELECT name, key, version, horizon, size FROM sr_tenants WHERE version > coalesce(
                (SELECT upto FROM sr_placements WHERE store = ? AND field = ? AND tenant = key),
                CASE size WHEN 0 THEN version ELSE 0 END)
            ORDER BY size LIMIT ?"""
        rows = self._all(statement, store, field, most)
        return [Tenant(name.decode(), *row) for name, *row in rows]

    def count_live(self, placement: Placement) -> int:
        """How many of the passages that it covers are left. This reads all their rows."""
        place = placement.tenant, placement.field, 0, placement.upto
        return int(self._all(f"SELECT coalesce(sum(size), 0) {_LIVE}", *place)[0][0])

    def vectors(
        self, tenant: int, field: int, after: int, upto: int, most: int
    ) -> tuple[dict[int, bytes], int]:
        """By serial, about `most` vectors from a range, and where they leave off."""
        listing = f"SELECT serial, size {_LIVE} ORDER BY serial LIMIT ?"
        room = most
        for serial, size in self._all(listing, tenant, field, after, upto, most):
            if (room := room - max(1, size)) <= 0:
                upto = serial
                break
        statement = f"SELECT serial, checksum, spans, vectors {_LIVE} ORDER BY serial"
        found = {}
        for serial, checksum, spans, vectors in self._all(statement, tenant, field, after, upto):
            if Passages(spans, vectors).checksum != checksum:
                raise damaged("a document's vectors have changed on disk")
            found[serial] = vectors
        return found, upto

    def save(self, placements: Iterable[Placement]) -> None:
        self._connection.executemany(
            """INSERT INTO sr_placements VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT (store, field, tenant) DO UPDATE SET upto = excluded.upto,
                sent = excluded.sent, live = excluded.live, size = excluded.size""",
            placements,
        )

    def renew(self, store: str, day: int) -> None:
        self._connection.execute("UPDATE sr_placements SET day = ? WHERE store = ?", [day, store])

    def forget(self, collections: Iterable[str]) -> None:
        """What they held will be placed anew, and they will be removed as unknown."""
        rows = [(name,) for name in collections]
        self._connection.executemany("DELETE FROM sr_placements WHERE collection = ?", rows)

    def _all(self, statement: str, *parameters: Any) -> list[Any]:
        rows: list[Any] = self._connection.execute(statement, parameters).fetchall()
        return rows
