"""The statements that change documents, passages and the catalog."""

import secrets
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from semantic_retriever.ledger.database import Connection
from semantic_retriever.ledger.reader import TENANT_COLUMNS, Reader
from semantic_retriever.ledger.rows import (
    DocumentRef,
    NewDocument,
    Passages,
    Tenant,
    checksum,
    id_hash,
    listed,
)
from semantic_retriever.ledger.schema import AMONG
from semantic_retriever.schema.catalog import Catalog, new_token

_EMPTY_DOCUMENTS = """
    UPDATE sr_documents SET deleted = ?, id_hash = NULL, whole = NULL, weight = NULL, id = NULL,
    parent = NULL, origin = NULL, revoked = NULL, edits = NULL, source = NULL, attachment = NULL
    WHERE tenant = ? AND deleted IS NULL"""
_COLUMNS = [
    "tenant",
    "serial",
    "content",
    "id_hash",
    "whole",
    "weight",
    "id",
    "parent",
    "origin",
    "revoked",
    "edits",
    "source",
    "attachment",
]
_COPY_PASSAGES = """
    INSERT INTO sr_passages SELECT tenant, ?, field, size, checksum, spans, vectors
    FROM sr_passages WHERE tenant = ? AND content = ?"""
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

    def change(
        self, tenant: Tenant, added: Sequence[NewDocument], deleted: Sequence[DocumentRef] = ()
    ) -> Tenant:
        """Write and delete documents of a locked tenant. Returns the tenant as it is then."""
        # Following the clock keeps serials from being used twice after a backup is restored.
        first = max(tenant.version + 1, time.time_ns() // 1000)
        version = first + len(added)
        replaced = [new.replaces for new in added if new.replaces]
        if gone := [ref.serial for ref in (*deleted, *replaced)]:
            self._run(f"{_EMPTY_DOCUMENTS} AND serial {AMONG}", version, tenant.key, listed(gone))
        self.insert(tenant.key, dict(enumerate(added, first)))
        if wholes := {new.named_whole for new in added if new.whole or new.parent}:
            self._note_removal(
                self._run(f"{_DROP_KEPT} AND whole {AMONG}", tenant.key, listed(wholes))
            )
        renewed = [new.replaces for new in added if new.replaces and new.edits is None]
        if unused := [ref.content for ref in (*deleted, *renewed)]:
            self._run(f"{_EMPTY_PASSAGES} AND content {AMONG}", tenant.key, listed(unused))
        total = tenant.checksum + checksum(range(first, version)) - checksum(gone)
        size = tenant.size + len(added) - len(gone)
        changed = tenant._replace(version=version, size=size, checksum=total % 2**63)
        self.save_tenant(changed)
        return changed

    def insert(self, key: int, by_serial: Mapping[int, NewDocument]) -> None:
        """Add rows, and leave it to the caller to bring the tenant's totals up to date."""
        rows, passages, copied = [], {}, []
        for serial, document in by_serial.items():
            name, parent, source, attachment, new, origin, old, revoked, whole, edits = document
            content, weight = serial, len(source) + len(attachment or b"")
            if new is not None:
                passages[serial] = new
                for field in new.values():
                    weight += len(field.vectors)
            elif old:
                weight = max(weight, old.weight)
                if edits is None:
                    copied.append((serial, key, old.content))
                else:
                    content = old.content
            if old and whole is None and (new is None or parent is None):
                whole_hash = old.whole
            else:
                whole_hash = document.named_whole
            origin = origin or (old.origin if old else None)
            row = (key, serial, content, id_hash(name), whole_hash, weight, name, parent, origin)
            rows.append((*row, revoked, edits, source, attachment))
        # Binding a null takes as long as any value, so a column of nothing else is left out.
        columns = zip(_COLUMNS, zip(*rows, strict=True), strict=False)
        if used := {name: own for name, own in columns if own.count(None) < len(own)}:
            marks = ", ".join("?" * len(used))
            statement = f"INSERT INTO sr_documents ({', '.join(used)}) VALUES ({marks})"
            self._connection.executemany(statement, zip(*used.values(), strict=True))
        if copied:
            self._connection.executemany(_COPY_PASSAGES, copied)
        if passages:
            self.add_passages(key, passages)

    def add_passages(self, key: int, by_content: Mapping[int, Mapping[int, Passages]]) -> None:
        self._connection.executemany(
            "INSERT INTO sr_passages VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            [
                (key, content, field, passages.size, passages.checksum, *passages)
                for content, fields in by_content.items()
                for field, passages in fields.items()
            ],
        )

    def keep_roles(self, key: int, whole: int, allowed: bytes, revoked: bytes | None) -> None:
        self._run(_KEEP_ROLES, key, whole, allowed, revoked)

    def save_tenant(self, tenant: Tenant) -> None:
        statement = """
            UPDATE sr_tenants SET version = ?, horizon = ?, size = ?, checksum = ? WHERE key = ?"""
        self._run(statement, *tenant[2:], tenant.key)

    def insert_tenants(self, tenants: Iterable[Tenant]) -> None:
        rows = [(tenant.name.encode(), *tenant[1:]) for tenant in tenants]
        self._connection.executemany(_INSERT_TENANT, rows)

    def drop_tenant(self, tenant: Tenant) -> None:
        """Needs an exclusive transaction."""
        self._run(_EMPTY_DOCUMENTS, tenant.version + 1, tenant.key)
        self._run(_EMPTY_PASSAGES, tenant.key)
        self._note_removal(self._run(_DROP_KEPT, tenant.key))
        # SQLite does move the rows of this table, so only writing it anew erases a name.
        others = [other for other in self.tenants() if other.key != tenant.key]
        self._run("DELETE FROM sr_tenants")
        self.insert_tenants(others)

    def remove_tombstones(self, most: int) -> bool:
        """Give the space of some tombstones back for reuse. Returns whether there were any."""
        rows = self._all(
            """SELECT tenant, serial, content, deleted FROM sr_documents WHERE deleted IS NOT NULL
            ORDER BY tenant, deleted LIMIT ?""",
            most,
        )
        for statement, parameters in {
            "UPDATE sr_tenants SET horizon = ? WHERE key = ?": [
                (version, key) for key, version in {row[0]: row[3] for row in rows}.items()
            ],
            "DELETE FROM sr_documents WHERE tenant = ? AND serial = ?": [row[:2] for row in rows],
            "DELETE FROM sr_passages WHERE tenant = ? AND content = ? AND spans IS NULL": [
                (row[0], row[2]) for row in rows
            ],
        }.items():
            self._connection.executemany(statement, parameters)
        self._note_removal(len(rows))
        return bool(rows)

    def remove_unused_passages(self, key: int) -> None:
        """Those of fields that the catalog no longer has."""
        statement = f"DELETE FROM sr_passages WHERE tenant = ? AND NOT (field {AMONG})"
        self._note_removal(self._run(statement, key, listed(self.catalog.field_ids.values())))

    def save_catalog(self, catalog: Catalog) -> None:
        """Needs an exclusive transaction."""
        self.catalog = catalog = replace(catalog, revision=new_token())
        self._run("UPDATE sr_state SET revision = ?, catalog = ?", catalog.revision, catalog.dump())

    def _note_removal(self, rows: int) -> None:
        if rows:
            self._run("UPDATE sr_state SET moved = 1")

    def _run(self, statement: str, *parameters: Any) -> int:
        return int(self._connection.execute(statement, parameters).rowcount)
