"""The queries that read documents and passages. `key` is always a tenant's key."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from semantic_retriever.ledger.database import Connection
from semantic_retriever.ledger.placements import Placements
from semantic_retriever.ledger.rows import (
    DocumentRef,
    Passages,
    StoredDocument,
    Tenant,
    damaged,
    id_hash,
    listed,
)
from semantic_retriever.ledger.schema import AMONG
from semantic_retriever.schema.catalog import Catalog

PAGE_BYTES = 4 * 2**20
_PAGE_ROWS = 2000
_LIGHT_BYTES = 8192
_LAST = 2**63 - 1
# A named tuple's own `_make` takes three times as long.
_as_stored, _as_ref = partial(tuple.__new__, StoredDocument), partial(tuple.__new__, DocumentRef)
_FIRST, _NO_PASSAGES = itemgetter(0), Passages()

TENANT_COLUMNS = "key, version, horizon, size, checksum"
# Adding 0 keeps PostgreSQL from reading all of a tenant's edits for each document.
_LIVE = """
    FROM sr_documents d
    LEFT JOIN sr_edited latest ON latest.tenant = d.tenant + 0 AND latest.serial = d.serial
    LEFT JOIN sr_edits e ON e.tenant = latest.tenant + 0 AND e.edit = latest.edit
    WHERE d.tenant = ? AND deleted IS NULL"""
_REVOKED = "CASE WHEN e.edit IS NULL THEN d.revoked ELSE e.revoked END"
_REF = f"""
    d.serial, weight + coalesce(length(metadata), 0), id, origin, d.whole, {_REVOKED},
    coalesce(e.edit, 0), weight"""
_DOCUMENT = "d.serial, id, parent, source, attachment, metadata"
_REFS, _BY_SERIAL = f"SELECT {_REF} {_LIVE}", f"AND d.serial {AMONG}"
DOCUMENTS = f"SELECT {_DOCUMENT} {_LIVE} {_BY_SERIAL}"
_BYTES = "length(source) + coalesce(length(attachment), 0)"
_LIGHT = f"{_LIVE} {_BY_SERIAL} AND {_BYTES} + coalesce(length(metadata), 0) < {_LIGHT_BYTES}"
_PASSAGES_OF = "sr_passages p WHERE p.tenant = d.tenant AND p.serial = d.serial AND field = ?"


class Reader:
    """One snapshot of the ledger."""

    def __init__(self, connection: Connection, catalog_at: Callable[[Connection, str], Catalog]):
        self._connection = connection
        self._catalog_at = catalog_at

    @cached_property
    def catalog(self) -> Catalog:
        return self._catalog_at(self._connection, self._state("SELECT revision FROM sr_state")[0])

    @property
    def placements(self) -> Placements:
        return Placements(self._connection)

    def tenant(self, name: str) -> Tenant:
        """One that has never been written to is empty, and has the key 0."""
        revision, *row = self._state(
            f"SELECT revision, {TENANT_COLUMNS} FROM sr_state LEFT JOIN sr_tenants ON name = ?",
            name.encode(),
        )
        self.catalog = self._catalog_at(self._connection, revision)
        return Tenant(name) if row[0] is None else Tenant(name, *row)

    def tenants(self) -> list[Tenant]:
        """All that have been written to, also those that have no documents now."""
        rows = self._all(f"SELECT name, {TENANT_COLUMNS} FROM sr_tenants ORDER BY name")
        return [Tenant(name.decode(), *row) for name, *row in rows]

    def has_tenant_besides(self, name: str) -> bool:
        statement = "SELECT 1 FROM sr_tenants WHERE name <> ? AND size > 0 LIMIT 1"
        return bool(self._all(statement, name.encode()))

    def refs_by_id(self, key: int, ids: Collection[bytes]) -> list[DocumentRef]:
        """Those of these documents that exist, in the order of `ids`."""
        rows = self._all(f"{_REFS} AND id_hash {AMONG}", key, listed(map(id_hash, ids)))
        found = {ref.id: ref for ref in map(_as_ref, rows)}
        return [found[document_id] for document_id in ids if document_id in found]

    def refs_by_serial(self, key: int, serials: Iterable[int]) -> list[DocumentRef]:
        rows = self._all(f"{_REFS} {_BY_SERIAL} ORDER BY d.serial", key, listed(serials))
        return list(map(_as_ref, rows))

    def refs_of_whole(self, key: int, whole: int, version: int) -> list[DocumentRef]:
        """The parts of a whole that were written or edited after a version."""
        rows = self._all(f"{_REFS} AND d.whole = ? AND d.serial > ?", key, whole, version)
        edited = [ref for ref in self.refs_edited(key, version) if ref.whole == whole]
        return [*map(_as_ref, rows), *edited]

    def refs_edited(self, key: int, version: int) -> list[DocumentRef]:
        """The documents that were there at a version, and have been edited since."""
        edited = b"".join([row[1] for row in self.edits(key, version)]) if version > 0 else b""
        serials = np.frombuffer(edited, "<i8")
        return self.refs_by_serial(key, serials[serials <= version].tolist()) if edited else []

    def has_revoked(self, key: int, whole: int) -> bool:
        statement = f"""
            SELECT 1 {_LIVE} AND d.whole = ? AND d.revoked IS NOT NULL AND {_REVOKED} IS NOT NULL
            UNION ALL SELECT 1 FROM sr_edited WHERE tenant = ? AND whole = ? LIMIT 1"""
        return bool(self._all(statement, key, whole, key, whole))

    def kept_roles(self, key: int, whole: int) -> list[tuple[bytes, bytes | None]]:
        """One row if a deleted whole has left its roles, or none."""
        statement = "SELECT allowed, revoked FROM sr_kept_roles WHERE tenant = ? AND whole = ?"
        return self._all(statement, key, whole)

    def refs_after(
        self, key: int, serial: int, most: int = _PAGE_ROWS, upto: int = _LAST
    ) -> list[DocumentRef]:
        statement = f"{_REFS} AND d.serial > ? AND d.serial <= ? ORDER BY d.serial LIMIT ?"
        return list(map(_as_ref, self._all(statement, key, serial, upto, most)))

    def refs_lacking(self, key: int, field: int, serial: int, most: int) -> list[DocumentRef]:
        """Later documents that have not been encoded for a semantic field."""
        lacking = f"NOT EXISTS (SELECT 1 FROM {_PASSAGES_OF})"
        statement = f"{_REFS} AND d.serial > ? AND {lacking} ORDER BY d.serial LIMIT ?"
        return list(map(_as_ref, self._all(statement, key, serial, field, most)))

    def pages_after(self, key: int, serial: int, upto: int = _LAST) -> Iterator[list[DocumentRef]]:
        """All later documents, in order, a few megabytes at a time."""
        while refs := self.refs_after(key, serial, upto=upto):
            yield from pages(refs)
            serial = refs[-1].serial

    def documents(self, key: int, serials: Collection[int]) -> list[StoredDocument]:
        """Documents that this snapshot is known to have, in the order of `serials`."""
        found = _by_serial(self._all(DOCUMENTS, key, listed(serials)))
        try:
            return list(map(found.__getitem__, serials))
        except KeyError:
            raise damaged("a document that it lists is missing") from None

    def existing(self, key: int, serials: Sequence[int]) -> Iterator[StoredDocument | None]:
        """For each serial its document, or None if that has gone. Large ones are read in pages."""
        for run in _runs(serials):
            found = _by_serial(self._all(f"SELECT {_DOCUMENT} {_LIGHT}", key, listed(run)))
            if len(found) == len(run):
                yield from map(found.get, run)
                continue
            refs = {ref.serial: ref for ref in self.refs_by_serial(key, {*run} - found.keys())}
            large = self.load(key, filter(None, map(refs.get, run)))
            yield from (next(large) if serial in refs else found.get(serial) for serial in run)

    def with_refs(
        self, key: int, serials: Sequence[int]
    ) -> Iterator[list[tuple[DocumentRef, StoredDocument]]]:
        """Pages of those that exist, in no order. Only a large document's row is read twice."""
        width = len(_DOCUMENT.split(","))
        for run in _runs(serials):
            rows = self._all(f"SELECT {_DOCUMENT}, {_REF} {_LIGHT}", key, listed(run))
            yield [(_as_ref(row[width:]), _as_stored(row[:width])) for row in rows]
            if large := {*run}.difference(map(_FIRST, rows)):
                for page in pages(self.refs_by_serial(key, large)):
                    yield list(zip(page, self.load(key, page), strict=True))

    def load(self, key: int, refs: Iterable[DocumentRef]) -> Iterator[StoredDocument]:
        """The documents in their order, with no more than a page in memory at once."""
        for page in pages(refs):
            yield from self.documents(key, [ref.serial for ref in page])

    def passages(self, key: int, field: int, refs: Collection[DocumentRef]) -> list[Passages]:
        """Each document's passages in a semantic field. Format 1 stored blank ones too."""
        # Adding 0 keeps PostgreSQL from searching the index by tenant and field alone.
        statement = f"""
            SELECT serial, checksum, spans, vectors FROM sr_passages
            WHERE tenant = ? AND serial {AMONG} AND field + 0 = ?"""
        found = {}
        rows = self._all(statement, key, listed([ref.serial for ref in refs]), field)
        for serial, checksum, spans, vectors in rows:
            found[serial] = passages = Passages(spans, vectors)
            if not type(spans) is type(vectors) is bytes or passages.checksum != checksum:
                raise damaged("a document's vectors have changed on disk")
        return [found.get(ref.serial, _NO_PASSAGES) for ref in refs]

    def passages_by_serial(
        self, key: int, field: int, serials: Iterable[int]
    ) -> Iterator[tuple[DocumentRef, Passages]]:
        for page in pages(self.refs_by_serial(key, serials)):
            yield from zip(page, self.passages(key, field, page), strict=True)

    def tombstones(self, key: int, version: int) -> list[int]:
        """The serials of the documents that were deleted or replaced after a version."""
        statement = "SELECT serial FROM sr_documents WHERE tenant = ? AND deleted > ?"
        return [serial for (serial,) in self._all(statement, key, version)]

    def edits(self, key: int, version: int) -> list[tuple[int, bytes, bytes]]:
        """In their order, the number, serials and metadata of the edits after a version."""
        statement = """
            SELECT edit, serials, metadata FROM sr_edits
            WHERE tenant = ? AND edit > ? AND users > 0 ORDER BY edit"""
        return self._all(statement, key, version)

    def edited(self, key: int, serial: int) -> list[int]:
        """The next serials of documents that have an edit."""
        statement = "SELECT serial FROM sr_edited WHERE tenant = ? AND serial > ? ORDER BY serial"
        return [row[0] for row in self._all(f"{statement} LIMIT {_PAGE_ROWS}", key, serial)]

    def usage(self, key: int) -> tuple[int, int]:
        """A tenant's number of passages, and the bytes of its documents and vectors."""
        ((documents,),) = self._all(f"SELECT coalesce(sum({_BYTES}), 0) {_LIVE}", key)
        serials = [0]
        while serials := self.edited(key, serials[-1]):
            for stored in filter(None, self.existing(key, serials)):
                documents += len(stored.source()) - len(stored.written)
        statement = f"""
            SELECT coalesce(sum(size), 0), coalesce(sum(length(vectors)), 0) FROM sr_passages
            WHERE tenant = ? AND spans IS NOT NULL AND field {AMONG}"""
        ((passages, vectors),) = self._all(statement, key, listed(self.catalog.field_ids.values()))
        return int(passages), int(documents + vectors)

    def waste(self) -> tuple[int, int, bool]:
        """How many tombstones and documents there are, and whether any row has been removed."""
        tombstones, documents, moved = self._state("""
            SELECT (SELECT count(*) FROM sr_documents WHERE deleted IS NOT NULL)
                + (SELECT count(*) FROM sr_edits WHERE users = 0),
                (SELECT coalesce(sum(size), 0) FROM sr_tenants), moved FROM sr_state""")
        return tombstones, int(documents), bool(moved)

    def _all(self, statement: str, *parameters: Any) -> list[Any]:
        rows: list[Any] = self._connection.execute(statement, parameters).fetchall()
        return rows

    def _state(self, statement: str, *parameters: Any) -> Any:
        if not (rows := self._all(statement, *parameters)):
            raise damaged("its mapping is missing")
        return rows[0]


def _runs(serials: Sequence[int]) -> Iterator[Sequence[int]]:
    """As many at a time as make a page if none is large."""
    size = PAGE_BYTES // _LIGHT_BYTES
    return (serials[start : start + size] for start in range(0, len(serials), size))


def _by_serial(rows: list[Any]) -> dict[int, StoredDocument]:
    return dict(zip(map(_FIRST, rows), map(_as_stored, rows), strict=True))


def pages(refs: Iterable[DocumentRef]) -> Iterator[list[DocumentRef]]:
    """Runs of documents that weigh about `PAGE_BYTES` together."""
    refs, start = list(refs), 0
    ends = [0, *accumulate(map(attrgetter("weight"), refs))]
    while start < len(refs):
        end = min(bisect_left(ends, ends[start] + PAGE_BYTES), start + _PAGE_ROWS)
        yield refs[start:end]
        start = end
