"""Every statement that changes the ledger."""

import secrets
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from sqlalchemy import Connection, Table, bindparam, func, select

from semantic_retriever.dates import DAY
from semantic_retriever.ledger.reader import Reader, in_parts, of_tenant
from semantic_retriever.ledger.rows import Cursor, NewDocument, Passages, Tenant
from semantic_retriever.ledger.schema import (
    cursors,
    digests,
    documents,
    passages,
    state,
    tenants,
    tombstones,
)
from semantic_retriever.schema.catalog import Catalog, new_token

_TOMBSTONE_LIFE = 7 * DAY


def _listed(table: Table) -> Any:
    return of_tenant(table) & table.c.serial.in_(bindparam("listed", expanding=True))


_LOCK = (
    select(tenants.c.key, tenants.c.version, tenants.c.horizon)
    .where(tenants.c.name == bindparam("name"))
    .with_for_update()
)
_RAISE_VERSION = tenants.update().where(tenants.c.key == bindparam("tenant"))
_SIZES = (
    select(passages.c.serial, func.max(passages.c.size))
    .where(_listed(passages))
    .group_by(passages.c.serial)
)
_DELETES = [table.delete().where(_listed(table)) for table in (documents, passages, digests)]
_PRUNE = tombstones.delete().where(of_tenant(tombstones), tombstones.c.version <= bindparam("old"))
_MOVE_CURSOR = cursors.update().where(
    of_tenant(cursors),
    cursors.c.collection == bindparam("name"),
    cursors.c.added == bindparam("was_added"),
    cursors.c.removed == bindparam("was_removed"),
)


@cache
def _inserting_new(insert: Any, table: Table) -> Any:
    return insert(table).on_conflict_do_nothing()


class Writer(Reader):
    """One transaction. What it reads of a tenant holds still once that tenant is locked."""

    def __init__(
        self, connection: Connection, catalog_at: Callable[[Connection, str], Catalog], insert: Any
    ) -> None:
        super().__init__(connection, catalog_at)
        self._insert = insert

    def lock(self, names: Iterable[str]) -> dict[str, Tenant]:
        """Lock tenants, creating those that are new. Sorted order rules out deadlock."""
        locked = {}
        for name in sorted(names):
            while not (rows := self._all(_LOCK, name=name.encode())):
                new = {
                    "name": name.encode(),
                    "key": secrets.randbits(63),
                    "version": 0,
                    "horizon": 0,
                }
                self._insert_new(tenants, [new])
            key, version, horizon = rows[0]
            locked[name] = Tenant(key, name, version, horizon)
        return locked

    def change(
        self, tenant: Tenant, removed: Collection[int], added: Sequence[NewDocument]
    ) -> None:
        """Remove these serials, add these documents, and raise the locked tenant's version."""
        # Following the clock keeps serials from being used twice after a backup is restored.
        first = max(tenant.version + 1, time.time_ns() // 1000)
        version, horizon = first + len(added), tenant.horizon
        key = tenant.key
        for listed in in_parts(removed):
            buried = [
                {"tenant": key, "version": version, "serial": serial, "size": size}
                for serial, size in self._all(_SIZES, key=key, listed=listed)
            ]
            self._insert_all(tombstones, buried)
            for statement in _DELETES:
                self._connection.execute(statement, {"key": key, "listed": listed})
        old = version - _TOMBSTONE_LIFE
        if removed and self._connection.execute(_PRUNE, {"key": key, "old": old}).rowcount:
            horizon = min(old, tenant.version)
        numbered = dict(enumerate(added, first))
        rows = [
            {
                "tenant": key,
                "serial": serial,
                "id": new.id,
                "parent": new.parent,
                "source": new.source,
                "attachment": new.attachment,
            }
            for serial, new in numbered.items()
        ]
        self._insert_all(documents, rows)
        self.add_passages(key, {at: (new.passages, new.digests) for at, new in numbered.items()})
        self._connection.execute(
            _RAISE_VERSION, {"tenant": key, "version": version, "horizon": horizon}
        )

    def add_passages(
        self, key: int, by_serial: Mapping[int, tuple[Mapping[int, Passages], set[int]]]
    ) -> None:
        passage_rows, digest_rows = [], []
        for serial, (layers, found) in by_serial.items():
            document = {"tenant": key, "serial": serial}
            passage_rows += [
                {**document, "layer": at, **one._asdict()} for at, one in layers.items()
            ]
            digest_rows += [{**document, "digest": digest} for digest in found]
        self._insert_new(passages, passage_rows)
        self._insert_new(digests, digest_rows)

    def drop_tenant(self, tenant: Tenant) -> int:
        """Returns how many documents it had."""
        counts = [
            self._connection.execute(table.delete().where(table.c.tenant == tenant.key)).rowcount
            for table in (documents, passages, digests, tombstones)
        ]
        self._connection.execute(tenants.delete().where(tenants.c.key == tenant.key))
        return counts[0]

    def save_catalog(self, catalog: Catalog) -> None:
        """Needs an exclusive transaction."""
        if catalog.generation != self.catalog.generation:
            self._connection.execute(cursors.delete())
        self.catalog = replace(catalog, revision=new_token())
        self._connection.execute(
            state.update(), {"revision": self.catalog.revision, "catalog": self.catalog.dump()}
        )

    def drop_unused_layers(self) -> None:
        unused = passages.c.layer.not_in(self.catalog.layer_ids.values())
        self._connection.execute(passages.delete().where(unused))

    def move_cursor(self, collection: str, key: int, old: Cursor, new: Cursor) -> bool:
        """False if someone else has moved it since."""
        if old == Cursor():
            self._insert_new(cursors, [{"collection": collection, "tenant": key, **old._asdict()}])
        was = {"name": collection, "key": key, "was_added": old.added, "was_removed": old.removed}
        return bool(self._connection.execute(_MOVE_CURSOR, was | new._asdict()).rowcount)

    def _insert_all(self, table: Table, rows: list[dict[str, Any]]) -> None:
        if rows:
            self._connection.execute(table.insert(), rows)

    def _insert_new(self, table: Table, rows: list[dict[str, Any]]) -> None:
        if rows:
            self._connection.execute(_inserting_new(self._insert, table), rows)
