"""Bringing a ledger of an earlier format up to date, in one transaction and with no model call."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import starmap
from typing import Any

import numpy as np
from pydantic_core import from_json, to_json

from semantic_retriever.documents import ROLES_KEY
from semantic_retriever.ledger.database import Connection
from semantic_retriever.ledger.reader import pages
from semantic_retriever.ledger.rows import (
    DocumentRef,
    NewDocument,
    Passages,
    Tenant,
    checksum,
    id_hash,
    listed,
)
from semantic_retriever.ledger.schema import AMONG, CREATE, FORMAT
from semantic_retriever.ledger.writer import Writer
from semantic_retriever.schema.catalog import Catalog, new_token
from semantic_retriever.text.unicode import normalized

_COPIED = ("tenants", "documents", "passages")
_DERIVED = ("digests", "tombstones", "cursors")
_RENAMED = {"mapping": "written", "cards": "fingerprints", "layer_ids": "field_ids"}
_LISTING = """
    SELECT serial, length(source) + coalesce(length(attachment), 0) + coalesce((
        SELECT sum(length(vectors)) FROM sr_old_passages p
        WHERE p.tenant = d.tenant AND p.serial = d.serial), 0), id
    FROM sr_old_documents d WHERE tenant = ? AND serial > ? ORDER BY serial LIMIT 2000"""
_ORIGINS = """
    SELECT tenant, serial, id, parent, origin FROM sr_documents WHERE (tenant, serial) > (?, ?)
    AND deleted IS NULL ORDER BY tenant, serial LIMIT 2000"""
_RENUMBERED = """
    SELECT content, serial FROM sr_documents
    WHERE tenant = ? AND deleted IS NULL AND serial <> content"""
_TO_FORMAT_3 = [
    "DELETE FROM sr_documents WHERE deleted IS NOT NULL",
    "DELETE FROM sr_passages WHERE spans IS NULL",
    "UPDATE sr_documents SET serial = content, content = NULL",
    "ALTER TABLE sr_documents RENAME COLUMN content TO whole",
    "ALTER TABLE sr_documents ADD COLUMN revoked BYTEA",
    "ALTER TABLE sr_passages RENAME COLUMN content TO serial",
    "DROP TABLE sr_placements",  # Chroma is filled again.
]
#: The id of a page or row, which starts with that of its file.
_PART = re.compile(rb"(.+?)#(?:page=|row=|sheet=.*&row=)\d+", re.DOTALL)


def migrate(connection: Connection) -> None:
    ((stored_format, stored),) = connection.execute(
        "SELECT format, catalog FROM sr_state"
    ).fetchall()
    if stored_format == FORMAT:  # Another process has just done it.
        return
    (_from_format_1 if stored_format == 1 else _from_format_2)(connection, stored)
    last = 0, 0
    while rows := connection.execute(_ORIGINS, last).fetchall():
        last = rows[-1][:2]
        found = [(*_whole_and_revoked(connection, *row), *row[:2]) for row in rows]
        connection.executemany(
            "UPDATE sr_documents SET whole = ?, revoked = ? WHERE tenant = ? AND serial = ?",
            [row for row in found if any(row[:2])],
        )


def _from_format_2(connection: Connection, stored: bytes) -> None:
    """That format gave an updated document a new serial, and kept its first one as `content`."""
    for key, total in connection.execute("SELECT key, checksum FROM sr_tenants").fetchall():
        rows = connection.execute(_RENUMBERED, [key]).fetchall()
        total += checksum([row[0] for row in rows]) - checksum([row[1] for row in rows])
        statement = "UPDATE sr_tenants SET horizon = version, checksum = ? WHERE key = ?"
        connection.execute(statement, [total % 2**63, key])
    for statement in (*_TO_FORMAT_3, *CREATE):
        connection.execute(statement)
    # The new revision tells a running process of the earlier version to look at the format again.
    _save_state(connection, replace(Catalog.load(stored), revision=new_token()))


def _whole_and_revoked(
    connection: Connection,
    key: int,
    serial: int,
    name: bytes,
    parent: bytes | None,
    origin: bytes | None,
) -> tuple[int | None, bytes | None]:
    """An origin lists the file's id, what `--role` gave, and whether the file named the roles.

    Any other roles of a part may have been set by `update`, and so are taken to have been.
    """
    listed, part = dict(enumerate(json.loads(origin or b"[]"))), _PART.fullmatch(name)
    whole = listed[3].encode() if listed.get(3) else parent or (part[1] if part else None)
    given, revoked = {*map(normalized, listed.get(5, ()))}, None
    if (whole or given) and not listed.get(6):
        statement = "SELECT source FROM sr_documents WHERE tenant = ? AND serial = ?"
        ((source,),) = connection.execute(statement, [key, serial]).fetchall()
        if (held := from_json(source).get(ROLES_KEY)) is not None:
            held = {*map(normalized, [held] if type(held) is str else held)}
            revoked = None if given and held == given else to_json(sorted(given - held))
    return id_hash(whole) if whole else None, revoked


def _save_state(connection: Connection, catalog: Catalog) -> None:
    # Rows have been moved or left unwiped, so the file has to be rewritten before it is clean.
    statement = "UPDATE sr_state SET format = ?, revision = ?, catalog = ?, moved = 1"
    connection.execute(statement, [FORMAT, catalog.revision, catalog.dump()])


def _from_format_1(connection: Connection, stored: bytes) -> None:
    renamed = {_RENAMED.get(key, key): value for key, value in from_json(stored).items()}
    catalog = Catalog.load(to_json(renamed | {"revision": new_token()}))
    for name in _COPIED + _DERIVED:
        connection.execute(f"ALTER TABLE sr_{name} RENAME TO sr_old_{name}")
    for statement in (*CREATE, "ALTER TABLE sr_state ADD COLUMN moved INTEGER"):
        connection.execute(statement)
    _save_state(connection, catalog)
    writer = Writer(connection, lambda *_: catalog, "")
    plain = {field.id for field in catalog.fields.values() if not field.semantic}
    tenants = connection.execute("SELECT name, key, version FROM sr_old_tenants").fetchall()
    for name, key, version in tenants:
        serials: list[int] = []
        for documents in _documents(connection, key, plain):
            writer.insert(key, documents)
            serials += documents
        totals = len(serials), checksum(serials)
        writer.insert_tenants([Tenant(name.decode(), key, version, version, *totals)])
    for name in _COPIED + _DERIVED:
        connection.execute(f"DROP TABLE sr_old_{name}")


def _documents(
    connection: Connection, key: int, plain: set[int]
) -> Iterator[dict[int, NewDocument]]:
    """Pages of a tenant's documents by serial, without the passages of fields with no model."""

    def rows(columns: str, table: str, page: list[DocumentRef]) -> Any:
        statement = f"SELECT serial, {columns} FROM {table} WHERE tenant = ? AND serial {AMONG}"
        return connection.execute(statement, [key, listed(ref.serial for ref in page)]).fetchall()

    last = 0
    while listing := connection.execute(_LISTING, [key, last]).fetchall():
        last = listing[-1][0]
        for page in pages(starmap(DocumentRef, listing)):
            passages: dict[int, dict[int, Passages]] = {ref.serial: {} for ref in page}
            for serial, field, spans, vectors in rows(
                "layer, spans, vectors", "sr_old_passages", page
            ):
                if field not in plain:
                    # The fourth of a span's five numbers was the size of its terms.
                    kept = np.delete(np.frombuffer(spans, "<i4").reshape(-1, 5), 3, axis=1)
                    passages[serial][field] = Passages(kept.tobytes(), vectors)
            stored = rows("id, parent, source, attachment", "sr_old_documents", page)
            yield {
                serial: NewDocument(*row)._replace(passages=passages[serial])
                for serial, *row in stored
            }
