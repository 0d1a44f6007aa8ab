"""The statements that change documents, passages and the catalog."""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby
from operator import attrgetter
from typing import Any

import numpy as np

from semantic_retriever.ledger.database import Connection
from semantic_retriever.ledger.reader import TENANT_COLUMNS, Reader
from semantic_retriever.ledger.rows import (
    DocumentRef,
    Edit,
    NewDocument,
    Passages,
    Tenant,
    checksum,
    checksum_of,
    id_hash,
    listed,
)
from semantic_retriever.ledger.schema import AMONG, EACH
from semantic_retriever.schema.catalog import Catalog, new_token

_TOMBSTONE = """
    deleted = ?, id_hash = NULL, whole = NULL, weight = NULL, id = NULL, parent = NULL,
    origin = NULL, revoked = NULL, source = NULL, attachment = NULL"""
_EMPTY_DOCUMENTS = f"UPDATE sr_documents SET {_TOMBSTONE} WHERE tenant = ? AND deleted IS NULL"
_EMPTY_EDITS = """
    UPDATE sr_edits SET users = 0, serials = NULL, metadata = NULL, revoked = NULL
    WHERE tenant = ?"""
_DROP_EDITED = "DELETE FROM sr_edited WHERE tenant = ?"
# Without a WHERE, SQLite would read the ON as that of a join.
_SET_EDITED = f"""
    INSERT INTO sr_edited SELECT ?, value, ?, CAST(? AS BIGINT) FROM {EACH} WHERE true
    ON CONFLICT (tenant, serial) DO UPDATE SET edit = excluded.edit, whole = excluded.whole"""
_COLUMNS = "tenant serial id_hash whole weight id parent origin revoked source attachment"
_COPY_PASSAGES = """
    INSERT INTO sr_passages SELECT tenant, ?, field, size, checksum, spans, vectors
    FROM sr_passages WHERE tenant = ? AND serial = ?"""
_EMPTY_PASSAGES = """
    UPDATE sr_passages SET checksum = NULL, spans = NULL, vectors = NULL WHERE tenant = ?"""
_KEEP_ROLES = """
    INSERT INTO sr_kept_roles VALUES (?, ?, ?, ?) ON CONFLICT (tenant, whole)
    DO UPDATE SET allowed = excluded.allowed, revoked = excluded.revoked"""
_DROP_KEPT = "DELETE FROM sr_kept_roles WHERE tenant = ?"
_INSERT_TENANT = "INSERT INTO sr_tenants VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"


class Writer(Reader):
    """One transaction. What it reads of a tenant holds still once that tenant is locked."""

    def __init__(
        self,
        connection: Connection,
        catalog_at: Callable[[Connection, str], Catalog],
        for_update: str,
    ) -> None:
        super().__init__(connection, catalog_at)
        self._select_locking = (
            f"SELECT {TENANT_COLUMNS} FROM sr_tenants WHERE name = ? {for_update}"
        )

    def lock(self, names: Iterable[str]) -> dict[str, Tenant]:
        """Lock tenants, creating those that are new. Sorted order rules out deadlock."""
        locked = {}
        for name in sorted(names):
            while not (rows := self._all(self._select_locking, name.encode())):
                self._run(_INSERT_TENANT, name.encode(), secrets.randbits(63) or 1, 0, 0, 0, 0)
            locked[name] = Tenant(name, *rows[0])
        return locked

    def lock_if_kept(self, seen: Tenant) -> Tenant | None:
        """A tenant that an earlier transaction saw, unless it has been dropped since."""
        rows = self._all(self._select_locking, seen.name.encode())
        return Tenant(seen.name, *rows[0]) if rows and rows[0][0] == seen.key else None

    def change(
        self, tenant: Tenant, added: Sequence[NewDocument], deleted: Sequence[DocumentRef] = ()
    ) -> Tenant:
        """Write and delete documents of a locked tenant. Returns the tenant as it is then."""
        version = (first := _next_version(tenant)) + len(added)
        gone = [*deleted, *[new.replaces for new in added if new.replaces]]
        places = tenant.key, listed([ref.serial for ref in gone])
        if gone:
            self._run(f"{_EMPTY_DOCUMENTS} AND serial {AMONG}", version, *places)
        self.insert(tenant.key, dict(enumerate(added, first)))
        if wholes := {new.named_whole for new in added if new.whole or new.parent}:
            dropping = f"{_DROP_KEPT} AND whole {AMONG}"
            self._note_removal(self._run(dropping, tenant.key, listed(wholes)))
        total = tenant.checksum + checksum(range(first, version))
        if gone:
            self._run(f"{_EMPTY_PASSAGES} AND serial {AMONG}", *places)
            self._release_edits(tenant.key, gone)
            if edited := [(tenant.key, ref.serial) for ref in gone if ref.edit]:
                self._connection.executemany(f"{_DROP_EDITED} AND serial = ?", edited)
            total -= checksum_of(gone)
        size = tenant.size + len(added) - len(gone)
        return self.save_tenant(tenant._replace(version=version, size=size, checksum=total % 2**63))

    def edit(self, tenant: Tenant, edited: Mapping[Edit, Sequence[DocumentRef]]) -> Tenant:
        """Give documents of a locked tenant these edits, in place of those that they have."""
        key, rows, latest, numbers = tenant.key, [], [], []
        for number, (edit, refs) in enumerate(edited.items(), first := _next_version(tenant)):
            serials = [ref.serial for ref in refs]
            rows.append((key, number, len(refs), np.array(serials, "<i8").tobytes(), *edit))
            runs = groupby(refs, attrgetter("whole")) if edit.revoked else [(None, refs)]
            latest += [(key, number, whole, listed(it.serial for it in run)) for whole, run in runs]
            numbers += [number] * len(refs)
        self._connection.executemany("INSERT INTO sr_edits VALUES (?, ?, ?, ?, ?, ?)", rows)
        self._connection.executemany(_SET_EDITED, latest)
        self._release_edits(key, before := list(chain.from_iterable(edited.values())))
        total = tenant.checksum + checksum([ref.serial for ref in before], numbers)
        total -= checksum_of(before)
        return self.save_tenant(tenant._replace(version=first + len(rows), checksum=total % 2**63))

    def rewrite(self, tenant: Tenant, documents: Sequence[NewDocument]) -> Tenant:
        """Give unchanged documents new rows. They keep their serials, passages and edits."""
        version = (first := _next_version(tenant)) + len(documents)
        by_serial = {new.replaces.serial: new for new in documents if new.replaces}
        # Each old row becomes the tombstone of a serial that no document has had.
        self._connection.executemany(
            f"UPDATE sr_documents SET serial = ?, {_TOMBSTONE} WHERE tenant = ? AND serial = ?",
            [(spare, version, tenant.key, serial) for spare, serial in enumerate(by_serial, first)],
        )
        self.insert(tenant.key, by_serial)
        return self.save_tenant(tenant._replace(version=version))

    def insert(self, key: int, by_serial: Mapping[int, NewDocument]) -> None:
        """Add rows, and leave it to the caller to bring the tenant's totals up to date."""
        rows, passages, copied = [], {}, []
        for serial, document in by_serial.items():
            name, parent, source, attachment, new, origin, old, revoked, whole = document
            weight = len(source) + len(attachment or b"")
            if new is not None:
                passages[serial] = new
                for field in new.values():
                    weight += len(field.vectors)
            elif old:
                weight = max(weight, old.row_weight)
                if serial != old.serial:
                    copied.append((serial, key, old.serial))
            if old and whole is None and (new is None or parent is None):
                whole_hash = old.whole
            else:
                whole_hash = document.named_whole
            origin = origin or (old.origin if old else None)
            row = (key, serial, id_hash(name), whole_hash, weight, name, parent, origin)
            rows.append((*row, revoked, source, attachment))
        # Binding a null takes as long as any value, so a column of nothing else is left out.
        columns = zip(_COLUMNS.split(), zip(*rows, strict=True), strict=False)
        if used := {name: own for name, own in columns if own.count(None) < len(own)}:
            marks = ", ".join("?" * len(used))
            statement = f"INSERT INTO sr_documents ({', '.join(used)}) VALUES ({marks})"
            self._connection.executemany(statement, zip(*used.values(), strict=True))
        if copied:
            self._connection.executemany(_COPY_PASSAGES, copied)
        if passages:
            self.add_passages(key, passages)

    def add_passages(self, key: int, by_serial: Mapping[int, Mapping[int, Passages]]) -> None:
        self._connection.executemany(
            "INSERT INTO sr_passages VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            [
                (key, serial, field, passages.size, passages.checksum, *passages)
                for serial, fields in by_serial.items()
                for field, passages in fields.items()
            ],
        )

    def keep_roles(self, key: int, whole: int, allowed: bytes, revoked: bytes | None) -> None:
        self._run(_KEEP_ROLES, key, whole, allowed, revoked)

    def save_tenant(self, tenant: Tenant) -> Tenant:
        statement = """
            UPDATE sr_tenants SET version = ?, horizon = ?, size = ?, checksum = ? WHERE key = ?"""
        self._run(statement, *tenant[2:], tenant.key)
        return tenant

    def insert_tenants(self, tenants: Iterable[Tenant]) -> None:
        rows = [(tenant.name.encode(), *tenant[1:]) for tenant in tenants]
        self._connection.executemany(_INSERT_TENANT, rows)

    def drop_tenant(self, tenant: Tenant) -> None:
        """Needs an exclusive transaction."""
        self._run(_EMPTY_DOCUMENTS, tenant.version + 1, tenant.key)
        for statement in (_EMPTY_PASSAGES, _EMPTY_EDITS, _DROP_EDITED):
            self._run(statement, tenant.key)
        self._note_removal(self._run(_DROP_KEPT, tenant.key))
        # SQLite does move the rows of this table, so only writing it anew erases a name.
        others = [other for other in self.tenants() if other.key != tenant.key]
        self._run("DELETE FROM sr_tenants")
        self.insert_tenants(others)

    def remove_tombstones(self, most: int) -> None:
        """Give the space of some tombstones back for reuse."""
        rows = self._all(
            """SELECT tenant, serial, deleted FROM sr_documents WHERE deleted IS NOT NULL
            ORDER BY tenant, deleted LIMIT ?""",
            most,
        )
        edits = self._all("SELECT tenant, edit FROM sr_edits WHERE users = 0 LIMIT ?", most)
        latest = {key: version for key, _, version in rows}
        horizons, places = [(latest[key], key) for key in latest], [row[:2] for row in rows]
        for statement, parameters in {
            "UPDATE sr_tenants SET horizon = ? WHERE key = ?": horizons,
            "DELETE FROM sr_documents WHERE tenant = ? AND serial = ?": places,
            "DELETE FROM sr_passages WHERE tenant = ? AND serial = ?": places,
            "DELETE FROM sr_edits WHERE tenant = ? AND edit = ?": edits,
        }.items():
            self._connection.executemany(statement, parameters)
        self._note_removal(len(rows) + len(edits))

    def remove_unused_passages(self, key: int) -> None:
        """Those of fields that the catalog no longer has."""
        statement = f"DELETE FROM sr_passages WHERE tenant = ? AND NOT (field {AMONG})"
        self._note_removal(self._run(statement, key, listed(self.catalog.field_ids.values())))

    def remove_passages(self, key: int, fields: Iterable[int], after: int) -> None:
        """Those that the documents after a serial have in these fields."""
        statement = f"DELETE FROM sr_passages WHERE tenant = ? AND serial > ? AND field + 0 {AMONG}"
        self._note_removal(self._run(statement, key, after, listed(fields)))

    def save_catalog(self, catalog: Catalog) -> None:
        """Needs an exclusive transaction."""
        era = self.catalog.era + bool(self.catalog.searched_names - catalog.searched_names)
        self.catalog = catalog = replace(catalog, era=era, revision=new_token())
        self._run("UPDATE sr_state SET revision = ?, catalog = ?", catalog.revision, catalog.dump())

    def _release_edits(self, key: int, refs: Iterable[DocumentRef]) -> None:
        """Empty the edits that only these documents had."""
        if users := Counter([ref.edit for ref in refs if ref.edit]):
            self._connection.executemany(
                "UPDATE sr_edits SET users = users - ? WHERE tenant = ? AND edit = ?",
                [(count, key, edit) for edit, count in users.items()],
            )
            emptying = f"{_EMPTY_EDITS} AND edit = ? AND users + 0 = 0"
            self._connection.executemany(emptying, [(key, edit) for edit in users])

    def _note_removal(self, rows: int) -> None:
        if rows:
            self._run("UPDATE sr_state SET moved = 1")

    def _run(self, statement: str, *parameters: Any) -> int:
        return int(self._connection.execute(statement, parameters).rowcount)


def _next_version(tenant: Tenant) -> int:
    """Following the clock keeps numbers from being used twice after a backup is restored."""
    return max(tenant.version + 1, time.time_ns() // 1000)
